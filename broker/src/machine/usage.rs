//! Resuming a thread that has stopped at its usage limit.

use std::path::Path;
use std::time::Duration;

use ipc::turns::Limited;
use spool::{Arming, FollowUp, Predicate, Record, ThreadTarget, Time, Transport, digest};

pub const AFTER_RESET: &str = "The usage limit has reset. Go on with the task where it stopped.";
/// The server's clock is not ours.
const MARGIN: Duration = Duration::from_secs(2);

/// `resets_at` is in Unix seconds.
pub fn after_reset(resets_at: i64) -> Option<Time> {
    Time::from_millis(resets_at.checked_mul(1000)?)?.plus(MARGIN)
}

/// A thread's automatic resumes of one day are numbered in their ids, which bounds them however
/// often the daemon restarts. Like a follow-up, one expires if the thread has gone on.
pub fn resume(limited: &Limited, number: u8, codex_home: &Path, now: Time) -> Option<Record> {
    let Limited { thread, cwd, turn, resets_at } = limited.clone();
    let day = resets_at.div_euclid(86_400);
    let id =
        format!("wake_limit_{}_{number}", &digest(format!("{thread} {day}"))[..16]).parse().ok()?;
    let target = ThreadTarget {
        codex_home: Some(codex_home.into()),
        ..ThreadTarget::new(Transport::queue(), thread)
    }
    .into();
    let predicate = Predicate::due(after_reset(resets_at)?);
    let mut record =
        Record::new(Arming::new(id, now, cwd, target, predicate, AFTER_RESET.to_owned()), None);
    record.follow_up = Some(FollowUp {
        wake_id: record.id.clone(),
        number: 0,
        turn_id: turn,
        other: Default::default(),
    });
    Some(record)
}
