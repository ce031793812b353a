use std::time::Duration;

use spool::{Predicate, Time};

use crate::arming::{Condition, Words};
use crate::context::Context;
use crate::duration::{self, Problem};
use crate::error::{Result, refuse};

pub fn condition(_: &Context, words: &Words, now: Time) -> Result<Condition> {
    let (duration, words_used) = duration(words)?;
    let due = now.plus(duration).ok_or("that is too far ahead")?;
    Ok(Condition::new(Predicate::due(due), format!("after {}", duration.as_millis()), words_used))
}

/// With the number of words that it took.
pub fn duration(words: &Words) -> Result<(Duration, usize)> {
    let first = |count: usize| words.first(count);
    let is_duration = |count| first(count).is_some_and(|text| duration::parse(&text).is_ok());
    let length = match words.condition_length {
        Some(length) => length,
        None => {
            let length = if !is_duration(1) && is_duration(2) { 2 } else { 1 };
            // In `after 1h 30m check`, the prompt could begin at either word.
            if let Some(longer) = (length + 1..=length + 2).find(|count| is_duration(*count)) {
                let whole = words.corrected(&first(longer).unwrap_or_default(), longer);
                refuse!(
                    "it is unclear where the duration ends; put `--` before the prompt, as in {whole}"
                );
            }
            length
        }
    };
    let text = first(length).unwrap_or_default();
    let duration = match duration::parse(&text) {
        Ok(duration) => duration,
        Err(Problem::NoUnit) => {
            let with = |unit| words.corrected(&format!("{}{unit}", text.trim()), length);
            refuse!(
                "`{text}` lacks a unit; for minutes run {}, for seconds {}",
                with("m"),
                with("s")
            );
        }
        Err(problem) => {
            refuse!("`{text}` is not a duration: {problem}; try {}", words.corrected("45m", length))
        }
    };
    Ok((duration, length))
}
