//! The life of a wake, as pure functions. [`step`] applies what happened, and [`need`] and
//! [`duties`] say what must be under way for the record as it now stands.
//!
//! The need follows from the record alone, so starting after a crash is no special case.
//! `docs/architecture.md` has the table of states.

mod condition;
mod delivery;
mod duty;
mod finding;
mod goal;
mod need;
mod notice;
mod route;
mod schedule;
mod turn;
mod usage;

use ipc::chore::GoalNews;
use ipc::codex::Progress;
use spool::source::Baseline;
use spool::text::note;
use spool::{EventKind, Hold, Phase, Record, Route, Status, Time, WakeId};

pub use condition::{is_obstructed, is_settled, obstruction};
pub use duty::{Duty, Slot, duties};
pub use finding::Sighting;
pub use need::{Need, need};
pub use notice::{notice_end, notice_wake, notice_work};
pub use schedule::{next_tick, sends_tick};
pub use turn::follow_up;
pub use usage::{AFTER_RESET, after_reset, resume};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The wake's authority has been judged anew.
    Judged(Vec<Hold>),
    /// Time has passed.
    Tick,
    /// The same, and every observer has had a look, so a deadline may count.
    Lapse,
    /// What an observer saw of this part of the condition.
    Sighted(u8, Sighting),
    /// The state that this part's unit is in.
    Baseline(u8, Baseline),
    /// Whether the agent read its job's result in the turn that was under way.
    Receipt {
        was_seen: bool,
    },
    /// A schedule's due tick has been dealt with. With the status of the tick before.
    Ticked(Option<Status>),
    Goal(GoalNews),
    /// Why the condition cannot be observed for now, or `None` once it can.
    Obstructed(Option<String>),
    /// The text is about to be sent.
    Attempt(Route),
    /// Why no dispatcher can take the wake for now.
    Unreachable(String),
    /// The dispatcher left the thread alone, and Codex does not have the text.
    TurnedBack,
    /// The route that was chosen has failed before anything was sent, so all are open again.
    RouteClosed,
    Progress(Progress),
    Cancel,
    Archive,
}

/// Why a person's or an agent's request cannot be met.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is {1}; only a pending or firing wake can be cancelled")]
    NotActive(WakeId, Status),
    #[error("{0} is {1}; end it first with `codex-wake cancel {0}`")]
    StillActive(WakeId, Status),
    #[error("{0} is archived already")]
    Archived(WakeId),
    #[error("{0} may still be in Codex's queue; `codex-waked` takes it out once both are running")]
    StillQueued(WakeId),
    #[error("{0} has paused a goal; `codex-waked` restores it once it reaches Codex")]
    OwesGoal(WakeId),
    #[error("{0} was written by another version of codex-wake; use that one, or delete its file")]
    Foreign(WakeId),
}

/// An event that does not apply to the wake's state changes nothing.
pub fn step(record: &mut Record, event: Event, now: Time) -> Result<(), Refusal> {
    let is_waiting = record.status == Status::Pending && record.holds.is_empty();
    match event {
        Event::Cancel | Event::Archive if record.is_foreign() => {
            return Err(Refusal::Foreign(record.id.clone()));
        }
        _ if record.is_foreign() => {}
        Event::Cancel => cancel(record, now)?,
        Event::Archive => archive(record, now)?,
        Event::Judged(holds) => judge(record, holds, now),
        Event::Tick if is_waiting => tick(record, now),
        Event::Lapse if is_waiting => {
            tick(record, now);
            // A tick that was due before the deadline goes first.
            if record.status == Status::Pending && next_tick(record, now).is_none() {
                condition::lapse(record, now);
            }
        }
        Event::Sighted(part, sighting) if is_waiting => {
            condition::sight(record, part, sighting, now)
        }
        Event::Baseline(part, seen) if is_waiting => condition::baseline(record, part, seen, now),
        Event::Receipt { was_seen } if is_waiting => condition::receipt(record, was_seen, now),
        Event::Obstructed(why) if is_waiting => condition::obstruct(record, why, now),
        Event::Tick
        | Event::Lapse
        | Event::Sighted(..)
        | Event::Baseline(..)
        | Event::Receipt { .. }
        | Event::Obstructed(_) => {}
        Event::Ticked(previous) => schedule::ticked(record, previous, now),
        Event::Goal(news) => goal::hear(record, news, now),
        Event::Attempt(route) => delivery::attempt(record, route, now),
        Event::Unreachable(why) => delivery::explain(record, why, now),
        Event::TurnedBack => delivery::turn_back(record, now),
        Event::RouteClosed => route::reopen(record, now),
        Event::Progress(progress) => delivery::progress(record, progress, now),
    }
    Ok(())
}

fn judge(record: &mut Record, holds: Vec<Hold>, now: Time) {
    let said = |hold: &Hold| (hold.needs, hold.reason.clone());
    if !record.status.is_active() || holds.iter().map(said).eq(record.holds.iter().map(said)) {
        return;
    }
    record.holds = holds;
    match record.obstacle().filter(|_| !record.holds.is_empty()) {
        Some(why) => record.log(EventKind::Held, &why, now),
        None => record.log(EventKind::Released, "No longer held", now),
    }
}

fn tick(record: &mut Record, now: Time) {
    schedule::fire_tick(record, now);
    if record.status == Status::Pending {
        condition::tick(record, now);
    }
    schedule::end_if_over(record, now);
}

fn expire(record: &mut Record, why: &str, now: Time) {
    (record.status, record.last_error) = (Status::Expired, None);
    record.log(EventKind::Expired, why, now);
}

fn fail(record: &mut Record, why: &str, now: Time) {
    let why = format!("{}; arm a new wake if it is still wanted", note(why));
    record.status = Status::Failed;
    record.holds.clear();
    record.log(EventKind::Failed, &why, now);
    record.last_error = Some(why);
}

/// The phase stays, so text that Codex may have is withdrawn however often the daemon restarts.
fn cancel(record: &mut Record, now: Time) -> Result<(), Refusal> {
    if !record.status.is_active() {
        return Err(Refusal::NotActive(record.id.clone(), record.status));
    }
    record.status = Status::Cancelled;
    record.holds.clear();
    if let Some(delivery) = &mut record.delivery {
        delivery.note = None;
    }
    record.log(EventKind::Cancelled, "Wake cancelled", now);
    Ok(())
}

fn archive(record: &mut Record, now: Time) -> Result<(), Refusal> {
    let id = record.id.clone();
    match record.status {
        Status::Archived => return Err(Refusal::Archived(id)),
        status if status.is_active() => return Err(Refusal::StillActive(id, status)),
        _ if need(record, now) == Need::Withdrawal => return Err(Refusal::StillQueued(id)),
        _ if record.owes_goal() => return Err(Refusal::OwesGoal(id)),
        status => record.previous_status = Some(status),
    }
    record.status = Status::Archived;
    record.archived_at = Some(now);
    record.log(EventKind::Archived, "Wake archived", now);
    Ok(())
}

fn set_phase(record: &mut Record, phase: Phase) {
    let delivery = record.delivery.get_or_insert_default();
    (delivery.phase, delivery.note) = (phase, None);
}

#[cfg(test)]
mod tests;
