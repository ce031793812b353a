//! Messages between the broker and the processes that start others.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spool::{Places, ProcessIdentity, Root};

use crate::Channel;

/// All that the broker can ask of a launcher. Any earlier instance of that worker is killed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Worker {
    Files,
    Poll,
    Proc,
    /// For the daemon's own Codex home, or the one that an operator's grant names.
    Codex(Option<GrantId>),
}

/// On success the frame carries the broker's end of the new worker's link.
pub type Launched = Result<(), String>;

/// The broker's end of a link to a launcher.
pub type LauncherLink = Channel<Worker, Launched>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GrantId(pub u64);

impl fmt::Display for GrantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for GrantId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// The keeper's first frame to a broker. It carries the link to the network launcher.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub root: Root,
    pub places: Places,
    pub once: bool,
    pub dispatch: bool,
    pub poll_interval: Duration,
    pub ack_timeout: Option<Duration>,
    pub keeper: ProcessIdentity,
}
