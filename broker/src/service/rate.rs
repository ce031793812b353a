//! The operator's cap on the wakes that one thread gets in an hour.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use spool::{Recipient, Record, Time, WakeId};

const HOUR: Duration = Duration::from_secs(3600);

/// After a restart it is rebuilt from the wakes that were submitted.
#[derive(Default)]
pub struct Rates(HashMap<Recipient, VecDeque<(Time, WakeId)>>);

impl Rates {
    /// A wake counts once, however many attempts it takes.
    pub fn count(&mut self, record: &Record, at: Time, now: Time) {
        let Some(target) = record.target.get().ok().filter(|_| now.since(at) < HOUR) else {
            return;
        };
        let recipient = target.recipient();
        if !self.0.contains_key(&recipient) && self.0.len() == self.0.capacity() {
            self.0.retain(|_, sent| sent.back().is_some_and(|(at, _)| now.since(*at) < HOUR));
        }
        let sent = self.0.entry(recipient).or_default();
        sent.drain(..sent.partition_point(|(at, _)| now.since(*at) >= HOUR));
        // Its earlier attempts are among the latest, as few are in flight at a time.
        if !sent.iter().rev().take(64).any(|(_, id)| *id == record.id) {
            sent.insert(sent.partition_point(|(other, _)| *other <= at), (at, record.id.clone()));
        }
    }

    /// For a wake that has entered no turn after all.
    pub fn forget(&mut self, record: &Record) {
        let sent = record.target.get().ok().and_then(|it| self.0.get_mut(&it.recipient()));
        sent.into_iter().for_each(|it| it.retain(|(_, id)| *id != record.id));
    }

    /// When the wake may go, if not now.
    pub fn held_until(&self, record: &Record, most: u32, now: Time) -> Option<Time> {
        let sent = self.0.get(&record.target.get().ok()?.recipient())?;
        let counted = sent.range(sent.len().checked_sub(most as usize)?..);
        let until = counted.clone().next()?.0.plus(HOUR).filter(|until| *until > now)?;
        counted.clone().all(|(_, id)| *id != record.id).then_some(until)
    }
}

pub fn explain(most: u32) -> String {
    format!(
        "held back: its thread has had {most} wakes within an hour; a person can raise that with \
         `codex-wake limits --wakes-per-hour {}`",
        most.saturating_mul(2)
    )
}
