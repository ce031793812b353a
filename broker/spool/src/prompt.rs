//! The only text that ever travels to an agent: fixed words around a validated id and root.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::openclaw::TOOL;
use crate::root::is_plain;
use crate::text::quoted;
use crate::{Root, WakeId};

pub const ID_MARKER: &str = "WAKE_TRIGGER_ID=";
const ROOT_MARKER: &str = "WAKE_TRIGGER_ROOT=";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prompt {
    pub id: WakeId,
    root: PlainPath,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
struct PlainPath(PathBuf);

impl TryFrom<PathBuf> for PlainPath {
    type Error = &'static str;

    fn try_from(path: PathBuf) -> Result<Self, Self::Error> {
        if is_plain(&path) {
            Ok(Self(path))
        } else {
            Err("a wake root is an absolute path with no control characters")
        }
    }
}

impl Prompt {
    pub fn new(id: WakeId, root: &Root) -> Self {
        Self { id, root: PlainPath(root.path().to_owned()) }
    }

    /// Finds the first pair of marker lines in any text.
    pub fn find(text: &str) -> Option<Self> {
        let mut lines = text.lines().skip_while(|line| !line.starts_with(ID_MARKER));
        let id = lines.next()?.strip_prefix(ID_MARKER)?.trim().parse().ok()?;
        let root = PathBuf::from(lines.next()?.strip_prefix(ROOT_MARKER)?);
        Some(Self { id, root: root.try_into().ok()? })
    }

    pub fn root(&self) -> &Path {
        &self.root.0
    }

    /// The last line is what makes a wake work with no hook.
    pub fn text(&self) -> String {
        self.saying("If its note is not shown here, read it with")
    }

    /// An OpenClaw agent may have our tool, a shell, or both.
    pub fn text_for_session(&self) -> String {
        self.saying(&format!(
            "First read its note: call {TOOL} with action \"show\" and this id and wakeRoot, or run"
        ))
    }

    fn saying(&self, advice: &str) -> String {
        let (id, root) = (&self.id, self.root().to_string_lossy());
        format!(
            "{ID_MARKER}{id}\n{ROOT_MARKER}{root}\nResume the scheduled wake task.\n\
             {advice} `codex-wake --wake-root {} show {id}`.",
            quoted(&root)
        )
    }

    /// Whether `text` is this prompt and nothing else, so that no person's words are in it.
    pub fn is_all_of(&self, text: &str) -> bool {
        text.trim() == self.text()
    }
}
