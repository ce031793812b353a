//! The variables that a headless Codex needs and a service does not inherit: one file each.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use spool::{Dir, Places};
use toml_edit::Document;

use crate::error::Result;

/// What Codex reads whichever provider it uses.
const GENERAL: &[&str] = &[
    "CODEX_API_KEY",
    "CODEX_CA_CERTIFICATE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "all_proxy",
    "no_proxy",
];

pub fn parse_name(text: &str) -> std::result::Result<String, &'static str> {
    let is_name = text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name
        .then(|| text.to_owned())
        .ok_or("give only the variable's name; its value is taken from this shell")
}

/// The names that Codex's configuration gives for its model provider's key and headers.
pub fn of_provider(codex_home: &Path) -> Vec<String> {
    let config = std::fs::read_to_string(codex_home.join("config.toml"))
        .ok()
        .and_then(|it| Document::parse(it).ok());
    let provider = config
        .as_ref()
        .and_then(|it| it.get("model_providers")?.get(it.get("model_provider")?.as_str()?));
    let headers = provider
        .and_then(|it| it.get("env_http_headers")?.as_table_like())
        .into_iter()
        .flat_map(|it| it.iter());
    let named =
        provider.and_then(|it| it.get("env_key")).into_iter().chain(headers.map(|(_, name)| name));
    named.filter_map(|name| parse_name(name.as_str()?).ok()).collect()
}

/// Those that are set in this shell.
pub fn wanted(codex_home: &Path) -> Vec<String> {
    let names =
        of_provider(codex_home).into_iter().chain(GENERAL.iter().map(|it| (*it).to_owned()));
    names.filter(|name| env::var(name).is_ok_and(|value| !value.is_empty())).collect()
}

pub fn record(places: &Places, name: &str) -> Result<()> {
    let value = env::var(name)
        .map_err(|_| format!("{name} is not set in this shell; export it and run this again"))?;
    Ok(Dir::create(&places.credentials())?.replace(name, &value)?)
}

pub fn names(folder: &Path) -> Vec<String> {
    let names = Dir::open(folder).and_then(|it| it.names()).unwrap_or_default();
    let mut names: Vec<_> =
        names.iter().filter_map(|name| parse_name(name.to_str()?).ok()).collect();
    names.sort_unstable();
    names
}

/// From systemd if it passes any, else from our own folder. A variable that is set already stays.
pub fn load(places: &Places) -> Vec<(String, OsString)> {
    let folder =
        env::var_os("CREDENTIALS_DIRECTORY").map_or_else(|| places.credentials(), PathBuf::from);
    let read = |name: String| {
        let text = std::fs::read_to_string(folder.join(&name)).ok()?;
        let value = Some(text.trim_end_matches(['\r', '\n'])).filter(|it| !it.is_empty())?;
        Some((name, value.into()))
    };
    names(&folder).into_iter().filter(|name| env::var_os(name).is_none()).filter_map(read).collect()
}
