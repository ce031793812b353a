//! Workers that wait for a condition and report it. Each runs in its own confined process, knows
//! its tasks only by ticket, and can do nothing but tell the broker.

pub mod files;
mod mounts;
pub mod pidfd;
pub mod polled;
pub mod process;
mod serve;

pub use serve::{Observer, serve};
