//! The part of Codex's app-server protocol that we use: JSON-RPC without the `jsonrpc` member.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use spool::prompt::Prompt;
use spool::{Outcome, ThreadId};

use crate::rollout::{Files, Permissions};

pub const INITIALIZED: &str = r#"{"method":"initialized"}"#;

/// The bulk of what a running turn sends. Codex takes exact names only.
const UNWANTED: &[&str] = &[
    "account/rateLimits/updated",
    "hook/completed",
    "hook/started",
    "item/agentMessage/delta",
    "item/commandExecution/outputDelta",
    "item/completed",
    "item/fileChange/outputDelta",
    "item/fileChange/patchUpdated",
    "item/plan/delta",
    "item/reasoning/summaryPartAdded",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "thread/goal/cleared",
    "thread/name/updated",
    "thread/readState/changed",
    "thread/started",
    "thread/tokenUsage/updated",
    "turn/diff/updated",
    "turn/plan/updated",
    "turn/started",
];

pub fn initialize() -> String {
    let params = json!({
        "clientInfo": {"name": "codex-wake", "version": env!("CARGO_PKG_VERSION")},
        // The queue is part of the experimental API.
        "capabilities": {"experimentalApi": true, "optOutNotificationMethods": UNWANTED},
    });
    json!({"id": 0, "method": "initialize", "params": params}).to_string()
}

#[derive(Debug)]
pub enum Incoming {
    Reply(u64, Result<Box<RawValue>, Refusal>),
    News(ThreadId, News),
    Question(Question),
    Other,
}

/// A request from Codex: for an approval, or for something else that needs a person.
#[derive(Debug)]
pub struct Question {
    id: Box<RawValue>,
    method: String,
}

impl Question {
    /// The answer that grants nothing, and lets the turn go on.
    pub fn refusal(&self) -> String {
        let result = match self.method.as_str() {
            "item/commandExecution/requestApproval" | "item/fileChange/requestApproval" => {
                json!({"decision": "decline"})
            }
            "item/permissions/requestApproval" => json!({"permissions": {}}),
            "mcpServer/elicitation/request" => json!({"action": "decline"}),
            "item/tool/requestUserInput" => json!({"answers": {}}),
            _ => {
                let error = json!({"code": -32601, "message": "nobody is here to answer"});
                return json!({"id": self.id, "error": error}).to_string();
            }
        };
        json!({"id": self.id, "result": result}).to_string()
    }
}

#[derive(Debug)]
pub enum News {
    /// With the new status, unless it was the queue that changed.
    Changed(Option<Status>),
    Unloaded,
    /// With the wake whose text it is, if it is one's.
    ItemStarted {
        prompt: Option<Prompt>,
        turn: String,
    },
    /// Codex could not reach its model, and keeps trying.
    Retrying(String),
    TurnEnded(Turn),
}

impl Incoming {
    pub fn parse(text: &str) -> Self {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            id: Option<Box<RawValue>>,
            method: Option<&'a str>,
            #[serde(borrow)]
            params: Option<&'a RawValue>,
            result: Option<Box<RawValue>>,
            error: Option<Refusal>,
        }
        let Ok(message) = serde_json::from_str::<Envelope>(text) else {
            return Self::Other;
        };
        let number = message.id.as_ref().and_then(|id| id.get().parse().ok());
        match (message.id, message.method, number) {
            (Some(id), Some(method), _) => {
                Self::Question(Question { id, method: method.to_owned() })
            }
            (None, Some(method), _) => {
                message.params.and_then(|it| news(method, it)).unwrap_or(Self::Other)
            }
            (_, None, Some(id)) => {
                Self::Reply(id, message.error.map_or(Ok(message.result.unwrap_or_default()), Err))
            }
            _ => Self::Other,
        }
    }
}

