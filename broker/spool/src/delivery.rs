//! What a record says of its way to the agent.

use serde::{Deserialize, Serialize};

use crate::json::Unknown;
use crate::{ThreadId, WakeId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub phase: Phase,
    /// The way that was taken or, while waiting, the one to take next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    /// What the delivery is waiting for, and what to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// Approvals that the woken turn asked for with nobody there to give them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declined_approvals: Option<u32>,
    #[serde(flatten)]
    pub other: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// The queue of Codex's shared daemon.
    Daemon,
    /// A paste into the tmux pane of the TUI that has the thread.
    Pane,
    /// The queue, for another process that has the thread to pick up.
    Queue,
    /// An app-server of our own, since nobody has the thread.
    Headless,
    /// The `agent` call of an OpenClaw gateway.
    Gateway,
}

crate::words! {
    #[derive(Default)]
    Phase {
        /// Codex does not have our text.
        #[default]
        Waiting = "waiting",
        /// An attempt is committed; Codex may have our text.
        Uncertain = "uncertain",
        /// Codex acknowledged our text. It is never sent again.
        Sent = "sent",
        /// Our text entered a turn.
        Entered = "entered",
        /// Our text is out of Codex's queue and entered no turn.
        Withdrawn = "withdrawn",
    }
}

impl Phase {
    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Uncertain | Self::Sent)
    }
}

/// How the woken turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Interrupted,
    Failed,
    /// Codex did not tell.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DispatchResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_id: Option<ThreadId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<String>,
    #[serde(flatten)]
    pub other: Unknown,
}

/// Marks a wake that the broker armed because a turn failed for a passing reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FollowUp {
    /// The first wake of the series.
    pub wake_id: WakeId,
    /// Counted from 1. The resume after a usage limit is 0, as it is the first of its series.
    pub number: u32,
    /// The failed turn. Once the thread has had another, the follow-up is not needed.
    pub turn_id: String,
    #[serde(flatten)]
    pub other: Unknown,
}
