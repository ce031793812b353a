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
    },
    AppServer {
        #[serde(default)]
        endpoint: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        retry_active_writer: bool,
    },
}

impl Transport {
    pub const NAMES: [&str; 2] = ["tmux", "app-server"];

    /// For a thread with no pane, which gets its turn when it is free.
    pub fn queue() -> Self {
        Self::AppServer { endpoint: "stdio://".to_owned(), retry_active_writer: true }
    }
}
