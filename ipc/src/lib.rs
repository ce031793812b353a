//! Typed, size-limited messages between the daemon's processes.
//!
//! Each link is a `SOCK_SEQPACKET` pair, which keeps frames apart and cannot be re-aimed. The
//! socket picks the decoder: no frame states its sender's role, and workers name tickets, never
//! spool paths. Only the notifier names a wake, and that is its own notice's.

mod channel;
pub mod chore;
pub mod codec;
pub mod codex;
pub mod content;
mod descriptor;
pub mod files;
pub mod hooks;
pub mod launch;
pub mod mail;
pub mod openclaw;
pub mod process;
pub mod source;
pub mod turns;
mod worker;

pub use channel::{Channel, Error, Result};
pub use worker::{BrokerLink, FromWorker, Ticket, ToWorker, WorkerLink};
