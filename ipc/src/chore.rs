//! What an app-server's dispatcher does for a wake besides delivering it.

use serde::{Deserialize, Serialize};
use spool::ThreadId;

use crate::codex::Reach;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chore {
    pub thread: ThreadId,
    /// A thread beyond it is not changed.
    pub reach: Reach,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// If it is loaded. Codex kills a thread's commands when it unloads it. This has no report.
    KeepLoaded,
    AwaitApproval,
    FindGoal,
    PauseGoal {
        identity: String,
    },
    /// Only if it is still as we paused it.
    RestoreGoal {
        identity: String,
        paused_at: Option<i64>,
    },
}

/// Each ends its chore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ChoreReport {
    AwaitsApproval,
    Goal(GoalNews),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GoalNews {
    Active { identity: String },
    Paused { at: i64 },
    Restored,
    LeftAlone,
}
