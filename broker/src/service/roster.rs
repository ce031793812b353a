//! Which roots the broker serves. One that is broken, gone or another daemon's waits here, and
//! holds up no other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ipc::files::FileWatch;
use ipc::launch::Settings;
use policy::registry::{Registry, claimed_worktrees};
use policy::sources::Lineage;
use spool::drop_folder::{self, Notes};
use spool::health::{self, Health, Mode, Source};
use spool::text::shown;
use spool::{Dir, Holder, Places, Result, Root, RootLock, Time};
use tracing::{info, warn};

use super::observe::Subject;
use super::site::{Site, Unavailable};
use super::{Broker, Job, Stop};
use crate::backoff::Backoff;

/// A killed daemon's broker holds its locks for a moment longer than its keeper lives.
const TRIES_BEFORE_BELIEVING: u32 = 3;

pub struct Roster {
    /// `None` for a daemon of one root.
    pub registry: Option<Registry>,
    /// What our Landlock rules cover.
    pub trees: Vec<PathBuf>,
    dormant: Vec<Dormant>,
    supervisor_lock: Option<RootLock>,
}

struct Dormant {
    root: Root,
    /// Found out early, as a confined broker may not read a worktree's main checkout.
    lineage: Lineage,
    backoff: Backoff,
    problem: Option<String>,
    /// Its tree is missing, and only a new broker could enter one that appears.
    is_gone: bool,
}

impl Dormant {
    fn new(root: Root) -> Self {
        Self {
            lineage: Lineage::of(&root),
            root,
            backoff: Backoff::up_to(Duration::from_secs(10)),
            problem: None,
            is_gone: false,
        }
    }
}

/// What a broker that started now would be confined to.
pub fn served_trees(settings: &Settings) -> Vec<PathBuf> {
    Roster::draw_up(settings).trees
}

impl Roster {
    /// Runs before confinement, as it decides what the broker may touch. Beyond the operator's
    /// files it reads only git's pointers, and takes every other path as a hint to check.
    pub fn draw_up(settings: &Settings) -> Self {
        let (registry, mut roots) = match &settings.root {
            Some(root) => (None, vec![root.clone()]),
            None => (Some(Registry::load(&settings.places)), Vec::new()),
        };
        let mut trees = Vec::new();
        if let Some(registry) = &registry {
            let served = health::all(&settings.places).map(|it| it.repo_root);
            let noted: Vec<_> =
                Notes::open().map(|notes| notes.all().collect()).unwrap_or_default();
            let is_in_use = |root: &Root| root.tree().is_dir();
            roots.extend(registry.enabled_roots());
            roots.extend(
                served.chain(noted).filter_map(|dir| registry.covering(&dir)).filter(is_in_use),
            );
            let has_wakes = |dir: &PathBuf| {
                dir.join(".codex/wake").exists() || dir.join(drop_folder::NAME).exists()
            };
            let worktrees =
                Vec::from_iter(roots.iter().flat_map(|root| claimed_worktrees(root.tree())));
            roots.extend(
                worktrees.into_iter().filter(has_wakes).filter_map(|dir| registry.covering(&dir)),
            );
            trees.extend(registry.areas.iter().map(|it| it.entry.under.clone()));
            registry.unusable.iter().for_each(|error| warn!("{error}; it is not served"));
        }
        let roots =
            BTreeMap::from_iter(roots.into_iter().map(|root| (root.path().to_owned(), root)));
        roots.values().for_each(|root| forget_dead_python_monitor(root, &settings.places));
        trees.extend(roots.values().map(|root| root.tree().to_owned()));
        trees.retain(|tree| tree.is_dir());
        Self {
            registry,
            trees,
            dormant: roots.into_values().map(Dormant::new).collect(),
            supervisor_lock: None,
        }
    }

