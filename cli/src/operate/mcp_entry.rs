//! Our entry among the MCP servers of Codex's `config.toml`.

use std::fs;
use std::path::{Path, PathBuf};

use spool::text::{note, shown};
use toml_edit::{Array, DocumentMut, Item, Table, value};

use crate::error::Result;
use crate::output::PROGRAM;

pub const FILE: &str = "config.toml";
const SERVERS: &str = "mcp_servers";
/// Codex hands a server only the variables that are named, and these say where our folders are.
const VARIABLES: [&str; 3] = ["CODEX_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"];

fn parse(path: &Path, text: &str) -> Result<DocumentMut> {
    Ok(text.parse().map_err(|error: toml_edit::TomlError| {
        format!(
            "{} is left as it is: {}; mend it and run this again",
            shown(path),
            note(error.message())
        )
    })?)
}

/// The program that the entry runs, if there is one.
pub fn program(codex_home: &Path) -> Result<Option<PathBuf>> {
    let path = codex_home.join(FILE);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(spool::Error::io("read", &path))?,
    };
    let document = parse(&path, &text)?;
    let command = || document.get(SERVERS)?.get(PROGRAM)?.get("command")?.as_str();
    Ok(command().map(Into::into))
}

pub fn with_entry(path: &Path, text: &str, program: &str) -> Result<String> {
    let mut document = parse(path, text)?;
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let servers = document.entry(SERVERS).or_insert(implicit.into()).as_table_like_mut();
    let unusable =
        || format!("{SERVERS} in {} is not a table; mend it and run this again", shown(path));
    let servers = servers.ok_or_else(unusable)?;
    let mut entry =
        servers.get(PROGRAM).and_then(|it| it.clone().into_table().ok()).unwrap_or_default();
    entry["command"] = value(program);
    entry["args"] = value(Array::from_iter(["mcp"]));
    entry.entry("env_vars").or_insert(value(Array::from_iter(VARIABLES)));
    servers.insert(PROGRAM, Item::Table(entry));
    Ok(with_line_ends_of(text, document.to_string()))
}

pub fn without_entry(path: &Path, text: &str) -> Result<String> {
    let mut document = parse(path, text)?;
    document.get_mut(SERVERS).and_then(Item::as_table_like_mut).map(|it| it.remove(PROGRAM));
    Ok(with_line_ends_of(text, document.to_string()))
}

/// toml_edit writes its own as `\n`.
fn with_line_ends_of(original: &str, edited: String) -> String {
    match original.contains("\r\n") {
        true => edited.replace("\r\n", "\n").replace('\n', "\r\n"),
        false => edited,
    }
}
