//! Messages of the worker that waits for processes. Its task is a [`spool::ProcessIdentity`].

use serde::{Deserialize, Serialize};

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
}
