//! A time that is read can be stored, and a correction that is offered is accepted.

use codex_wake::timestamp::{Problem, parse};
use jiff::tz::TimeZone;
use spool::{Time, json};

pub fn check(text: &str) {
    let now = Time::from_millis(1_800_000_000_000).unwrap();
    let read = |text: &str| parse(text, now, || TimeZone::fixed(jiff::tz::offset(2)));
    match read(text) {
        Ok(time) => assert_eq!(json::parse(json::line(&time).as_bytes()), Ok(time)),
        Err(Problem::NoZone { corrected }) => assert!(read(&corrected).is_ok(), "{corrected}"),
        Err(Problem::Malformed(_)) => {}
    }
}
