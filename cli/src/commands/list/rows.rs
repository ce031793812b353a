//! A wake in a few words, for a person.

use std::time::Duration;

use spool::{Predicate, Record, Status, Time};

use crate::duration;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const WEEK: u64 = 7 * DAY;

pub fn state(record: &Record) -> String {
    match record.status {
        status if status.is_active() && !record.holds.is_empty() => "held".to_owned(),
        Status::Firing => format!("firing ({})", record.phase().word()),
        status => status.to_string(),
    }
}

pub fn waits_for(record: &Record) -> String {
    let parts = Vec::from_iter(record.open_parts().map(|(_, part)| format!("{part:#}")));
    match (record.predicate.get(), &record.tick) {
        (_, Some(tick)) => format!("tick {}", tick.number),
        (Ok(Predicate::All { of }), _) if record.status == Status::Pending => {
            format!(
                "{} ({} of {} met)",
                parts.join(" and "),
                of.len().saturating_sub(parts.len()),
                of.len()
            )
        }
        (Ok(predicate), _) => format!("{predicate:#}"),
        (Err(_), _) => record.predicate.label("type").to_owned(),
    }
}

/// Until the clock next does something for the wake.
pub fn time_left(record: &Record, now: Time) -> String {
    match record.next_time().filter(|_| record.status == Status::Pending) {
        Some(at) if at <= now => "due".to_owned(),
        Some(at) => {
            let seconds = at.since(now).as_secs().max(1);
            // Finer units would only widen the column.
            let step = match seconds {
                ..HOUR => 1,
                HOUR..DAY => 60,
                DAY..WEEK => HOUR,
                WEEK.. => DAY,
            };
            duration::spell(Duration::from_secs(seconds - seconds % step))
        }
        None => "-".to_owned(),
    }
}
