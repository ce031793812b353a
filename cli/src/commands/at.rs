use jiff::tz::TimeZone;
use spool::{Predicate, Time};

use crate::arming::{Condition, Words};
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::timestamp::{self, Problem};

pub fn condition(_: &Context, words: &Words, now: Time) -> Result<Condition> {
    let length = words.condition_length.unwrap_or(1);
    let text = words.words[..length].join(" ");
    match timestamp::parse(&text, now, TimeZone::system) {
        Ok(due) => Ok(Condition {
            predicate: Predicate::due(due),
            intent: format!("at {due}"),
            words_used: length,
        }),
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
