//! The commands, and what the four programs' `main`s call.
#![forbid(unsafe_code)]

mod args;
mod arming;
mod commands;
mod context;
pub mod daemon;
pub mod duration;
mod error;
pub mod hook;
mod inbox;
mod listing;
mod output;
mod owner;
pub mod timestamp;
pub mod worker;

pub use args::{Cli, main};
