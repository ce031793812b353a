//! What any wake can have besides its condition: a deadline, and a goal to keep paused. And what
//! was seen of that condition.

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::job::JobResult;
use crate::json::{Kept, Unknown};
use crate::source::Evidence;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    pub at_ms: i64,
    pub on_expiry: OnExpiry,
    #[serde(flatten)]
    pub other: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnExpiry {
    Wake,
    Drop,
}

impl Deadline {
    pub fn at(&self) -> Option<Time> {
        Time::from_millis(self.at_ms)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GoalPause {
    pub state: GoalState,
    /// A digest of the goal that was found active.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// Codex's time of the change, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_at: Option<i64>,
    #[serde(flatten)]
    pub other: Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoalState {
    #[default]
    Wanted,
    /// The goal was active, and we may have paused it.
    Pausing,
    Paused,
    Restored,
    /// No goal was active, or it is no longer as we left it.
    LeftAlone,
}

impl GoalState {
    pub fn is_owed_back(self) -> bool {
        matches!(self, Self::Pausing | Self::Paused)
    }
}

/// What became of one part of a condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// Counted from 0.
    pub part: u8,
    /// If not, it never will be.
    pub met: bool,
    /// Whether it was met cannot be told. That ends the wait, whatever other parts there are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unknown: bool,
    pub at: Time,
    /// In our own words.
    pub summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Kept<JobResult>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Kept<Evidence>>,
    #[serde(flatten)]
    pub other: Unknown,
}
