pub mod change;

use std::path::{Path, PathBuf};

use serde::Serialize;
use spool::Holder;
use spool::health::{self, Mode, Source};

use super::service::Choice;
use crate::context::Context;
use crate::error::Result;
use crate::operate::diagnosis::{AppServer, Diagnosis, HOOK_PROGRAM};
use crate::operate::monitor::{Advice, State};
use crate::operate::supervisor::Supervisor;
use crate::operate::units::UnitStatus;
use crate::output::Output;
use crate::sources::signals::Signals;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Exit 0 if a daemon is running that will deliver this root's wakes, else 1
    Check(CheckArgs),
    /// Start a monitor that is proved to have ended again, as it was started
    Repair(change::Args),
    /// Stop the monitor, if it is certainly the one on record
    Retire(change::Args),
    /// Release the claim of an owner that is dead, or whose token is in CODEX_WAKE_OWNER_TOKEN
    RecoverOwner(change::Args),
}

#[derive(clap::Args)]
pub struct CheckArgs {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// No effect: the root's lock tells at once when its daemon ends
    #[arg(long, value_name = "SECONDS")]
    stale_after: Option<f64>,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Serialize)]
pub struct Report<'a> {
    wake_root: &'a Path,
    repo_root: &'a Path,
    pub monitor_ready: bool,
    pub monitor_source: &'static str,
    service: Service,
    health: HealthReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signals: Option<Signals>,
    state: State,
    generation: String,
    #[serde(flatten)]
    advice: Advice,
    #[serde(skip_serializing_if = "Option::is_none")]
    transports: Option<Transports>,
}

#[derive(Serialize)]
struct Service {
    #[serde(flatten)]
    status: UnitStatus,
    wake_root: PathBuf,
    matches_wake_root: bool,
}

#[derive(Serialize)]
struct Transports {
    app_server: AppServer,
}

#[derive(Serialize)]
struct HealthReport {
    path: PathBuf,
    exists: bool,
    /// The daemon that wrote it is still running.
    recent: bool,
    persistent: bool,
    source: &'static str,
    mode: &'static str,
    checked_at: String,
    pid: Option<i32>,
}

pub fn run(context: &Context, command: &Command) -> Result<Output> {
    match command {
        Command::Check(args) => {
            let unit = args.choice.unit(context, &context.root)?;
            let diagnosis =
                Diagnosis::new(context, HOOK_PROGRAM, unit, Supervisor::usual(context)?.unit);
            let report = Report::new(&diagnosis, args.json);
            let signals =
                if args.json { Output::default() } else { Signals::of_root(context).lines() };
            Ok(Output::report(&report, args.json)
                .then(signals)
                .answering(report.monitor_ready)
                .noting(context.why_not_ready()))
        }
        Command::Repair(args) => change::repair(context, args),
        Command::Retire(args) => change::retire(context, args),
        Command::RecoverOwner(args) => change::recover_owner(context, args),
    }
}

impl<'a> Report<'a> {
    pub fn new(diagnosis: &Diagnosis<'a>, with_details: bool) -> Self {
        let Diagnosis { context, monitor, service, .. } = diagnosis;
        let (root, is_ready) = (&context.root, context.why_not_ready().is_none());
        let (health, path) = (context.health(), health::path(root, &context.places));
        let mode = health.as_ref().map(|it| it.mode);
        let matches_wake_root = service.mentions(&root.path().to_string_lossy());
        let is_in_unit = monitor.launch.as_ref().is_some_and(|it| it.unit.is_some());
        Self {
            wake_root: root.path(),
            repo_root: root.tree(),
            monitor_ready: is_ready,
            monitor_source: match monitor.health.as_ref().filter(|_| is_ready).map(|it| it.source) {
                Some(Source::Daemon) if is_in_unit => "repo_service",
                source => source.map_or("", Source::word),
            },
            service: Service {
                status: service.status(),
                wake_root: if matches_wake_root { root.path().to_owned() } else { PathBuf::new() },
                matches_wake_root,
            },
            health: HealthReport {
                exists: path.exists(),
                path,
                recent: health.is_some() && context.holder().is_some_and(Holder::serves),
                persistent: mode == Some(Mode::Loop),
                source: health.as_ref().map_or("", |it| it.source.word()),
                mode: mode.map_or("", Mode::word),
                checked_at: health.as_ref().map(|it| it.checked_at.to_string()).unwrap_or_default(),
                pid: health.map(|it| it.pid),
            },
            signals: with_details.then(|| Signals::of_root(context)),
            state: monitor.state,
            generation: monitor.generation().unwrap_or_default().to_owned(),
            advice: monitor.advice(),
            transports: with_details.then(|| Transports { app_server: diagnosis.app_server() }),
        }
    }
}
