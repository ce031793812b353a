//! The built programs against real Codex with its default settings. Only the model is scripted.

mod authority;
mod cancel;
mod crash;
mod hook;
mod lab;
mod resume;
mod sandbox;
mod terminal;
mod unavailable;
