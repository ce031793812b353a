//! Where a command runs, and which root it is about.

use std::env;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use policy::authority::Authority;
use policy::grants::Grants;
use policy::programs::Writable;
use spool::health::{self, Health, Mode};
use spool::text::{quoted, shown};
use spool::{Holder, Places, ProcessIdentity, Root, ThreadId};

use crate::error::{Result, refuse};

/// How long to wait for a daemon that is starting, or is putting its root back after `git clean`.
const SETTLING: Duration = Duration::from_secs(3);

pub struct Context {
    pub cwd: PathBuf,
    pub places: Places,
    pub root: Root,
    /// Nobody chose the root, and no monitor has ever served it.
    pub root_is_guess: bool,
    /// It was chosen with `--wake-root`.
    pub root_flag: bool,
}

impl Context {
    pub fn new(wake_root: Option<&Path>) -> Result<Self> {
        let cwd = env::current_dir().map_err(|error| {
            format!("the current folder is unusable ({error}); `cd` to another")
        })?;
        let places = Places::from_env()?;
        let known = match wake_root {
            Some(path) => Some(Root::at(path)?),
            None => Root::nearest_monitored(&cwd, &places),
        };
        let root_is_guess = known.is_none();
        let root = known.map_or_else(|| Root::in_tree(&cwd), Ok)?;
        let context = Self { cwd, places, root, root_is_guess, root_flag: wake_root.is_some() };
        let started = Instant::now();
        while context.is_daemon_settling() && started.elapsed() < SETTLING {
            sleep(Duration::from_millis(5));
        }
        Ok(context)
    }

    fn is_daemon_settling(&self) -> bool {
        if self.holder().is_some_and(Holder::serves) {
            return false;
        }
        let Some(health) = self.health().filter(|health| health.mode == Mode::Loop) else {
            return false;
        };
        // From another PID namespace the daemon cannot be seen, but its lock's absence can.
        if health.pid_namespace != spool::pid_namespace().ok() {
            return !self.root.path().join("locks").exists();
        }
        ProcessIdentity::of(health.pid).ok().flatten().is_some_and(|keeper| {
            (keeper.start_ticks, keeper.boot_id)
                == (health.process_start_time_ticks, health.process_boot_id)
        })
    }

    pub fn holder(&self) -> Option<Holder> {
        Holder::of(&self.root)
    }

    pub fn health(&self) -> Option<Health> {
        health::read(&self.root, &self.places)
    }

    /// The Codex home that this root's daemon uses without a grant.
    pub fn served_codex_home(&self) -> PathBuf {
        self.health().and_then(|it| it.codex_home).unwrap_or_else(|| self.places.codex_home.clone())
    }

    pub fn authority<'a>(&'a self, grants: &'a Grants, codex_home: &'a Path) -> Authority<'a> {
        Authority { root: &self.root, grants, codex_home }
    }

    pub fn writable(&self) -> Writable {
        let is_repository = !self.root_is_guess || self.root.tree().join(".git").exists();
        Writable::known(&self.places, is_repository.then(|| self.root.tree().to_owned()))
    }

    /// `None` if a daemon will deliver this root's wakes.
    pub fn why_unmonitored(&self) -> Option<String> {
        let root = shown(self.root.path());
        let start = format!("codex-waked {}", self.root.flag());
        match self.holder() {
            Some(Holder::Monitor) => None,
            Some(Holder::Passive) => Some(format!(
                "the daemon on {root} runs with --once or --no-dispatch; a person can replace it with `{start}`"
            )),
            _ => Some(format!("no monitor serves {root}; a person can start one with `{start}`")),
        }
    }

    pub fn no_such_wake(&self, id: impl std::fmt::Display) -> String {
        let root = quoted(&self.root.path().to_string_lossy());
        format!("there is no wake {id} in {root}; see `codex-wake list --archived`")
    }
}

/// The Codex thread that runs this command, if one does.
pub fn calling_thread() -> Result<Option<ThreadId>> {
    for name in ["CODEX_THREAD_ID", "CODEX_SESSION_ID"] {
        let value = env::var_os(name).unwrap_or_default();
        match value.to_string_lossy().trim() {
            "" => {}
            text => match text.parse() {
                Ok(thread) => return Ok(Some(thread)),
                Err(error) => refuse!("{name} is unusable: {error}"),
            },
        }
    }
    Ok(None)
}