    fn reaches(&self, tree: &Path) -> bool {
        self.trees.iter().any(|it| tree.starts_with(it))
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        let waiting = self.dormant.iter().filter(|it| !it.is_gone);
        waiting.map(|it| it.backoff.waiting_until().or(Some(Instant::now())))
    }

    /// Every root is served, or is known to be unavailable.
    pub fn is_settled(&self) -> bool {
        self.dormant.iter().all(|it| it.problem.is_some())
    }
}

/// Once confined, the broker cannot tell such a monitor from a zombie or a new owner of its pid.
fn forget_dead_python_monitor(root: &Root, places: &Places) {
    let health = health::read(root, places).filter(Health::is_pythons);
    if health.is_some_and(|it| it.keeper().is_running() == Some(false)) {
        // If it stays, the root waits until the file is old.
        let _ = Dir::open(&places.monitors()).and_then(|it| it.remove(health::file_name(root)));
    }
}

impl Broker {
    /// There is one supervisor for a user.
    pub(super) fn take_office(&mut self) -> Result<(), Stop> {
        if self.roster.registry.is_none() {
            return Ok(());
        }
        let office = self.settings.places.supervisor()?;
        let mut backoff = Backoff::up_to(Duration::from_millis(200));
        while backoff.failures() <= TRIES_BEFORE_BELIEVING {
            if let Some(lock) = RootLock::create(&office)? {
                self.roster.supervisor_lock = Some(lock);
                self.begin_area_sweeps();
                return Ok(());
            }
            std::thread::sleep(backoff.fail().saturating_duration_since(Instant::now()));
        }
        Err(Stop::AlreadyServed(
            "a supervisor is running already; see `codex-wake supervisor status`".into(),
        ))
    }

    pub(super) fn open_dormant_roots(&mut self) -> Result<(), Stop> {
        for mut it in std::mem::take(&mut self.roster.dormant) {
            if it.is_gone || it.backoff.waiting_until().is_some() {
                self.roster.dormant.push(it);
                continue;
            }
            let opened = match self.roster.reaches(it.root.tree()) {
                true => Site::open(&it.root, it.lineage.clone(), &self.settings.places),
                false => Err(Unavailable::Gone),
            };
            match opened {
                Ok(site) => {
                    self.sites.push(site);
                    self.perform(Job::Scan(self.sites.len() - 1));
                }
                Err(why) => {
                    self.put_off(&mut it, why)?;
                    self.roster.dormant.push(it);
                }
            }
        }
        Ok(())
    }

    fn put_off(&mut self, it: &mut Dormant, why: Unavailable) -> Result<(), Stop> {
        it.backoff.fail();
        let is_alone = self.roster.registry.is_none();
        let message = format!("{} is not served: {why}", shown(it.root.path()));
        match why {
            Unavailable::Served | Unavailable::Locked
                if it.backoff.failures() <= TRIES_BEFORE_BELIEVING =>
            {
                return Ok(());
            }
            Unavailable::Served | Unavailable::Python(_) if is_alone => {
                return Err(Stop::AlreadyServed(message));
            }
            Unavailable::Broken(error) if is_alone => return Err(error.into()),
            Unavailable::Locked if self.settings.once && it.backoff.failures() < 8 => return Ok(()),
            Unavailable::Gone => {
                it.is_gone = true;
                // A clone is refused if we have put anything into its folder first.
                for path in [it.root.tree().join(".git/HEAD"), it.root.path().to_owned()] {
                    self.observers.watch_file(Subject::Tree, FileWatch::unlike(path, None));
                }
            }
            _ => {}
        }
        if it.problem.replace(message.clone()).as_ref() != Some(&message) {
            warn!("{message}");
            if !matches!(why, Unavailable::Served | Unavailable::Python(_)) {
                let health = Health { last_error: Some(why.to_string()), ..self.health(&it.root) };
                // The log has it too.
                let _ = health::write(&it.root, &self.settings.places, &health);
            }
        }
        Ok(())
    }

