//! Workers that wait for a condition and report it. Each runs in its own confined process, knows
//! its tasks only by ticket, and can do nothing but tell the broker.

pub mod content;
pub mod files;
pub mod lines;
mod mounts;
pub mod paths;
pub mod pidfd;
pub mod polled;
pub mod process;
mod serve;

pub use serve::{Observer, Reports, serve};
