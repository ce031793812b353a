//! Rules out lines for a pattern that has no rare literal to look for. An automaton waits for a
//! table lookup at every byte, so several of them over separate lines run in the time of one.

use std::array;

use memchr::{memchr, memrchr};
use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;

const LANES: usize = 6;
const CACHE_BYTES: usize = 512 << 10;

pub struct Lanes {
    automaton: DFA,
    cache: Cache,
}

impl Lanes {
    pub fn new(pattern: &str, syntax: syntax::Config) -> Option<Self> {
        // Clearing the cache for one lane would void the states of the others.
        let config = DFA::config().cache_capacity(CACHE_BYTES).minimum_cache_clear_count(Some(0));
        let automaton = (DFA::builder().configure(config).syntax(syntax))
            .thompson(thompson::Config::new().utf8(false))
            .build(pattern)
            .ok()?;
        Some(Self { cache: automaton.create_cache(), automaton })
    }

    /// The few lines of `text` that it did not reach. `None` if any other line might match.
    pub fn unruled<'a>(&mut self, text: &'a [u8]) -> Option<[&'a [u8]; LANES]> {
        let Self { automaton, cache } = self;
        let lanes = split(text);
        let length = lanes.iter().map(|it| it.len()).min()?;
        let heads = lanes.map(|it| &it[..length]);
        let mut states = [automaton.start_state_forward(cache, &Input::new("")).ok()?; LANES];
        if states[0].is_tagged() {
            return None;
        }
        for at in 0..length {
            for (state, head) in states.iter_mut().zip(heads) {
                let mut next = automaton.next_state_untagged(cache, *state, head[at]);
                if next.is_tagged() {
                    next = automaton.next_state(cache, *state, head[at]).ok()?;
                    if next.is_tagged() {
                        return None;
                    }
                }
                *state = next;
            }
        }
        Some(lanes.map(|it| &it[memrchr(b'\n', &it[..length]).map_or(0, |end| end + 1)..]))
    }
}

/// Into whole lines, as evenly as they allow.
fn split(mut text: &[u8]) -> [&[u8]; LANES] {
    array::from_fn(|lane| {
        let share = text.len() / (LANES - lane);
        let end = memchr(b'\n', &text[share..]).map_or(text.len(), |it| share + it + 1);
        text.split_off(..end).unwrap_or_default()
    })
}
