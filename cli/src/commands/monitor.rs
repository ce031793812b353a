use std::path::{Path, PathBuf};

use serde::Serialize;
use spool::Holder;
use spool::health::{self, Mode};
use spool::text::shown;

use crate::context::Context;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Exit 0 if a daemon is running that will deliver this root's wakes, else 1
    Check {
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
        /// No effect: the root's lock tells at once when its daemon ends
        #[arg(long, value_name = "SECONDS")]
        stale_after: Option<f64>,
    },
}

#[derive(Serialize)]
struct Report<'a> {
    wake_root: &'a Path,
    repo_root: &'a Path,
    monitor_ready: bool,
    monitor_source: String,
    health: HealthReport,
}

#[derive(Serialize)]
struct HealthReport {
    path: PathBuf,
    exists: bool,
    /// The daemon that wrote it is still running.
    recent: bool,
    persistent: bool,
    source: String,
    mode: &'static str,
    checked_at: String,
    pid: Option<i32>,
}

pub fn run(context: &Context, command: &Command) -> Output {
    let Command::Check { json, .. } = command;
    let (health, path) = (context.health(), health::path(&context.root, &context.places));
    let mode = health.as_ref().map(|it| it.mode);
    let problem = context.why_unmonitored().or_else(|| {
        let why = format!("a daemon holds the root, but {} is not its health file; use the daemon's XDG_STATE_HOME, or restart `codex-waked`", shown(&path));
        (mode != Some(Mode::Loop)).then_some(why)
    });
    let source = health.as_ref().map(|it| it.source.clone()).unwrap_or_default();
    let report = Report {
        wake_root: context.root.path(),
        repo_root: context.root.tree(),
        monitor_ready: problem.is_none(),
        monitor_source: if problem.is_none() { source.clone() } else { String::new() },
        health: HealthReport {
            exists: path.exists(),
            path,
            recent: health.is_some() && context.holder().is_some_and(Holder::serves),
            persistent: mode == Some(Mode::Loop),
            source,
            mode: mode.map_or("", Mode::name),
            checked_at: health.as_ref().map(|it| it.checked_at.to_string()).unwrap_or_default(),
            pid: health.map(|it| it.pid),
        },
    };
    Output::report(&report, *json).answering(problem.is_none()).noting(problem)
}
