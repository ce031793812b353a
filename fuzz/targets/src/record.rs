//! A record that opens can be judged, changed and opened again.

use crate::reread::reread_json;
use broker::machine::{Event, Sighting, need, step};
use spool::{Record, Route, Time, json};

pub fn check(bytes: &[u8]) {
    let Some(mut record) = reread_json::<Record>(bytes) else { return };
    let (now, unknown) = (Time::from_millis(1_800_000_000_000).unwrap(), record.other.clone());
    for event in [
        Event::Tick,
        Event::Sighted(0, Sighting::Met),
        Event::Lapse,
        Event::Attempt(Route::Daemon),
        Event::Cancel,
        Event::Archive,
    ] {
        need(&record, now);
        record.obstacle();
        let context = codex_wake::hook::context(&record);
        assert!(!context.contains(|it: char| it.is_control() && !"\n\t".contains(it)));
        let _ = step(&mut record, event, now);
    }
    assert_eq!(json::parse::<Record>(json::pretty(&record).as_bytes()).unwrap().other, unknown);
}
