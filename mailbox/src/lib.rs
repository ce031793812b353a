//! A bus: one SQLite store of the mail between enrolled Codex threads.
//!
//! The lock on a bus lasts for one operation. Readers take no write lock, so expiry is worked out when
//! a message is read. Whoever writes rings a bell, by closing a file, which a killed writer does too.
#![forbid(unsafe_code)]

mod agent;
pub mod authority;
mod fault;
pub mod identity;
pub mod layout;
mod limits;
mod message;
pub mod notices;
mod operator;
mod processing;
mod report;
mod sending;
mod store;
pub mod upkeep;

pub use agent::{Agent, Folder, Observation, Page};
pub use fault::{Code, Fault, Result};
pub use limits::Limits;
pub use message::{Admission, Delivery, Kind, Message, Notification, Outcome, Receipt, State};
pub use operator::{Issued, Operator, Permissions, Settlement};
pub use processing::{Acknowledged, Acknowledgement, Cancelled, Reading};
pub use report::{Health, Summary};
pub use sending::{Addressed, Draft, Sent};
pub use store::{Access, Idle, Store};

/// Of what a command prints, and of the files beside the store.
pub const SCHEMA_VERSION: u32 = 1;
