//! Reads what Codex has written down about a thread. Its app-server tells a thread's sandbox only
//! by loading it, which starts its queue, its goal and its MCP servers; and of a TUI with its own
//! server it tells nothing.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ipc::codex::ThreadFacts;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use spool::{Places, ThreadId};

/// How far back to look, in steps. All that we look for is written at the start of every turn.
const TAIL_BYTES: [u64; 4] = [32 << 10, 512 << 10, 8 << 20, 64 << 20];

/// The rollouts of a Codex home, from `sessions/YYYY/MM/DD/`, the latest day first.
pub fn all(codex_home: &Path) -> impl Iterator<Item = PathBuf> {
    let newest_first = |folder: PathBuf| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.sort_unstable_by(|a, b| b.cmp(a));
        paths
    };
    let is_rollout = |name: &str| name.starts_with("rollout-") && name.ends_with(".jsonl");
    let years = newest_first(Places::rollouts(codex_home)).into_iter();
    let files = years.flat_map(newest_first).flat_map(newest_first).flat_map(newest_first);
    files.filter(move |path| path.file_name().and_then(|it| it.to_str()).is_some_and(is_rollout))
}

pub fn is_of(path: &Path, thread: &ThreadId) -> bool {
    let stem = path.file_stem().and_then(|it| it.to_str()?.strip_suffix(thread.as_str()));
    stem.is_some_and(|before| before.ends_with('-'))
}

/// A thread has no rollout before its first turn.
pub fn find(codex_home: &Path, thread: &ThreadId) -> Option<PathBuf> {
    all(codex_home).find(|path| is_of(path, thread))
}

/// A rollout's first line.
#[derive(Debug, Default, Deserialize)]
pub struct Header {
    pub id: Option<ThreadId>,
    pub cwd: Option<PathBuf>,
    pub timestamp: Option<String>,
    pub originator: Option<String>,
    pub cli_version: Option<String>,
    pub model_provider: Option<String>,
    pub agent_nickname: Option<String>,
    pub agent_role: Option<String>,
    pub parent_thread_id: Option<ThreadId>,
    #[serde(default)]
    pub source: serde_json::Value,
}

impl Header {
    pub fn of(path: &Path) -> Option<Self> {
        let mut line = Vec::new();
        BufReader::new(File::open(path).ok()?.take(TAIL_BYTES[2]))
            .read_until(b'\n', &mut line)
            .ok()?;
        let line: Line<Self> = serde_json::from_slice(&line).ok()?;
        (line.kind == "session_meta").then_some(line.payload)
    }
}

/// Codex appends a line to its index whenever a thread is named.
pub fn names(codex_home: &Path) -> HashMap<ThreadId, String> {
    #[derive(Deserialize)]
    struct Named {
        id: ThreadId,
        thread_name: String,
    }
    let index = File::open(codex_home.join("session_index.jsonl")).into_iter();
    let lines = index.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines
        .filter_map(|line| serde_json::from_slice(&line).ok())
        .map(|it: Named| (it.id, it.thread_name))
        .collect()
}

/// What a thread's commands may do, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Files {
    ReadOnly,
    Workspace,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions {
    pub files: Files,
    pub network: bool,
}

