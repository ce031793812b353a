use std::ops::Not;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::ThreadId;

/// Whom a wake resumes. The thread decides; a pane is only a hint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    #[serde(flatten)]
    pub transport: Transport,
    pub thread_id: ThreadId,
    /// Absent means the daemon's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codex_home: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codex_cmd: Option<PathBuf>,
}

impl Target {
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
    pub const NAMES: [&str; 2] = ["tmux", "app-server"];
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
