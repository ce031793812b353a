//! OpenClaw's own config, which is only read: its CLI prints no token, and takes seconds to start.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde_json::Value;
use spool::text::shown;

use crate::error::{Result, refuse};

const USUAL_PORT: u16 = 18789;

pub struct Config {
    pub path: PathBuf,
    pub state: PathBuf,
    /// Null if there is no file.
    pub content: Value,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
}

/// As OpenClaw reads a path.
pub fn expanded(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

impl Config {
    pub fn read(chosen: Option<&Path>) -> Result<Self> {
        let folder = |name| variable(name).map(|it| expanded(&it));
        let home = folder("OPENCLAW_HOME").unwrap_or_else(|| expanded("~"));
        let profile = variable("OPENCLAW_PROFILE").filter(|it| it != "default");
        let name = profile.map_or(".openclaw".to_owned(), |it| format!(".openclaw-{it}"));
        let state = folder("OPENCLAW_STATE_DIR").unwrap_or_else(|| home.join(name));
        let path = chosen.map(Path::to_owned).or_else(|| folder("OPENCLAW_CONFIG_PATH"));
        let path = path.unwrap_or_else(|| state.join("openclaw.json"));
        let content = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && chosen.is_none() => {
                Value::Null
            }
            text => {
                let text = text.map_err(spool::Error::io("read", &path))?;
                let text = text.trim_start_matches('\u{feff}');
                // The parser's own words could quote a token.
                jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|error| {
                    let (file, line) = (shown(&path), error.line_display());
                    format!("{file} is not JSON5 at line {line}; see `openclaw config validate`")
                })?
            }
        };
        Ok(Self { path, state, content })
    }

    pub fn exists(&self) -> bool {
        !self.content.is_null()
    }

    fn is_remote(&self) -> bool {
        self.content["gateway"]["mode"] == "remote"
    }

    pub fn gateway_url(&self) -> Result<String> {
        let gateway = &self.content["gateway"];
        if self.content.get("$include").is_some() && gateway.is_null()
            || gateway.get("$include").is_some()
        {
            refuse!(
                "{} has its gateway in an included file; name it with --gateway-url and --token-env",
                shown(&self.path)
            );
        }
        if let Some(url) = self.text(&gateway["remote"]["url"]).filter(|_| self.is_remote()) {
            return Ok(url);
        }
        let written =
            gateway["port"].as_f64().map(|it| it.to_string()).or(self.text(&gateway["port"]));
        let port = self.variable("OPENCLAW_GATEWAY_PORT").or(written);
        let origin =
            if gateway["tls"]["enabled"] == true { "wss://localhost" } else { "ws://127.0.0.1" };
        Ok(format!("{origin}:{}", port.unwrap_or(USUAL_PORT.to_string())))
    }

    /// The token or the password, in the order in which OpenClaw's own client looks.
    pub fn gateway_secret(&self) -> Result<Option<String>> {
        let gateway = &self.content["gateway"];
        let (mut kinds, mut sections) = (["token", "password"], ["auth", "remote"]);
        if gateway["auth"]["mode"] == "password" {
            kinds.reverse();
        }
        if self.is_remote() {
            sections.reverse();
        }
        let secret = kinds.into_iter().find_map(|kind| {
            let [first, last] = sections.map(|it| self.text(&gateway[it][kind]));
            first.or(self.variable(&format!("OPENCLAW_GATEWAY_{}", kind.to_uppercase()))).or(last)
        });
        if let Some(source) = gateway[sections[0]][kinds[0]]["source"]
            .as_str()
            .filter(|it| *it != "env" && secret.is_none())
        {
            refuse!(
                "{} takes the gateway's {} from the source `{source}`; put it in a variable, and name that with --token-env",
                shown(&self.path),
                kinds[0]
            );
        }
        Ok(secret)
    }

    /// From this shell, or else where OpenClaw keeps its variables.
    pub fn variable(&self, name: &str) -> Option<String> {
        let in_file = || {
            observers::secrets::assigned(&fs::read_to_string(self.state.join(".env")).ok()?, name)
        };
        let block = &self.content["env"];
        let in_config = || Some(block["vars"][name].as_str().or(block[name].as_str())?.to_owned());
        variable(name).or_else(in_file).or_else(in_config)
    }

    /// A reference to a variable, or a string that may have some as `${NAME}`.
    fn text(&self, value: &Value) -> Option<String> {
        if value["source"] == "env" {
            return self.variable(value["id"].as_str()?);
        }
        let (mut text, mut rest) = (String::new(), value.as_str()?);
        while let Some((before, (name, after))) =
            rest.split_once("${").and_then(|it| Some((it.0, it.1.split_once('}')?)))
        {
            text += &match before.strip_suffix('$') {
                Some(before) => format!("{before}${{{name}}}"),
                None => before.to_owned() + &self.variable(name)?,
            };
            rest = after;
        }
        Some(text + rest).filter(|it| !it.is_empty())
    }
}
