//! What only the dispatcher of an OpenClaw gateway is told, or tells. Its progress is in the words
//! of the other dispatchers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use spool::openclaw::Gateway;
use spool::prompt::Prompt;

use crate::source::Secret;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GatewayTask {
    /// The first task. The secrets are the device's key and then the token, if there is one.
    Open(Gateway, Vec<Secret>),
    Deliver(Box<SessionErrand>),
    /// Only a person's command asks. Without a key, it is of the latest session.
    Survey(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionErrand {
    pub agent_id: String,
    pub session_key: String,
    pub prompt: Prompt,
    pub step: Step,
    /// With the wake's id, these make the run's key. Times are in Unix milliseconds.
    pub attempt: u32,
    pub armed_at: i64,
    pub attempted_at: i64,
    pub options: RunOptions,
    /// How long the gateway may take to accept it.
    pub patience: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Send,
    /// The gateway may have it.
    Find,
    /// The gateway has accepted it.
    Follow,
    Withdraw,
    /// It has entered a turn.
    Watch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunOptions {
    pub deliver: bool,
    pub timeout_seconds: u32,
    pub reply_channel: Option<String>,
    pub reply_to: Option<String>,
    pub reply_account_id: Option<String>,
    pub thinking: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub server_version: String,
    pub has_session: bool,
    pub has_plugin: bool,
    /// Whether that session's tool policy lets its model see our tool.
    pub offers_tool: bool,
}
