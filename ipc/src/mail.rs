//! Messages of a bus's two workers: the observer of receipts, which only reads, and the notifier.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use spool::mail::{Awaited, Notice, NoticeEnd, SeenReceipt};
use spool::{MessageId, ThreadId, WakeId};

use crate::Ticket;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReceiptTask {
    /// An authority file counts only for its own.
    pub wake_root: PathBuf,
    pub thread: ThreadId,
    pub message_id: MessageId,
    pub condition: Awaited,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReceiptReport {
    /// Ends the task.
    Seen(SeenReceipt),
    Obstructed(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NoticeTask {
    /// As it is enrolled. The task has no effect on the threads of another.
    pub root: PathBuf,
    pub work: NoticeWork,
    /// A task that stops as this one starts, with no look between the two.
    pub replaces: Option<Ticket>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NoticeWork {
    /// Offer its notices.
    Serve,
    /// Tell whether this notice is wanted, and when that changes.
    Mind(WakeId),
    /// A wake of this thread waits for the reply to this message. It gets no report.
    Await(ThreadId, MessageId),
    /// That wake has told its thread of this reply. It gets no report.
    Spare(MessageId),
    /// It gets no report.
    End(WakeId, NoticeEnd),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NoticeReport {
    Offer(Notice),
    Wanted(bool),
    /// Why the bus cannot be used for now.
    Obstructed(String),
}
