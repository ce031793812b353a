//! Messages of the worker that reads files: logs, and the results of jobs.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spool::LogPlace;
use spool::job::JobResult;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContentWatch {
    pub path: PathBuf,
    /// With every link resolved, the path must be this or lie below it.
    pub within: PathBuf,
    pub sought: Sought,
    /// For a path that sends no events.
    pub poll_every: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sought {
    Line { pattern: String, after: LogPlace },
    JobResult,
}

/// All but `Obstructed` end the task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ContentReport {
    Line(String),
    /// `None` if the job is lost.
    Job(Option<JobResult>),
    Impossible(String),
    /// Why the file cannot be read, or `None` once it can be again.
    Obstructed(Option<String>),
}
