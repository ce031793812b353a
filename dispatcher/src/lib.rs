//! Workers that deliver a wake to its agent. Each runs in its own confined process and sends only
//! the fixed text of a [`spool::prompt::Prompt`].
#![forbid(unsafe_code)]

pub mod codex;
