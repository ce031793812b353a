//! The one daemon that serves all of a user's enrolled roots: a unit, or without systemd a
//! detached process.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use broker::keeper::DAEMON_PROGRAM;
use policy::registry::{Dispatch, Enrolment, Owner, Registry};
use spool::health::{self, Mode};
use spool::{Holder, Places, Root, Time};

use super::launch;
use super::monitor::{self, Monitor, State};
use super::systemd;
use super::units::{self, Definition, Hardening, Unit};
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::PROGRAM;

pub const NAME: &str = "codex-wake-supervisor";
/// In all, for one command.
const SUCCESSION: Duration = Duration::from_secs(10);

pub struct Supervisor<'a> {
    pub context: &'a Context,
    pub unit: Unit,
    /// Flags for `supervisor run` and for `codex-waked --supervise` alike.
    pub flags: Vec<String>,
    pub program: Option<&'a Path>,
    pub log: Option<&'a Path>,
}

pub fn log(places: &Places) -> PathBuf {
    places.state.join(format!("{NAME}.log"))
}

/// Its lock is free while one broker succeeds another, as after each enrolment, so that is waited out.
pub fn holder(places: &Places) -> Option<Holder> {
    static GIVE_UP_AT: OnceLock<Instant> = OnceLock::new();
    let office = places.supervisor().ok()?;
    let is_coming = || {
        let health = health::read(&office, places).filter(|it| it.mode == Mode::Loop);
        health.is_some_and(|it| {
            it.keeper().is_running().unwrap_or_else(|| Holder::of(&office).is_some())
        })
    };
    loop {
        let holder = Holder::of(&office).filter(|it| it.serves());
        if holder.is_some()
            || !is_coming()
            || Instant::now() > *GIVE_UP_AT.get_or_init(|| Instant::now() + SUCCESSION)
        {
            return holder;
        }
        sleep(Duration::from_millis(2));
    }
}

pub fn monitor(places: &Places) -> Result<Monitor> {
    // For its wait.
    holder(places);
    Ok(Monitor::inspect(&places.supervisor()?, places, true))
}

/// The system's unit that runs it, which is root's to start and stop.
pub fn system_unit(places: &Places) -> Result<Option<String>> {
    let running = monitor(places)?;
    let launch = running.launch.filter(|_| running.state == State::Live);
    Ok(launch.and_then(|it| it.unit).filter(|it| systemd::is_system_unit(it)))
}

/// The repository's folder name, as far as a unit's name can hold it.
pub fn slug(tree: &Path) -> String {
    let name = tree.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = name
        .split(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c))
        .filter(|it| !it.is_empty());
    let slug: String = Vec::from_iter(words).join("-").chars().take(60).collect();
    Some(slug.trim_matches(['-', '.', '_']))
        .filter(|it| !it.is_empty())
        .unwrap_or("repo")
        .to_owned()
}

pub fn root_id(root: &Root) -> String {
    format!("{}-{}", slug(root.tree()), &root.key()[..8])
}

/// A new enrolment, or the one that the root has, as it is.
pub fn enrolment(root: &Root, registry: &Registry) -> Enrolment {
    let existing = registry.enrolments.iter().find(|it| it.entry.root().as_ref() == Some(root));
    existing.map(|it| it.entry.clone()).unwrap_or_else(|| Enrolment {
        schema_version: 1,
        root_id: root_id(root),
        wake_root: root.path().to_owned(),
        repo_root: root.tree().to_owned(),
        enabled: true,
        created_at: Time::now(),
        updated_at: Time::now(),
        owner: Owner {
            kind: "repo".to_owned(),
            name: root.tree().file_name().unwrap_or_default().to_string_lossy().into_owned(),
        },
        dispatch: Dispatch::default(),
        other: Default::default(),
    })
}

impl<'a> Supervisor<'a> {
    pub fn usual(context: &'a Context) -> Result<Self> {
        Ok(Self {
            context,
            unit: Unit::named(NAME, &context.places)?,
            flags: Vec::new(),
            program: None,
            log: None,
        })
    }

    /// Returns the hardening, and whether a running supervisor is now out of date.
    pub fn install(&self) -> Result<(Hardening, bool)> {
        let program = units::program(self.context, self.program, PROGRAM)?;
        let definition = Definition {
            description: "codex-wake supervisor".to_owned(),
            command: [&[program, "supervisor".to_owned(), "run".to_owned()], &self.flags[..]]
                .concat(),
            environment: &units::environment(self.context),
            log: self.log,
            folder: None,
        };
        let hardening = Hardening::strongest();
        Ok((hardening, self.unit.install(self.context, &definition, hardening)?))
    }

    /// Returns once it is ready. One that runs is replaced if it is out of date, or told to be.
    pub fn start(&self, has_systemd: bool, is_stale: bool) -> Result<()> {
        let (places, environment) = (&self.context.places, units::environment(self.context));
        let running = monitor(places)?;
        let launch = running.launch.as_ref().filter(|_| running.state == State::Live);
        match launch.and_then(|it| it.unit.as_ref()) {
            Some(unit) if *unit != self.unit.name => refuse!(
                "{unit} supervises this user's roots; use `{}`",
                systemd::command_line("restart", unit)
            ),
            None if has_systemd => self.stop_detached()?,
            _ => {}
        }
        let is_stale = is_stale || running.is_outdated();
        if has_systemd {
            return self.unit.start(is_stale);
        }
        if launch.is_some_and(|it| !is_stale && it.environment == environment) {
            return Ok(());
        }
        self.stop_detached()?;
        let program = units::program(self.context, None, DAEMON_PROGRAM)?;
        let arguments = [&["--supervise".to_owned()], &self.flags[..]].concat();
        let log = self.log.map_or_else(|| log(places), Path::to_owned);
        launch::start_detached(
            program.as_ref(),
            &arguments,
            &environment,
            &places.supervisor()?,
            &log,
            places,
        )
    }

    /// One that was stopped on purpose stays so.
    pub fn resume(&self) -> Result<()> {
        let last = monitor(&self.context.places)?;
        match last.launch.as_ref().filter(|it| it.unit.is_none() && it.claim.is_none()) {
            _ if last.state == State::Live => Ok(()),
            Some(launch) if last.state == State::Stale => last.start_again(launch, self.context),
            _ => refuse!(
                "no detached supervisor has died; start one with `codex-wake supervisor start`"
            ),
        }
    }

    pub fn stop(&self) -> Result<()> {
        if self.unit.is_ours() {
            self.unit.stop()?;
        }
        self.stop_detached()
    }

    fn stop_detached(&self) -> Result<()> {
        let places = &self.context.places;
        let running = monitor(places)?;
        let Some(mut launch) = running.launch else { return Ok(()) };
        match &launch.unit {
            Some(unit) if running.state == State::Live => {
                refuse!("{unit} runs the supervisor; use `{}`", systemd::command_line("stop", unit))
            }
            _ if launch.claim.as_ref().is_some_and(|it| !it.is_token_presented()) => {
                refuse!(
                    "another process has claimed the supervisor; see `codex-wake monitor check`"
                )
            }
            _ => monitor::stop(&launch.keeper, &running.office)?,
        }
        launch.is_retired = true;
        launch.save(places)
    }
}
