//! A lab that runs the built programs against real Codex, with a scripted model and no network.
//!
//! Everything here serves tests, so a failure is a panic that says what was expected.

#![forbid(unsafe_code)]

mod codex;
mod control;
mod daemon;
mod github;
mod isolation;
mod lab;
mod mail;
mod model;
mod openclaw;
mod output;
mod programs;
mod scripted_codex;
pub mod scripted_gateway;
mod systemd;
mod thread;
mod tripwire;
mod tui;
mod wait;
mod wake;
mod web;

pub use codex::*;
pub use control::Control;
pub use daemon::*;
pub use github::*;
pub use lab::Lab;
pub use mail::{mail_to, message_id};
pub use model::*;
pub use openclaw::*;
pub use output::{Output, Run};
pub use scripted_codex::ScriptedCodex;
pub use scripted_gateway::ScriptedGateway;
pub use systemd::UserNamespaces;
pub use thread::*;
pub use tripwire::Tripwire;
pub use tui::*;
pub use wait::{wait_for, wait_until};
pub use wake::*;
pub use web::*;
