mod enroll;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Stdio};
use std::time::Duration;

use broker::keeper::DAEMON_PROGRAM;
use broker::service::Counts;
use policy::registry::Registry;
use serde::Serialize;
use spool::health::{self, Mode};
use spool::text::shown;
use spool::{Holder, Root};

use crate::context::Context;
use crate::daemon::Folders;
use crate::duration;
use crate::error::{Result, refuse};
use crate::operate::supervisor::{self, NAME, Supervisor};
use crate::operate::units::{Unit, UnitStatus};
use crate::operate::{launch, sibling, systemd};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The unit's name
    #[arg(long, global = true, default_value = NAME)]
    name: String,
    /// How often to look at paths that send no events
    #[arg(long, global = true, value_name = "SECONDS", value_parser = duration::seconds)]
    interval: Option<Duration>,
    /// The codex-wake that the unit runs [default: this one]
    #[arg(long, global = true, value_name = "PATH")]
    codex_wake_path: Option<PathBuf>,
    #[command(flatten)]
    pub folders: Folders,
    /// Log to this file rather than the journal
    #[arg(long, global = true, value_name = "PATH")]
    log_path: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Write the user unit, and start it
    Install {
        #[arg(long)]
        no_start: bool,
    },
    /// Start it, as a unit if there is systemd and detached if not
    Start {
        /// Only start a detached one again that has died, with the settings that it had
        #[arg(long)]
        resume: bool,
    },
    /// Have it serve a root, or every repository under a folder
    Enroll(enroll::EnrollArgs),
    /// Have it stop serving one; the wakes stay where they are
    Unenroll(enroll::UnenrollArgs),
    /// Show the unit and every root
    Status {
        /// No effect: all roots are shown
        #[arg(long)]
        all: bool,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Run it in the foreground
    Run(RunArgs),
    /// Print the end of its log
    Logs {
        #[arg(long, default_value = "50")]
        lines: usize,
    },
    /// Stop it, and keep it from starting by itself
    Stop,
    /// Stop it and remove its units; enrolments and wakes stay
    Uninstall,
}

#[derive(clap::Args)]
struct RunArgs {
    /// Deal with what is due now, print a line for each root and exit
    #[arg(long)]
    once: bool,
    /// Leave wakes in firing/ and never contact Codex
    #[arg(long)]
    no_dispatch: bool,
    /// With --once, print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    in_unit: crate::daemon::InUnit,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let places = &context.places;
    let interval = args.interval.map(|it| ["--interval".to_owned(), duration::spell(it)]);
    let supervisor = Supervisor {
        context,
        unit: Unit::named(&args.name, places)?,
        flags: interval.into_iter().flatten().chain(args.folders.flags()?).collect(),
        program: args.codex_wake_path.as_deref(),
        log: args.log_path.as_deref(),
    };
    let (unit, name) = (&supervisor.unit, &supervisor.unit.name);
    let said = |words: &str| Output::default().line(format_args!("{words} {name}"));
    match &args.command {
        Command::Install { no_start } => {
            systemd::require()?;
            let (hardening, _) = supervisor.install()?;
            if !no_start {
                supervisor.start(true, true)?;
            }
            Ok(said(if *no_start { "installed" } else { "installed and started" })
                .field("unit", unit.path.display())
                .field("log", unit.status().log)
                .field("registry_dir", places.registry.display())
                .field("state_dir", state_dir(context).display())
                .field("hardening", hardening.describe()))
        }
        Command::Start { resume: true } => supervisor.resume().map(|()| said("started")),
        Command::Start { resume: false } => {
            let has_systemd = systemd::is_available();
            let is_stale = has_systemd && supervisor.install()?.1;
            supervisor.start(has_systemd, is_stale)?;
            Ok(said("started"))
        }
        Command::Enroll(args) => enroll::enroll(context, args),
        Command::Unenroll(args) => enroll::unenroll(context, args),
        Command::Status { json, .. } => Ok(status(&supervisor, *json)),
        Command::Run(args) => run_here(&supervisor, args),
        Command::Logs { lines } if unit.path.exists() => super::service::logs(unit, *lines),
        Command::Logs { lines } => {
            let log = args.log_path.clone().unwrap_or_else(|| supervisor::log(places));
            Ok(launch::tail(&log, *lines)
                .into_iter()
                .fold(Output::default().field("log", log.display()), Output::line))
        }
        Command::Stop => supervisor.stop().map(|()| said("stopped")),
        Command::Uninstall => {
            supervisor.stop()?;
            unit.uninstall(places)?;
            Ok(said("uninstalled").field("removed", unit.path.display()))
        }
    }
}

