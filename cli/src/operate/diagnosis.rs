//! Looks for all that can keep a wake from arriving. Every problem names the command that fixes it.
//! Nothing here holds a prompt or the value of a variable.

mod in_codex;
pub mod mail;
pub mod openclaw;
mod sources;

use std::path::PathBuf;
use std::time::Duration;

use broker::keeper::DAEMON_PROGRAM;
use broker::launcher::{CONNECTOR_PROGRAM, WORKER_PROGRAM};
use serde::Serialize;
use serde_json::{Value, json};
use spool::health::{self, Source};
use spool::text::{quoted, shown};
use spool::{Holder, Record, Status, Time};

use super::monitor::{Monitor, State};
use super::units::Unit;
use super::{credentials, is_same_program, launch, on_path, sibling, supervisor, systemd};
use crate::context::Context;
use crate::hook::config::{self, Installation};
use crate::listing;
use crate::output::PROGRAM;

pub const HOOK_PROGRAM: &str = "codex-wake-hook";
/// A wake that is this late has been missed. One that has been firing longer is stuck.
const OVERDUE: Duration = Duration::from_secs(60);
const STUCK: Duration = Duration::from_secs(3600);
const MOST_PROBLEMS: usize = 20;

spool::words! {
    /// From best to worst.
    Level {
        NotNeeded = "not_needed",
        Ready = "ready",
        Warning = "warning",
        Blocked = "blocked",
    }
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub status: Level,
    pub message: String,
    pub problems: Vec<String>,
    pub details: Value,
}

impl Check {
    fn new(status: Level, message: impl Into<String>, details: Value) -> Self {
        Self { status, message: message.into(), problems: Vec::new(), details }
    }

    fn problem(&mut self, level: Level, problem: impl Into<String>) {
        let problem = problem.into();
        if level > self.status {
            (self.status, self.message) = (level, problem.clone());
        }
        self.problems.push(problem);
    }
}

pub struct Diagnosis<'a> {
    pub context: &'a Context,
    pub monitor: Monitor,
    pub project_hook: Installation,
    pub user_hook: Installation,
    pub service: Unit,
    pub supervisor: Unit,
    pub openclaw_config: Option<PathBuf>,
}

/// The Codex that a headless turn would get.
#[derive(Serialize)]
pub struct AppServer {
    pub codex_cmd_ready: bool,
    pub codex_cmd_source: &'static str,
    pub codex_cmd: String,
    pub interactive_codex_cmd: String,
    pub message: String,
}

impl<'a> Diagnosis<'a> {
    pub fn new(context: &'a Context, hook_command: &str, service: Unit, supervisor: Unit) -> Self {
        let home = &context.places.codex_home;
        Self {
            context,
            monitor: context.monitor(),
            project_hook: Installation::find(
                &context.root.tree().join(".codex").join(config::FILE),
                hook_command,
                home,
            ),
            user_hook: Installation::find(&home.join(config::FILE), hook_command, home),
            service,
            supervisor,
            openclaw_config: None,
        }
    }

    pub fn checks(&self) -> Vec<(&'static str, Check)> {
        vec![
            ("cli", self.cli()),
            ("hooks", self.hooks()),
            ("mcp", self.mcp()),
            ("skills", self.skills()),
            ("repo_service", self.repo_service()),
            ("supervisor", self.supervisor()),
            ("monitor", self.monitor()),
            ("wakes", self.wakes()),
            ("signals", self.signals()),
            ("app_server", self.app_server_check()),
            ("tmux", self.tmux()),
            ("mail", mail::check(self.context)),
            ("openclaw_gateway", self.openclaw_gateway()),
            ("openclaw_plugin", self.openclaw_plugin()),
        ]
    }

