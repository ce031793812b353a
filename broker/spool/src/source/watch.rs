//! What a wake asks of a source, and what the source has seen.

use serde::{Deserialize, Serialize};

use crate::mail::SeenReceipt;
use crate::text::note;
use crate::{SourceName, words};

words! {
    UnitState { Active = "active", Inactive = "inactive", Failed = "failed", }
}

words! {
    /// From best to worst. The worst of a commit's runs is the commit's.
    Conclusion {
        Skipped = "skipped",
        Neutral = "neutral",
        Success = "success",
        Stale = "stale",
        ActionRequired = "action_required",
        Cancelled = "cancelled",
        StartupFailure = "startup_failure",
        TimedOut = "timed_out",
        Failure = "failure",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnitWatch {
    pub source: SourceName,
    pub unit: String,
    pub state: UnitState,
    /// When it was armed, on the clock by which systemd stamps a unit's transitions.
    pub registered_boot_id: String,
    pub registered_monotonic_us: u64,
}

/// A state in which a part's unit was seen after arming. It outlives the observer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub state: String,
    /// A unit with no file reads as inactive, and may yet be made by `systemd-run`.
    pub is_found: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunsWatch {
    pub source: SourceName,
    pub repository: String,
    pub scope: RunScope,
    /// None means any.
    pub conclusions: Vec<Conclusion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunScope {
    /// All runs of a commit, whenever they ended.
    Commit { sha: String, appear_within_ms: u64 },
    /// The first run of a branch to end after arming, with a conclusion that is wanted.
    Branch { name: String },
}

impl RunsWatch {
    pub fn subject(&self) -> String {
        note(&match &self.scope {
            RunScope::Commit { sha, .. } => format!("{sha:.10} in {}", self.repository),
            RunScope::Branch { name } => format!("{name} in {}", self.repository),
        })
    }

    pub fn wants(&self, conclusion: Conclusion) -> bool {
        self.conclusions.is_empty() || self.conclusions.contains(&conclusion)
    }
}

/// All of its text is the source's, and so is data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    Unit(UnitChange),
    Job(JobEnd),
    Runs(RunsEnd),
    Receipt(SeenReceipt),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnitChange {
    pub active_state: String,
    pub sub_state: String,
    /// Absent if the transition was not seen as it happened.
    pub previous_active_state: Option<String>,
    pub outcome: UnitOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnitOutcome {
    Transition,
    /// It was to become active, which a oneshot never is, and has run to its end.
    OneshotDone,
    /// The state is that of a later manager, so how the unit came to it is unknown.
    ManagerRestarted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobEnd {
    pub state: String,
    pub event_id: String,
    pub completed_at: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunsEnd {
    /// Absent if no run has appeared.
    pub conclusion: Option<Conclusion>,
    pub total_runs: u32,
    /// The worst first, and not always all.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub run_id: u64,
    pub run_attempt: u32,
    pub workflow: String,
    pub head_sha: String,
    pub conclusion: Conclusion,
    pub url: String,
    pub from_fork: bool,
    pub failed_jobs: Vec<String>,
}
