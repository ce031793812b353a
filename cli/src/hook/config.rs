//! Codex's `hooks.json`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jsonc_parser::cst::CstRootNode;
use serde::Deserialize;
use spool::text::shown;

use super::trust::{Handler, Trust};
use crate::error::{Result, refuse};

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
            problem: file.err().map(|why| format!("invalid: {why}")),
        }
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
pub fn install(path: &Path, command: &str) -> Result<()> {
    let unusable = |why: String| {
        format!("{} is left as it is: {why}; mend it and run this again", shown(path))
    };
    let text = read(path).map_err(|error| unusable(error.to_string()))?;
    if File::parse(&text).map_err(unusable)?.handler(command).is_some() {
        return Ok(());
    }
    let document = CstRootNode::parse(&text, &Default::default())
        .map_err(|error| unusable(error.to_string()))?;
    let events =
        document.object_value_or_create().and_then(|it| it.object_value_or_create("hooks"));
    let Some(groups) = events.and_then(|it| it.array_value_or_create(EVENT)) else {
        refuse!("{}", unusable("it is not an object with a list of hooks".to_owned()));
    };
    groups.append(jsonc_parser::json!({
        "hooks": [{"type": "command", "command": command, "timeout": 5, "statusMessage": "Checking wake trigger"}]
    }));
    let target = spool::resolve(path)?;
    replace(&target, &document.to_string()).map_err(spool::Error::io("write", &target))?;
    Ok(())
}

/// All at once, and with the mode that the file had.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    if let Ok(metadata) = fs::metadata(path) {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    fs::File::open(folder)?.sync_all()
}
