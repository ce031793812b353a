//! From a met condition to a turn, exactly once.

use std::time::Duration;

use ipc::codex::{Delay, Progress};
use spool::text::note;
use spool::{EventKind, Phase, Record, Route, Status, Time, WhenBusy};

use super::turn::resume_command;
use super::{Need, fail, need, route, set_phase, turn};

/// The waits after the first and after later refusals.
const AFTER_REFUSAL: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];
const AFTER_BUSY: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(300)];

pub fn attempt(record: &mut Record, route: Route, now: Time) {
    if need(record, now) == Need::Attempt {
        record.attempts = record.attempts.saturating_add(1);
        set_phase(record, Phase::Uncertain);
        route::set(record, Some(route));
        let message = match route {
            Route::Daemon | Route::Queue => "Adding the wake to its thread's queue",
            Route::Pane => "Looking for its thread's pane",
            Route::Headless => "Resuming its thread in an app-server of our own",
            Route::Gateway => "Sending the wake to its gateway",
        };
        record.log(EventKind::DispatchAttempt, message, now);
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
    let (is_firing, (peer, conversation)) = (record.status == Status::Firing, record.peer());
    match progress {
        // The hook's ack can overtake this report.
        Progress::Pasted(paste) => route::pasted(record, &paste, now),
        progress if record.status == Status::Submitted => turn::progress(record, progress, now),
        _ if !is_in_flight(record) => {}
        Progress::Ended(_) | Progress::Delayed(Delay::Over) => {}
        Progress::Sent if record.phase() == Phase::Sent => {}
        Progress::Sent => {
            set_phase(record, Phase::Sent);
            record.log(EventKind::Queued, &format!("{peer} has queued the wake"), now);
        }
        Progress::Delayed(delay) => explain(record, describe(record, delay), now),
        Progress::Entered { turn } => enter(record, &turn, now),
        _ if !is_firing => not_in_codex(record, "Withdrawn", now),
        Progress::Rejected { reason, for_good } => {
            let may_retry = !for_good && record.phase() != Phase::Sent;
            let is_unopened = for_good && record.thread().is_some();
            let verb = if is_unopened { "cannot open its thread" } else { "refused it" };
            let why = format!("{peer} {verb}: {}", note(&reason));
            retry(record, why, may_retry.then_some(AFTER_REFUSAL), now);
        }
        Progress::Dropped(why) => retry(
            record,
            format!("{peer} did not run it: {}", note(&why)),
            Some(AFTER_REFUSAL),
            now,
        ),
        Progress::Absent if record.session().is_some() => {
            let why = format!(
                "{peer} shows no sign of it: someone aborted it, or reset its {conversation}, in which it may have run"
            );
            retry(record, why, None, now);
        }
        _ if record.phase() == Phase::Sent => {
            let why = "it left Codex's queue without entering a turn: someone removed it, \
                       a hook blocked it, or Codex stopped just then";
            retry(record, why.to_owned(), None, now);
        }
        Progress::Absent => not_in_codex(record, "The last attempt never reached Codex", now),
        Progress::Busy => match record.thread().map(|it| it.transport.when_busy()) {
            Some(WhenBusy::Fail) => {
                let why =
                    "its thread has an active writer, and --retry-active-writer was not given";
                retry(record, why.to_owned(), None, now);
            }
            _ => retry(record, "its thread has an active writer".to_owned(), Some(AFTER_BUSY), now),
        },
        Progress::Superseded => {
            set_phase(record, Phase::Withdrawn);
            record.status = Status::Expired;
            record.log(
                EventKind::Expired,
                "Not needed: the thread has gone on since its turn failed",
                now,
            );
        }
        Progress::Rerouted(to, why) => {
            record.attempts = record.attempts.saturating_sub(1);
            set_phase(record, Phase::Waiting);
            route::change(record, to, why, now);
        }
    }
}

/// Fails the wake if it has no waits, or no attempts left.
fn retry(record: &mut Record, why: String, waits: Option<[Duration; 2]>, now: Time) {
    let Some(waits) = waits.filter(|_| record.attempts < record.max_attempts) else {
        set_phase(record, Phase::Withdrawn);
        return fail(record, &why, now);
    };
    not_in_codex(record, &why, now);
    record.next_attempt_at = now.plus(waits[usize::from(record.attempts > 1)]).unwrap_or(now);
    record.delivery.get_or_insert_default().note = Some(why + "; it will be tried again");
}

fn not_in_codex(record: &mut Record, why: &str, now: Time) {
    if record.status == Status::Cancelled {
        set_phase(record, Phase::Withdrawn);
        record.log(
            EventKind::Withdrawn,
            &format!("{} no longer has the wake", record.peer().0),
            now,
        );
    } else {
        set_phase(record, Phase::Waiting);
        route::set(record, None);
        record.log(EventKind::Requeued, why, now);
    }
}

fn enter(record: &mut Record, turn: &str, now: Time) {
    let message = match record.status {
        Status::Cancelled => "The wake entered a turn before it could be cancelled",
        _ => "The wake entered a turn",
    };
    let thread_id = record.thread_id().cloned();
    let result = record.dispatch_result.get_or_insert_default();
    (result.thread_id, result.turn_id) = (thread_id, Some(note(turn)));
    set_phase(record, Phase::Entered);
    record.status = Status::Submitted;
    record.holds.clear();
    record.log(EventKind::AckObserved, message, now);
}

fn describe(record: &Record, delay: Delay) -> String {
    let resume = resume_command(record);
    match delay {
        Delay::Over | Delay::Busy => {
            format!("queued: its {} is busy, and it gets the next turn", record.peer().1)
        }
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
