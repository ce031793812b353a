//! The programs as their users meet them, with no Codex: a matched wake stays in `firing/`.
//!
//! To accept changed output, run with `INSTA_UPDATE=always` and review the diff.

mod support;

mod arming;
mod combining;
mod completions;
mod confinement;
mod damage;
mod doctor;
mod drop_folder;
mod durability;
mod exact;
mod grants;
mod hook;
mod hook_config;
mod import;
mod jobs;
mod limits;
mod logs;
mod mail;
mod managing;
mod migrate;
mod monitor;
mod monitor_operations;
mod openclaw;
mod paths;
mod privacy;
mod receipts;
mod records;
mod recovery;
mod setup;
mod skill;
mod sources;
mod supervisor;
mod take_over;
mod triggers;
mod upkeep;
mod watching;
