//! Codex's `hooks.json`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstArray, CstNode, CstRootNode};
use serde::Deserialize;
use spool::text::shown;

use super::trust::{Handler, Trust};
use crate::error::Result;
use crate::operate::diagnosis::HOOK_PROGRAM;
use crate::operate::{on_path, plain_path, write_file};

pub const FILE: &str = "hooks.json";
const EVENT: &str = "UserPromptSubmit";

#[derive(Default, Deserialize)]
struct File {
    #[serde(default)]
    hooks: Events,
}

#[derive(Default, Deserialize)]
struct Events {
    #[serde(default, rename = "UserPromptSubmit")]
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    hooks: Vec<Handler>,
}

impl File {
    /// As strictly as Codex does, which ignores a file that it cannot parse.
    fn parse(text: &str) -> std::result::Result<Self, String> {
        match text {
            _ if text.trim().is_empty() => Ok(Self::default()),
            _ if text.starts_with('\u{feff}') => {
                Err("it starts with a byte order mark, which Codex does not read".into())
            }
            _ => serde_json::from_str(text).map_err(|error| error.to_string()),
        }
    }

    /// With its group's index and its own, by which Codex records trust.
    fn handler(&self, command: &str) -> Option<(usize, usize, &Handler)> {
        self.hooks.groups.iter().enumerate().find_map(|(group, it)| {
            let (index, handler) = it.hooks.iter().enumerate().find(|(_, it)| it.runs(command))?;
            Some((group, index, handler))
        })
    }
}

pub struct Installation {
    pub path: PathBuf,
    pub exists: bool,
    pub problem: Option<String>,
    pub trust: Trust,
    command: Option<String>,
}

impl Installation {
    pub fn find(path: &Path, command: &str, codex_home: &Path) -> Self {
        let file =
            read(path).map_err(|error| error.to_string()).and_then(|text| File::parse(&text));
        let handler = file.as_ref().ok().and_then(|file| file.handler(command));
        Self {
            path: path.to_owned(),
            exists: path.exists(),
            trust: handler.map_or(Trust::NotInstalled, |(group, index, handler)| {
                Trust::of(
                    handler,
                    &format!("{}:user_prompt_submit:{group}:{index}", path.display()),
                    codex_home,
                )
            }),
            command: handler.and_then(|(.., it)| it.command.clone()),
            problem: file.err().map(|why| format!("invalid: {why}")),
        }
    }

    /// The program that the entry names by its path.
    pub fn program(&self) -> Option<&Path> {
        plain_path(self.command.as_ref()?).filter(|it| it.is_absolute())
    }

    /// The entry names our program where there is none.
    pub fn is_dangling(&self) -> bool {
        let is_bare = self.command.as_deref() == Some(HOOK_PROGRAM);
        let is_gone = |it: &Path| it.ends_with(HOOK_PROGRAM) && !it.is_file();
        self.program().is_some_and(is_gone) || is_bare && on_path(HOOK_PROGRAM).is_none()
    }
}

fn read(path: &Path) -> io::Result<String> {
    match fs::metadata(path) {
        Ok(metadata)
            if metadata.is_file() && metadata.len() <= spool::limits::FILE_BYTES as u64 =>
        {
            fs::read_to_string(path)
        }
        Ok(_) => Err(io::Error::other("it is not a regular file of at most 1 MiB")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(error),
    }
}

/// Appends our entry, and leaves the rest of the text as it is. Appending also keeps the other
/// hooks' indexes, and with them their trust.
pub fn with_hook(path: &Path, text: &str, command: &str) -> Result<String> {
    let (file, document, groups) = open(path, text)?;
    if file.handler(command).is_some() {
        return Ok(text.to_owned());
    }
    groups.append(jsonc_parser::json!({
        "hooks": [{"type": "command", "command": command, "timeout": 5, "statusMessage": "Checking wake trigger"}]
    }));
    Ok(document.to_string())
}

/// Has the entry that runs `old` run `new`, in its place.
pub fn with_command(path: &Path, text: &str, old: &str, new: &str) -> Result<String> {
    let (file, document, groups) = open(path, text)?;
    let property = file.handler(old).and_then(|(group, index, _)| {
        let handlers = groups.elements().get(group)?.as_object()?.array_value("hooks")?;
        handlers.elements().get(index)?.as_object()?.get("command")
    });
    property.inspect(|it| it.set_value(new.into()));
    Ok(document.to_string())
}

pub fn without_hook(path: &Path, text: &str, command: &str) -> Result<String> {
    let (file, document, groups) = open(path, text)?;
    let Some((group, index, _)) = file.handler(command) else { return Ok(text.to_owned()) };
    let group = groups.elements().into_iter().nth(group);
    let handlers = group
        .as_ref()
        .and_then(|it| it.as_object()?.array_value("hooks"))
        .map(|it| it.elements())
        .unwrap_or_default();
    let node = if handlers.len() == 1 { group } else { handlers.into_iter().nth(index) };
    node.into_iter().for_each(CstNode::remove);
    Ok(document.to_string())
}

pub fn install(path: &Path, command: &str) -> Result<()> {
    let text = read(path).map_err(|error| unusable(path, &error))?;
    let changed = with_hook(path, &text, command)?;
    if changed == text { Ok(()) } else { write_file(path, changed.as_bytes()) }
}

fn open(path: &Path, text: &str) -> Result<(File, CstRootNode, CstArray)> {
    let file = File::parse(text).map_err(|why| unusable(path, &why))?;
    let document =
        CstRootNode::parse(text, &Default::default()).map_err(|error| unusable(path, &error))?;
    let events =
        document.object_value_or_create().and_then(|it| it.object_value_or_create("hooks"));
    let groups = events.and_then(|it| it.array_value_or_create(EVENT));
    Ok((
        file,
        document,
        groups.ok_or_else(|| unusable(path, &"it is not an object with a list of hooks"))?,
    ))
}

fn unusable(path: &Path, why: &dyn std::fmt::Display) -> String {
    format!("{} is left as it is: {why}; mend it and run this again", shown(path))
}