fn state_dir(context: &Context) -> PathBuf {
    context.places.state.join("supervisor")
}

#[derive(Serialize)]
struct Status {
    service: UnitStatus,
    registry_dir: PathBuf,
    state_dir: PathBuf,
    root_count: usize,
    roots: Vec<Served>,
    under: Vec<policy::registry::Area>,
}

#[derive(Serialize)]
struct Served {
    root_id: String,
    wake_root: PathBuf,
    repo_root: PathBuf,
    enabled: bool,
    /// Empty for a root that is served as a worktree, or as part of a folder.
    registry_path: PathBuf,
    health_path: PathBuf,
    health_recent: bool,
    health_status: &'static str,
    health_source: &'static str,
    health_mode: &'static str,
    health_checked_at: String,
    remediation: String,
}

/// The enrolled roots, then those that have been taken up through a folder or as worktrees.
pub fn known_roots(context: &Context, registry: &Registry) -> Vec<(String, Root, bool, PathBuf)> {
    let enrolled = registry.enrolments.iter();
    let mut roots: Vec<_> = enrolled
        .filter_map(|it| {
            Some((it.entry.root_id.clone(), it.entry.root()?, it.entry.enabled, it.file.clone()))
        })
        .collect();
    for root in health::all(&context.places).filter_map(|it| {
        registry.covering(&it.repo_root).filter(|root| root.path() == it.wake_root)
    }) {
        if !roots.iter().any(|it| it.1 == root) {
            roots.push((supervisor::root_id(&root), root, true, PathBuf::new()));
        }
    }
    roots
}

fn status(supervisor: &Supervisor, as_json: bool) -> Output {
    let (context, places) = (supervisor.context, &supervisor.context.places);
    let (registry, runs) = (Registry::load(places), supervisor::holder(places).is_some());
    let served = |(root_id, root, enabled, registry_path): (String, Root, bool, PathBuf)| {
        let (health, is_ready) =
            (health::read(&root, places), Holder::of(&root) == Some(Holder::Monitor));
        let remediation = match health.as_ref().and_then(|it| it.last_error.clone()) {
            _ if is_ready || !enabled => String::new(),
            _ if !root.tree().exists() => format!(
                "its folder is gone; run `codex-wake supervisor unenroll --root-id {root_id}`"
            ),
            _ if health::python_monitor(&root, places).is_some() => {
                "run `codex-wake setup --take-over`".to_owned()
            }
            _ if Holder::of(&root) == Some(Holder::Passive) => format!(
                "another daemon holds it and delivers nothing; see `codex-wake {} monitor check`",
                root.flag()
            ),
            Some(why) if runs => why,
            _ => "run `codex-wake supervisor start`".to_owned(),
        };
        Served {
            root_id,
            wake_root: root.path().to_owned(),
            repo_root: root.tree().to_owned(),
            enabled,
            registry_path,
            health_path: health::path(&root, places),
            health_recent: is_ready,
            health_status: if is_ready {
                "ready"
            } else {
                health.as_ref().map_or("missing", |_| "stale")
            },
            health_source: health.as_ref().map_or("", |it| it.source.word()),
            health_mode: health.as_ref().map(|it| it.mode).map_or("", Mode::word),
            health_checked_at: health.map(|it| it.checked_at.to_string()).unwrap_or_default(),
            remediation,
        }
    };
    let roots: Vec<_> = known_roots(context, &registry).into_iter().map(served).collect();
    let mut service = supervisor.unit.status();
    if !supervisor.unit.path.exists() {
        service.active = if runs { "active" } else { "inactive" }.to_owned();
        service.log = shown(&supervisor::log(places));
    }
    let problems =
        Vec::from_iter(registry.unusable.iter().map(|error| format!("{error}; it is not served")));
    let under = registry.areas.into_iter().map(|it| it.entry).collect();
    let status = Status {
        service,
        registry_dir: places.registry.clone(),
        state_dir: state_dir(context),
        root_count: roots.len(),
        roots,
        under,
    };
    if as_json {
        return Output::json(&status).noting(problems);
    }
    let head = Output::report(&status.service, false)
        .field("registry_dir", status.registry_dir.display())
        .field("state_dir", status.state_dir.display())
        .field("root_count", status.root_count);
    let head =
        status.under.iter().fold(head, |output, area| output.field("under", area.under.display()));
    let row = |it: Served| {
        [
            it.root_id,
            it.enabled.to_string(),
            it.health_status.to_owned(),
            it.health_recent.to_string(),
            shown(&it.wake_root),
            it.remediation,
        ]
    };
    let header =
        ["ROOT_ID", "ENABLED", "HEALTH_STATUS", "HEALTH_RECENT", "WAKE_ROOT", "REMEDIATION"];
    head.then(Output::table(header, status.roots.into_iter().map(row))).noting(problems)
}