fn news(method: &str, params: &RawValue) -> Option<Incoming> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Params {
        thread_id: ThreadId,
        turn_id: Option<String>,
        item: Option<Item>,
        turn: Option<Turn>,
        status: Option<Status>,
        error: Option<Refusal>,
        #[serde(default)]
        will_retry: bool,
    }
    let params: Params = serde_json::from_str(params.get()).ok()?;
    let news = match method {
        "thread/status/changed" | "thread/queue/changed" => News::Changed(params.status),
        "error" if params.will_retry => News::Retrying(params.error?.message),
        "thread/closed" | "thread/archived" | "thread/deleted" => News::Unloaded,
        "item/started" => {
            News::ItemStarted { prompt: params.item?.prompt(), turn: params.turn_id? }
        }
        "turn/completed" => News::TurnEnded(params.turn?),
        _ => return None,
    };
    Some(Incoming::News(params.thread_id, news))
}

/// An error reply. Codex tells its cases apart only by their words.
#[derive(Clone, Debug, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    /// Only a turn's error has this: a word, or an object with one key.
    #[serde(default, rename = "codexErrorInfo")]
    kind: Value,
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self { message, kind: Value::Null }
    }
}

impl Refusal {
    pub fn is_other_owner(&self) -> bool {
        self.message.contains("already has an active writer")
    }

    /// The network or the model's servers failed. A login, a limit or a bad request does not pass.
    pub fn is_transient(&self) -> bool {
        const PASSING: &[&str] = &[
            "httpConnectionFailed",
            "responseStreamConnectionFailed",
            "responseStreamDisconnected",
            "responseTooManyFailedAttempts",
            "serverOverloaded",
            "internalServerError",
            "rateLimitExceeded",
        ];
        PASSING.iter().any(|kind| {
            let status = self.kind[kind]["httpStatusCode"].as_u64();
            (self.kind == *kind || self.kind.get(kind).is_some())
                && !matches!(status, Some(400..=407 | 409..=428))
        })
    }

    pub fn is_busy(&self) -> bool {
        self.message.contains("already has an active or pending turn")
    }