    fn cli(&self) -> Check {
        let names = [PROGRAM, DAEMON_PROGRAM, HOOK_PROGRAM];
        let commands: Value = names
            .map(|it| (it.replace('-', "_"), on_path(it).map(|it| shown(&it)).unwrap_or_default()))
            .into_iter()
            .collect();
        let mut check = Check::new(
            Level::Ready,
            "installed",
            json!({"version": broker::VERSION, "commands": commands}),
        );
        for name in [DAEMON_PROGRAM, HOOK_PROGRAM, WORKER_PROGRAM, CONNECTOR_PROGRAM]
            .into_iter()
            .filter(|it| !sibling(it).is_ok_and(|it| it.is_file()))
        {
            check.problem(
                Level::Blocked,
                format!("{name} is missing beside {PROGRAM}; install codex-wake again"),
            );
        }
        for (level, problem) in path_problems() {
            check.problem(level, problem);
        }
        check
    }

    fn is_supervised(&self) -> bool {
        self.context.is_covered()
            && supervisor::holder(&self.context.places) == Some(Holder::Monitor)
    }

    fn repo_service(&self) -> Check {
        let status = self.service.status();
        let mut details = json!(status);
        if self.is_supervised() {
            (details["required"], details["covered_by"]) = (false.into(), "supervisor".into());
        }
        let mut check = match status.active.as_str() {
            "active" => Check::new(Level::Ready, "active", details),
            _ => Check::new(Level::NotNeeded, "this root has no unit of its own", details),
        };
        if self.service.is_ours() && status.active != "active" && !self.is_supervised() {
            check.problem(
                Level::Warning,
                format!("{} is {}; run `codex-wake service install`", status.name, status.active),
            );
        }
        check
    }

    fn supervisor(&self) -> Check {
        let (places, is_enrolled) = (&self.context.places, self.context.is_covered());
        let runs = supervisor::holder(places).is_some();
        let mut check = Check::new(
            Level::NotNeeded,
            "not in use",
            json!({"service": self.supervisor.status(), "current_root_enrolled": is_enrolled}),
        );
        let has_own_daemon = self.monitor.state == State::Live
            && self.monitor.health.as_ref().is_some_and(|it| it.source == Source::Daemon);
        match (runs, is_enrolled) {
            (true, true) => (check.status, check.message) = (Level::Ready, "it serves this root".into()),
            _ if has_own_daemon => {}
            (false, true) => check.problem(Level::Blocked, "this root is enrolled, but the supervisor is not running; run `codex-wake supervisor start`"),
            (true, false) => check.problem(Level::Warning, format!("this root is not enrolled; run `{}`", self.context.enroll_command())),
            (false, false) => {}
        }
        for error in policy::registry::Registry::load(places).unusable {
            check.problem(
                Level::Warning,
                format!("{error}; remove it, and run `codex-wake supervisor enroll` again"),
            );
        }
        for unit in
            Unit::all(places).into_iter().filter(|it| it.is_pythons() && it.status().is_in_use())
        {
            check.problem(
                Level::Warning,
                format!(
                    "{} is the Python tool's; replace it with `codex-wake setup --take-over`",
                    unit.name
                ),
            );
        }
        check
    }

    fn monitor(&self) -> Check {
        let advice = self.monitor.advice();
        let mut check = Check::new(
            Level::Ready,
            "a monitor serves this root",
            json!({"state": self.monitor.state, "advice": advice}),
        );
        let next = &advice.next_action;
        match self.context.why_not_ready() {
            Some(_) if matches!(self.monitor.state, State::Stale) => {
                check.problem(Level::Blocked, format!("the monitor has died; run `{next}`"))
            }
            Some(why) => check.problem(Level::Blocked, why),
            None if health::python_monitor(&self.context.root, &self.context.places).is_some() => {
                let why =
                    "the Python tool's monitor has started beside ours, so a wake can arrive twice";
                check.problem(Level::Blocked, format!("{why}; run `codex-wake setup --take-over`"));
            }
            None if self.monitor.is_outdated() => {
                let version = self
                    .monitor
                    .health
                    .as_ref()
                    .and_then(|it| it.version.clone())
                    .unwrap_or_default();
                check.problem(Level::Warning, format!("the daemon ({version}) is an older build than the one installed ({}); run `{next}`", broker::VERSION));
            }
            None => {}
        }
        if self.monitor.state == State::Live {
            if self.monitor.health.as_ref().is_some_and(|it| it.landlock_abi.is_none()) {
                check.problem(Level::Warning, "this kernel has no Landlock, so the daemon's files are not confined; see `codex-wake sandbox status`");
            }
            let unit = self.monitor.launch.as_ref().and_then(|it| it.unit.as_ref());
            if unit.is_some_and(|it| !systemd::is_system_unit(it)) && !systemd::lingers() {
                check.details["note"] = NO_LINGER.into();
            }
        }
        check
    }

