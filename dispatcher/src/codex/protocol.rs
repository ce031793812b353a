//! The part of Codex's app-server protocol that we use: JSON-RPC without the `jsonrpc` member.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use spool::prompt::Prompt;
use spool::{Outcome, ThreadId};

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
    /// Approval requests are among these. They are for a person, so we never answer one.
    Other,
}

#[derive(Debug)]
pub enum News {
    /// The thread's status or queue.
    Changed,
    Unloaded,
    Entered {
        prompt: Prompt,
        turn: String,
    },
    TurnEnded(Turn),
}

impl Incoming {
    pub fn parse(text: &str) -> Self {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            id: Option<u64>,
            method: Option<&'a str>,
            #[serde(borrow)]
            params: Option<&'a RawValue>,
            result: Option<Box<RawValue>>,
            error: Option<Refusal>,
        }
        let Ok(message) = serde_json::from_str::<Envelope>(text) else {
            return Self::Other;
        };
        match (message.id, message.method.zip(message.params), message.error) {
            (None, Some((method, params)), _) => news(method, params).unwrap_or(Self::Other),
            (Some(id), None, Some(error)) => Self::Reply(id, Err(error)),
            (Some(id), None, None) if message.method.is_none() => {
                Self::Reply(id, Ok(message.result.unwrap_or_default()))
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
    }
    let params: Params = serde_json::from_str(params.get()).ok()?;
    let news = match method {
        "thread/status/changed" | "thread/queue/changed" => News::Changed,
        "thread/closed" | "thread/archived" | "thread/deleted" => News::Unloaded,
        "item/started" => News::Entered { prompt: params.item?.prompt()?, turn: params.turn_id? },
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
}

impl Refusal {
    pub fn is_other_owner(&self) -> bool {
        self.message.contains("already has an active writer")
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
pub struct Thread {
    pub cwd: PathBuf,
    /// Of its rollout.
    pub path: Option<PathBuf>,
    pub status: Status,
}

/// As this server sees it: a thread that another process runs reads `NotLoaded`.
#[derive(Debug, PartialEq, Deserialize)]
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

#[derive(Debug, Deserialize)]
pub struct Resumed {
    pub cwd: PathBuf,
    pub sandbox: Sandbox,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Sandbox {
    ReadOnly,
    WorkspaceWrite,
    #[serde(other)]
    NotCodexOwn,
}

#[derive(Debug, Deserialize)]
pub struct Queued {
    pub id: String,
    #[serde(default)]
    input: Vec<Input>,
}

impl Queued {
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

    /// Running, and still in its hooks: its text is not recorded yet.
    pub fn is_starting(&self) -> bool {
        self.outcome().is_none() && self.items.is_empty()
    }

    /// `None` while it runs.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.status {
            TurnStatus::Completed => Some(Outcome::Completed),
            TurnStatus::Interrupted => Some(Outcome::Interrupted),
            TurnStatus::Failed => Some(Outcome::Failed),
            TurnStatus::InProgress => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_from_codex_is_not_taken_for_the_reply_with_its_id() {
        let text = r#"{"id":1,"method":"item/commandExecution/requestApproval","params":{}}"#;
        assert!(matches!(Incoming::parse(text), Incoming::Other));
        assert!(matches!(Incoming::parse(r#"{"id":1,"method":"x"}"#), Incoming::Other));
    }

    #[test]
    fn an_agent_that_quotes_the_prompt_has_not_received_it() {
        let started = |kind: &str| {
            let text = "WAKE_TRIGGER_ID=w\nWAKE_TRIGGER_ROOT=/r";
            let item = json!({"type": kind, "text": text, "content": [{"text": text}]});
            let params = json!({"threadId": "t", "turnId": "u", "item": item});
            Incoming::parse(&json!({"method": "item/started", "params": params}).to_string())
        };
        assert!(matches!(started("userMessage"), Incoming::News(_, News::Entered { .. })));
        assert!(matches!(started("agentMessage"), Incoming::Other));
    }
}