    /// The thread does not exist, or has been put away.
    pub fn is_for_good(&self) -> bool {
        let causes = [
            "thread not loaded:",
            "no rollout found",
            "invalid session id",
            "invalid thread id",
            "is archived",
        ];
        causes.iter().any(|cause| self.message.contains(cause))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    pub data: Vec<T>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Thread {
    pub cwd: PathBuf,
    /// Of its rollout.
    pub path: Option<PathBuf>,
    pub status: Status,
    pub id: Option<ThreadId>,
    pub name: Option<String>,
    pub session_id: Option<String>,
    pub updated_at: Option<i64>,
    pub thread_source: Option<String>,
    pub originator: Option<String>,
    #[serde(default)]
    pub ephemeral: bool,
    /// A word or, for a sub-agent, an object.
    #[serde(default)]
    pub source: Value,
    pub parent_thread_id: Option<ThreadId>,
    pub agent_path: Option<String>,
    pub can_accept_direct_input: Option<bool>,
    pub model_provider: Option<String>,
    pub agent_nickname: Option<String>,
    pub agent_role: Option<String>,
}

/// As this server sees it: a thread that another process runs reads `NotLoaded`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Status {
    NotLoaded,
    Idle,
    /// The last turn failed, and none is running.
    SystemError,
    Active {
        #[serde(default)]
        active_flags: Vec<String>,
    },
    #[serde(other)]
    Unknown,
}

impl Status {
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Idle | Self::SystemError)
    }

    /// Every flag says that the turn waits for a person.
    pub fn flags(&self) -> &[String] {
        match self {
            Self::Active { active_flags } => active_flags,
            _ => &[],
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::NotLoaded => "notLoaded",
            Self::Idle => "idle",
            Self::SystemError => "systemError",
            Self::Active { .. } => "active",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct Resumed {
    pub cwd: PathBuf,
    pub sandbox: Sandbox,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Sandbox {
    ReadOnly {
        #[serde(default)]
        network_access: bool,
    },
    WorkspaceWrite {
        #[serde(default)]
        network_access: bool,
        #[serde(default)]
        writable_roots: Vec<PathBuf>,
    },
    #[serde(other)]
    NotCodexOwn,
}

impl Sandbox {
    /// Besides the thread's folder.
    pub fn writable(&self) -> &[PathBuf] {
        match self {
            Self::WorkspaceWrite { writable_roots, .. } => writable_roots,
            Self::ReadOnly { .. } | Self::NotCodexOwn => &[],
        }
    }

    pub fn permissions(&self) -> Permissions {
        let (files, network) = match *self {
            Self::ReadOnly { network_access } => (Files::ReadOnly, network_access),
            Self::WorkspaceWrite { network_access, .. } => (Files::Workspace, network_access),
            Self::NotCodexOwn => (Files::Any, true),
        };
        Permissions { files, network }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Goal {
    pub objective: String,
    pub status: GoalStatus,
    pub token_budget: Option<i64>,
    /// Unix seconds.
    pub created_at: i64,
    pub updated_at: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum GoalStatus {
    Active,
    Paused,
    #[serde(other)]
    Other,
}

/// One entry of a thread's transcript.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub turn_id: String,
    pub started_at_ms: Option<i64>,
    pub item: EntryItem,
}

impl EntryItem {
    /// What a user's message says.
    pub fn user_text(&self) -> Option<String> {
        let parts = self.content.as_array().filter(|_| self.kind == "userMessage")?;
        Some(parts.iter().filter_map(|part| part["text"].as_str()).collect())
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EntryItem {
    #[serde(rename = "type")]
    pub kind: String,
    pub id: String,
    pub client_id: Option<String>,
    pub status: Option<String>,
    pub text: Option<String>,
    pub command: Option<String>,
    pub aggregated_output: Option<String>,
    pub exit_code: Option<i64>,
    /// Parts with a `text` in a user's message; other kinds use it in other ways.
    #[serde(default)]
    pub content: Value,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Queued {
    pub id: String,
    pub client_user_message_id: Option<String>,
    #[serde(default)]
    input: Vec<Input>,
}

/// Starts the client id of a message that `app send` queued.
pub const SENT_BY_BRIDGE: &str = "codex-wake-send-";

impl Queued {
    /// Only a queue of such items may be started when it is paused.
    pub fn is_ours(&self) -> bool {
        let id = self.client_user_message_id.as_deref().unwrap_or_default();
        id.starts_with(SENT_BY_BRIDGE) || self.prompt().is_some()
    }

    /// The wake whose text this is, if it is one of ours and nothing more.
    pub fn prompt(&self) -> Option<Prompt> {
        let [Input { text }] = self.input.as_slice() else {
            return None;
        };
        Prompt::find(text).filter(|prompt| prompt.is_all_of(text))
    }
}

#[derive(Debug, Deserialize)]
struct Input {
    #[serde(default)]
    text: String,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Item {
    UserMessage {
        content: Vec<Input>,
    },
    #[serde(other)]
    Other,
}

impl Item {
    fn prompt(&self) -> Option<Prompt> {
        match self {
            Self::UserMessage { content } => content.iter().find_map(|it| Prompt::find(&it.text)),
            Self::Other => None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub id: String,
    status: TurnStatus,
    pub error: Option<Refusal>,
    /// Unix seconds.
    pub started_at: Option<i64>,
    completed_at: Option<i64>,
    #[serde(default)]
    items: Vec<Item>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
enum TurnStatus {
    Completed,
    Interrupted,
    Failed,
    #[serde(other)]
    InProgress,
}

impl Turn {
    pub fn holds(&self, prompt: &Prompt) -> bool {
        self.items.iter().any(|item| item.prompt().as_ref() == Some(prompt))
    }

    pub fn was_cut_off(&self) -> bool {
        matches!(self.status, TurnStatus::Interrupted)
    }

    /// Running, and still in its hooks: its text is not recorded yet.
    pub fn is_starting(&self) -> bool {
        self.outcome().is_none() && self.items.is_empty()
    }

    /// `None` while it runs. A turn that runs in another process reads as interrupted with no end,
    /// and so does one whose process was killed.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.status {
            TurnStatus::Completed => Some(Outcome::Completed),
            TurnStatus::Interrupted => self.completed_at.map(|_| Outcome::Interrupted),
            TurnStatus::Failed => Some(Outcome::Failed),
            TurnStatus::InProgress => None,
        }
    }
}

#[cfg(test)]
mod tests;
