use std::ops::Not;
use std::path::PathBuf;

use serde::{Deserialize, Serialize, de};
use serde_json::Value;

use crate::openclaw::{self, SessionTarget};
use crate::{ThreadId, digest, json};

/// Whom a wake resumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Value")]
pub enum Target {
    Thread(ThreadTarget),
    Session(Box<SessionTarget>),
}

impl Target {
    pub const TRANSPORTS: [&str; 3] = ["tmux", "app-server", openclaw::TRANSPORT];

    pub fn thread(&self) -> Option<&ThreadTarget> {
        match self {
            Self::Thread(it) => Some(it),
            Self::Session(_) => None,
        }
    }

    pub fn session(&self) -> Option<&SessionTarget> {
        match self {
            Self::Thread(_) => None,
            Self::Session(it) => Some(it),
        }
    }

    pub fn recipient(&self) -> Recipient {
        match self {
            Self::Thread(it) => Recipient::Thread(it.thread_id.clone()),
            Self::Session(it) => {
                let key = it.openclaw.session_key.to_lowercase();
                Recipient::Session(digest(json::line(&(&it.gateway.url, key))))
            }
        }
    }
}

/// Tells whether two wakes are for the same conversation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Recipient {
    Thread(ThreadId),
    Session(String),
}

impl TryFrom<Value> for Target {
    type Error = serde_json::Error;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        if value["transport"] != openclaw::TRANSPORT {
            return ThreadTarget::deserialize(value).map(Self::Thread);
        }
        let session = SessionTarget::deserialize(value)?;
        session.check().map_err(de::Error::custom)?;
        Ok(Self::Session(session.into()))
    }
}

/// The thread decides; a pane is only a hint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadTarget {
    #[serde(flatten)]
    pub transport: Transport,
    pub thread_id: ThreadId,
    /// Absent means the daemon's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codex_home: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codex_cmd: Option<PathBuf>,
}

impl From<ThreadTarget> for Target {
    fn from(thread: ThreadTarget) -> Self {
        Self::Thread(thread)
    }
}

impl ThreadTarget {
    pub fn new(transport: Transport, thread_id: ThreadId) -> Self {
        Self { transport, thread_id, codex_home: None, codex_cmd: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "transport", rename_all = "kebab-case")]
pub enum Transport {
    Tmux {
        tmux_socket: PathBuf,
        pane: String,
        /// The Codex in that pane, where the author could see it.
        #[serde(skip_serializing_if = "Option::is_none")]
        client_pid: Option<i32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        client_start_time_ticks: Option<u64>,
    },
    AppServer {
        #[serde(default)]
        endpoint: String,
        #[serde(default, skip_serializing_if = "Not::not")]
        retry_active_writer: bool,
        /// The author did not ask for an app-server: it just had no pane.
        #[serde(default, skip_serializing_if = "Not::not")]
        any_route: bool,
    },
}

/// What becomes of a wake whose thread is in the middle of a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenBusy {
    Queue,
    Retry,
    Fail,
}

impl Transport {
    pub const ENDPOINT: &str = "stdio://";

    /// For a thread with no known pane, which gets its turn when it is free.
    pub fn queue() -> Self {
        let endpoint = Self::ENDPOINT.to_owned();
        Self::AppServer { endpoint, retry_active_writer: true, any_route: true }
    }

    /// For an author who asked for an app-server by name.
    pub fn app_server(retry_active_writer: bool) -> Self {
        let endpoint = Self::ENDPOINT.to_owned();
        Self::AppServer { endpoint, retry_active_writer, any_route: false }
    }

    pub fn when_busy(&self) -> WhenBusy {
        match self {
            Self::Tmux { .. } | Self::AppServer { any_route: true, .. } => WhenBusy::Queue,
            Self::AppServer { retry_active_writer: true, .. } => WhenBusy::Retry,
            Self::AppServer { .. } => WhenBusy::Fail,
        }
    }
}
