use jiff::tz::TimeZone;
use spool::{Predicate, Time};

use crate::arming::{Condition, Words};
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::timestamp::{self, Problem};

/// A date, a time and a zone.
const MOST_WORDS: usize = 3;

pub fn condition(_: &Context, words: &Words, now: Time) -> Result<Condition> {
    let read =
        |count| words.first(count).map(|text| timestamp::parse(&text, now, TimeZone::system));
    // Without `--`: the fewest words that have a zone, or else the most that are a time at all.
    let length = words.condition_length.unwrap_or_else(|| {
        let with_zone = (1..=MOST_WORDS).find(|count| matches!(read(*count), Some(Ok(_))));
        let without = || {
            (1..=MOST_WORDS)
                .rfind(|count| matches!(read(*count), Some(Err(Problem::NoZone { .. }))))
        };
        with_zone.or_else(without).unwrap_or(1)
    });
    let text = words.first(length).unwrap_or_default();
    match timestamp::parse(&text, now, TimeZone::system) {
        Ok(due) => Ok(Condition::new(Predicate::due(due), format!("at {due}"), length)),
        Err(Problem::NoZone { corrected }) => {
            let command = words.corrected(&corrected, length);
            refuse!(
                "`{text}` has no zone offset, so it could mean several instants; if you mean {corrected}, run {command}"
            );
        }
        Err(Problem::Malformed(why)) => {
            let command = words.corrected(&now.to_string(), length);
            refuse!(
                "`{text}` is not an ISO 8601 time with a zone ({why}); write it like {command}"
            );
        }
    }
}
