//! What an observer's word means for one part of a condition.

use ipc::process::Departure;
use ipc::turns::Rest;
use spool::job::JobResult;
use spool::mail::ReceiptWatch;
use spool::source::{Evidence, RunsEnd, RunsWatch, UnitChange, UnitOutcome, UnitWatch};
use spool::text::note;
use spool::{Finding, Predicate, Time};

/// What an observer saw of one part.
#[derive(Clone, Debug, PartialEq)]
pub enum Sighting {
    Met,
    FileGone,
    Departure(Departure),
    Line(String),
    /// `None` if the job is lost.
    Job(Option<JobResult>),
    Rest(Rest),
    Evidence(Box<Evidence>),
    /// Why the part can never be observed.
    Impossible(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Met,
    Unmet,
    Unknown,
}

pub fn finding(part: u8, predicate: &Predicate, sighting: Sighting, now: Time) -> Finding {
    let (verdict, summary) = judge(predicate, &sighting, now);
    let mut finding = Finding {
        part,
        met: verdict == Verdict::Met,
        unknown: verdict == Verdict::Unknown,
        at: now,
        summary: note(&summary),
        line: None,
        job: None,
        evidence: None,
        other: Default::default(),
    };
    match sighting {
        Sighting::Line(text) => {
            finding.line = Some(text.chars().take(2 * spool::limits::NOTE_CHARS).collect());
        }
        Sighting::Job(result) => finding.job = result.map(|it| it.bounded().into()),
        Sighting::Evidence(evidence) => finding.evidence = Some((*evidence).into()),
        _ => {}
    }
    finding
}

/// The summary goes to the log, so it has no text of a source's.
fn judge(predicate: &Predicate, sighting: &Sighting, now: Time) -> (Verdict, String) {
    let late = predicate.due_at().map_or(0, |due| now.since(due).as_secs());
    let met = |remark: &str| (Verdict::Met, format!("{predicate} ({remark})"));
    let exact = match predicate {
        Predicate::ProcessExit(it) => Some(it.pid),
        _ => None,
    };
    let unproven =
        |pid, why: &str| (Verdict::Unknown, format!("no exit of process {pid} was seen: {why}"));
    let departed = |why| exact.map_or_else(|| met(why), |pid| unproven(pid, why));
    match sighting {
        Sighting::Met if late > 1 => met(&format!("{late} s late")),
        Sighting::Met | Sighting::Departure(Departure::Exited) | Sighting::Line(_) => {
            (Verdict::Met, predicate.to_string())
        }
        Sighting::FileGone => met("it is gone"),
        Sighting::Departure(Departure::PidReused) => {
            departed("its pid now belongs to another process")
        }
        Sighting::Departure(Departure::Rebooted) => departed("the machine has restarted"),
        Sighting::Departure(Departure::Hidden) => departed("/proc does not show what has its pid"),
        Sighting::Job(None) => (
            Verdict::Met,
            "the job is lost: its runner was killed, or the machine has restarted".to_owned(),
        ),
        Sighting::Job(Some(result)) => {
            let is_unwanted =
                matches!(predicate, Predicate::JobDone { on, .. } if !result.is_wanted(*on));
            (if is_unwanted { Verdict::Unmet } else { Verdict::Met }, format!("the job {result}"))
        }
        Sighting::Rest(Rest::FinishedTurn) => met("it has finished its turn"),
        Sighting::Rest(Rest::WasIdle) => met("it is idle"),
        Sighting::Rest(Rest::AwaitsApproval) => met("it waits for an approval"),
        Sighting::Rest(Rest::Gone) => met("it is gone: no Codex has it open"),
        Sighting::Evidence(evidence) => match (predicate, &**evidence) {
            (Predicate::UnitState(watch), Evidence::Unit(change)) => of_unit(watch, change),
            (Predicate::HttpJob { .. }, Evidence::Job(_)) => (Verdict::Met, predicate.to_string()),
            (Predicate::MailReceipt(watch), Evidence::Receipt(it))
                if watch.condition.is_met_by(it.receipt_kind) =>
            {
                let seen = ReceiptWatch { condition: it.receipt_kind, ..(**watch).clone() };
                (Verdict::Met, Predicate::MailReceipt(seen.into()).to_string())
            }
            (Predicate::GithubRuns(watch), Evidence::Runs(end)) => of_runs(watch, end),
            _ => (Verdict::Unknown, format!("{predicate} (its observer's word does not fit)")),
        },
        Sighting::Impossible(why) => match exact {
            Some(pid) => unproven(pid, why),
            None => (Verdict::Unmet, format!("{predicate} ({why})")),
        },
    }
}

fn of_unit(watch: &UnitWatch, change: &UnitChange) -> (Verdict, String) {
    let UnitWatch { unit, state, .. } = watch;
    match change.outcome {
        UnitOutcome::Transition => (Verdict::Met, format!("{unit} became {state}")),
        UnitOutcome::OneshotDone => {
            (Verdict::Met, format!("{unit} has run to its end; a oneshot is never {state}"))
        }
        UnitOutcome::ManagerRestarted => (
            Verdict::Unknown,
            format!("the service manager has restarted, and {unit} is {state} now"),
        ),
    }
}

fn of_runs(watch: &RunsWatch, end: &RunsEnd) -> (Verdict, String) {
    let subject = watch.subject();
    let Some(conclusion) = end.conclusion else {
        let advice = "was it pushed, and does a workflow run for it?";
        return (Verdict::Unknown, format!("no run has appeared for {subject}; {advice}"));
    };
    let verdict = if watch.wants(conclusion) { Verdict::Met } else { Verdict::Unmet };
    let runs =
        if end.total_runs == 1 { "1 run".to_owned() } else { format!("{} runs", end.total_runs) };
    (verdict, format!("CI of {subject} ended in {conclusion} ({runs})"))
}
