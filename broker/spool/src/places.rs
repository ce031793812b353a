//! The user's own folders, which no sandboxed command can write.

use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::root::resolve;
use crate::{Error, Result, Root};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Places {
    pub config: PathBuf,
    pub state: PathBuf,
    pub codex_home: PathBuf,
    /// The supervisor's list of roots.
    pub registry: PathBuf,
}

impl Places {
    pub fn from_env() -> Result<Self> {
        // The XDG specification has relative paths ignored.
        let absolute = |name| env::var_os(name).filter(|value| Path::new(value).is_absolute());
        let pick = |chosen: Option<std::ffi::OsString>, in_home: &str| match chosen {
            Some(path) => Ok(PathBuf::from(path)),
            None => (env::home_dir().map(|home| home.join(in_home)))
                .ok_or_else(|| Error::Setting("there is no home folder; set HOME".to_owned())),
        };
        let codex_home = env::var_os("CODEX_HOME").filter(|value| !value.is_empty());
        let config = resolve(&pick(absolute("XDG_CONFIG_HOME"), ".config")?.join("codex-wake"))?;
        Ok(Self {
            registry: resolve(&config.join("roots.d"))?,
            config,
            state: resolve(&pick(absolute("XDG_STATE_HOME"), ".local/state")?.join("codex-wake"))?,
            codex_home: resolve(&pick(codex_home, ".codex")?)?,
        })
    }

    pub fn grants(&self) -> PathBuf {
        self.config.join("grants.d")
    }

    pub fn sources(&self) -> PathBuf {
        self.config.join("sources.d")
    }

    /// The buses that the MCP server and `doctor` know of.
    pub fn buses(&self) -> PathBuf {
        self.config.join("buses.d")
    }

    /// The secrets of sources. Unlike the credentials, they are given to no Codex.
    pub fn secrets(&self) -> PathBuf {
        self.config.join("secrets")
    }

    /// One file for each variable that a headless Codex needs.
    pub fn credentials(&self) -> PathBuf {
        self.config.join("credentials")
    }

    /// Stands for the supervisor itself, which has a lock and a health file like any root.
    pub fn supervisor(&self) -> Result<Root> {
        Root::outside_any_tree(self.monitors().join("supervisor"))
    }

    pub fn monitors(&self) -> PathBuf {
        self.state.join("monitors")
    }

    /// Begins the names of the files of our own app-server for a Codex home.
    pub fn headless_stem(&self, codex_home: &Path) -> PathBuf {
        let home = crate::digest(codex_home.as_os_str().as_encoded_bytes());
        self.state.join("headless").join(&home[..16])
    }

    pub fn rollouts(codex_home: &Path) -> PathBuf {
        codex_home.join("sessions")
    }

    pub fn writer_locks(codex_home: &Path) -> PathBuf {
        codex_home.join("thread-writer-locks")
    }

    /// Where the shared daemon of a Codex home listens.
    pub fn control_socket(codex_home: &Path) -> PathBuf {
        codex_home.join("app-server-control/app-server-control.sock")
    }
}
