//! `doctor` and `product-readiness`: the same checks, for a person and for a script.

mod ops;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use broker::keeper::DAEMON_PROGRAM;
use serde::Serialize;
use serde_json::{Value, json};
use spool::Time;
use spool::text::shown;

use super::hook::{AckReport, HookFile};
use super::monitor;
use super::service::Choice;
use crate::context::Context;
use crate::daemon::Folders;
use crate::error::Result;
use crate::hook::trust::Trust;
use crate::operate::diagnosis::{Check, Diagnosis, HOOK_PROGRAM, Level};
use crate::operate::units::Unit;
use crate::operate::{on_path, supervisor};
use crate::output::{Output, PROGRAM};

#[derive(clap::Args)]
pub struct Common {
    /// The command that the hook was installed with
    #[arg(long, default_value = HOOK_PROGRAM, value_name = "COMMAND")]
    hook_command: String,
    #[arg(long, default_value = supervisor::NAME, value_name = "NAME")]
    supervisor_name: String,
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub folders: Folders,
    /// [default: the one that OpenClaw would use]
    #[arg(long, value_name = "FILE")]
    openclaw_config: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// These have no effect here; the commands that they describe take them
    #[arg(long = "codex-wake-path", aliases = ["supervisor-log-path", "stale-after", "openclaw-path", "openclaw-timeout"], hide = true, action = clap::ArgAction::Append)]
    unused: Vec<String>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub common: Common,
    /// Report the backlog and the locks instead
    #[arg(long)]
    ops: bool,
    /// Remove what is proved stale, and nothing else
    #[arg(long, requires = "ops")]
    fix_wake_locks: bool,
    /// No effect: the monitor is always checked
    #[arg(long, hide = true)]
    monitor: bool,
}

impl Common {
    fn diagnose<'a>(&self, context: &'a Context) -> Result<Diagnosis<'a>> {
        let supervisor = Unit::named(&self.supervisor_name, &context.places)?;
        let service = self.choice.unit(context, &context.root)?;
        let usual = Diagnosis::new(context, &self.hook_command, service, supervisor);
        Ok(Diagnosis { openclaw_config: self.openclaw_config.clone(), ..usual })
    }
}

/// A line for each check, with its problems below it.
fn readable(checks: &[(&str, Check)]) -> Output {
    checks.iter().fold(Output::default(), |output, (name, check)| {
        let summary = if check.problems.is_empty() { check.message.as_str() } else { "" };
        let output = output.line(format!("{name:16} {:11} {summary}", check.status).trim_end());
        check
            .problems
            .iter()
            .fold(output, |output, problem| output.line(format_args!("  - {problem}")))
    })
}

