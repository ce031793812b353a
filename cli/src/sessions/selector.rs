//! How a person names a session: by its thread, its pane or its tmux window.

use std::collections::BTreeSet;
use std::env;

use dispatcher::pane::tmux::Pane;
use ipc::codex::PaneId;
use serde::Serialize;
use serde_json::{Value, json};
use spool::ThreadId;

use super::{Binding, Session, Snapshot};

#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Thread(ThreadId),
    Pane(PaneId),
    WindowId(String),
    WindowName(String),
    Index { window: u32, name: Option<String>, pane: Option<u32> },
}

/// Why a selector names no one session. The code is the exit status.
#[derive(Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: u8,
    pub message: String,
    pub candidates: Vec<Value>,
}

impl Failure {
    pub const BAD_SELECTOR: u8 = 2;
    pub const NOT_FOUND: u8 = 3;
    pub const AMBIGUOUS: u8 = 4;
    pub const SOURCE_DOWN: u8 = 5;
    pub const NO_IDENTITY: u8 = 6;

    pub fn new(code: u8, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), candidates: Vec::new() }
    }

    fn ambiguous(message: &str, candidates: impl IntoIterator<Item = Value>) -> Self {
        let candidates: Vec<_> = candidates.into_iter().collect();
        // A tmux session is a pair of its id and its name.
        let names = candidates.iter().map(|it| it.get(1).unwrap_or(it).to_string());
        let message = format!("{message}: {}", Vec::from_iter(names).join(", "));
        Self { candidates, ..Self::new(Self::AMBIGUOUS, message) }
    }
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let digits = |text: &str| {
            text.bytes().all(|it| it.is_ascii_digit()).then(|| text.parse::<u32>().ok())?
        };
        let is_uuid = text.len() == 36 && text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
        let (rest, pane) =
            match text.rsplit_once('.').and_then(|(rest, pane)| Some((rest, digits(pane)?))) {
                Some((rest, pane)) => (rest, Some(pane)),
                None => (text, None),
            };
        let (window, name) =
            rest.split_once(':').map_or((rest, None), |(window, name)| (window, Some(name)));
        let selector = match (text.split_once(':'), digits(window)) {
            (Some(("thread", id)), _) => id.parse().ok().map(Self::Thread),
            (Some(("pane", id)), _) => id.parse().ok().map(Self::Pane),
            (Some(("window", id)), _) => {
                id.strip_prefix('@').and_then(digits).map(|_| Self::WindowId(id.to_owned()))
            }
            (Some(("tab", name)), _) => {
                (!name.is_empty()).then(|| Self::WindowName(name.to_owned()))
            }
            (_, Some(window)) => Some(Self::Index { window, name: name.map(str::to_owned), pane }),
            _ if is_uuid && text.parse::<ThreadId>().is_ok() => text.parse().ok().map(Self::Thread),
            _ => (!text.trim().is_empty()).then(|| Self::WindowName(text.to_owned())),
        };
        let forms = "thread:ID, pane:%N, window:@N, tab:NAME, N, N:NAME or N.P";
        selector.ok_or_else(|| {
            Failure::new(Failure::BAD_SELECTOR, format!("`{text}` is not a selector; use {forms}"))
        })
    }

    fn fits(&self, it: &Pane) -> bool {
        match self {
            Self::Thread(_) => false,
            Self::Pane(id) => it.id == *id,
            Self::WindowId(id) => it.window_id == *id,
            Self::WindowName(name) => it.window_name == *name,
            Self::Index { window, name, pane } => {
                it.window_index == window.to_string()
                    && name.as_ref().is_none_or(|name| it.window_name == *name)
                    && pane.is_none_or(|pane| it.index == pane.to_string())
            }
        }
    }
}

