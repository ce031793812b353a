//! Where a command runs, which root it is about, and who serves that root.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::statvfs::{FsFlags, statvfs};
use policy::authority::Authority;
use policy::grants::Grants;
use policy::programs::Writable;
use policy::registry::{Registry, main_tree_of};
use spool::drop_folder::{self, Notes};
use spool::health::{self, Health, Mode, Source};
use spool::text::{quoted, shown};
use spool::{Holder, Places, Root, ThreadId};

use crate::error::{Result, refuse};
use crate::operate::monitor::Monitor;
use crate::operate::supervisor;

/// How long to wait for a daemon that is starting, or is putting its root back after `git clean`.
const SETTLING: Duration = Duration::from_secs(5);
/// How long a lock is free while one broker succeeds another.
const SUCCESSION: Duration = Duration::from_millis(200);

pub struct Context {
    pub cwd: PathBuf,
    pub places: Places,
    pub root: Root,
    /// Nobody chose the root, no monitor has ever served it, and the supervisor would not.
    pub root_is_guess: bool,
    /// It was chosen with `--wake-root`.
    pub root_flag: bool,
    is_covered: OnceLock<bool>,
}

impl Context {
    /// `repo_root` stands in for the current folder.
    pub fn new(wake_root: Option<&Path>, repo_root: Option<&Path>, places: Places) -> Result<Self> {
        let cwd = env::current_dir().map_err(|error| {
            format!("the current folder is unusable ({error}); `cd` to another")
        })?;
        Self::in_folder(cwd, wake_root, repo_root, places)
    }

    pub fn in_folder(
        cwd: PathBuf,
        wake_root: Option<&Path>,
        repo_root: Option<&Path>,
        places: Places,
    ) -> Result<Self> {
        let known = match (wake_root, repo_root) {
            (Some(path), _) => Some(Root::at(path)?),
            (None, Some(tree)) => Some(Root::in_tree(tree)?),
            (None, None) => usual_root(&cwd, &places),
        };
        let root_is_guess = known.is_none();
        let root = known.map_or_else(|| Root::in_tree(&cwd), Ok)?;
        let context = Self {
            cwd,
            places,
            root,
            root_is_guess,
            root_flag: wake_root.is_some(),
            is_covered: OnceLock::new(),
        };
        context.settle();
        Ok(context)
    }

    pub fn at(&self, root: Root) -> Self {
        let (cwd, places) = (root.tree().to_owned(), self.places.clone());
        Self {
            cwd,
            places,
            root,
            root_is_guess: false,
            root_flag: true,
            is_covered: OnceLock::new(),
        }
    }

    /// For a command that has a root served: where none is known, the repository's own.
    pub fn root_to_serve(&self) -> Result<Root> {
        let repository = self.cwd.ancestors().find(|dir| spool::is_repository(dir));
        Ok(repository
            .filter(|_| self.root_is_guess)
            .map_or(Ok(self.root.clone()), Root::in_tree)?)
    }

    /// Whether the supervisor serves this root when it runs.
    pub fn is_covered(&self) -> bool {
        *self.is_covered.get_or_init(|| Registry::load(&self.places).covers(&self.root))
    }

    /// Waits for a daemon that is running but does not serve the root just now. Returns whether one does.
    pub fn settle(&self) -> bool {
        let started = Instant::now();
        let is_served = || self.holder().is_some_and(Holder::serves);
        wait_until(SETTLING, || is_served() || !self.is_daemon_coming(started.elapsed()))
            && is_served()
    }

