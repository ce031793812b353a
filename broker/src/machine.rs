//! The life of a wake, as pure functions. [`step`] applies what happened, and [`need`] says what
//! must be under way for the record as it now stands.
//!
//! The need follows from the record alone, so starting after a crash is no special case.
//! `docs/architecture.md` has the table of states.

mod delivery;
mod need;
mod route;
mod turn;

use std::time::Duration;

use ipc::codex::Progress;
use ipc::process::Departure;
use spool::text::note;
use spool::{EventKind, Hold, Phase, Record, Route, Status, Time, WakeId};

pub use need::{Need, need};
pub use turn::follow_up;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The wake's authority has been judged anew.
    Judged(Vec<Hold>),
    /// Time has passed.
    Tick,
    /// An observer found the condition met.
    Met(Option<Departure>),
    /// Why the condition cannot be observed for now, or `None` once it can.
    Obstructed(Option<String>),
    /// The condition can never be observed.
    Unobservable(String),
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
        Event::Tick if is_waiting => match need::condition(record) {
            Err(why) => fail(record, &format!("its condition is unusable ({why})"), now),
            Ok(Need::Alarm(due)) if due <= now => fire(record, None, now),
            Ok(_) => {}
        },
        Event::Met(how) if is_waiting => fire(record, how, now),
        Event::Obstructed(why) if is_waiting => obstruct(record, why, now),
        Event::Unobservable(why) if is_waiting => fail(record, &why, now),
        Event::Tick | Event::Met(_) | Event::Obstructed(_) | Event::Unobservable(_) => {}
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

fn fire(record: &mut Record, how: Option<Departure>, now: Time) {
    let Ok(predicate) = record.predicate.get() else {
        return;
    };
    let late = predicate.due_at().map_or(Duration::ZERO, |due| now.since(due));
    let remark = match how {
        Some(Departure::PidReused) => " (its pid now belongs to another process)".to_owned(),
        Some(Departure::Rebooted) => " (the machine has restarted)".to_owned(),
        _ if late.as_secs() > 1 => format!(" ({} s late)", late.as_secs()),
        _ => String::new(),
    };
    let message = note(&format!("Condition met: {predicate}{remark}"));
    set_phase(record, record.phase());
    record.status = Status::Firing;
    record.last_error = None;
    record.log(EventKind::PredicateMatched, &message, now);
}

fn obstruct(record: &mut Record, why: Option<String>, now: Time) {
    let why = why.map(|why| format!("its condition cannot be checked for now: {}", note(&why)));
    if why != record.last_error {
        let message = why.as_deref().unwrap_or("Its condition can be checked again");
        record.log(EventKind::Delayed, message, now);
        record.last_error = why;
    }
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
