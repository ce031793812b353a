//! From a met condition to a turn, exactly once.

use std::time::Duration;

use ipc::codex::{Delay, Progress};
use spool::text::note;
use spool::{EventKind, Outcome, Phase, Record, Status, Time};

use super::need::awaits_outcome;
use super::{Need, fail, need, set_phase};

/// The waits after Codex's first and later refusals.
const AFTER_REFUSAL: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

pub fn attempt(record: &mut Record, now: Time) {
    if need(record, now) == Need::Attempt {
        record.attempts = record.attempts.saturating_add(1);
        set_phase(record, Phase::Uncertain);
        record.log(EventKind::DispatchAttempt, "Adding the wake to its thread's queue", now);
    }
}

fn is_in_flight(record: &Record) -> bool {
    matches!(record.status, Status::Firing | Status::Cancelled) && record.phase().is_in_flight()
}

/// Records what a delivery waits for. A repeat is no news, and costs no write.
pub fn explain(record: &mut Record, why: String, now: Time) {
    if record.status != Status::Firing && !is_in_flight(record) {
        return;
    }
    if record.delivery.as_ref().and_then(|it| it.note.as_ref()) != Some(&why) {
        set_phase(record, record.phase());
        record.log(EventKind::Delayed, &why, now);
        record.delivery.get_or_insert_default().note = Some(why);
    }
}

pub fn turn_back(record: &mut Record, now: Time) {
    if is_in_flight(record) {
        record.attempts = record.attempts.saturating_sub(1);
        not_in_codex(record, "Not sent: the thread is out of this wake's reach", now);
    }
}

pub fn progress(record: &mut Record, progress: Progress, now: Time) {
    let is_firing = record.status == Status::Firing;
    match progress {
        Progress::Ended { outcome, error } => end(record, outcome, error, now),
        _ if !is_in_flight(record) => {}
        Progress::Sent if record.phase() == Phase::Sent => {}
        Progress::Sent => {
            set_phase(record, Phase::Sent);
            record.log(EventKind::Queued, "Codex has queued the wake", now);
        }
        Progress::Delayed(delay) => explain(record, describe(record, delay), now),
        Progress::Entered { turn } => enter(record, &turn, now),
        Progress::Absent if is_firing && record.phase() == Phase::Sent => {
            let why = "it left Codex's queue without entering a turn: someone removed it, \
                       a hook blocked it, or Codex stopped just then";
            give_up(record, why, now);
        }
        Progress::Absent => not_in_codex(record, "The last attempt never reached Codex", now),
        Progress::Rejected { reason, for_good } => {
            let why = format!("Codex refused it: {}", note(&reason));
            let is_last = record.attempts >= record.max_attempts || record.phase() == Phase::Sent;
            if is_firing && (for_good || is_last) {
                return give_up(record, &why, now);
            }
            not_in_codex(record, &why, now);
            if is_firing {
                let wait = AFTER_REFUSAL[usize::from(record.attempts > 1)];
                record.next_attempt_at = now.plus(wait).unwrap_or(now);
                record.delivery.get_or_insert_default().note =
                    Some(why + "; it will be tried again");
            }
        }
    }
}

fn not_in_codex(record: &mut Record, why: &str, now: Time) {
    if record.status == Status::Cancelled {
        set_phase(record, Phase::Withdrawn);
        record.log(EventKind::Withdrawn, "Codex no longer has the wake", now);
    } else {
        set_phase(record, Phase::Waiting);
        record.log(EventKind::Requeued, why, now);
    }
}

fn give_up(record: &mut Record, why: &str, now: Time) {
    set_phase(record, Phase::Withdrawn);
    fail(record, why, now);
}

fn enter(record: &mut Record, turn: &str, now: Time) {
    let message = match record.status {
        Status::Cancelled => "The wake entered a turn before it could be cancelled",
        _ => "The wake entered a turn",
    };
    let thread_id = record.target.get().ok().map(|it| it.thread_id.clone());
    let result = record.dispatch_result.get_or_insert_default();
    (result.thread_id, result.turn_id) = (thread_id, Some(note(turn)));
    set_phase(record, Phase::Entered);
    record.status = Status::Submitted;
    record.holds.clear();
    record.log(EventKind::AckObserved, message, now);
}

fn end(record: &mut Record, outcome: Outcome, error: Option<String>, now: Time) {
    if record.status != Status::Submitted || !awaits_outcome(record) {
        return;
    }
    let message = match outcome {
        Outcome::Completed => "The woken turn completed".to_owned(),
        Outcome::Interrupted => "The woken turn was interrupted".to_owned(),
        Outcome::Failed => format!(
            "the woken turn failed: {}; go on with `{}`",
            note(error.as_deref().unwrap_or("Codex gave no reason")),
            resume_command(record)
        ),
    };
    record.log(EventKind::TurnEnded, &message, now);
    let delivery = record.delivery.get_or_insert_default();
    delivery.outcome = Some(outcome);
    delivery.note = (outcome == Outcome::Failed).then_some(message);
}

fn describe(record: &Record, delay: Delay) -> String {
    let resume = resume_command(record);
    match delay {
        Delay::Busy => "queued: its thread is busy, and it gets the next turn".to_owned(),
        Delay::AwaitingUser => format!("queued: its thread waits for a person; see `{resume}`"),
        Delay::Paused => format!(
            "queued: the thread's queue is paused and holds other messages; send or remove them in `{resume}`"
        ),
        Delay::OtherOwner => {
            "queued: another Codex process has the thread, and takes it when idle; \
                              after Esc it needs a message from you first"
                .to_owned()
        }
        Delay::Unconfirmed => {
            "Codex shows no sign of it yet; this is settled once its thread is idle".to_owned()
        }
        Delay::Error(error) => format!("Codex reports: {}; it will be tried again", note(&error)),
    }
}

fn resume_command(record: &Record) -> String {
    let thread = record.target.get().map(|it| it.thread_id.as_str());
    format!("codex resume {}", thread.unwrap_or_default())
}