    fn wakes(&self) -> Check {
        let now = Time::now();
        let listing = listing::all(self.context, false, |record, _| {
            (record.status, wake_problem(&record, now).filter(|_| !self.has_copy(&record)))
        });
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) => {
                let mut check = Check::new(Level::Ready, "", json!({}));
                let root = quoted(&self.context.root.path().to_string_lossy());
                check.problem(Level::Blocked, format!("{error}; see `ls -ld {root} {root}/*`"));
                return check;
            }
        };
        let count = |status| listing.items.iter().filter(|it| it.0 == status).count();
        let (pending, firing) = (count(Status::Pending), count(Status::Firing));
        let mut check = Check::new(
            Level::Ready,
            format!("{pending} pending and {firing} firing"),
            json!({"pending": pending, "firing": firing}),
        );
        let problems: Vec<_> =
            listing.items.into_iter().filter_map(|it| it.1).chain(listing.problems).collect();
        problems.iter().take(MOST_PROBLEMS).for_each(|it| check.problem(Level::Warning, it));
        if let Some(more @ 1..) = problems.len().checked_sub(MOST_PROBLEMS) {
            check.problem(Level::Warning, format!("{more} more; see `codex-wake list`"));
        }
        check
    }

    /// What the daemon finds, with its own environment if it has one on record.
    fn daemon_environment(&self) -> launch::Environment {
        self.monitor
            .launch
            .as_ref()
            .map_or_else(launch::present_environment, |it| it.environment.clone())
    }

    pub fn app_server(&self) -> AppServer {
        let (context, environment) = (self.context, self.daemon_environment());
        let grants = policy::grants::Grants::load(&context.places);
        let default = grants.default_program(context.root.path()).and_then(|id| grants.program(id));
        let named = environment.get("CODEX_WAKE_CODEX_CMD").map(PathBuf::from);
        let (source, program) = match (default, named) {
            (Some(path), _) => ("supervisor_registry", path.to_owned()),
            (None, Some(path)) => ("unit_environment", path),
            (None, None) => ("user_manager_path", "codex".into()),
        };
        let found = context
            .writable()
            .find_on(&program, environment.get("PATH").map_or("", String::as_str).as_ref());
        let interactive = on_path("codex");
        AppServer {
            codex_cmd_ready: found.is_ok(),
            codex_cmd_source: match (&found, &interactive) {
                (Ok(_), _) => source,
                (Err(_), Some(_)) => "interactive_path_only",
                (Err(_), None) => "missing",
            },
            message: match &found {
                Ok(_) => "a thread that nobody has open can be resumed".to_owned(),
                Err(problem) => format!(
                    "the daemon cannot start Codex for a closed thread: {problem}; run `codex-wake setup` in a shell that finds it"
                ),
            },
            codex_cmd: found.map(|it| shown(&it)).unwrap_or_default(),
            interactive_codex_cmd: interactive.map(|it| shown(&it)).unwrap_or_default(),
        }
    }

    fn app_server_check(&self) -> Check {
        let (app_server, places) = (self.app_server(), &self.context.places);
        let mut check = Check::new(Level::Ready, &app_server.message, json!(app_server));
        if !app_server.codex_cmd_ready {
            check.problem(Level::Warning, app_server.message);
        }
        let recorded = credentials::names(&places.credentials());
        let is_in_unit = self.monitor.launch.as_ref().is_some_and(|it| it.unit.is_some());
        for name in credentials::of_provider(&places.codex_home)
            .into_iter()
            .filter(|it| is_in_unit && !recorded.contains(it))
        {
            check.problem(
                Level::Warning,
                format!("headless turns lack {name}; export it, and run `codex-wake setup`"),
            );
        }
        check
    }

    fn tmux(&self) -> Check {
        let path = self.daemon_environment().remove("PATH").unwrap_or_default();
        let tmux = self.context.writable().find_on("tmux".as_ref(), path.as_ref()).ok();
        let details = json!({"tmux_cmd": tmux.as_deref().map(shown).unwrap_or_default(), "tmux_pane_present": std::env::var_os("TMUX_PANE").is_some()});
        match tmux {
            Some(_) => {
                Check::new(Level::Ready, "a TUI with its own server can be woken at once", details)
            }
            None => Check::new(
                Level::NotNeeded,
                "without tmux, every wake goes through Codex's queue",
                details,
            ),
        }
    }
}

