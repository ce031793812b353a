//! Messages between the broker and the processes that start others.

use std::fmt;
use std::net::SocketAddr;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spool::mail::BusKey;
use spool::openclaw::GatewayId;
use spool::source::{Definition, Source, SourceId};
use spool::{Places, ProcessIdentity, Root};

use crate::Channel;

/// All that the broker can say to a launcher.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToLauncher {
    /// Any earlier instance of that worker is killed first.
    Start(Worker),
    /// Kills that worker, if it runs. This gets no answer.
    End(Worker),
    /// Every root has been taken up. This gets no answer.
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Worker {
    Files,
    Poll,
    Proc,
    /// Its first frame is the keeper's [`Settings`], from which it finds out what it may read.
    Content,
    Turns(Home),
    /// The same role, watching every thread of the daemon's own Codex home.
    Usage,
    /// Talks to the shared daemon of a Codex home.
    Codex(Home),
    /// The same role, talking to an app-server of our own, which is started for it.
    Headless(Entry),
    Pane(Home),
    Dbus(SourceId),
    /// With the one port that it may connect to.
    Http(SourceId, u16),
    Github(SourceId, u16),
    Webhook(SourceId, SocketAddr),
    /// Fetches a source's secrets from the operator's files, and is ended.
    Secret(SourceId),
    /// The same, from `gh`.
    Gh(SourceId),
    /// Observes the receipts of a bus that a grant names.
    Mailbox(BusKey),
    Notifier(BusKey),
    Openclaw(GatewayId, u16),
    /// As [`Self::Secret`], for a gateway.
    GatewaySecret(GatewayId),
}

impl Worker {
    pub fn observer_of(source: &Source) -> Self {
        match &source.definition {
            Definition::SystemdUnit(_) => Self::Dbus(source.id()),
            Definition::HttpJson(it) => Self::Http(source.id(), it.endpoint.port),
            Definition::GithubCi(it) => Self::Github(source.id(), it.api.port),
            Definition::GithubWebhook(it) => Self::Webhook(source.id(), it.address),
        }
    }

    pub fn helper_of(source: &Source) -> Self {
        if source.gh_host().is_some() { Self::Gh(source.id()) } else { Self::Secret(source.id()) }
    }
}

/// The daemon's own Codex home, or the one that an operator's grant names.
pub type Home = Option<GrantId>;

/// All that the starter can be asked for: which of the operator's Codexes to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub home: Home,
    pub program: Option<GrantId>,
}

/// The keeper's end of its link to the starter.
pub type StarterLink = Channel<Entry, Launched>;

/// On success the frame carries the broker's end of the new worker's link.
pub type Launched = Result<(), String>;

/// The broker's end of a link to a launcher.
pub type LauncherLink = Channel<ToLauncher, Launched>;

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
    /// `None` for the supervisor, which serves the registry's.
    pub root: Option<Root>,
    pub generation: String,
    pub places: Places,
    pub once: bool,
    pub dispatch: bool,
    pub most_headless: usize,
    pub poll_interval: Duration,
    pub ack_timeout: Option<Duration>,
    pub keeper: ProcessIdentity,
}
