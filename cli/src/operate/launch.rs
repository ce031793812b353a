//! How a daemon was started, so that it can be started again. The keeper writes this before it
//! confines itself, in a folder that no confined process but itself can write.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spool::text::shown;
use spool::{Dir, Holder, Places, ProcessIdentity, Root, digest, health, json};

use super::{credentials, systemd};
use crate::error::{Result, refuse};

/// All of the environment that decides what a daemon finds. None of it is secret.
pub const VARIABLES: [&str; 6] =
    ["PATH", "HOME", "CODEX_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "CODEX_WAKE_CODEX_CMD"];
pub const TOKEN_VARIABLE: &str = "CODEX_WAKE_OWNER_TOKEN";
const START_PATIENCE: Duration = Duration::from_secs(60);

pub type Environment = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub generation: String,
    pub keeper: ProcessIdentity,
    pub program: PathBuf,
    /// Device and inode, which change when the program is upgraded.
    pub program_file: (u64, u64),
    pub arguments: Vec<String>,
    pub environment: Environment,
    /// The systemd unit that runs it.
    pub unit: Option<String>,
    pub has_terminal: bool,
    pub claim: Option<Claim>,
    /// It was stopped on purpose.
    #[serde(default)]
    pub is_retired: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub owner: ProcessIdentity,
    pub token_sha256: String,
}

impl Claim {
    pub fn is_token_presented(&self) -> bool {
        env::var(TOKEN_VARIABLE).is_ok_and(|token| digest(token.trim()) == self.token_sha256)
    }
}

pub fn present_environment() -> Environment {
    let value =
        |name: &str| Some((name.to_owned(), env::var(name).ok().filter(|it| !it.is_empty())?));
    VARIABLES.into_iter().filter_map(value).collect()
}

pub fn file_identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|it| (it.dev(), it.ino()))
}

fn folder(places: &Places) -> PathBuf {
    places.state.join("launches")
}

fn file_name(generation: &str) -> String {
    format!("{generation}.json")
}

impl Launch {
    pub fn read(places: &Places, generation: &str) -> spool::Result<Option<Self>> {
        let is_plain = generation.bytes().all(|it| it.is_ascii_hexdigit());
        match Dir::open(&folder(places)) {
            Ok(folder) if is_plain => folder.read_json(file_name(generation)),
            _ => Ok(None),
        }
    }

    pub fn save(&self, places: &Places) -> Result<()> {
        Ok(Dir::create(&folder(places))?
            .replace(&file_name(&self.generation), &json::pretty(self))?)
    }

    pub fn forget(&self, places: &Places) -> Result<bool> {
        super::remove_file(&folder(places).join(file_name(&self.generation)))
    }

    /// Removes the launches of daemons that have ended and been succeeded.
    pub fn prune(places: &Places) {
        let Ok(launches) = Dir::open(&folder(places)) else { return };
        let supervisor = places.supervisor().ok().and_then(|it| health::read(&it, places));
        let current: Vec<_> =
            health::all(places).chain(supervisor).filter_map(|it| it.generation).collect();
        for name in launches.names().unwrap_or_default() {
            if let Ok(Some(it)) = launches.read_json::<Self>(&name)
                && !current.contains(&it.generation)
                && it.keeper.is_running() == Some(false)
            {
                let _ = launches.remove(&name);
            }
        }
    }

    /// It ran in a user unit that has been removed since.
    pub fn is_uninstalled(&self, places: &Places) -> bool {
        let unit = self.unit.as_ref().filter(|it| !systemd::is_system_unit(it));
        unit.is_some_and(|it| !systemd::unit_folder(places).join(it).exists())
    }

    pub fn is_outdated(&self) -> bool {
        file_identity(&self.program) != Some(self.program_file)
    }
}

/// Starts a daemon that outlives this command, and waits until it serves `root`.
pub fn start_detached(
    program: &Path,
    arguments: &[String],
    environment: &Environment,
    root: &Root,
    log: &Path,
    places: &Places,
) -> Result<()> {
    Dir::create(log.parent().unwrap_or(log))?;
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(log)
        .map_err(spool::Error::io("open", log))?;
    let mut command = Command::new(program);
    for name in VARIABLES.into_iter().chain([
        "CODEX_THREAD_ID",
        "CODEX_SESSION_ID",
        "NOTIFY_SOCKET",
        "CREDENTIALS_DIRECTORY",
        TOKEN_VARIABLE,
    ]) {
        command.env_remove(name);
    }
    // An inherited value would hide the one that a later `setup` saves.
    for name in credentials::names(&places.credentials()) {
        command.env_remove(name);
    }
    command.args(arguments).arg("--detached").envs(environment).current_dir("/");
    let mut daemon = (command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(file).spawn())
        .map_err(spool::Error::io("run", program))?;
    let started = Instant::now();
    while !Holder::of(root).is_some_and(Holder::serves) {
        if daemon.try_wait()?.is_some() || started.elapsed() > START_PATIENCE {
            let last = tail(log, 1).pop().unwrap_or_default();
            refuse!("the daemon did not start: {last}; see {}", shown(log));
        }
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

pub fn tail(log: &Path, lines: usize) -> Vec<String> {
    let output = Command::new("tail").args(["-n", &lines.to_string(), "--"]).arg(log).output();
    output
        .map(|it| String::from_utf8_lossy(&it.stdout).lines().map(str::to_owned).collect())
        .unwrap_or_default()
}
