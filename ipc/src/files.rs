//! Messages of the two workers that look at files: one that listens, and one that polls.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spool::{FileEvent, FileState, Fingerprint};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileWatch {
    pub path: PathBuf,
    pub until: Until,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Until {
    /// Any file is there that is not in this state.
    Unlike(Option<FileState>),
    /// With what was there before.
    Event(FileEvent, Option<Box<Fingerprint>>),
}

/// How a watch was met.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Met {
    Present,
    Gone,
}

impl FileWatch {
    pub fn unlike(path: PathBuf, state: Option<FileState>) -> Self {
        Self { path, until: Until::Unlike(state) }
    }

    /// Whether anything but a new name on its way can meet it.
    pub fn minds_changes(&self) -> bool {
        matches!(self.until, Until::Unlike(Some(_)) | Until::Event(FileEvent::Changed, Some(_)))
    }

    pub fn look(&self) -> io::Result<Option<Met>> {
        Ok(match &self.until {
            Until::Unlike(before) => {
                FileState::of(&self.path)?.filter(|it| Some(*it) != *before).map(|_| Met::Present)
            }
            Until::Event(event, before) => {
                let now = Fingerprint::of(&self.path)?;
                let met = now.map_or(Met::Gone, |_| Met::Present);
                event.has_happened(before.as_deref().copied(), now).then_some(met)
            }
        })
    }
}

/// Either report ends the task.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FilesReport {
    Met(Met),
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
    Met(Met),
    /// Why the path cannot be examined, or `None` once it can be again.
    Obstructed(Option<String>),
}
