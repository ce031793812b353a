//! The built programs against real Codex with its default settings. Only the model is scripted.

mod app;
mod authority;
mod bridge;
mod cancel;
mod conditions;
mod crash;
mod goals;
mod headless;
mod hook;
mod jobs;
mod keys;
mod lab;
mod liars;
mod mail;
mod mcp;
mod pane;
mod resume;
mod sandbox;
mod screens;
mod sessions;
mod terminal;
mod unavailable;
mod usage_limit;
mod woken_turn;
