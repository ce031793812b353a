//! The user's OpenClaw, as a person's commands see it.

pub mod config;
pub mod gateway;
pub mod plugin;
