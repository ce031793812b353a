//! The keeper, the launchers and the broker.
//!
//! ```text
//! keeper ─┬─ broker       the spool, grants and timers; no sockets but its links
//!         ├─ workers      observers and dispatchers; no network
//!         ├─ launcher     starts the workers of the network side; no Unix sockets
//!         └─ starter      not confined; starts a headless Codex and nothing else
//! ```
//!
//! Every decision about a wake is made by the pure [`machine`]; [`service`] carries them out.
#![forbid(unsafe_code)]

mod backoff;
pub mod keeper;
pub mod launcher;
pub mod machine;
pub mod service;
pub mod session;
pub mod starter;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// Passed to every child, which refuses to serve a parent of another version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub type Fatal = Box<dyn std::error::Error + Send + Sync>;

/// A child's link to the process that it serves is its standard input.
pub fn inherited_link() -> io::Result<OwnedFd> {
    io::stdin().as_fd().try_clone_to_owned()
}