#[derive(Serialize)]
struct Pass {
    root_id: String,
    wake_root: PathBuf,
    ok: bool,
    activity: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Counts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<String>,
    health_path: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

fn run_here(supervisor: &Supervisor, args: &RunArgs) -> Result<Output> {
    let (context, program) = (supervisor.context, sibling(DAEMON_PROGRAM)?);
    let mut daemon = process::Command::new(&program);
    daemon.arg("--supervise").args(&supervisor.flags).args(args.in_unit.flags());
    daemon.args(args.no_dispatch.then_some("--no-dispatch"));
    if !args.once {
        return Err(spool::Error::io("run", program)(daemon.exec()).into());
    }
    if supervisor::holder(&context.places).is_some() {
        let output = if args.json { Output::json(&[(); 0]) } else { Output::default() };
        return Ok(output
            .noting(["the supervisor is running, and does all that this pass would".to_owned()]));
    }
    let output = daemon
        .arg("--once")
        .stderr(Stdio::inherit())
        .output()
        .map_err(spool::Error::io("run", program))?;
    let Ok(results) = spool::json::parse::<BTreeMap<PathBuf, std::result::Result<Counts, String>>>(
        &output.stdout,
    ) else {
        refuse!("the pass did not finish; its log is above");
    };
    let known = known_roots(context, &Registry::load(&context.places));
    let passes = known.into_iter().filter_map(|(root_id, root, ..)| {
        let result = results.get(root.path())?.clone();
        Some(Pass {
            root_id,
            wake_root: root.path().to_owned(),
            ok: result.is_ok(),
            activity: result.as_ref().is_ok_and(|it| *it != Counts::default()),
            result: result.clone().ok(),
            summary: result.as_ref().ok().map(Counts::to_string),
            health_path: health::path(&root, &context.places),
            error: result.err(),
        })
    });
    let passes: Vec<_> = passes.collect();
    let line = |it: &Pass| match (&it.summary, &it.error) {
        (Some(summary), _) => format!("{} {summary}", it.root_id),
        (None, error) => {
            format!("{} failed error={}", it.root_id, error.as_deref().unwrap_or_default())
        }
    };
    Ok(if args.json {
        Output::json(&passes)
    } else {
        passes.iter().map(line).fold(Output::default(), Output::line)
    })
}
