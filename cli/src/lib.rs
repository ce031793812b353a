//! The commands, and what the five programs' `main`s call.
#![forbid(unsafe_code)]

mod addressee;
mod app_server;
mod args;
mod arming;
mod caller;
mod changes;
mod commands;
pub mod connector;
mod context;
pub mod daemon;
pub mod duration;
mod error;
pub mod hook;
mod inbox;
mod job;
mod listing;
mod mail;
mod openclaw;
mod operate;
mod output;
mod owner;
mod parallel;
mod sessions;
mod sources;
pub mod timestamp;
pub mod worker;

pub use args::{command, main};
pub use sessions::Selector;
