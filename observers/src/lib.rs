//! Workers that wait for a condition and report it. Each runs in its own confined process, and
//! knows its tasks only by ticket. Two also write: the notifier to its bus, and GitHub's to its hooks.

pub mod content;
pub mod dbus;
pub mod files;
pub mod github;
pub mod http;
pub mod lines;
pub mod mail;
mod mounts;
pub mod net;
pub mod paths;
pub mod pidfd;
pub mod polled;
pub mod process;
pub mod secrets;
mod serve;
pub mod webhook;

pub use serve::{Observer, Reports, serve};
