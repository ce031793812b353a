//! A read-only inventory of Codex threads and tmux panes. It loads and subscribes to nothing.

mod bind;
mod gather;
mod selector;

use std::path::PathBuf;
use std::time::Duration;

use dispatcher::codex::protocol::Status;
use dispatcher::pane::tmux::Pane;
use serde::Serialize;
use serde_json::Value;
use spool::{ThreadId, Time};

pub use self::gather::{Sources, TmuxChoice, observe};
pub use self::selector::{Failure, Selector};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize)]
pub struct Snapshot {
    pub schema_version: u32,
    pub observed_at: Time,
    /// A missing source never proves that a session is absent, or that a match is unique.
    pub complete: bool,
    pub sources: SourceStates,
    #[serde(skip)]
    pub sessions: Vec<Session>,
    #[serde(skip)]
    pub panes: Vec<Pane>,
    /// The tmux session that window selectors mean, by id or name.
    #[serde(skip)]
    pub scope: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SourceStates {
    pub app_server: SourceState,
    pub tmux: SourceState,
}

#[derive(Clone, Debug, Serialize)]
pub struct SourceState {
    pub endpoint: String,
    pub observed_at: Time,
    pub availability: Availability,
    pub error_code: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Availability {
    Available,
    Unavailable,
    /// No shared daemon runs, and every open thread was found without it.
    NotNeeded,
}

impl SourceState {
    pub fn is_down(&self) -> bool {
        self.availability == Availability::Unavailable
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Session {
    pub thread_id: Option<ThreadId>,
    pub name: Option<String>,
    pub cwd: Option<PathBuf>,
    pub source: Value,
    pub parent_thread_id: Option<ThreadId>,
    pub agent_path: Option<String>,
    #[serde(flatten)]
    pub agent: Option<Agent>,
    pub runtime_state: RuntimeState,
    pub activity: Activity,
    pub provider_status: Option<Status>,
    pub active_flags: Vec<String>,
    pub owner: Option<Owner>,
    pub binding_status: Binding,
    pub attachments: Vec<Attachment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidates: Option<Vec<ThreadId>>,
    pub warnings: Vec<&'static str>,
    /// A TUI made it, so it is gone once no TUI could be showing it.
    #[serde(skip)]
    pub is_of_tui: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Agent {
    pub can_accept_direct_input: Option<bool>,
    pub model_provider: Option<String>,
    pub agent_nickname: Option<String>,
    pub agent_role: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeState {
    Active,
    Idle,
    #[value(skip)]
    NotLoaded,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Working,
    WaitingForApproval,
    Idle,
    Gone,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Owner {
    SharedDaemon,
    Headless,
    /// A TUI with its own server, or any other Codex process.
    Process {
        pid: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Binding {
    Proven,
    MetadataMatched,
    Unbound,
    Ambiguous,
    Candidate,
    NotCodex,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The pane's Codex holds this thread's lock and no other.
    WriterLock,
    /// The pane's title has this thread's id.
    TitleThreadId,
    /// Only this thread has the pane's title and folder. That is a likelihood, not a proof.
    MetadataMatched,
    /// A Codex runs in the pane, with no known thread.
    ProcessGeneration,
    NoUniqueCodexClient,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Attachment {
    pub session_id: String,
    pub session_name: String,
    pub window_id: String,
    pub window_index: String,
    pub window_name: String,
    pub pane_id: String,
    pub pane_index: String,
    pub pane_title: String,
    pub pane_current_path: String,
    pub pane_tty: String,
    pub socket: PathBuf,
    pub client_pid: Option<i32>,
    pub client_start_time_ticks: Option<u64>,
    pub evidence: Evidence,
}

impl Activity {
    pub fn of(status: &Status) -> Self {
        match status {
            Status::Active { .. } if status.flags().is_empty() => Self::Working,
            Status::Active { .. } => Self::WaitingForApproval,
            Status::Idle | Status::SystemError => Self::Idle,
            Status::NotLoaded => Self::Gone,
            Status::Unknown => Self::Unknown,
        }
    }
}

impl Session {
    fn unknown() -> Self {
        Self {
            thread_id: None,
            name: None,
            cwd: None,
            source: Value::Null,
            parent_thread_id: None,
            agent_path: None,
            agent: None,
            runtime_state: RuntimeState::Unknown,
            activity: Activity::Unknown,
            provider_status: None,
            active_flags: Vec::new(),
            owner: None,
            binding_status: Binding::Unbound,
            attachments: Vec::new(),
            candidates: None,
            warnings: Vec::new(),
            is_of_tui: false,
        }
    }

    fn set_status(&mut self, status: Status) {
        self.activity = Activity::of(&status);
        self.runtime_state = match self.activity {
            Activity::Working | Activity::WaitingForApproval => RuntimeState::Active,
            Activity::Idle => RuntimeState::Idle,
            Activity::Gone => RuntimeState::NotLoaded,
            Activity::Unknown => RuntimeState::Unknown,
        };
        self.active_flags = status.flags().to_vec();
        self.provider_status = Some(status);
    }

    /// The thread's id, or `pane:%N` for a pane without one.
    pub fn identity(&self) -> String {
        match (&self.thread_id, self.attachments.first()) {
            (Some(thread), _) => thread.to_string(),
            (None, pane) => format!("pane:{}", pane.map_or("", |it| &it.pane_id)),
        }
    }
}
