//! As much of the gateway's frames as we read.

use ipc::codex::Ending;
use serde::Deserialize;
use serde_json::value::RawValue;
use spool::Outcome;
use spool::text::note;

pub const VERSION: u32 = 4;

/// An event, or an answer to the request with that id.
#[derive(Deserialize)]
pub struct Frame {
    pub id: Option<String>,
    pub event: Option<String>,
    pub payload: Option<Box<RawValue>>,
    pub error: Option<Refusal>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub code: String,
    pub message: String,
    details: serde_json::Value,
}

#[derive(Deserialize)]
pub struct Challenge {
    pub nonce: String,
    /// By the gateway's clock.
    pub ts: i64,
}

#[derive(Deserialize)]
pub struct Hello {
    pub server: Server,
}

#[derive(Deserialize)]
pub struct Server {
    pub version: String,
}

#[derive(Deserialize)]
pub struct Resolved {
    pub ok: bool,
}

#[derive(Deserialize)]
pub struct Sessions {
    pub sessions: Vec<Keyed>,
}

#[derive(Deserialize)]
pub struct Keyed {
    pub key: String,
}

#[derive(Deserialize)]
pub struct Tools {
    groups: Vec<ToolGroup>,
}

#[derive(Deserialize)]
struct ToolGroup {
    tools: Vec<Tool>,
}

#[derive(Deserialize)]
struct Tool {
    id: String,
}

/// What `agent`, its second answer, `agent.wait` and an `agent` event say of a run.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunState {
    pub run_id: String,
    pub status: String,
    stream: String,
    summary: Option<String>,
    error: Option<String>,
    stop_reason: Option<String>,
    ended_at: Option<i64>,
    result: Option<RunResult>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunResult {
    delivery_status: Option<DeliveryStatus>,
}

#[derive(Clone, Debug, Deserialize)]
struct DeliveryStatus {
    status: String,
}

impl Frame {
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn payload<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_str(self.payload.as_ref()?.get()).ok()
    }

    /// If it tells that a run has begun or ended. A failure comes with `ok` false or true.
    pub fn news(&self) -> Option<RunState> {
        let is_of_run = self.event.as_deref().is_none_or(|it| it == "agent");
        let state: RunState = is_of_run.then(|| self.payload())??;
        (self.event.is_none() || state.stream == "lifecycle").then_some(state)
    }
}

impl RunState {
    /// `timeout` alone is said of a run that goes on, and of one that the gateway does not know.
    pub fn ending(&self) -> Option<Ending> {
        let reason = self.error.as_ref().or(self.summary.as_ref()).map(|it| note(it));
        let delivery = self.result.as_ref().and_then(|it| it.delivery_status.as_ref());
        let (outcome, error) = match self.status.as_str() {
            "ok" if delivery.is_some_and(|it| it.status == "failed") => {
                (Outcome::Failed, Some("its reply could not be delivered to a channel".to_owned()))
            }
            "ok" => (Outcome::Completed, None),
            "error" | "timeout" if self.stop_reason.as_deref() == Some("rpc") => {
                (Outcome::Interrupted, None)
            }
            "error" => (Outcome::Failed, reason),
            "timeout" if self.ended_at.is_some() || self.summary.is_some() => (
                Outcome::Failed,
                Some("it ran out of time (see --timeout), or its session was reset".to_owned()),
            ),
            _ => return None,
        };
        Some(ending(outcome, error))
    }
}

/// The gateway has tried its models again by itself, so no failure counts as passing.
pub fn ending(outcome: Outcome, error: Option<String>) -> Ending {
    Ending { outcome, error, is_transient: false, declined_approvals: 0 }
}

impl Tools {
    pub fn has(&self, name: &str) -> bool {
        self.groups.iter().flat_map(|it| &it.tools).any(|it| it.id == name)
    }
}

impl Refusal {
    /// Of `connect`. `connect_command` saves the token anew.
    pub fn explain(&self, connect_command: &str) -> String {
        match self.details["code"].as_str().unwrap_or_default() {
            "PROTOCOL_MISMATCH" => format!(
                "speaks protocol {}, and codex-wake speaks {VERSION}; upgrade the older of the two",
                self.details["expectedProtocol"]
                    .as_u64()
                    .map_or("unknown".into(), |it| it.to_string())
            ),
            "PAIRING_REQUIRED" | "AUTH_SCOPE_MISMATCH" => {
                "has not approved this device; there, run `openclaw devices list` and `approve`"
                    .into()
            }
            "AUTH_RATE_LIMITED" => "has locked us out for a while, after wrong tokens".into(),
            code if code.starts_with("AUTH_") => format!(
                "refuses the saved token or password; a person can save the right one with `{connect_command}`"
            ),
            _ if self.code == "UNAVAILABLE" => {
                "is starting or stopping; this goes on by itself".into()
            }
            _ => format!("refuses the connection: {}", note(&self.message)),
        }
    }
}
