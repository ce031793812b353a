//! What a wake waits for.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::text::shown;
use crate::{FileState, ProcessIdentity, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Predicate {
    NotBefore {
        due_at: Time,
        #[serde(skip_serializing_if = "Option::is_none")]
        due_at_ms: Option<i64>,
    },
    FileExists {
        path: PathBuf,
    },
    FileChanged {
        path: PathBuf,
        registered_exists: bool,
        registered_mtime_ns: Option<i64>,
        registered_size: Option<u64>,
    },
    ProcessDone {
        pid: i32,
        #[serde(skip_serializing_if = "Option::is_none")]
        registered_start_time_ticks: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        registered_boot_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        registered_pid_namespace: Option<u64>,
    },
}

impl Predicate {
    pub const TYPES: [&str; 4] = ["not_before", "file_exists", "file_changed", "process_done"];

    pub fn due(at: Time) -> Self {
        Self::NotBefore {
            due_at: at,
            due_at_ms: Some(at.millis()).filter(|millis| millis % 1000 != 0),
        }
    }

    pub fn changed(path: PathBuf, from: Option<FileState>) -> Self {
        Self::FileChanged {
            path,
            registered_exists: from.is_some(),
            registered_mtime_ns: from.map(|state| state.mtime_ns),
            registered_size: from.map(|state| state.size),
        }
    }

    pub fn done(process: ProcessIdentity) -> Self {
        Self::ProcessDone {
            pid: process.pid,
            registered_start_time_ticks: process.start_ticks,
            registered_boot_id: process.boot_id,
            registered_pid_namespace: process.pid_namespace,
        }
    }

    pub fn due_at(&self) -> Option<Time> {
        match self {
            Self::NotBefore { due_at, due_at_ms } => Some(due_at.refined(*due_at_ms)),
            _ => None,
        }
    }
}

/// Completes "fires when".
impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotBefore { due_at, .. } => write!(f, "it is {due_at}"),
            Self::FileExists { path } => write!(f, "{} exists", shown(path)),
            Self::FileChanged { path, .. } => write!(f, "{} changes", shown(path)),
            Self::ProcessDone { pid, .. } => write!(f, "process {pid} exits"),
        }
    }
}
