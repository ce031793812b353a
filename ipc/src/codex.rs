//! Messages of the dispatchers that reach a Codex thread, through an app-server or its pane, or an
//! OpenClaw session.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spool::prompt::Prompt;
use spool::{Outcome, Route, ThreadId};

use crate::chore::{Chore, ChoreReport};
use crate::openclaw::{GatewayTask, Survey};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CodexTask {
    /// Report the thread's [`ThreadFacts`], without loading it.
    Inspect(ThreadId),
    Deliver(Box<Errand>),
    Chore(Chore),
    Gateway(GatewayTask),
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Goal {
    /// Add the text to the thread's queue, then follow it.
    Add(Terms),
    /// Paste the text, if the thread's pane can be proved and is safe to type into.
    Paste(PaneHint),
    /// The text may have been sent: find it and follow it.
    Follow,
    /// The text may have been added: take it out.
    Withdraw,
    /// The text has entered a turn: tell how that ends, without loading the thread.
    Watch,
}

/// When not to add the text after all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Another process has the thread, so its pane may be the quicker way.
    pub unless_owned_elsewhere: bool,
    pub unless_busy: bool,
    /// The thread has had a turn since this one.
    pub unless_past_turn: Option<String>,
}

/// What the record says of the pane. None of it is believed without proof.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PaneHint {
    pub socket: Option<PathBuf>,
    /// Pid and start ticks, for a Codex too old to hold a writer lock.
    pub client: Option<(i32, u64)>,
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
    Chore(ChoreReport),
    Surveyed(Survey),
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
    Ended(Ending),
    /// The text is in neither the queue nor a turn, and will not turn up.
    Absent,
    /// The gateway had accepted the text, and now says that it will never run.
    Dropped(String),
    /// Codex said no, and does not have the text.
    Rejected {
        reason: String,
        for_good: bool,
    },
    /// Not sent, on the errand's terms: the thread is in a turn.
    Busy,
    /// Not sent, on the errand's terms: the thread has gone on.
    Superseded,
    /// Not sent: another route fits the thread's owner.
    Rerouted(Route, Option<PaneRefusal>),
    /// The text went into the pane. Whether it entered a turn is for the hook or the thread to say.
    Pasted(Paste),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    pub error: Option<String>,
    /// The error is of a kind that passes by itself.
    pub is_transient: bool,
    pub declined_approvals: u32,
}

/// A tmux pane id, without its `%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PaneId(pub u32);

impl std::fmt::Display for PaneId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl std::str::FromStr for PaneId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_prefix('%').and_then(|digits| digits.parse().ok());
        number.map(Self).ok_or("a pane id is % and a number, such as %3")
    }
}

/// Why no keys were sent. It never holds text from the screen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PaneRefusal {
    pub reason: String,
    pub is_ambiguous: bool,
    pub pane: Option<PaneId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Paste {
    pub pane: PaneId,
    pub before: Glimpse,
    /// `None` if the pane could not be read again.
    pub after: Option<Glimpse>,
}

/// All that is kept of a screen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Glimpse {
    pub line_count: u32,
    pub wake_marker_present: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Delay {
    /// Whatever held up the woken turn is over.
    Over,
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
