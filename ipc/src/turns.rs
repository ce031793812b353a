//! Messages of the workers that follow threads in their rollouts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use spool::{ThreadId, WakeId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnWatch {
    pub thread: ThreadId,
    /// Nothing before this offset of the rollout counts.
    pub from: u64,
    /// Look for this wake's receipt, until the turn that is now under way ends.
    pub receipt_of: Option<WakeId>,
}

/// Either report ends the task.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TurnReport {
    Rests(Rest),
    Receipt,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rest {
    FinishedTurn,
    WasIdle,
    AwaitsApproval,
    Gone,
}

/// A turn has failed at the usage limit. The task of watching for that never ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limited {
    pub thread: ThreadId,
    pub cwd: PathBuf,
    pub turn: String,
    /// In Unix seconds.
    pub resets_at: i64,
}
