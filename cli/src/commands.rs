//! One module for each command.

pub mod after;
pub mod app;
pub mod archive;
pub mod at;
pub mod cancel;
pub mod cleanup;
pub mod completions;
pub mod doctor;
pub mod file;
pub mod grants;
pub mod hook;
pub mod list;
pub mod monitor;
pub mod pane;
pub mod pid;
pub mod sandbox;
pub mod schema;
pub mod service;
pub mod sessions;
pub mod setup;
pub mod show;
pub mod status;
pub mod supervisor;
pub mod support;