    /// A note names a folder where a wake has been armed. Returns why a new broker is needed, if so.
    pub(super) fn consider(&mut self, dir: &Path) -> Option<String> {
        let covering = self.roster.registry.as_ref().and_then(|it| it.covering(dir));
        let is_served = |root: &Root| self.sites.iter().any(|site| site.root() == root);
        let is_reached = covering.as_ref().is_some_and(|root| self.roster.reaches(root.tree()));
        let dormant = self.roster.dormant.iter_mut().find(|it| dir.starts_with(it.root.tree()));
        match (dormant, covering) {
            (Some(it), _) if it.is_gone => {
                it.root.tree().is_dir().then(|| format!("{} is back", shown(dir)))
            }
            (Some(it), _) => {
                it.backoff.reset();
                None
            }
            (None, Some(root)) if is_served(&root) => None,
            (None, Some(root)) if is_reached => {
                self.roster.dormant.push(Dormant::new(root));
                None
            }
            // We may not read a new worktree's own pointer, so the next broker checks the claim.
            (None, _) => {
                let trees = || self.sites.iter().map(|site| site.root().tree());
                let is_new =
                    self.roster.registry.is_some() && !trees().any(|tree| dir.starts_with(tree));
                let claim = trees()
                    .filter(|_| is_new)
                    .flat_map(claimed_worktrees)
                    .find(|it| dir.starts_with(it));
                claim.map(|worktree| format!("{} is a new worktree", shown(&worktree)))
            }
        }
    }

    pub(super) fn health(&self, root: &Root) -> Health {
        let settings = &self.settings;
        Health {
            schema_version: 1,
            root_key: root.key(),
            wake_root: root.path().to_owned(),
            repo_root: root.tree().to_owned(),
            source: if settings.root.is_some() { Source::Daemon } else { Source::Supervisor },
            mode: if settings.once { Mode::Once } else { Mode::Loop },
            checked_at: Time::now(),
            pid: settings.keeper.pid,
            process_start_time_ticks: settings.keeper.start_ticks,
            process_boot_id: settings.keeper.boot_id.clone(),
            pid_namespace: settings.keeper.pid_namespace,
            codex_home: Some(settings.places.codex_home.clone()),
            version: Some(crate::VERSION.to_owned()),
            generation: Some(settings.generation.clone()),
            landlock_abi: self.landlock_abi,
            last_error: None,
        }
    }

    /// Publishes the health file, and then lets the lock say that it is true.
    pub(super) fn declare(&self, root: &Root, lock: &RootLock) -> Result<()> {
        let written = health::write(root, &self.settings.places, &self.health(root));
        let delivers = self.settings.dispatch && !self.settings.once;
        if !lock.hold_as(if delivers { Holder::Monitor } else { Holder::Passive })? {
            return Err(spool::Error::Setting(format!(
                "a reader keeps part of the lock of {}",
                shown(root.path())
            )));
        }
        written
    }

    pub(super) fn declare_all_ready(&mut self) -> Result<()> {
        self.launchers.tell_ready();
        self.agenda.shrink_to_fit();
        if let Some(lock) = &self.roster.supervisor_lock {
            self.declare(&self.settings.places.supervisor()?, lock)?;
            info!(roots = self.sites.len(), "supervising");
        }
        Ok(())
    }

    /// What `--once` prints: one line for a daemon of one root, and JSON for the supervisor.
    pub(super) fn summary(&self) -> String {
        if self.roster.registry.is_none() {
            return self.sites.first().map(|site| site.tally.to_string()).unwrap_or_default();
        }
        let served = self.sites.iter().map(|site| (site.root().path(), Ok(site.tally)));
        let others = self
            .roster
            .dormant
            .iter()
            .map(|it| (it.root.path(), Err(it.problem.clone().unwrap_or_default())));
        spool::json::line(&BTreeMap::from_iter(served.chain(others)))
    }
}