    fn is_daemon_coming(&self, waited: Duration) -> bool {
        let is_due =
            |it: &Health| it.mode == Mode::Loop && !it.is_pythons() && it.last_error.is_none();
        let (health, office) = match self.health() {
            Some(own) if own.source == Source::Daemon => (Some(own), self.root.clone()),
            _ if !self.is_covered() => return false,
            Some(own) => (Some(own), self.root.clone()),
            None => match self.places.supervisor() {
                Ok(office) => (health::read(&office, &self.places), office),
                Err(_) => return false,
            },
        };
        let holder = Holder::of(&office);
        // From another PID namespace the daemon cannot be seen, but what it does to its lock can.
        let is_at_work = || {
            waited < SUCCESSION
                || holder.is_some()
                || !office.path().join("locks").exists() && !self.is_masked()
        };
        !holder.is_some_and(Holder::serves)
            && health
                .filter(is_due)
                .is_some_and(|it| it.keeper().is_running().unwrap_or_else(is_at_work))
    }

    /// Codex's sandbox covers a `.codex` that was missing with an empty folder, for the whole command.
    fn is_masked(&self) -> bool {
        !self.root.path().exists() && self.root.path().parent().is_some_and(is_read_only)
    }

    pub fn holder(&self) -> Option<Holder> {
        Holder::of(&self.root).or_else(|| {
            supervisor::holder(&self.places)
                .filter(|_| self.is_masked() && self.is_taken_up(&self.root))
        })
    }

    /// Whether the running supervisor says that it serves `root`.
    fn is_taken_up(&self, root: &Root) -> bool {
        let own = self.places.supervisor().ok().and_then(|it| health::read(&it, &self.places));
        (own.zip(health::read(root, &self.places)))
            .is_some_and(|(own, its)| own.generation == its.generation && its.last_error.is_none())
    }

    /// The supervisor takes up a worktree, or a repository in an enrolled folder, when it is first
    /// told of it. Returns whether it now serves `root`.
    pub fn activate(&self, root: &Root) -> bool {
        let context = self.at(root.clone());
        if context.holder().is_some() {
            return false;
        }
        let announce = || {
            let trees = main_tree_of(root.tree()).into_iter().chain([root.tree().to_owned()]);
            Notes::create()
                .is_ok_and(|notes| trees.into_iter().all(|tree| notes.announce(&tree).is_ok()))
        };
        let is_expected = context.is_covered() || health::exists(root, &self.places);
        if !is_expected
            || !announce()
            || !context.is_covered()
            || supervisor::holder(&self.places).is_none()
        {
            return false;
        }
        let is_served = || context.holder().is_some_and(Holder::serves);
        let has_failed =
            || context.health().is_some_and(|it| it.is_pythons() || it.last_error.is_some());
        // A worktree is only heard of once its repository has been taken up.
        (0..SETTLING.as_millis() / 250).any(|_| {
            wait_until(Duration::from_millis(250), is_served) || has_failed() || !announce()
        }) && is_served()
    }

    pub fn health(&self) -> Option<Health> {
        health::read(&self.root, &self.places)
    }

    pub fn monitor(&self) -> Monitor {
        Monitor::inspect(&self.root, &self.places, self.is_covered())
    }

    /// The Codex home that this root's daemon uses without a grant.
    pub fn served_codex_home(&self) -> PathBuf {
        self.health().and_then(|it| it.codex_home).unwrap_or_else(|| self.places.codex_home.clone())
    }

