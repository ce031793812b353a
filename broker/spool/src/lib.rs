//! Wake records and the folders that hold them, shared by the broker, the CLI and the hook.
//!
//! Everything under a repository is untrusted: files are opened without following links, read up
//! to a limit, and parsed into types that validate themselves.
#![forbid(unsafe_code)]

pub mod ack;
mod arming;
pub mod cron;
mod delivery;
mod dir;
pub mod drop_folder;
mod error;
pub mod health;
mod identity;
mod ids;
pub mod job;
pub mod json;
pub mod limits;
mod lock;
mod log_place;
pub mod mail;
pub mod openclaw;
mod places;
mod predicate;
pub mod prompt;
mod record;
pub mod request;
mod root;
pub mod schedule;
pub mod source;
mod store;
mod target;
mod terms;
pub mod text;
mod time;
mod words;

pub use arming::Arming;
pub use delivery::{Delivery, DispatchResult, FollowUp, Outcome, Phase, Route};
pub use dir::{Dir, SetAside};
pub use error::{Error, Result};
pub use identity::{FileEvent, FileState, Fingerprint, ProcessIdentity, pid_namespace};
pub use ids::{
    InvalidId, MessageId, ReceiptId, SecretName, SourceName, ThreadId, WakeId, digest, random_hex,
};
pub use lock::{Holder, RootLock};
pub use log_place::LogPlace;
pub use places::Places;
pub use predicate::Predicate;
pub use record::{
    EventKind, Hold, Idempotency, Lack, Origin, Rank, Record, SCHEMA_VERSION, SCHEMA_VERSIONS,
    Status,
};
pub use root::{Root, is_repository, resolve};
pub use store::{Lookup, Spool};
pub use target::{Recipient, Target, ThreadTarget, Transport, WhenBusy};
pub use terms::{Deadline, Finding, GoalPause, GoalState, OnExpiry};
pub use time::Time;
