//! Finds, installs and removes units.

mod render;

use std::fs;
use std::path::{Path, PathBuf};

use broker::launcher::{CONNECTOR_PROGRAM, WORKER_PROGRAM};
use serde::Serialize;
use spool::text::shown;
use spool::{Places, Root};

pub use self::render::{Definition, Hardening};
use self::render::{HEADLESS_SERVICE, HEADLESS_SOCKET, LOG_DIRECTIVE, MARK, argument};
use super::launch::{self, Environment};
use super::systemd::{self, systemctl};
use super::{plain_path, remove_file, sibling, write_file};
use crate::context::Context;
use crate::error::{Result, refuse};

/// A unit that runs a daemon.
#[derive(Clone, Debug)]
pub struct Unit {
    pub name: String,
    pub path: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct UnitStatus {
    pub name: String,
    pub active: String,
    pub enabled: String,
    pub unit: PathBuf,
    pub log: String,
}

impl UnitStatus {
    /// It runs, or will at the next login.
    pub fn is_in_use(&self) -> bool {
        self.active == "active" || self.enabled == "enabled"
    }
}

impl Unit {
    pub fn named(name: &str, places: &Places) -> Result<Self> {
        let stem = name.strip_suffix(".service").unwrap_or(name);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.:-".contains(c);
        if !stem.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !stem.chars().all(is_plain)
            || stem.len() > 200
        {
            refuse!("`{name}` cannot name a unit; use letters, digits, `-`, `_` and `.`");
        }
        let name = format!("{stem}.service");
        Ok(Self { path: systemd::unit_folder(places).join(&name), name })
    }

    /// Every daemon unit of ours, and of the Python tool's.
    pub fn all(places: &Places) -> Vec<Self> {
        let entries = fs::read_dir(systemd::unit_folder(places)).into_iter().flatten().flatten();
        let names = entries
            .filter_map(|it| it.file_name().into_string().ok())
            .filter(|it| it.ends_with(".service"));
        let units = names
            .filter(|name| name != HEADLESS_SERVICE.0)
            .filter_map(|name| Self::named(&name, places).ok());
        let mut units: Vec<_> = units.filter(|it| it.is_ours() || it.is_pythons()).collect();
        units.sort_by(|a, b| a.name.cmp(&b.name));
        units
    }

    pub fn text(&self) -> Option<String> {
        fs::read_to_string(&self.path).ok()
    }

    pub fn is_ours(&self) -> bool {
        self.text().is_some_and(|it| it.starts_with(MARK))
    }

    pub fn is_pythons(&self) -> bool {
        let runs_monitor = |line: &str| {
            line.contains("codex-waked")
                || line.contains("codex-wake-github-webhook")
                || line.contains("codex-wake") && line.contains("supervisor")
        };
        !self.is_ours() && self.exec_start().is_some_and(|line| runs_monitor(&line))
    }

    pub fn exec_start(&self) -> Option<String> {
        self.text()?.lines().find_map(|it| Some(it.strip_prefix("ExecStart=")?.to_owned()))
    }

    /// The root of a unit that the Python tool wrote for one repository.
    pub fn pythons_root(&self) -> Option<Root> {
        let line = self.exec_start().filter(|_| self.is_pythons())?.replace("%%", "%");
        let (_, rest) = line.split_once("--wake-root")?;
        let word = rest.split(" --").next()?.split(" \"--").next()?;
        Root::at(
            plain_path(word.trim_start_matches(['"', '=']).trim()).filter(|it| it.is_absolute())?,
        )
        .ok()
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.exec_start().is_some_and(|line| argument(word).is_ok_and(|it| line.contains(&it)))
    }

    fn log_file(&self) -> Option<PathBuf> {
        self.text()?
            .lines()
            .find_map(|it| Some(it.strip_prefix(LOG_DIRECTIVE)?.replace("%%", "%").into()))
    }

    pub fn status(&self) -> UnitStatus {
        let (active, enabled) = match self.path.exists() {
            true => systemd::state(&self.name),
            false => ("inactive".to_owned(), "not-found".to_owned()),
        };
        let log = self.log_file().map_or("journal".to_owned(), |it| shown(&it));
        UnitStatus { name: self.name.clone(), active, enabled, unit: self.path.clone(), log }
    }

    pub fn log_lines(&self, lines: usize) -> Result<Vec<String>> {
        self.log_file()
            .map_or_else(|| systemd::journal(&self.name, lines), |it| Ok(launch::tail(&it, lines)))
    }

