//! Messages of the worker that waits for processes.

use serde::{Deserialize, Serialize};
use spool::ProcessIdentity;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessWatch {
    pub identity: ProcessIdentity,
    /// Whatever has the pid must be shown to be that process.
    pub is_exact: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProcessReport {
    /// Ends the task.
    Gone(Departure),
    /// Ends the task: the pid means something else here.
    OtherNamespace,
    /// Why the process cannot be examined, or `None` once it can be again.
    Obstructed(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Departure {
    Exited,
    PidReused,
    Rebooted,
    /// Something has the pid, and we may not see what.
    Hidden,
}
