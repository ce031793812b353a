//! From what is seen of a condition's parts to the firing of its wake.

use ipc::process::Departure;
use ipc::turns::Rest;
use spool::job::JobResult;
use spool::text::note;
use spool::{EventKind, Finding, OnExpiry, Predicate, Record, Status, Time};

use super::duty::{check, receipt_watch};
use super::{expire, fail, set_phase};

/// What an observer saw of one part.
#[derive(Clone, Debug, PartialEq)]
pub enum Sighting {
    Met,
    Departure(Departure),
    Line(String),
    /// `None` if the job is lost.
    Job(Option<JobResult>),
    Rest(Rest),
    /// Why the part can never be observed.
    Impossible(String),
}

pub fn tick(record: &mut Record, now: Time) {
    if let Err(why) = check(record) {
        return fail(record, &format!("its condition is unusable ({why})"), now);
    }
    if record.next_attempt_at > now || is_settled(record) {
        return;
    }
    let until = counts_until(record, now);
    let is_due = |(_, part): &(_, &Predicate)| part.due_at().is_some_and(|due| due <= until);
    for part in Vec::from_iter(record.open_parts().filter(is_due).map(|it| it.0)) {
        sight(record, part, Sighting::Met, now);
    }
}

/// Of a time and the deadline that have both passed, the earlier one counts.
pub fn counts_until(record: &Record, now: Time) -> Time {
    record.deadline_at().map_or(now, |it| it.min(now))
}

pub fn sight(record: &mut Record, part: u8, sighting: Sighting, now: Time) {
    let open = record.open_parts().find(|it| it.0 == part).map(|it| it.1.clone());
    let Some(predicate) = open.filter(|_| record.status == Status::Pending && !is_settled(record))
    else {
        return;
    };
    let is_simple =
        !matches!(record.predicate.get(), Ok(Predicate::Any { .. } | Predicate::All { .. }));
    if let (true, Sighting::Impossible(why)) = (is_simple, &sighting) {
        return fail(record, why, now);
    }
    let finding = finding(part, &predicate, sighting, now);
    let summary = finding.summary.clone();
    let is_unwanted = is_simple && !finding.met;
    // The event says all there is to say of the simple kinds.
    if !(is_simple && predicate.is_in_version_1()) {
        record.findings.push(finding);
    }
    if is_unwanted {
        expire(record, &format!("Not needed: {summary}"), now);
    } else if !is_simple && !is_settled(record) || receipt_watch(record).is_some() {
        record.last_error = None;
        record.log(EventKind::PartSettled, &summary, now);
    } else if is_simple {
        fire(record, &format!("Condition met: {summary}"), now);
    } else {
        fire_on_findings(record, now);
    }
}

fn finding(part: u8, predicate: &Predicate, sighting: Sighting, now: Time) -> Finding {
    let late = predicate.due_at().map_or(0, |due| now.since(due).as_secs());
    let remarked = |remark: &str| format!("{predicate} ({remark})");
    let (mut line, mut job, mut met) = (None, None, true);
    let summary = match sighting {
        Sighting::Met if late > 1 => remarked(&format!("{late} s late")),
        Sighting::Met | Sighting::Departure(Departure::Exited) => predicate.to_string(),
        Sighting::Departure(Departure::PidReused) => {
            remarked("its pid now belongs to another process")
        }
        Sighting::Departure(Departure::Rebooted) => remarked("the machine has restarted"),
        Sighting::Line(text) => {
            line = Some(text.chars().take(2 * spool::limits::NOTE_CHARS).collect());
            predicate.to_string()
        }
        Sighting::Job(None) => {
            "the job is lost: its runner was killed, or the machine has restarted".to_owned()
        }
        Sighting::Job(Some(result)) => {
            met = !matches!(predicate, Predicate::JobDone { on, .. } if !result.is_wanted(*on));
            let summary = format!("the job {result}");
            job = Some(result.bounded().into());
            summary
        }
        Sighting::Rest(Rest::FinishedTurn) => remarked("it has finished its turn"),
        Sighting::Rest(Rest::WasIdle) => remarked("it is idle"),
        Sighting::Rest(Rest::AwaitsApproval) => remarked("it waits for an approval"),
        Sighting::Rest(Rest::Gone) => remarked("it is gone: no Codex has it open"),
        Sighting::Impossible(why) => {
            met = false;
            remarked(&why)
        }
    };
    Finding { part, met, at: now, summary: note(&summary), line, job, other: Default::default() }
}

/// Nothing that is still to be seen could change whether it fires.
pub fn is_settled(record: &Record) -> bool {
    let has = |met| record.findings.iter().any(|it| it.met == met);
    !record.findings.is_empty()
        && match record.predicate.get() {
            Ok(Predicate::All { .. }) => has(false) || record.open_parts().next().is_none(),
            _ => has(true) || record.open_parts().next().is_none(),
        }
}

fn fire_on_findings(record: &mut Record, now: Time) {
    let is_met = match record.predicate.get() {
        Ok(Predicate::All { .. }) => record.findings.iter().all(|it| it.met),
        _ => record.findings.iter().any(|it| it.met),
    };
    let deciding = record.findings.iter().filter(|it| it.met == is_met);
    let summaries = Vec::from_iter(deciding.map(|it| it.summary.as_str())).join("; ");
    let verdict = if is_met { "Condition met" } else { "Condition can no longer be met" };
    fire(record, &format!("{verdict}: {summaries}"), now);
}

pub fn receipt(record: &mut Record, was_seen: bool, now: Time) {
    match (is_settled(record), was_seen) {
        (true, true) => expire(record, "Not needed: the agent has seen its job's result", now),
        (true, false) => fire_on_findings(record, now),
        (false, _) => {}
    }
}

pub fn lapse(record: &mut Record, now: Time) {
    let Some(deadline) = record.deadline.as_ref().filter(|_| !is_settled(record)) else { return };
    let Some(at) = deadline.at().filter(|at| *at <= now) else { return };
    let Ok(predicate) = record.predicate.get() else { return };
    let message = format!("Deadline passed at {at}, still waiting until {predicate}");
    match deadline.on_expiry {
        OnExpiry::Wake => fire(record, &message, now),
        OnExpiry::Drop => expire(record, &note(&message), now),
    }
}

pub fn fire(record: &mut Record, why: &str, now: Time) {
    set_phase(record, record.phase());
    record.status = Status::Firing;
    record.last_error = None;
    record.log(EventKind::PredicateMatched, &note(why), now);
}

pub fn obstruct(record: &mut Record, why: Option<String>, now: Time) {
    let why = why.map(|why| format!("its condition cannot be checked for now: {}", note(&why)));
    if why != record.last_error {
        let message = why.as_deref().unwrap_or("Its condition can be checked again");
        record.log(EventKind::Delayed, message, now);
        record.last_error = why;
    }
}