pub const NO_LINGER: &str = "the daemon stops at logout and starts again at login; to keep it running from boot, run `loginctl enable-linger`";

/// Programs of these names that an agent's shell would not find, or would find another of.
pub fn path_problems() -> Vec<(Level, String)> {
    let problem = |name: &str| {
        let own = sibling(name).ok()?;
        let folder = shown(own.parent()?);
        match on_path(name) {
            None if name == PROGRAM => Some((
                Level::Blocked,
                format!(
                    "{name} is not on the PATH, so agents cannot run it; add `export PATH={}:$PATH` to your profile",
                    quoted(&folder)
                ),
            )),
            Some(other) if !is_same_program(&other, &own) => Some((
                Level::Warning,
                format!(
                    "the PATH finds {} before ours in {folder}; if it is the Python tool's, run `uv tool uninstall codex-wake`",
                    shown(&other)
                ),
            )),
            _ => None,
        }
    };
    [PROGRAM, DAEMON_PROGRAM, HOOK_PROGRAM].into_iter().filter_map(problem).collect()
}

fn wake_problem(record: &Record, now: Time) -> Option<String> {
    let due = record.next_time().filter(|_| !broker::machine::is_settled(record));
    let problem = match (record.status, record.obstacle()) {
        (Status::Firing, why)
            if record.holds.is_empty() && now.since(record.updated_at) > STUCK =>
        {
            format!(
                "it has been firing since {}: {}",
                record.updated_at,
                why.unwrap_or("run `codex-wake monitor check`".into())
            )
        }
        // A busy thread is no fault.
        (Status::Firing, _) if record.holds.is_empty() && record.phase() == spool::Phase::Sent => {
            return None;
        }
        (status, Some(why)) if status.is_active() => why,
        (_, Some(why)) => {
            format!("{why}; once it is dealt with, run `codex-wake archive {}`", record.id)
        }
        (Status::Pending, None) if due.is_some_and(|due| now.since(due) > OVERDUE) => {
            format!("it is overdue since {}; run `codex-wake monitor check`", due?)
        }
        _ => return None,
    };
    Some(format!("{}: {problem}", record.id))
}

/// The roots whose health files say that a Python monitor serves them, with its pid.
pub fn python_monitors(context: &Context) -> Vec<(PathBuf, i32)> {
    let pid =
        |path: &PathBuf| health::python_monitor(&spool::Root::at(path).ok()?, &context.places);
    health::all(&context.places)
        .filter_map(|it| Some((it.wake_root.clone(), pid(&it.wake_root)?)))
        .collect()
}
