//! Sources: the units, URLs and repositories that the operator has defined, and that a wake can
//! only name. These types travel in files and over IPC alike, so they use no serde tags.

mod health;
mod watch;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::health::{Cause, SourceHealth, Trouble};
pub use self::watch::{
    Baseline, Conclusion, Evidence, JobEnd, Run, RunScope, RunsEnd, RunsWatch, UnitChange,
    UnitOutcome, UnitState, UnitWatch,
};
use crate::{SecretName, SourceName, digest};

pub const SCHEMA_VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub schema_version: u64,
    /// A source serves the wakes of one root, and of its worktrees.
    pub wake_root: PathBuf,
    pub name: SourceName,
    pub enabled: bool,
    /// Differs for every `configure`, which may have saved another secret.
    pub configured_at_ms: i64,
    pub definition: Definition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    SystemdUnit(UnitSource),
    HttpJson(HttpSource),
    GithubCi(GithubSource),
    /// It serves the `GithubCi` source of the same name.
    GithubWebhook(Listener),
}

crate::words! {
    Kind {
        SystemdUnit = "systemd-unit",
        HttpJson = "http-json",
        GithubCi = "github-ci",
        GithubWebhook = "github-webhook",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnitSource {
    pub unit: String,
    pub target_states: Vec<UnitState>,
    /// How long the manager may take to answer.
    pub poll_timeout_seconds: u8,
}

/// The port stands apart so that the broker, which parses no URL, can have a worker held to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpSource {
    pub endpoint: Endpoint,
    pub state_pointer: String,
    pub event_id_pointer: Option<String>,
    pub completed_at_pointer: Option<String>,
    pub terminal_values: Vec<String>,
    pub selectors: Vec<(String, String)>,
    pub credential_ref: Option<SecretName>,
    pub allow_non_loopback: bool,
    pub request_timeout_seconds: u8,
    pub max_response_bytes: u32,
}

/// An empty list, like an absent workflow, allows all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GithubSource {
    pub api: Endpoint,
    /// As `gh` knows it.
    pub hostname: String,
    pub repository: String,
    pub repository_id: u64,
    pub workflow_id: Option<u64>,
    pub refs: Vec<String>,
    pub conclusions: Vec<Conclusion>,
    pub credential_ref: SecretName,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub address: SocketAddr,
    pub service: Service,
    pub secret_ref: SecretName,
    /// Counts the secrets that it has had.
    pub secret_generation: u32,
    pub previous_secret_ref: Option<SecretName>,
    /// In Unix seconds. From then on the previous secret is refused.
    pub previous_until: Option<i64>,
    pub max_body_bytes: u32,
    pub max_connections: u8,
    pub request_timeout_seconds: u8,
}

/// A port is opened only when the operator has asked for that.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    NotInstalled,
    Stopped,
    Started,
}

impl GithubSource {
    pub const BRANCHES: &str = "refs/heads/";

    pub fn has_branch(&self, name: &str) -> bool {
        self.refs.is_empty()
            || self.refs.iter().any(|it| it.strip_prefix(Self::BRANCHES) == Some(name))
    }
}

impl Listener {
    pub const PATH: &str = "/github/webhook";
    pub const FIRST_GENERATION: u32 = 1;

    pub fn usual(secret_ref: SecretName) -> Self {
        Self {
            address: SocketAddr::from(([127, 0, 0, 1], 8820)),
            service: Service::NotInstalled,
            secret_ref,
            secret_generation: Self::FIRST_GENERATION,
            previous_secret_ref: None,
            previous_until: None,
            max_body_bytes: 256 << 10,
            max_connections: 8,
            request_timeout_seconds: 15,
        }
    }
}

/// Follows from a source's root, kind and name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceId(u64);

impl SourceId {
    pub fn of(wake_root: &std::path::Path, kind: Kind, name: &SourceName) -> Self {
        let words = format!("{kind} {name} {}", wake_root.display());
        digest(words)[..16].parse().unwrap_or(Self(0))
    }

    pub fn file_name(self) -> String {
        format!("{self}.json")
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for SourceId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl Definition {
    pub fn kind(&self) -> Kind {
        match self {
            Self::SystemdUnit(_) => Kind::SystemdUnit,
            Self::HttpJson(_) => Kind::HttpJson,
            Self::GithubCi(_) => Kind::GithubCi,
            Self::GithubWebhook(_) => Kind::GithubWebhook,
        }
    }

    /// Its unit, URL, repository or address.
    pub fn subject(&self) -> String {
        match self {
            Self::SystemdUnit(it) => it.unit.clone(),
            Self::HttpJson(it) => it.endpoint.url.clone(),
            Self::GithubCi(it) => it.repository.clone(),
            Self::GithubWebhook(it) => it.address.to_string(),
        }
    }
}

impl Source {
    pub fn id(&self) -> SourceId {
        SourceId::of(&self.wake_root, self.kind(), &self.name)
    }

    pub fn kind(&self) -> Kind {
        self.definition.kind()
    }

    /// In the order in which its worker gets their values.
    pub fn secret_names(&self) -> Vec<&SecretName> {
        match &self.definition {
            Definition::SystemdUnit(_) => Vec::new(),
            Definition::HttpJson(it) => it.credential_ref.iter().collect(),
            Definition::GithubCi(it) => vec![&it.credential_ref],
            Definition::GithubWebhook(it) => {
                [&it.secret_ref].into_iter().chain(&it.previous_secret_ref).collect()
            }
        }
    }

    /// The host whose token `gh` is to be asked for, if it is.
    pub fn gh_host(&self) -> Option<&str> {
        match &self.definition {
            Definition::GithubCi(it) if it.credential_ref.is_gh() => Some(&it.hostname),
            _ => None,
        }
    }

    pub fn should_listen(&self) -> bool {
        self.enabled
            && matches!(&self.definition, Definition::GithubWebhook(it) if it.service == Service::Started)
    }

    pub fn why_disabled(&self) -> String {
        format!(
            "source {} is disabled; a person can run `{} --enabled`",
            self.name,
            self.configure_command()
        )
    }

    pub fn explain(&self, trouble: &Trouble) -> String {
        let remedy = match (trouble.cause, self.gh_host(), self.secret_names().first()) {
            (cause, ..) if cause.passes_by_itself() => {
                return format!("source {}: {trouble}", self.name);
            }
            (Cause::AuthUnavailable, Some(host), _) => {
                format!("run `gh auth login --hostname {host}`")
            }
            (Cause::AuthUnavailable, _, Some(name)) => {
                format!("export {name} and run `{}`", self.configure_command())
            }
            _ => format!("change it with `{} ...`", self.configure_command()),
        };
        format!("source {}: {trouble}; a person can {remedy}", self.name)
    }

    /// For a hint: how a person changes it.
    pub fn configure_command(&self) -> String {
        self.kind().configure_command(&self.name)
    }
}

impl Kind {
    pub fn configure_command(self, name: &SourceName) -> String {
        format!("codex-wake {self} source configure --source {name}")
    }
}
