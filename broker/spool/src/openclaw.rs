//! A session of an OpenClaw gateway, as a wake's target, and the gateways that the operator has connected.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::digest;
use crate::source::Endpoint;
use crate::text::is_hostile;

pub const TRANSPORT: &str = "openclaw_gateway";
pub const TOOL: &str = "codex_wake_schedule";
const TEXT_BYTES: usize = 512;
/// What examples have in the place of a real session.
const PLACEHOLDERS: [&str; 7] = [
    "noop-smoke-test",
    "placeholder",
    "dummy-session",
    "fake-session",
    "test-session",
    "session_abc",
    "thread_abc",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "transport", rename = "openclaw_gateway")]
pub struct SessionTarget {
    #[serde(default)]
    pub gateway: GatewayChoice,
    pub openclaw: Session,
    #[serde(default)]
    pub dispatch: Dispatch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GatewayChoice {
    /// Absent means the one that OpenClaw's own config names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Read only by a person's command that connects the gateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_env: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_env: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub agent_id: String,
    pub session_key: String,
    /// Evidence only: the key decides where a wake goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    pub provider: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_ts: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dispatch {
    pub deliver: bool,
    pub timeout_seconds: u32,
    pub gateway_timeout_ms: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_account_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking: Option<String>,
}

impl Default for Dispatch {
    fn default() -> Self {
        Self {
            deliver: false,
            timeout_seconds: 600,
            gateway_timeout_ms: 180_000,
            reply_channel: None,
            reply_to: None,
            reply_account_id: None,
            thinking: None,
        }
    }
}

impl SessionTarget {
    pub fn check(&self) -> Result<(), String> {
        let (Session { agent_id, session_key, channel }, it) = (&self.openclaw, &self.dispatch);
        let of_channel = channel.iter().flat_map(|it| {
            [&it.workspace, &it.channel_id, &it.thread_ts]
                .into_iter()
                .flatten()
                .chain([&it.provider])
        });
        let names = Vec::from_iter([agent_id, session_key].into_iter().chain(of_channel));
        let others = [
            &self.gateway.url,
            &it.reply_channel,
            &it.reply_to,
            &it.reply_account_id,
            &it.thinking,
        ];
        let is_plain =
            |it: &String| (1..=TEXT_BYTES).contains(&it.len()) && !it.contains(is_hostile);
        let stands_in = |word: &&str| names.iter().any(|it| it.to_lowercase().contains(word));
        let rest = session_key.strip_prefix(&format!("agent:{agent_id}:"));
        if !names.iter().copied().chain(others.into_iter().flatten()).all(is_plain) {
            Err(format!("each value has 1 to {TEXT_BYTES} bytes, and no control character"))
        } else if let Some(word) = PLACEHOLDERS.into_iter().find(stands_in) {
            Err(format!("`{word}` marks a placeholder; `openclaw sessions` lists the real keys"))
        } else if agent_id.contains(':') || rest.is_none_or(str::is_empty) {
            Err(format!(
                "a session key of agent {agent_id} is like agent:{agent_id}:main; `openclaw sessions` lists them"
            ))
        } else if it.timeout_seconds == 0 || it.gateway_timeout_ms == 0 {
            Err("a timeout must be above 0".to_owned())
        } else {
            Ok(())
        }
    }
}

/// Follows from the URL by which wakes name a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GatewayId(u64);

impl GatewayId {
    const PREFIX: &str = "gateway-";

    pub fn of(url: Option<&str>) -> Self {
        Self(u64::from_str_radix(&digest(url.unwrap_or_default())[..16], 16).unwrap_or(0))
    }

    /// Among the grants.
    pub fn file_name(self) -> String {
        format!("{self}.json")
    }

    pub fn of_file(name: &str) -> Option<Self> {
        let digits = name.strip_prefix(Self::PREFIX)?.strip_suffix(".json")?;
        u64::from_str_radix(digits, 16).map(Self).ok()
    }

    /// Among the secrets: the device's key, and the token if the gateway has one.
    pub fn secret_files(self) -> [String; 2] {
        ["DEVICE_KEY", "TOKEN"].map(|it| format!("{self}.{it}"))
    }
}

impl fmt::Display for GatewayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:016x}", Self::PREFIX, self.0)
    }
}

/// It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gateway {
    /// As wakes name it.
    pub url: Option<String>,
    pub endpoint: Endpoint,
    /// Differs whenever another token has been saved.
    pub connected_at_ms: i64,
}

/// For a hint: how a person saves a gateway's address and token anew.
pub fn connect_command(url: Option<&str>) -> String {
    let flag = url.map(|it| format!(" --gateway-url {}", crate::text::quoted(it)));
    format!("codex-wake openclaw connect{}", flag.unwrap_or_default())
}