pub fn doctor(context: &Context, args: &Args) -> Result<Output> {
    let common = &args.common;
    if args.ops {
        return ops::run(context, args.fix_wake_locks, common.json);
    }
    let diagnosis = common.diagnose(context)?;
    let checks = diagnosis.checks();
    if !common.json && io::stdout().is_terminal() {
        return Ok(Output::default()
            .line(format_args!("{:16} {}", "root", shown(context.root.path())))
            .then(readable(&checks)));
    }

    let problems: Vec<_> = checks.iter().flat_map(|(_, check)| check.problems.clone()).collect();
    let (project, user) = (&diagnosis.project_hook, &diagnosis.user_hook);
    let trust = [project.trust, user.trust]
        .into_iter()
        .filter(|it| *it != Trust::NotInstalled)
        .min_by_key(|it| *it != Trust::Trusted);
    let trust = trust.unwrap_or(Trust::NotInstalled).word();
    let names = [PROGRAM, DAEMON_PROGRAM, HOOK_PROGRAM, "codex", "tmux"];
    let commands = names.map(|name| {
        (name.replace('-', "_"), on_path(name).map(|it| shown(&it)).unwrap_or_default())
    });
    let (monitor, app_server) = (monitor::Report::new(&diagnosis, true), diagnosis.app_server());
    let (acks, scopes) = (
        AckReport::read(&context.root).unwrap_or_default(),
        super::hook::Scopes::new(project, user),
    );
    let hook_file = |it, scope| HookFile::new(it, scope, &common.hook_command);
    if common.json {
        return Ok(Output::json(&json!({
            "repo_root": context.root.tree(),
            "wake_root": context.root.path(),
            "commands": BTreeMap::from(commands),
            "hook_config": hook_file(project, None),
            "hook_sources": {
                "project": hook_file(project, Some("project")),
                "user": hook_file(user, Some("user")),
                "installed_scopes": scopes.installed_scopes,
                "duplicate_installed": scopes.duplicate_install,
                "overlap_warning": scopes.overlap_warning,
            },
            "hook_runtime": acks,
            "service": diagnosis.service.status(),
            "service_app_server": app_server,
            "monitor": monitor,
            "signals": monitor.signals,
            "trust": trust,
            "problems": problems,
        })));
    }
    let or_missing =
        |path: &str| if path.is_empty() { "missing".to_owned() } else { path.to_owned() };
    let output = Output::default()
        .field("repo_root", context.root.tree().display())
        .field("wake_root", context.root.path().display());
    let project_file = hook_file(project, None);
    Ok(commands
        .iter()
        .fold(output, |output, (name, path)| output.field(name, or_missing(path)))
        .field("hook_config", project.path.display())
        .field("hook_config_exists", project_file.exists)
        .field("hook_config_valid_json", project_file.valid_json)
        .field("hook_config_installed", project_file.installed)
        .field("hook_command", &common.hook_command)
        .fields_of("hook_", &scopes)
        .fields_of("hook_", &acks)
        .fields_of("service_", &diagnosis.service.status())
        .field("service_app_server_codex_ready", app_server.codex_cmd_ready)
        .field("service_app_server_codex_source", app_server.codex_cmd_source)
        .field("service_app_server_codex_cmd", or_missing(&app_server.codex_cmd))
        .field(
            "service_app_server_interactive_codex_cmd",
            or_missing(&app_server.interactive_codex_cmd),
        )
        .field("service_app_server_note", &app_server.message)
        .field("monitor_ready", monitor.monitor_ready)
        .field("monitor_source", monitor.monitor_source)
        .then(monitor.signals.map(|it| it.lines()).unwrap_or_default())
        .field("trust", trust)
        .noting(problems))
}

pub fn readiness(context: &Context, common: &Common) -> Result<Output> {
    #[derive(Serialize)]
    struct Report<'a> {
        schema_version: u32,
        generated_at: Time,
        repo_root: &'a Path,
        wake_root: &'a Path,
        overall_status: Level,
        status_vocabulary: [Level; 4],
        checks: BTreeMap<&'a str, Value>,
    }
    let diagnosis = common.diagnose(context)?;
    let mut checks = diagnosis.checks();
    let overall_status = checks.iter().map(|(_, it)| it.status).fold(Level::Ready, Level::max);
    let (repo_root, wake_root) = (context.root.tree(), context.root.path());
    if common.json {
        if let Some((_, check)) = checks.iter_mut().find(|(name, _)| *name == "monitor") {
            check.details = json!(monitor::Report::new(&diagnosis, true));
        }
        return Ok(Output::json(&Report {
            schema_version: 1,
            generated_at: Time::now(),
            repo_root,
            wake_root,
            overall_status,
            status_vocabulary: [Level::Ready, Level::NotNeeded, Level::Warning, Level::Blocked],
            checks: checks.iter().map(|(name, check)| (*name, json!(check))).collect(),
        }));
    }
    if io::stdout().is_terminal() {
        return Ok(readable(&checks).line(format_args!("{:16} {}", "overall", overall_status)));
    }
    let head = Output::default()
        .field("overall_status", overall_status)
        .field("repo_root", repo_root.display())
        .field("wake_root", wake_root.display());
    Ok(checks.iter().fold(head, |output, (name, check)| {
        output
            .field(&format!("{name}_status"), check.status)
            .field(&format!("{name}_message"), &check.message)
    }))
}