impl Snapshot {
    pub fn resolve(&self, selector: &Selector, needs_thread: bool) -> Result<&Session, Failure> {
        let not_found = || {
            Failure::new(Failure::NOT_FOUND, "no session matches; see `codex-wake sessions list`")
        };
        if let Selector::Thread(id) = selector {
            let found = self.sessions.iter().find(|it| it.thread_id.as_ref() == Some(id));
            return found.ok_or_else(|| self.missing_source(false).unwrap_or_else(not_found));
        }
        if let Some(failure) = self.missing_source(true) {
            return Err(failure);
        }
        let is_by_id = matches!(selector, Selector::Pane(_) | Selector::WindowId(_));
        let scope = if is_by_id { self.scope.clone() } else { self.one_tmux_session()? };
        let in_scope = |it: &&Pane| {
            scope.as_ref().is_none_or(|scope| [&it.session_id, &it.session_name].contains(&scope))
        };
        let mut panes: Vec<_> =
            self.panes.iter().filter(in_scope).filter(|it| selector.fits(it)).collect();
        // A window can be linked into several sessions.
        panes.sort_by_key(|it| it.id);
        panes.dedup_by_key(|it| it.id);
        let [pane] = panes[..] else {
            let label =
                |it: &&Pane| json!(format!("{}:{}.{}", it.window_index, it.window_name, it.index));
            let several =
                || Failure::ambiguous("several panes match; name one", panes.iter().map(label));
            return Err(if panes.is_empty() { not_found() } else { several() });
        };
        let session = self.session_in(&pane.id.to_string()).ok_or_else(not_found)?;
        match session.binding_status {
            Binding::Ambiguous if needs_thread => {
                let threads =
                    session.candidates.iter().flatten().map(|it| json!(format!("thread:{it}")));
                Err(Failure::ambiguous("that pane could show several threads; name one", threads))
            }
            Binding::Candidate | Binding::NotCodex if needs_thread => Err(Failure::new(
                Failure::NO_IDENTITY,
                "no Codex thread is known in that pane; pick one from `codex-wake sessions list` with thread:ID",
            )),
            _ => Ok(session),
        }
    }

    pub fn session_in(&self, pane: &str) -> Option<&Session> {
        self.sessions.iter().find(|session| session.attachments.iter().any(|it| it.pane_id == pane))
    }

    pub fn missing_source(&self, needs_tmux: bool) -> Option<Failure> {
        let sources = [
            ("Codex's app-server", &self.sources.app_server, true),
            ("tmux", &self.sources.tmux, needs_tmux),
        ];
        let (name, source, _) =
            sources.into_iter().find(|(_, source, is_needed)| *is_needed && source.is_down())?;
        let why = source.error_code.as_deref().unwrap_or_default();
        let message = format!(
            "{name} is unavailable at {} ({why}); start it, or run this outside Codex's sandbox",
            source.endpoint
        );
        Some(Failure::new(Failure::SOURCE_DOWN, message))
    }

    fn one_tmux_session(&self) -> Result<Option<String>, Failure> {
        let own = env::var("TMUX_PANE")
            .ok()
            .and_then(|id| self.panes.iter().find(|it| it.id.to_string() == id));
        if let Some(scope) = self.scope.clone().or(own.map(|it| it.session_id.clone())) {
            return Ok(Some(scope));
        }
        let all: BTreeSet<_> =
            self.panes.iter().map(|it| [&it.session_id, &it.session_name]).collect();
        match all.len() {
            ..=1 => Ok(None),
            _ => Err(Failure::ambiguous(
                "there are several tmux sessions; add --tmux-session",
                all.iter().map(|it| json!(it)),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        let index = |window, name: Option<&str>, pane| Selector::Index {
            window,
            name: name.map(Into::into),
            pane,
        };
        let uuid = "019e7a10-4c2b-7d31-9a55-3f0c6e81b204";
        for (text, selector) in [
            ("thread:abc", Selector::Thread("abc".parse().unwrap())),
            (uuid, Selector::Thread(uuid.parse().unwrap())),
            ("pane:%7", Selector::Pane(PaneId(7))),
            ("window:@2", Selector::WindowId("@2".into())),
            ("tab:17", Selector::WindowName("17".into())),
            ("17", index(17, None, None)),
            ("17.1", index(17, None, Some(1))),
            ("17:wake", index(17, Some("wake"), None)),
            ("17:v1.2", index(17, Some("v1"), Some(2))),
            ("v1.2", Selector::WindowName("v1.2".into())),
        ] {
            assert_eq!(Selector::parse(text).unwrap(), selector, "{text}");
        }
        for text in ["", "thread:", "tab:", "pane:7", "pane:%x", "window:2"] {
            assert_eq!(Selector::parse(text).unwrap_err().code, 2, "{text}");
        }
    }
}
