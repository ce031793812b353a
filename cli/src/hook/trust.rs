//! Whether Codex will run a hook. It skips an untrusted one without a word. We only ever read its
//! record of trust: granting it is the user's decision, in Codex.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use toml_edit::Document;

/// One entry of `hooks.json`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Handler {
    #[serde(rename = "type")]
    kind: Option<String>,
    pub command: Option<String>,
    timeout: Option<u64>,
    #[serde(default)]
    r#async: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_message: Option<String>,
}

const DEFAULT_TIMEOUT: u64 = 600;

impl Handler {
    /// A program's bare name stands for any path to it too.
    pub fn runs(&self, command: &str) -> bool {
        let own = self.command.as_deref().unwrap_or_default();
        let is_path_to_it = own.starts_with(['/', '\'', '"'])
            && own.trim_end_matches(['\'', '"']).ends_with(&format!("/{command}"));
        self.kind.as_deref() == Some("command") && (own == command || is_path_to_it)
    }

    /// Codex fills in its defaults first.
    fn hash(&self) -> String {
        let filled = Self { timeout: self.timeout.or(Some(DEFAULT_TIMEOUT)), ..self.clone() };
        let identity = serde_json::json!({"event_name": "user_prompt_submit", "hooks": [filled]});
        format!("sha256:{}", spool::digest(identity.to_string()))
    }
}

spool::words! {
    Trust {
        NotInstalled = "not_installed",
        Trusted = "trusted",
        Untrusted = "untrusted",
        Modified = "modified",
        Disabled = "disabled",
    }
}

impl Trust {
    pub fn of(handler: &Handler, key: &str, codex_home: &Path) -> Self {
        let config = fs::read_to_string(codex_home.join("config.toml"))
            .ok()
            .and_then(|text| Document::parse(text).ok());
        let state = config.as_ref().and_then(|it| it.get("hooks")?.get("state")?.get(key));
        match state.and_then(|it| it.get("trusted_hash")?.as_str()) {
            _ if state.and_then(|it| it.get("enabled")?.as_bool()) == Some(false) => Self::Disabled,
            Some(hash) if hash == handler.hash() => Self::Trusted,
            Some(_) => Self::Modified,
            None => Self::Untrusted,
        }
    }

    pub fn advice(self) -> Option<&'static str> {
        match self {
            Self::NotInstalled | Self::Trusted => None,
            Self::Untrusted => {
                Some("Codex skips this hook until you trust it: type /hooks in Codex")
            }
            Self::Modified => Some(
                "the hook has changed since you trusted it, so Codex skips it: type /hooks in Codex",
            ),
            Self::Disabled => Some("the hook is switched off: type /hooks in Codex"),
        }
    }
}
