//! An app-server of our own, for when Codex's shared daemon is not running.
//!
//! It is the user's agent, so it runs outside our sandbox and outlives our daemon. A *minder*
//! process starts it, declines its approvals, and ends it once it has no thread loaded and nobody
//! holds a [`Lease`] on it.

mod minder;

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use spool::text::shown;
use spool::{Dir, Places};

pub use self::minder::mind;
use crate::{Result, codex};

/// The worker program's first argument for a minder.
pub const MINDER: &str = "minder";
const START_PATIENCE: Duration = Duration::from_secs(8);
/// These would tell the agent that it runs inside another thread, sandbox or pane.
const NOT_INHERITED: &[&str] = &[
    "CODEX_THREAD_ID",
    "CODEX_SESSION_ID",
    "CODEX_TOOL_CALL_ID",
    "CODEX_PERMISSION_PROFILE",
    "CODEX_SANDBOX_NETWORK_DISABLED",
    "TMUX",
    "TMUX_PANE",
    "NOTIFY_SOCKET",
    "CREDENTIALS_DIRECTORY",
];

/// The files of the one server that a Codex home can have.
#[derive(Clone, Debug)]
pub struct Server {
    stem: PathBuf,
}

/// While one is held, the server is not ended.
pub struct Lease {
    _file: File,
}

impl Server {
    pub fn of(codex_home: &Path, places: &Places) -> Self {
        Self::at(places.headless_stem(codex_home))
    }

    pub fn at(stem: PathBuf) -> Self {
        Self { stem }
    }

    pub fn socket(&self) -> PathBuf {
        self.stem.with_extension("sock")
    }

    fn log(&self) -> PathBuf {
        self.stem.with_extension("log")
    }

    fn lock_file(&self, extension: &str) -> Result<File> {
        Dir::create(self.stem.parent().unwrap_or(&self.stem))?;
        let path = self.stem.with_extension(extension);
        Ok(File::options()
            .append(true)
            .create(true)
            .open(&path)
            .map_err(spool::Error::io("open", path))?)
    }

    /// Waits for a server that is just ending to be gone.
    pub fn lease(&self) -> Result<Lease> {
        let file = self.lock_file("lease")?;
        file.lock_shared()?;
        Ok(Lease { _file: file })
    }

    /// A second minder ends by itself, so there is no need to ask first.
    pub fn minder(&self, worker: &Path, codex: &Path, codex_home: &Path) -> Command {
        let mut command = Command::new(worker);
        command
            .arg(MINDER)
            .arg(&self.stem)
            .arg(codex)
            .env("CODEX_HOME", codex_home)
            .current_dir("/");
        NOT_INHERITED.iter().fold(&mut command, |command, name| command.env_remove(name));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// For a server that has just been asked for. It reads nothing from it.
    pub fn connect_when_up(&self) -> Result<UnixStream> {
        let started = Instant::now();
        loop {
            match codex::connect(&self.socket()) {
                Ok(stream) => return Ok(stream),
                Err(_) if started.elapsed() < START_PATIENCE => sleep(Duration::from_millis(4)),
                Err(error) => {
                    let is_logged = fs::metadata(self.log()).is_ok_and(|it| it.len() > 0);
                    let detail = if is_logged {
                        format!("see {}", shown(&self.log()))
                    } else {
                        error.to_string()
                    };
                    return Err(format!("`codex app-server` did not start; {detail}").into());
                }
            }
        }
    }
}
