//! The built programs against real Codex with its default settings. Only the model is scripted.

mod app;
mod authority;
mod bridge;
mod cancel;
mod crash;
mod headless;
mod hook;
mod lab;
mod pane;
mod resume;
mod sandbox;
mod screens;
mod sessions;
mod terminal;
mod unavailable;
mod woken_turn;
