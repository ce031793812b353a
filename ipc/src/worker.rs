//! What every link between the broker and a worker has in common.

use serde::{Deserialize, Serialize};

use crate::Channel;

/// Names one task on one link. The broker issues them in order and never reuses one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToWorker<Task> {
    Start(Ticket, Task),
    Stop(Ticket),
    /// Answered once all earlier messages have been taken up. Only sent after other messages, so
    /// an idle worker is never woken.
    Ping,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromWorker<Report> {
    Report(Ticket, Report),
    Pong,
    /// Last words. A worker has no other way to be heard.
    Failed(String),
}

/// The broker's end.
pub type WorkerLink<Task, Report> = Channel<ToWorker<Task>, FromWorker<Report>>;
/// The worker's end.
pub type BrokerLink<Task, Report> = Channel<FromWorker<Report>, ToWorker<Task>>;
