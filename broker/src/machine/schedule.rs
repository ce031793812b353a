//! The ticks of a schedule. However many are due or undelivered, they make one wake.

use spool::schedule::{Schedule, Tick, Ticks};
use spool::{Arming, EventKind, Predicate, Record, Status, Time};

use super::{condition, expire, fail};

fn schedule(record: &Record) -> Option<&Schedule> {
    match record.predicate.get() {
        Ok(Predicate::Schedule(schedule)) if !record.is_foreign() => Some(schedule),
        _ => None,
    }
}

fn due_tick(record: &Record, now: Time) -> Option<Time> {
    let is_waiting = record.status == Status::Pending && record.holds.is_empty();
    let until = condition::counts_until(record, now);
    schedule(record).filter(|_| is_waiting).and(record.due_at()).filter(|due| *due <= until)
}

fn advanced(record: &Record, is_sent: bool, now: Time) -> Ticks {
    let (sent, other) = record.ticks.clone().map(|it| (it.sent, it.other)).unwrap_or_default();
    Ticks { sent: sent.saturating_add(is_sent.into()), through_ms: now.millis(), other }
}

/// The wake for the tick that is due. It must be stored before [`super::Event::Ticked`] is: its id
/// follows from the schedule's record, so a crash between the two makes no second one.
pub fn next_tick(record: &Record, now: Time) -> Option<Record> {
    let (due, ticks) = (due_tick(record, now)?, advanced(record, true, now));
    let (schedule, number) = (schedule(record)?, ticks.sent);
    let (id, target) = (Tick::id(&record.id, number)?, record.target.get().ok()?.clone());
    let (cwd, prompt) = (record.cwd.clone(), record.prompt.clone());
    let arming = Arming::new(id, now, cwd, target, Predicate::due(due), prompt);
    let is_last = schedule.next(Some(&ticks)).is_none();
    let tick = Tick { schedule_id: record.id.clone(), number, is_last, other: Default::default() };
    let mut wake = Record::new(arming, record.origin.clone());
    wake.tick = Some(tick);
    Some(wake)
}

/// What a tick tells its agent.
pub fn fire_tick(record: &mut Record, now: Time) {
    let (Some(tick), Some(due)) = (&record.tick, record.due_at().filter(|due| *due <= now)) else {
        return;
    };
    if record.follow_up.is_none() {
        let Tick { schedule_id, number, is_last, .. } = tick;
        let end = match is_last {
            true => "It is the last".to_owned(),
            false => format!("`codex-wake cancel {schedule_id}` ends the schedule"),
        };
        condition::fire(record, &format!("Tick {number}, due at {due}. {end}"), now);
    }
}

/// `previous` is the status of the last tick that was sent.
pub fn ticked(record: &mut Record, previous: Option<Status>, now: Time) {
    if due_tick(record, now).is_none() {
        return;
    }
    let last = record.last_tick_id().map(|it| it.to_string()).unwrap_or_default();
    if previous == Some(Status::Failed) {
        return fail(record, &format!("its last tick failed; see `codex-wake show {last}`"), now);
    }
    let is_sent = sends_tick(previous);
    let ticks = advanced(record, is_sent, now);
    let message = match is_sent {
        true => format!("Tick {}", ticks.sent),
        false => format!("A tick collapsed into {last}, which has not had its turn"),
    };
    let next = schedule(record).and_then(|it| it.next(Some(&ticks)));
    (record.ticks, record.next_attempt_at) = (Some(ticks), next.unwrap_or(now));
    record.log(EventKind::Ticked, &message, now);
}

pub fn sends_tick(previous: Option<Status>) -> bool {
    previous.is_none_or(|it| !it.is_active() && it != Status::Failed)
}

pub fn end_if_over(record: &mut Record, now: Time) {
    if record.status == Status::Pending && schedule(record).is_some() && record.due_at().is_none() {
        expire(record, "The schedule has ended", now);
    }
}
