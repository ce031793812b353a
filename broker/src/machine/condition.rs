//! From what is seen of a condition's parts to the firing of its wake.

use spool::source::Baseline;
use spool::text::note;
use spool::{EventKind, OnExpiry, Predicate, Record, Status, Time};

use super::duty::{check, receipt_watch};
use super::finding::{Sighting, finding};
use super::{expire, fail, set_phase};

pub fn tick(record: &mut Record, now: Time) {
    if let Err(why) = check(record) {
        return fail(record, &format!("its condition is unusable ({why})"), now);
    }
    if record.next_attempt_at > now || is_settled(record) {
        return;
    }
    let until = counts_until(record, now);
    let is_due = |(_, part): &(_, &Predicate)| {
        matches!(part, Predicate::MailNotice { .. })
            || part.due_at().is_some_and(|due| due <= until)
    };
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
    let finding = finding(part, &predicate, sighting.clone(), now);
    if let (true, Sighting::Impossible(why)) = (is_simple && !finding.unknown, &sighting) {
        return fail(record, why, now);
    }
    let (summary, is_unknown) = (finding.summary.clone(), finding.unknown);
    let is_unwanted = is_simple && !finding.met;
    // The event says all there is to say of the simple kinds.
    if !(is_simple && predicate.is_in_version_1()) {
        record.findings.push(finding);
    }
    if is_unknown {
        fire(record, &format!("Outcome unknown: {summary}"), now);
    } else if is_unwanted {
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

/// The first state counts, and then the first that is not the one which the part waits for.
pub fn baseline(record: &mut Record, part: u8, seen: Baseline, now: Time) {
    let Some((_, Predicate::UnitState(watch))) = record.open_parts().find(|it| it.0 == part) else {
        return;
    };
    let seen = Baseline { state: note(&seen.state), ..seen };
    let is_target = |it: &Baseline| it.state == watch.state.to_string();
    if record.baselines.get(&part).is_none_or(|it| is_target(it) && !is_target(&seen)) {
        let message = format!("{} is {}", note(&watch.unit), seen.state);
        record.baselines.insert(part, seen);
        record.log(EventKind::BaselineTaken, &message, now);
    }
}

/// A record's `last_error` while its condition cannot be observed.
pub fn obstruction(why: &str) -> String {
    format!("its condition cannot be checked for now: {}", note(why))
}

pub fn is_obstructed(record: &Record) -> bool {
    record.status == Status::Pending
        && record.last_error.as_ref().is_some_and(|it| it.starts_with(&obstruction("")))
}

pub fn obstruct(record: &mut Record, why: Option<String>, now: Time) {
    let why = why.as_deref().map(obstruction);
    if why != record.last_error {
        let message = why.as_deref().unwrap_or("Its condition can be checked again");
        record.log(EventKind::Delayed, message, now);
        record.last_error = why;
    }
}
