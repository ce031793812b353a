//! Messages of the dispatcher that talks to Codex's shared daemon.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spool::prompt::Prompt;
use spool::{Outcome, ThreadId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CodexTask {
    /// Report the thread's [`ThreadFacts`], without loading it.
    Inspect(ThreadId),
    Deliver(Errand),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Errand {
    pub thread: ThreadId,
    pub prompt: Prompt,
    pub reach: Reach,
    pub goal: Goal,
    /// Whether Codex is known to have acknowledged the text.
    pub acknowledged: bool,
    /// No turn older than this, in Unix seconds, can hold the text.
    pub since: i64,
    /// How long unacknowledged text must stay absent before it counts as never added.
    pub settle: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Goal {
    /// Add the text to the thread's queue, then follow it.
    Add,
    /// The text may have been added: find it and follow it.
    Follow,
    /// The text may have been added: take it out.
    Withdraw,
}

/// The threads that a wake's author may resume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    pub within: PathBuf,
    pub sandboxed_only: bool,
}

impl Reach {
    pub fn admits(&self, thread: &ThreadFacts) -> bool {
        thread.cwd.starts_with(&self.within)
            && (!self.sandboxed_only || thread.sandboxed == Some(true))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadFacts {
    pub cwd: PathBuf,
    /// `None` if Codex's files do not say.
    pub sandboxed: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CodexReport {
    /// Ends an inspection. `None` if Codex does not know the thread.
    Inspected(Option<ThreadFacts>),
    /// Ends an errand. The text is not in Codex.
    OutOfReach(ThreadFacts),
    Progress(Progress),
}

impl CodexReport {
    pub fn ends_task(&self) -> bool {
        use Progress::{Delayed, Entered, Sent};
        !matches!(self, Self::Progress(Sent | Delayed(_) | Entered { .. }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    Sent,
    Delayed(Delay),
    Entered {
        turn: String,
    },
    Ended {
        outcome: Outcome,
        error: Option<String>,
    },
    /// The text is in neither the queue nor a turn, and will not turn up.
    Absent,
    /// Codex said no, and does not have the text.
    Rejected {
        reason: String,
        for_good: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Delay {
    Busy,
    AwaitingUser,
    /// The queue is paused, and starting it would run somebody else's items.
    Paused,
    /// Another Codex process has the thread open.
    OtherOwner,
    /// Not found yet, but too early to call it absent.
    Unconfirmed,
    Error(String),
}
