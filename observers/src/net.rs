//! What the sources that are read over HTTP share.

pub mod address;
mod client;
mod poller;

pub use client::{Client, Reply, trusted_certificates, why_untrusted};
pub use poller::{Remote, Watches, poll};
