//! Keeping a bus for years, and getting it back. Each operation has one commit point, and holds no
//! more than a page of the store in memory.

pub mod backup;
pub mod pruning;
pub mod python;
pub mod recovery;
mod snapshot;

/// Hears what is under way, and how much of how much is done.
pub type Progress<'a> = &'a dyn Fn(&str, u64, u64);
