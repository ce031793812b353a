//! The operator's cap on the wakes that one thread gets in an hour.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use spool::{Recipient, Record, Time};

const HOUR: Duration = Duration::from_secs(3600);

/// After a restart it is rebuilt from the wakes that were submitted.
#[derive(Default)]
pub struct Rates(HashMap<Recipient, VecDeque<Sent>>);

/// Small, since an hour's worth is kept.
struct Sent {
    at_ms: i64,
    id_hash: u64,
}

impl Sent {
    fn counts_until(&self, now: Time) -> Option<Time> {
        Time::from_millis(self.at_ms)?.plus(HOUR).filter(|until| *until > now)
    }
}

fn id_hash(record: &Record) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(record.id.as_str())
}

impl Rates {
    /// A wake counts once, however many attempts it takes.
    pub fn count(&mut self, record: &Record, at: Time, now: Time) {
        let Some(target) = record.target.get().ok().filter(|_| now.since(at) < HOUR) else {
            return;
        };
        let (recipient, new) =
            (target.recipient(), Sent { at_ms: at.millis(), id_hash: id_hash(record) });
        if !self.0.contains_key(&recipient) && self.0.len() == self.0.capacity() {
            self.0.retain(|_, sent| sent.back().is_some_and(|it| it.counts_until(now).is_some()));
        }
        let sent = self.0.entry(recipient).or_default();
        sent.drain(..sent.partition_point(|it| it.counts_until(now).is_none()));
        // Its earlier attempts are among the latest, as few are in flight at a time.
        if !sent.iter().rev().take(64).any(|it| it.id_hash == new.id_hash) {
            sent.insert(sent.partition_point(|it| it.at_ms <= new.at_ms), new);
        }
    }

    /// For a wake that has entered no turn after all.
    pub fn forget(&mut self, record: &Record) {
        let sent = record.target.get().ok().and_then(|it| self.0.get_mut(&it.recipient()));
        let own = id_hash(record);
        sent.into_iter().for_each(|sent| sent.retain(|it| it.id_hash != own));
    }

    /// When the wake may go, if not now.
    pub fn held_until(&self, record: &Record, most: u32, now: Time) -> Option<Time> {
        let sent = self.0.get(&record.target.get().ok()?.recipient())?;
        let mut counted = sent.range(sent.len().checked_sub(most as usize)?..);
        let (until, own) = (counted.clone().next()?.counts_until(now)?, id_hash(record));
        counted.all(|it| it.id_hash != own).then_some(until)
    }
}

pub fn explain(most: u32) -> String {
    format!(
        "held back: its thread has had {most} wakes within an hour; a person can raise that with \
         `codex-wake limits --wakes-per-hour {}`",
        most.saturating_mul(2)
    )
}
