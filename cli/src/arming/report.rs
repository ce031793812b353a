//! What the author of a new wake is told.

use std::path::PathBuf;

use policy::grants::Grants;
use serde::Serialize;
use spool::json::Kept;
use spool::{GoalState, OnExpiry, Predicate, Record, Status, Time, WakeId};

use crate::context::Context;
use crate::duration;
use crate::listing::Found;
use crate::output::Output;

#[derive(Serialize)]
pub struct Armed {
    pub id: WakeId,
    path: PathBuf,
    wake_root: PathBuf,
    status: Status,
    predicate: Kept<Predicate>,
    /// False for a repeat with the same idempotency key.
    created: bool,
    monitor_ready: bool,
    /// The request is in a drop folder, and no daemon has taken it yet.
    request_waiting: bool,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub remarks: Vec<String>,
}

impl Armed {
    pub fn new(
        context: &Context,
        found: Found,
        is_new: bool,
        unmonitored: Option<String>,
        mut warnings: Vec<String>,
        now: Time,
    ) -> Self {
        let Found { record, waits_in } = found;
        if waits_in.is_some() {
            warnings
                .push("the request waits in its drop folder until a daemon takes it".to_owned());
        } else {
            warnings.extend(record.obstacle().or_else(|| foreseen_hold(context, &record)));
        }
        warnings
            .extend(unmonitored.iter().map(|why| format!("do not rely on this wake yet: {why}")));
        let folder = if is_new { Status::Pending } else { record.status };
        Self {
            remarks: remarks(&record, now),
            request_waiting: waits_in.is_some(),
            path: waits_in.unwrap_or_else(|| context.root.record_path(folder, &record.id)),
            wake_root: context.root.path().to_owned(),
            id: record.id,
            status: record.status,
            predicate: record.predicate,
            created: is_new,
            monitor_ready: unmonitored.is_none(),
            warnings,
        }
    }

    pub fn output(&self, as_json: bool) -> Output {
        let output = match as_json {
            true => Output::json(self),
            false => Output::default().line(format_args!("{} {}", self.id, self.path.display())),
        };
        output
            .noting(self.remarks.clone())
            .noting(self.warnings.iter().map(|it| format!("warning: {it}")))
    }
}

fn remarks(record: &Record, now: Time) -> Vec<String> {
    let at = |time: Time| {
        format!("at {time}, in {}", duration::spell(duration::rounded(time.since(now))))
    };
    let when = record.predicate.get().ok().map(|predicate| match (predicate, predicate.due_at()) {
        (_, Some(due)) if due > now => format!("wakes {}", at(due)),
        (_, Some(due)) => format!("{due} has passed, so it wakes at once"),
        (Predicate::Schedule(schedule), _) => {
            let count = schedule.count.map(|it| format!("{it} times or ")).unwrap_or_default();
            let until = Time::from_millis(schedule.until_ms).unwrap_or(now);
            let next = record.due_at().map(|it| format!("; next {}", at(it))).unwrap_or_default();
            format!("wakes {}, {count}until {until}{next}", schedule.rhythm)
        }
        _ => format!("wakes when {predicate:#}"),
    });
    let deadline = record.deadline.as_ref().and_then(|it| {
        let verb = if it.on_expiry == OnExpiry::Wake { "wakes" } else { "expires" };
        Some(format!("or else {verb} {}", at(it.at()?)))
    });
    let goal = record.goal.as_ref().map(|it| match it.state {
        GoalState::Paused => "the thread's goal is paused until then",
        GoalState::Wanted | GoalState::Pausing => "the thread's goal is not paused yet",
        GoalState::Restored | GoalState::LeftAlone => "no goal is being kept paused",
    });
    [when, deadline, goal.map(str::to_owned)].into_iter().flatten().collect()
}

/// The daemon will hold such a wake, and the author should hear of that now.
fn foreseen_hold(context: &Context, record: &Record) -> Option<String> {
    let (home, mut judged) = (context.served_codex_home(), record.clone());
    let holds = |grants: &Grants| context.authority(grants, &home).holds(record, None);
    // Most wakes need no grant, so the grants need not be read.
    if !holds(&Grants::default()).is_empty() {
        judged.holds = holds(&Grants::load(&context.places));
    }
    judged.obstacle()
}
