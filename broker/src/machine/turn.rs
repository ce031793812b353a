//! What becomes of the woken turn.

use std::time::Duration;

use ipc::codex::{Delay, Ending, Progress};
use spool::text::{note, quoted};
use spool::{Arming, EventKind, FollowUp, Outcome, Predicate, Record, Time, WakeId};

use super::need::awaits_outcome;

/// The wait before each follow-up of a turn that failed for a passing reason.
const FOLLOW_UPS: [Duration; 3] =
    [Duration::from_secs(10), Duration::from_secs(120), Duration::from_secs(900)];

pub fn progress(record: &mut Record, progress: Progress, now: Time) {
    if !awaits_outcome(record) {
        return;
    }
    let resume = resume_command(record);
    let remark = match progress {
        Progress::Ended(ending) => return end(record, &ending, now),
        Progress::Absent | Progress::Rejected { .. } => {
            let ending = Ending {
                outcome: Outcome::Unknown,
                error: None,
                is_transient: false,
                declined_approvals: 0,
            };
            return end(record, &ending, now);
        }
        Progress::Delayed(Delay::Over) => None,
        Progress::Delayed(Delay::AwaitingUser) => {
            Some(format!("the woken turn waits for an answer; give it in `{resume}`"))
        }
        Progress::Delayed(Delay::Error(why)) => {
            Some(format!("the woken turn is held up: {}; see `{resume}`", note(&why)))
        }
        _ => return,
    };
    if record.delivery.as_ref().is_some_and(|it| it.note != remark) {
        record.log(EventKind::Delayed, remark.as_deref().unwrap_or("The woken turn goes on"), now);
        record.delivery.get_or_insert_default().note = remark;
    }
}

fn end(record: &mut Record, ending: &Ending, now: Time) {
    let resume = resume_command(record);
    let error = note(ending.error.as_deref().unwrap_or("no reason was given"));
    let remark = match (ending.outcome, next_follow_up(record, ending), ending.declined_approvals) {
        (Outcome::Failed, Some((id, ..)), _) => {
            Some(format!("the woken turn failed: {error}; {id} tries again, or use `{resume}`"))
        }
        (Outcome::Failed, None, _) => {
            Some(format!("the woken turn failed: {error}; go on with `{resume}`"))
        }
        (_, _, count @ 1..) => Some(format!(
            "nobody was there to approve {count} of the woken turn's requests, so they were declined; see `{resume}`"
        )),
        _ => None,
    };
    let message = match ending.outcome {
        Outcome::Completed => "The woken turn completed",
        Outcome::Interrupted => "The woken turn was interrupted",
        Outcome::Failed | Outcome::Unknown => "How the woken turn ended is not known",
    };
    record.log(EventKind::TurnEnded, remark.as_deref().unwrap_or(message), now);
    let delivery = record.delivery.get_or_insert_default();
    delivery.outcome = Some(ending.outcome);
    delivery.declined_approvals = Some(ending.declined_approvals).filter(|count| *count > 0);
    delivery.note = remark;
}

fn next_follow_up(record: &Record, ending: &Ending) -> Option<(WakeId, FollowUp, Duration)> {
    let (first, done) =
        record.follow_up.as_ref().map_or((&record.id, 0), |it| (&it.wake_id, it.number));
    let wait = *FOLLOW_UPS
        .get(done as usize)
        .filter(|_| ending.outcome == Outcome::Failed && ending.is_transient)?;
    let (turn_id, other) = (record.turn_id()?.to_owned(), Default::default());
    let follow_up = FollowUp { wake_id: first.clone(), number: done + 1, turn_id, other };
    Some((format!("{first}.{}", follow_up.number).parse().ok()?, follow_up, wait))
}

/// The wake to arm before `ending` is stored. Its id follows from the record's, so a crash between
/// the two arms no second one.
pub fn follow_up(record: &Record, ending: &Ending, now: Time) -> Option<Record> {
    let (id, follow_up, wait) =
        next_follow_up(record, ending).filter(|_| awaits_outcome(record))?;
    let (target, predicate) = (record.target.get().ok()?.clone(), Predicate::due(now.plus(wait)?));
    let arming = Arming::new(id, now, record.cwd.clone(), target, predicate, record.prompt.clone());
    let mut next = Record::new(arming, record.origin.clone());
    (next.follow_up, next.tick) = (Some(follow_up), record.tick.clone());
    Some(next)
}

pub fn resume_command(record: &Record) -> String {
    match record.session() {
        Some(it) => format!("openclaw tui --session {}", quoted(&it.openclaw.session_key)),
        None => format!("codex resume {}", record.thread_id().map_or("", |it| it.as_str())),
    }
}
