//! Finds the first line that matches, in constant memory.

mod lanes;

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use memchr::{memchr, memrchr};
use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use spool::limits::{NOTE_CHARS, PATTERN_BYTES};
use spool::text::note;

use self::lanes::Lanes;

const COMPILED_BYTES: usize = 256 << 10;
/// For a byte. Lanes are faster than that, and a search for a rare literal is faster still.
const SLOW: Duration = Duration::from_nanos(1);
/// More than losing the processor once would explain.
const MOST_LAG: Duration = Duration::from_millis(20);
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How much of a long line to show before its match.
const LEAD_IN_BYTES: usize = 100;

/// It matches bytes, so that text in any encoding does no harm.
pub struct Pattern {
    text: String,
    regex: Regex,
    /// How far the search has fallen behind [`SLOW`].
    lag: Duration,
    lanes: Option<Box<Lanes>>,
    /// It speaks of the ends of the whole text, so it cannot be run over many lines at once.
    needs_single_lines: bool,
}

pub enum Scanned {
    Match(String),
    /// No line that ends before this offset matches.
    UpTo {
        offset: u64,
        has_more: bool,
    },
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > PATTERN_BYTES {
            return Err(format!("it is longer than {PATTERN_BYTES} bytes"));
        }
        let config = Regex::config().utf8_empty(false).nfa_size_limit(Some(COMPILED_BYTES));
        let regex = Regex::builder().configure(config).syntax(syntax()).build(text);
        let regex = regex.map_err(|error| {
            if let Some(limit) = error.size_limit() {
                return format!("compiled, it exceeds the size limit of {limit} bytes");
            }
            let why = error.source().unwrap_or(&error).to_string();
            // A syntax error's last line is its reason. The others draw the pattern.
            note(why.lines().last().unwrap_or_default().trim_start_matches("error: "))
        })?;
        let needs_single_lines = [r"\A", r"\z", "-m)", "-m:"].iter().any(|it| text.contains(it));
        Ok(Self {
            text: text.to_owned(),
            regex,
            lag: Duration::ZERO,
            lanes: None,
            needs_single_lines,
        })
    }

    /// Reads one buffer's worth from `offset`, where a line begins.
    pub fn scan(&mut self, file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<Scanned> {
        let length = file.read_at(buffer, offset)?;
        let has_more = length == buffer.len();
        // The pieces of a longer line overlap, so that a match is not missed where they meet.
        let (whole, overlap) = match memrchr(b'\n', &buffer[..length]) {
            Some(last) => (&buffer[..=last], 0),
            None if has_more => (&*buffer, length / 16),
            None => (&[][..], 0),
        };
        let text = whole.strip_prefix(BYTE_ORDER_MARK).filter(|_| offset == 0).unwrap_or(whole);
        let started = Instant::now();
        let found = self.first_line(text);
        self.lag = (self.lag + started.elapsed()).saturating_sub(SLOW * length as u32);
        if has_more && self.lag > MOST_LAG {
            self.use_lanes();
        }
        Ok(match found {
            Some(line) => Scanned::Match(line),
            None => Scanned::UpTo { offset: offset + (whole.len() - overlap) as u64, has_more },
        })
    }

    /// It changes the speed only.
    pub fn use_lanes(&mut self) {
        if self.lanes.is_none() && !self.needs_single_lines {
            self.lanes = Lanes::new(&self.text, syntax()).map(Box::new);
        }
    }

    pub fn first_line(&mut self, text: &[u8]) -> Option<String> {
        match self.lanes.as_mut().and_then(|it| it.unruled(text)) {
            Some(parts) => parts.into_iter().find_map(|part| self.search(part)),
            None => self.search(text),
        }
    }

    fn search(&self, mut text: &[u8]) -> Option<String> {
        while !text.is_empty() {
            // No line can match that ends before the earliest match does, which may span several.
            let earliest_end = match self.needs_single_lines {
                true => 0,
                false => self.regex.search_half(&Input::new(text).earliest(true))?.offset(),
            };
            let start = memrchr(b'\n', &text[..earliest_end]).map_or(0, |it| it + 1);
            let end = memchr(b'\n', &text[start..]).map_or(text.len(), |it| start + it);
            let line = &text[start..end];
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if let Some(found) = self.regex.find(line).filter(|_| start < text.len()) {
                return Some(excerpt(line, found.start()));
            }
            text = text.get(end + 1..)?;
        }
        None
    }
}

fn syntax() -> syntax::Config {
    syntax::Config::new().utf8(false).unicode(false).multi_line(true).crlf(true)
}

fn excerpt(line: &[u8], match_at: usize) -> String {
    let from = if line.len() > NOTE_CHARS { match_at.saturating_sub(LEAD_IN_BYTES) } else { 0 };
    let to = line.len().min(from + NOTE_CHARS);
    let cut = |is_cut| if is_cut { "..." } else { "" };
    format!("{}{}{}", cut(from > 0), String::from_utf8_lossy(&line[from..to]), cut(to < line.len()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn first(pattern: &str, text: &[u8]) -> Option<String> {
        Pattern::new(pattern).unwrap().first_line(text)
    }

    #[test]
    fn line_ends_and_stray_bytes_hide_nothing() {
        assert_eq!(first("^done$", b"a\r\ndone\r\n").unwrap(), "done");
        assert_eq!(first("^100%$", b"99%\r100%\n").unwrap(), "99%\r100%");
        assert_eq!(first("(?i)caf.+ok", b"CAF\xe9 OK\n").unwrap(), "CAF\u{fffd} OK");
        assert_eq!(first("café", "au café\n".as_bytes()).unwrap(), "au café");
    }

    #[test]
    fn a_long_line_is_shown_around_its_match() {
        let line = format!("{0}needle{0}\n", "x".repeat(9000));
        let shown = first("needle", line.as_bytes()).unwrap();
        assert!(shown.len() < 2 * NOTE_CHARS && shown.contains("needle"), "{shown}");
    }

    #[test]
    fn a_pattern_that_would_take_much_memory_is_refused() {
        assert!(Pattern::new("(a{1000}){1000}").is_err_and(|why| why.contains("size limit")));
        assert_eq!(Pattern::new("(a").err().unwrap(), "unclosed group");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn finds_what_a_search_line_by_line_would(
            pattern in prop::sample::select(vec![r"a\s+b", "^$", "^b", "a$", "a[^b]*b", r"\Ab", r"a\z", r"(?s)a.b", r"\bab\b", "c*", "abc[ a]", "^ccc$"]),
            lines in prop::collection::vec("[abc ]{0,4}", 0..40),
            has_lanes: bool,
        ) {
            let mut pattern = Pattern::new(pattern).unwrap();
            if has_lanes {
                pattern.use_lanes();
            }
            let text: String = lines.iter().map(|it| format!("{it}\n")).collect();
            let expected = lines.iter().find(|it| pattern.regex.is_match(it.as_bytes()));
            prop_assert_eq!(pattern.first_line(text.as_bytes()), expected.cloned());
        }
    }
}
