//! Messages of the two workers that look at files: one that listens, and one that polls.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spool::FileState;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileWatch {
    pub path: PathBuf,
    /// Met by any file that is there and not in this state.
    pub unlike: Option<FileState>,
}

impl FileWatch {
    pub fn is_met(&self) -> io::Result<bool> {
        let state = FileState::of(&self.path)?;
        Ok(state.is_some() && state != self.unlike)
    }
}

/// Either report ends the task.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FilesReport {
    Met,
    /// The kernel cannot or will not send events for this path.
    NeedsPolling,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolledWatch {
    pub watch: FileWatch,
    pub every: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PollReport {
    /// Ends the task.
    Met,
    /// Why the path cannot be examined, or `None` once it can be again.
    Obstructed(Option<String>),
}