    pub fn authority<'a>(&'a self, grants: &'a Grants, codex_home: &'a Path) -> Authority<'a> {
        Authority { root: &self.root, grants, codex_home }
    }

    /// A folder that a command merely runs in is no agent's; one with wakes is, with git or without.
    pub fn writable(&self) -> Writable {
        let is_in_use = |it: &Root| {
            spool::is_repository(it.tree())
                || it.path().exists()
                || it.tree().join(drop_folder::NAME).exists()
        };
        let root = self.root_to_serve().ok().filter(|it| !self.root_is_guess || is_in_use(it));
        Writable::known(&self.places, root.map(|it| it.tree().to_owned()))
    }

    pub fn enroll_command(&self) -> String {
        match self.root_to_serve() {
            Ok(root) if root.is_in_usual_place() => format!(
                "codex-wake supervisor enroll --repo-root {}",
                quoted(&root.tree().to_string_lossy())
            ),
            _ => format!("codex-wake supervisor enroll {}", self.root.flag()),
        }
    }

    /// `None` if a daemon will deliver this root's wakes.
    pub fn why_unmonitored(&self) -> Option<String> {
        let holder = self.holder();
        if holder == Some(Holder::Monitor) {
            return None;
        }
        let (root, start) = (shown(self.root.path()), format!("codex-waked {}", self.root.flag()));
        let is_supervised = supervisor::holder(&self.places) == Some(Holder::Monitor);
        Some(match (self.health().and_then(|it| it.last_error), self.is_covered()) {
            _ if holder == Some(Holder::Passive) => format!(
                "the daemon on {root} runs with --once or --no-dispatch; a person can replace it with `{start}`"
            ),
            _ if health::python_monitor(&self.root, &self.places).is_some() => format!(
                "the Python tool serves {root}; a person can replace it with `codex-wake setup --take-over`"
            ),
            (Some(why), true) if is_supervised => {
                format!("the supervisor cannot serve {root}: {why}")
            }
            (None, true) if is_supervised => format!(
                "the supervisor has not taken up {root}; see `codex-wake supervisor status`"
            ),
            (_, true) => format!(
                "no monitor serves {root}; a person can start one with `codex-wake supervisor start`"
            ),
            (_, false) if is_supervised => format!(
                "no monitor serves {root}; a person can enroll it with `{}`",
                self.enroll_command()
            ),
            (_, false) => format!(
                "no monitor serves {root}; a person can start one with `codex-wake setup`, or for this root alone with `{start}`"
            ),
        })
    }

    /// The same, for a check that arms nothing: a root that the supervisor would take up is ready.
    pub fn why_not_ready(&self) -> Option<String> {
        let health = self.health();
        let Some(why) = self.why_unmonitored() else {
            let path = shown(&health::path(&self.root, &self.places));
            let why = format!(
                "a daemon holds the root, but {path} is not its health file; use the daemon's XDG_STATE_HOME, or restart `codex-waked`"
            );
            return health.is_none_or(|it| it.mode != Mode::Loop).then_some(why);
        };
        let is_unused =
            self.holder().is_none() && !self.root.path().exists() && self.root.tree().is_dir();
        let would_be_taken_up = is_unused
            && self.is_covered()
            && supervisor::holder(&self.places) == Some(Holder::Monitor);
        (!would_be_taken_up).then_some(why)
    }

    pub fn no_such_wake(&self, id: impl std::fmt::Display) -> String {
        let root = quoted(&self.root.path().to_string_lossy());
        format!("there is no wake {id} in {root}; see `codex-wake list --archived`")
    }
}

/// The nearest root that is served, that the supervisor would serve, or that once was served.
pub fn usual_root(dir: &Path, places: &Places) -> Option<Root> {
    let nearest = Root::nearest_monitored(dir, places);
    if nearest.as_ref().is_some_and(|it| Holder::of(it).is_some_and(Holder::serves)) {
        return nearest;
    }
    Registry::load(places).covering(dir).or(nearest)
}

/// As Codex's sandbox makes all that it protects.
pub fn is_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|it| it.flags().contains(FsFlags::ST_RDONLY))
}

/// For the short waits of a command on a daemon, which has no way to tell it.
pub fn wait_until(patience: Duration, is_done: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !is_done() {
        if started.elapsed() > patience {
            return false;
        }
        sleep((started.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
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

/// Whether Codex or OpenClaw runs this command for a model.
pub fn is_agent() -> Result<bool> {
    Ok(calling_thread()?.is_some() || env::var_os("OPENCLAW_SHELL").is_some_and(|it| it == "exec"))
}

pub fn require_person(deed: &str) -> Result<()> {
    if is_agent()? {
        refuse!("an agent may not {deed}; ask the user to run this in their own shell");
    }
    Ok(())
}