impl Permissions {
    pub fn is_sandboxed(self) -> bool {
        self.files != Files::Any
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Settings {
    pub cwd: Option<PathBuf>,
    pub permissions: Option<Permissions>,
    /// The folders that its sandbox names as writable.
    pub writable: Vec<PathBuf>,
    /// Codex restores a named profile when it loads the thread. It forgets any other sandbox.
    pub has_named_profile: bool,
}

impl Settings {
    pub fn of(path: &Path) -> Self {
        search_tail(path, last_settings).unwrap_or_default()
    }

    /// Whether a thread with these settings would gain by having those.
    pub fn is_exceeded_by(&self, permissions: Permissions, writable: &[PathBuf]) -> bool {
        let is_new =
            |it: &PathBuf| !self.writable.iter().chain(&self.cwd).any(|own| it.starts_with(own));
        self.permissions.is_some_and(|own| {
            let is_wider = permissions.files > own.files || permissions.network && !own.network;
            own.is_sandboxed() && (is_wider || writable.iter().any(is_new))
        })
    }

    pub fn facts(&self, cwd: PathBuf) -> ThreadFacts {
        facts(cwd, self.permissions.map(Permissions::is_sandboxed))
    }
}

pub fn facts(cwd: PathBuf, sandboxed: Option<bool>) -> ThreadFacts {
    let resolved = fs::canonicalize(&cwd).ok().filter(|path| path.to_str().is_some());
    ThreadFacts { cwd: resolved.unwrap_or(cwd), sandboxed }
}

/// What the rollout alone says of a thread.
pub fn recorded_facts(path: &Path) -> Option<ThreadFacts> {
    let settings = Settings::of(path);
    Some(settings.facts(settings.cwd.clone()?))
}

/// Whether the last turn that began has not ended. A killed Codex writes no end, but the next one
/// to load the thread makes its `lock` file anew.
pub fn is_mid_turn(path: &Path, lock: &Path) -> Option<bool> {
    let modified = |path| fs::metadata(path).and_then(|it| it.modified()).ok();
    if Some(modified(path)?) < modified(lock) {
        return Some(false);
    }
    search_tail(path, last_turn_event)
}

pub(crate) fn search_tail<T>(path: &Path, search: fn(&[u8]) -> Option<T>) -> Option<T> {
    let mut file = File::open(path).ok()?;
    let length = file.metadata().ok()?.len();
    for window in TAIL_BYTES {
        let mut tail = Vec::new();
        file.seek(SeekFrom::Start(length.saturating_sub(window))).ok()?;
        (&file).take(window).read_to_end(&mut tail).ok()?;
        let found = search(&tail);
        if found.is_some() || window >= length {
            return found;
        }
    }
    None
}

#[derive(Deserialize)]
struct Line<Payload> {
    #[serde(rename = "type")]
    kind: String,
    payload: Payload,
}

#[derive(Deserialize)]
struct Kind {
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// The lines from the last to the first, each with its type or, for an event, the event's.
pub(crate) fn backwards(lines: &[u8]) -> impl Iterator<Item = (String, &[u8])> {
    lines.rsplit(|byte| *byte == b'\n').filter_map(|bytes| {
        let line: Line<Kind> = serde_json::from_slice(bytes).ok()?;
        Some((if line.kind == "event_msg" { line.payload.kind? } else { line.kind }, bytes))
    })
}

pub(crate) fn payload<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice::<Line<T>>(bytes).ok().map(|line| line.payload)
}

pub fn last_turn_event(lines: &[u8]) -> Option<bool> {
    backwards(lines).find_map(|(kind, _)| starts_turn(&kind))
}

/// `None` for an event that neither starts nor ends one.
pub(crate) fn starts_turn(kind: &str) -> Option<bool> {
    match kind {
        "task_started" => Some(true),
        "task_complete" | "turn_aborted" => Some(false),
        _ => None,
    }
}

/// An older line of settings never stands in for a later one that we cannot read.
pub fn last_settings(lines: &[u8]) -> Option<Settings> {
    #[derive(Deserialize)]
    struct Applied {
        thread_settings: Written,
    }
    let written = backwards(lines).find_map(|(kind, bytes)| match kind.as_str() {
        "turn_context" => Some(payload(bytes)),
        "thread_settings_applied" => Some(payload(bytes).map(|it: Applied| it.thread_settings)),
        _ => None,
    })?;
    Some(written.map_or_else(Settings::default, |written: Written| Settings {
        cwd: written.cwd,
        writable: written.permission_profile.iter().flat_map(Profile::writable).collect(),
        permissions: written.permission_profile.map(Profile::permissions),
        has_named_profile: written.active_permission_profile.is_some(),
    }))
}

#[derive(Deserialize)]
struct Written {
    cwd: Option<PathBuf>,
    permission_profile: Option<Profile>,
    active_permission_profile: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Profile {
    #[serde(rename = "type")]
    kind: String,
    file_system: Option<FileSystem>,
    network: Option<String>,
}

#[derive(Deserialize)]
struct FileSystem {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    access: String,
    #[serde(default)]
    path: serde_json::Value,
}

impl Profile {
    fn writable(&self) -> impl Iterator<Item = PathBuf> {
        let entries = self.file_system.iter().flat_map(|it| &it.entries);
        entries
            .filter(|it| it.access == "write")
            .filter_map(|it| Some(it.path["path"].as_str()?.into()))
    }

    fn permissions(self) -> Permissions {
        let files = match self
            .file_system
            .filter(|it| self.kind == "managed" && it.kind == "restricted")
        {
            Some(it) if it.entries.iter().any(|entry| entry.access == "write") => Files::Workspace,
            Some(_) => Files::ReadOnly,
            None => Files::Any,
        };
        Permissions { files, network: self.network.as_deref() != Some("restricted") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SANDBOXED: &str = r#"{"type":"turn_context","payload":{"permission_profile":{"type":"managed","file_system":{"type":"restricted","entries":[{"access":"write"}]},"network":"restricted"}}}"#;
    const OPENED: &str = r#"{"type":"event_msg","payload":{"type":"thread_settings_applied","thread_settings":{"permission_profile":{"type":"disabled"}}}}"#;

    fn files(lines: &[&str]) -> Option<Files> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, lines.join("\n")).unwrap();
        Settings::of(file.path()).permissions.map(|it| it.files)
    }

    #[test]
    fn the_last_setting_counts() {
        assert_eq!(files(&[OPENED, SANDBOXED]), Some(Files::Workspace));
        assert_eq!(files(&[SANDBOXED, OPENED]), Some(Files::Any));
        assert_eq!(files(&[SANDBOXED, r#"{"type":"turn_context","payload":{"cwd":7}}"#]), None);
    }

    #[test]
    fn output_that_imitates_a_setting_is_passed_over_however_long() {
        let output = SANDBOXED.repeat(9000);
        let line = serde_json::json!({"type": "response_item", "payload": {"output": output}});
        assert_eq!(files(&[OPENED, &line.to_string()]), Some(Files::Any));
    }
}