    /// Writes this unit and the headless ones. Returns whether a running daemon is now out of date.
    pub fn install(
        &self,
        context: &Context,
        definition: &Definition,
        hardening: Hardening,
    ) -> Result<bool> {
        if self.is_pythons() {
            refuse!(
                "{} is the Python tool's; replace it with `codex-wake setup --take-over`",
                shown(&self.path)
            );
        } else if self.path.exists() && !self.is_ours() {
            refuse!(
                "{} is not ours, and is left as it is; choose another --name",
                shown(&self.path)
            );
        }
        let text = render::daemon(&self.name, definition, hardening)?;
        let has_changed = self.text().as_ref() != Some(&text);
        let units = [
            (HEADLESS_SOCKET.0, HEADLESS_SOCKET.1),
            (HEADLESS_SERVICE.0, &render::headless(context, definition.environment)?),
            (&self.name, &text),
        ];
        for (name, text) in units {
            write_file(&self.path.with_file_name(name), text.as_bytes())?;
        }
        systemctl(&["daemon-reload"])?;
        // The manager looks elsewhere if its XDG_CONFIG_HOME is not this shell's.
        for (name, _) in units.into_iter().filter(|(name, _)| !systemd::knows(name)) {
            systemctl(&["link", "--quiet", "--", &self::text(&self.path.with_file_name(name))?])?;
        }
        Ok(has_changed)
    }

    /// Returns once the daemon is ready.
    pub fn start(&self, restart: bool) -> Result<()> {
        systemctl(&["enable", "--quiet", "--", &self.name])?;
        systemctl(&[if restart { "restart" } else { "start" }, "--", &self.name]).map_err(
            |_| {
                let last = self
                    .log_lines(20)
                    .unwrap_or_default()
                    .into_iter()
                    .rfind(|it| it.contains("ERROR") || it.contains("codex-waked:"));
                format!(
                    "{} did not start: {}; see `journalctl --user -u {0}`",
                    self.name,
                    last.unwrap_or_default()
                )
            },
        )?;
        Ok(())
    }

    pub fn stop(&self) -> Result<()> {
        if self.path.exists() { systemd::switch_off(&self.name) } else { Ok(()) }
    }

    /// A headless turn that is running is left to finish.
    pub fn uninstall(&self, places: &Places) -> Result<()> {
        if self.path.exists() && !self.is_ours() {
            refuse!(
                "{} is not ours, and is left as it is; remove it with the tool that wrote it",
                shown(&self.path)
            );
        }
        self.stop()?;
        let mut has_removed = remove_file(&self.path)?;
        let socket = systemd::unit_folder(places).join(HEADLESS_SOCKET.0);
        if socket.exists() && !Self::all(places).iter().any(Self::is_ours) {
            systemd::switch_off(HEADLESS_SOCKET.0)?;
            systemctl(&["disable", "--quiet", HEADLESS_SERVICE.0])?;
            has_removed |=
                remove_file(&socket)? | remove_file(&socket.with_file_name(HEADLESS_SERVICE.0))?;
        }
        if has_removed {
            systemctl(&["daemon-reload"])?;
        }
        Ok(())
    }
}

/// This shell's, without the parts of its `PATH` that an agent could write.
pub fn environment(context: &Context) -> Environment {
    let (writable, mut environment) = (context.writable(), launch::present_environment());
    if let Some(path) = environment.get_mut("PATH") {
        let mut folders = indexmap::IndexSet::<String>::from_iter(path.split(':').map(lasting));
        folders.retain(|it| writable.check_apart(&Path::new(it).join("x")).is_ok());
        *path = Vec::from_iter(folders).join(":");
    }
    // A relative one would mean another folder to the daemon.
    environment
        .entry("CODEX_HOME".to_owned())
        .and_modify(|it| *it = context.places.codex_home.display().to_string());
    environment
}

/// fnm gives each shell a link of its own to the chosen Node, and that does not outlast a reboot.
fn lasting(folder: &str) -> String {
    let target = folder.contains("/fnm_multishells/").then(|| text(&fs::canonicalize(folder)?));
    target.and_then(Result::ok).unwrap_or_else(|| folder.to_owned())
}

/// A program of ours for a unit to run, which no agent may be able to replace.
pub fn program(context: &Context, chosen: Option<&Path>, name: &str) -> Result<String> {
    let path = match chosen {
        Some(path) => std::path::absolute(path)?,
        // A link on the PATH outlives an upgrade that moves its target.
        None => super::on_path(name)
            .filter(|it| sibling(name).is_ok_and(|own| super::is_same_program(it, &own)))
            .map_or_else(|| sibling(name), Ok)?,
    };
    let writable = context.writable();
    let real = path.canonicalize().unwrap_or_else(|_| path.clone());
    let workers = [WORKER_PROGRAM, CONNECTOR_PROGRAM].map(|it| real.with_file_name(it));
    [&path].into_iter().chain(&workers).try_for_each(|it| writable.check_program(it)).map_err(
        |problem| {
            format!("{problem}; install codex-wake with `cargo install` or its package first")
        },
    )?;
    text(&path)
}

pub fn text(path: &Path) -> Result<String> {
    Ok(path
        .to_str()
        .ok_or_else(|| format!("{} is not UTF-8, so a unit cannot name it", shown(path)))?
        .to_owned())
}
