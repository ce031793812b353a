//! Instants as people type them: ISO 8601 with a zone. A time without one is never guessed at.

use jiff::Timestamp;
use jiff::civil::{self, ISOWeekDate};
use jiff::tz::TimeZone;
use spool::Time;

#[derive(Debug, PartialEq)]
pub enum Problem {
    /// With the same time in the given zone, spelled so that [`parse`] takes it.
    NoZone {
        corrected: String,
    },
    Malformed(String),
}

/// Fractions of a second are cut.
pub fn parse(text: &str, now: Time, local: impl FnOnce() -> TimeZone) -> Result<Time, Problem> {
    let text = standard_form(text);
    let error = match text.parse::<Timestamp>() {
        Ok(instant) => {
            let whole = Timestamp::from_second(instant.as_second());
            return Ok(whole.unwrap_or(instant).into());
        }
        Err(error) => error,
    };
    let corrected =
        in_zone(&text, now, local()).map(|it| it.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string());
    let corrected = corrected.filter(|it| it.parse::<Timestamp>().is_ok());
    Err(corrected.map_or_else(
        || Problem::Malformed(error.to_string()),
        |corrected| Problem::NoZone { corrected },
    ))
}

/// Spells a week date as a calendar date, `UTC` as `Z`, and drops a blank before the offset.
fn standard_form(text: &str) -> String {
    let mut words: Vec<_> = text.split_whitespace().collect();
    if let Some(last) = words.last_mut().filter(|it| ["UTC", "GMT"].contains(&&*it.to_uppercase()))
    {
        *last = "Z";
    }
    let zone = words.pop_if(|last| last.starts_with(['+', '-', 'Z'])).unwrap_or_default();
    let text = words.join("T") + zone;
    let (date, time) = text.split_at(text.find(['T', 't']).unwrap_or(text.len()));
    match date.parse::<ISOWeekDate>() {
        Ok(week_date) if date.contains(['W', 'w']) => format!("{}{time}", week_date.date()),
        _ => text,
    }
}

/// What a time without an offset most likely means. A bare time of day is its next occurrence.
fn in_zone(text: &str, now: Time, local: TimeZone) -> Option<jiff::ZonedDateTime> {
    if let Ok(named) = text.parse() {
        return Some(named);
    }
    if let Ok(datetime) = text.parse::<civil::DateTime>() {
        return local.to_zoned_datetime(datetime).ok();
    }
    let time: civil::Time =
        text.parse().ok().filter(|_| text.contains(':') && !text.contains(['+', '-']))?;
    let now = Timestamp::from_second(now.seconds()).ok()?.to_zoned_datetime(local);
    let today = now.with().time(time).build().ok()?;
    if today > now { Some(today) } else { today.tomorrow().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, Problem> {
        let now = "2026-05-18T12:00:00Z".parse::<Timestamp>().unwrap().into();
        parse(text, now, || TimeZone::fixed(jiff::tz::offset(2))).map(|time| time.to_string())
    }

    #[test]
    fn reads_every_spelling_that_has_a_zone() {
        for text in [
            "2026-05-18T17:00:00Z",
            "2026-05-18T12:00:00-05:00",
            "2026-05-18 17:00Z",
            "2026-05-18T17Z",
            "20260518T170000+0000",
            "2026-W21-1T17:00:00Z",
            "2026-05-18T17:00:00.999Z",
            " 2026-05-18 19:00:00 +0200 ",
            "2026-05-18 17:00 UTC",
            "2026-05-18t17:00z",
        ] {
            assert_eq!(read(text).unwrap(), "2026-05-18T17:00:00Z", "{text}");
        }
    }

    #[test]
    fn offers_the_local_reading_of_a_time_without_a_zone() {
        for (text, corrected) in [
            ("2026-05-18 17:30", "2026-05-18T17:30:00+02:00"),
            ("2026-05-19", "2026-05-19T00:00:00+02:00"),
            ("17:30", "2026-05-18T17:30:00+02:00"),
            ("09:00", "2026-05-19T09:00:00+02:00"),
        ] {
            let corrected = corrected.to_owned();
            assert_eq!(read(text), Err(Problem::NoZone { corrected }), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in [
            "",
            "tomorrow",
            "2026-02-30T00:00Z",
            "05/06/2026 17:00Z",
            "2026-05-18 17:00 CST",
            "-0022220221",
        ] {
            assert!(matches!(read(text), Err(Problem::Malformed(_))), "{text}");
        }
    }
}
