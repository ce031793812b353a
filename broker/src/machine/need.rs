use spool::{Phase, Record, Status, Time};

/// The next step in a wake's life. [`super::duties`] has what must be watched meanwhile.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Nothing,
    /// A grant, or a change to the record.
    Release,
    Alarm(Time),
    /// An observer's word.
    Sighting,
    /// Codex does not have the text. [`super::Event::Attempt`] must be durable before it is sent.
    Attempt,
    /// Codex may have the text, so it must be found, not sent.
    FollowUp,
    Withdrawal,
    /// How the woken turn ends.
    Outcome,
}

pub fn need(record: &Record, now: Time) -> Need {
    let is_in_flight = record.phase().is_in_flight();
    let gate = record.next_attempt_at;
    match record.status {
        _ if record.is_foreign() => Need::Nothing,
        Status::Pending | Status::Firing if !record.holds.is_empty() => Need::Release,
        Status::Pending if super::condition::is_settled(record) => Need::Sighting,
        Status::Pending => {
            let due_at = record.due_at().or(is_gated(record, now).then_some(gate));
            let times = [due_at, record.deadline_at()];
            times.into_iter().flatten().min().map_or(Need::Sighting, Need::Alarm)
        }
        Status::Firing if is_in_flight => Need::FollowUp,
        Status::Firing if record.attempts > 0 && gate > now => Need::Alarm(gate),
        Status::Firing => Need::Attempt,
        Status::Cancelled if is_in_flight => Need::Withdrawal,
        Status::Submitted if awaits_outcome(record) => Need::Outcome,
        _ => Need::Nothing,
    }
}

/// At creation the gate is open, even if the clock has been set back since.
pub(super) fn is_gated(record: &Record, now: Time) -> bool {
    let gate = record.next_attempt_at;
    gate > now && gate.seconds() > record.created_at.seconds()
}

pub(super) fn awaits_outcome(record: &Record) -> bool {
    (record.delivery.as_ref()).is_some_and(|it| it.phase == Phase::Entered && it.outcome.is_none())
}
