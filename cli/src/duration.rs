//! Durations as people type them: `45m`, `1h30m`, `1h 30m`, `90 min`, `1.5h`, `2 hours and 5 s`.

use std::fmt::Write;
use std::time::Duration;

const SECOND: u64 = 1000;
const DAY: u64 = 86_400 * SECOND;
/// A century, which keeps every sum far from overflow.
const LONGEST: u64 = 36_500 * DAY;
const UNITS: [(u64, &[&str]); 6] = [
    (7 * DAY, &["w", "wk", "wks", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (3600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms", "msec", "msecs", "millisecond", "milliseconds"]),
];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("a number has no unit, such as s, m or h")]
    NoUnit,
    #[error("`{0}` is not one of the units ms, s, m, h, d and w")]
    UnknownUnit(String),
    #[error("a comma in a number is ambiguous; write a fraction with a point")]
    Comma,
    #[error("it is not made of numbers with units, such as 45m or 1h30m")]
    Malformed,
    #[error("it must be above zero")]
    Zero,
    #[error("it is longer than 100 years")]
    TooLong,
}

pub fn parse(text: &str) -> Result<Duration, Problem> {
    let text = text.to_lowercase();
    let mut rest = text.trim().trim_start_matches('+');
    let mut total = 0.0;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let count: f64 = number.parse().map_err(|_| Problem::Malformed)?;
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let millis = match (UNITS.iter().find(|(_, names)| names.contains(&unit)), unit, after) {
            (Some((millis, _)), ..) => *millis,
            (None, "", "") => return Err(Problem::NoUnit),
            (None, "", _) if after.starts_with(',') => return Err(Problem::Comma),
            (None, "", _) => return Err(Problem::Malformed),
            (None, ..) => return Err(Problem::UnknownUnit(unit.to_owned())),
        };
        total += count * millis as f64;
        if after.is_empty() {
            break;
        }
        rest = after.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
        rest = rest.strip_prefix("and ").unwrap_or(rest).trim_start();
    }
    match total.round() as u64 {
        0 => Err(Problem::Zero),
        millis @ ..=LONGEST => Ok(Duration::from_millis(millis)),
        _ => Err(Problem::TooLong),
    }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

/// The spelling that [`parse`] reads back: `1d2h30m`.
pub fn spell(duration: Duration) -> String {
    let mut left = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    let mut text = String::new();
    for (millis, names) in &UNITS[1..] {
        if left >= *millis {
            let _ = write!(text, "{}{}", left / millis, names[0]);
            left %= millis;
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// To the nearest second, unless it is shorter than one.
pub fn rounded(duration: Duration) -> Duration {
    match Duration::from_millis(duration.as_micros().div_ceil(1000) as u64) {
        short if short.as_secs() == 0 => short,
        long => Duration::from_secs(long.as_secs_f64().round() as u64),
    }
}

/// For a flag that takes seconds, and a unit too if one is given.
pub fn seconds(text: &str) -> Result<Duration, Problem> {
    match parse(text) {
        Err(Problem::NoUnit) => parse(&format!("{text}s")),
        result => result,
    }
}

/// The same, for a flag with bounds in seconds.
pub fn seconds_within<const LEAST: u64, const MOST: u64>(text: &str) -> Result<Duration, String> {
    let bounds = Duration::from_secs(LEAST)..=Duration::from_secs(MOST);
    let duration = seconds(text).map_err(|problem| problem.to_string())?;
    let least = if LEAST == 0 { "above 0".to_owned() } else { format!("at least {LEAST}") };
    Some(duration)
        .filter(|it| bounds.contains(it))
        .ok_or(format!("it must be {least} and at most {MOST} seconds"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_what_people_type() {
        for text in [
            "90m",
            "90 min",
            " 1H30M ",
            "1h 30m",
            "30m1h",
            "1.5h",
            "45m45m",
            "5400 seconds",
            "1 hour and 30 minutes",
            "1h, 30m",
            "90\u{a0}min",
            "+90m",
            ".0625d",
        ] {
            assert_eq!(parse(text), Ok(Duration::from_secs(5400)), "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for (text, problem) in [
            ("90", Problem::NoUnit),
            ("1h30", Problem::NoUnit),
            ("1,5h", Problem::Comma),
            ("1 month", Problem::UnknownUnit("month".into())),
            ("1e3s", Problem::UnknownUnit("e".into())),
            ("0s", Problem::Zero),
            ("-5m", Problem::Malformed),
            ("1:30", Problem::Malformed),
            ("1 000s", Problem::Malformed),
            ("", Problem::Malformed),
            ("99999999999999999999999d", Problem::TooLong),
        ] {
            assert_eq!(parse(text), Err(problem), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn reads_back_what_it_spells(millis in 1..=LONGEST) {
            let duration = Duration::from_millis(millis);
            prop_assert_eq!(parse(&spell(duration)), Ok(duration));
        }
    }
}
