//! A unit for one root, for those who would rather not have a supervisor.

use std::path::PathBuf;
use std::time::Duration;

use broker::keeper::DAEMON_PROGRAM;
use policy::grants::{Allowance, Grant, Grants};
use spool::text::shown;
use spool::{Holder, Root, health};

use crate::addressee::stable_program;
use crate::context::Context;
use crate::duration;
use crate::error::{Result, refuse};
use crate::operate::units::{self, Definition, Hardening, Unit};
use crate::operate::{supervisor, systemd};
use crate::output::Output;
use crate::sources::secrets;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(clap::Args)]
pub struct Choice {
    /// The unit's name [default: codex-wake-<repository>-<hash of the root's path>]
    #[arg(long, global = true, alias = "service-name")]
    name: Option<String>,
    /// The repository [default: this one]
    #[arg(long, global = true, value_name = "PATH")]
    pub repo_root: Option<PathBuf>,
    /// How often to look at paths that send no events
    #[arg(long, global = true, value_name = "SECONDS", value_parser = duration::seconds)]
    interval: Option<Duration>,
    /// The codex-waked that the unit runs [default: the one beside this program]
    #[arg(long, global = true, value_name = "PATH")]
    daemon_path: Option<PathBuf>,
    /// The Codex for this root's headless turns
    #[arg(long, global = true, value_name = "CMD")]
    codex_path: Option<PathBuf>,
    /// Log to this file rather than the journal
    #[arg(long, global = true, value_name = "PATH")]
    log_path: Option<PathBuf>,
    /// A file of NAME=value lines, in which this root's sources look for their secrets first
    #[arg(long, global = true, value_name = "PATH")]
    github_credential_file: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Write the unit, and start or restart it
    Install {
        #[arg(long)]
        no_start: bool,
        /// Leave wakes in firing/ and never contact Codex
        #[arg(long)]
        no_dispatch: bool,
    },
    /// Show the unit
    Status,
    /// Print the end of its log
    Logs {
        #[arg(long, default_value = "50")]
        lines: usize,
    },
    /// Stop it, and keep it from starting by itself
    Stop,
    /// Stop it and remove it; the wakes stay
    Uninstall,
}

impl Choice {
    pub fn unit(&self, context: &Context, root: &Root) -> Result<Unit> {
        let usual = || format!("codex-wake-{}", supervisor::root_id(root));
        Unit::named(&self.name.clone().unwrap_or_else(usual), &context.places)
    }
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let root = context.root_to_serve()?;
    let unit = args.choice.unit(context, &root)?;
    let said = |words: &str| Output::default().line(format_args!("{words} {}", unit.name));
    match args.command {
        Command::Install { no_start, no_dispatch } => {
            let hardening = install(context, &args.choice, &root, &unit, no_dispatch)?;
            if !no_start {
                unit.start(true)?;
            }
            Ok(said(if no_start { "installed" } else { "installed and started" })
                .field("unit", unit.path.display())
                .field("log", unit.status().log)
                .field("app_server_codex_cmd", codex_of(context, &root))
                .field("hardening", hardening.describe()))
        }
        Command::Status => {
            let dispatch = match (unit.is_ours(), unit.mentions("--no-dispatch")) {
                (false, _) => "unknown",
                (true, true) => "disabled",
                (true, false) => "enabled",
            };
            Ok(Output::report(&unit.status(), false)
                .field("dispatch", dispatch)
                .field("app_server_codex_cmd", codex_of(context, &root)))
        }
        Command::Logs { lines } => logs(&unit, lines),
        Command::Stop => unit.stop().map(|()| said("stopped")),
        Command::Uninstall => {
            unit.uninstall(&context.places)?;
            forget_default_program(context, &root)?;
            Ok(said("uninstalled").field("removed", unit.path.display()))
        }
    }
}

pub fn logs(unit: &Unit, lines: usize) -> Result<Output> {
    Ok(unit
        .log_lines(lines)?
        .into_iter()
        .fold(Output::default().field("log", unit.status().log), Output::line))
}

fn install(
    context: &Context,
    choice: &Choice,
    root: &Root,
    unit: &Unit,
    no_dispatch: bool,
) -> Result<Hardening> {
    systemd::require()?;
    let places = &context.places;
    if root.is_in_usual_place() && !root.tree().is_dir() {
        refuse!("{} is not a folder; check the path", shown(root.tree()));
    }
    if health::python_monitor(root, places).is_some() {
        refuse!(
            "the Python tool serves {}; replace it with `codex-wake setup --take-over`",
            shown(root.path())
        );
    }
    if Holder::of(root).is_some_and(Holder::serves) && unit.status().active != "active" {
        refuse!("another daemon serves {}; see `codex-wake monitor check`", shown(root.path()));
    }
    let mut command = vec![units::program(context, choice.daemon_path.as_deref(), DAEMON_PROGRAM)?];
    command.extend(["--wake-root".to_owned(), units::text(root.path())?]);
    command.extend(
        choice.interval.into_iter().flat_map(|it| ["--interval".to_owned(), duration::spell(it)]),
    );
    command.extend(no_dispatch.then(|| "--no-dispatch".to_owned()));
    let codex = choice.codex_path.as_deref().map(|it| stable_program(context, it)).transpose()?;
    let credentials = choice
        .github_credential_file
        .as_deref()
        .map(|it| secrets::credential_file(context, root, it))
        .transpose()?;
    let definition = Definition {
        description: format!("codex-wake for {}", shown(root.tree()).trim_end_matches('\\')),
        command,
        environment: &units::environment(context),
        log: choice.log_path.as_deref(),
        folder: root.is_in_usual_place().then(|| root.tree()),
    };
    let hardening = Hardening::strongest();
    unit.install(context, &definition, hardening)?;
    forget_default_program(context, root)?;
    if let Some(path) = codex {
        Grant { wake_root: root.path().to_owned(), allows: Allowance::DefaultProgram { path } }
            .add(places)?;
    }
    credentials.iter().try_for_each(|grant| secrets::use_credential_file(grant, places))?;
    Ok(hardening)
}

fn forget_default_program(context: &Context, root: &Root) -> Result<()> {
    if let Some(id) = Grants::load(&context.places).default_program(root.path()) {
        Grants::revoke(id, &context.places)?;
    }
    Ok(())
}

fn codex_of(context: &Context, root: &Root) -> String {
    let grants = Grants::load(&context.places);
    let chosen = grants.default_program(root.path()).and_then(|id| grants.program(id));
    context.writable().find_codex(chosen).map_or("missing".to_owned(), |it| shown(&it))
}
