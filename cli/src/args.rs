//! The command line of `codex-wake`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use crate::arming::Flagged;
use crate::commands::combine::{Jobs, Mode};
use crate::commands::{
    a2a, after, app, archive, at, cancel, cleanup, combine, completions, doctor, file, github_ci,
    github_webhook, grants, hook, http_json, idle, import, limit_reset, limits, list, log, mcp,
    messages, monitor, openclaw, openclaw_plugin, pane, pid, run, sandbox, schedule, schema,
    service, sessions, setup, show, skill, status, supervisor, support, systemd_unit, wait,
};
use crate::context::Context;
use crate::daemon::Folders;
use crate::error::{Result, reason_of, refusal};
use crate::output::{Output, PROGRAM};
use crate::{arming, job};

/// Durable wakes for coding agents: arm one, end the turn, and be resumed when it happens
#[derive(Parser)]
#[command(name = PROGRAM, version, infer_long_args = true)]
struct Cli<Of: Subcommand = Command> {
    /// The spool [default: the nearest monitored .codex/wake at or above here, else ./.codex/wake]
    #[arg(long, global = true, value_name = "PATH")]
    wake_root: Option<PathBuf>,
    #[command(subcommand)]
    command: Of,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Install the hook and the supervisor, and have this repository served
    Setup(setup::Args),
    #[command(flatten)]
    Simple(Simple),
    /// Wake when one of your own processes exits, and never take another for it
    #[command(override_usage = "codex-wake process-exit [OPTIONS] <PID> -- <PROMPT>...")]
    ProcessExit(arming::Args),
    /// Wake when a path is created, exists, or changes in any way
    Filesystem(Group<file::Command<arming::Args>>),
    /// Wake when a systemd user unit changes its state
    SystemdUnit(Group<systemd_unit::Command>),
    /// Wake when a job's status at a URL is terminal
    HttpJson(Group<http_json::Command>),
    /// Wake when GitHub Actions is done
    GithubCi(Group<github_ci::Command>),
    /// Hear of that from GitHub at once, rather than at the next poll
    GithubWebhook(Group<github_webhook::Command>),
    /// Run a job, and wake with its result
    #[command(override_usage = "codex-wake run [OPTIONS] -- <CMD>...")]
    Run(run::Args),
    /// Wake when a new line of a log matches
    #[command(override_usage = "codex-wake log [OPTIONS] <PATH> --match <REGEX> -- <PROMPT>...")]
    Log(Flagged<log::Args>),
    /// Wake when another thread finishes its turn, waits for approval, or is gone
    #[command(override_usage = "codex-wake idle [OPTIONS] <THREAD> -- <PROMPT>...")]
    Idle(arming::Args),
    /// Wake again and again, this far apart
    #[command(override_usage = "codex-wake every [OPTIONS] <DURATION> -- <PROMPT>...")]
    Every(Flagged<schedule::End>),
    /// Wake at the times of a cron expression, such as "0 9 * * mon-fri"
    #[command(override_usage = "codex-wake cron [OPTIONS] <EXPR> -- <PROMPT>...")]
    Cron(Flagged<schedule::CronArgs>),
    /// Wake when the thread's Codex usage limit resets
    #[command(override_usage = "codex-wake limit-reset [OPTIONS] [-- <PROMPT>...]")]
    LimitReset(arming::Args),
    /// Wake when one of several conditions is met
    #[command(override_usage = "codex-wake any [OPTIONS] --when <CONDITION>... -- <PROMPT>...")]
    Any(Flagged<combine::Args>),
    /// Wake when all of several conditions have been met
    #[command(override_usage = "codex-wake all [OPTIONS] --when <CONDITION>... -- <PROMPT>...")]
    All(Flagged<combine::Args>),
    /// List wakes, and say why any is stuck
    List(list::Args),
    /// Count wakes
    Status(status::Args),
    /// Print a wake's record
    Show(show::Args),
    /// Wait until a wake has entered its turn, or has ended otherwise (exit 1)
    Wait(wait::Args),
    /// Cancel a wake, and take it out of Codex's queue
    Cancel(cancel::Args),
    /// Move ended wakes to the archive
    Archive(archive::Args),
    /// Preview or delete old archived wakes
    Cleanup(cleanup::Args),
    /// Describe the record format
    Schema(schema::Args),
    /// Wake, inspect or run a thread by its id
    App(Group<app::Command>),
    /// Wake a session of an OpenClaw gateway
    Openclaw(Group<openclaw::Command>),
    /// Install the plugin that lets OpenClaw's agents arm their own wakes
    OpenclawPlugin(Group<openclaw_plugin::Command>),
    /// Send and read mail between Codex threads
    Messages(messages::Args),
    /// Set up and keep a bus for that mail
    A2a(a2a::Args),
    /// Find live Codex threads and their panes
    Sessions(Group<sessions::Command>),
    /// Judge whether a tmux pane is safe to type into
    Pane(Group<pane::Command>),
    /// Check, repair or retire the daemon that serves this root
    Monitor(Group<monitor::Command>),
    /// Manage what wakes may do beyond their own repository
    Grants(Group<grants::Command>),
    /// Show or set the bounds on what wakes may cost
    Limits(limits::Args),
    /// Serve wakes to Codex as MCP tools, on standard input and output
    Mcp,
    /// Install or print the page that teaches an agent to use wakes
    Skill(Group<skill::Command>),
    /// Install or check the Codex hook that adds a wake's note to its turn
    Hook(Group<hook::Command>),
    /// Run one daemon for all your repositories
    Supervisor(supervisor::Args),
    /// Run a daemon for this repository alone, as a systemd user unit
    Service(service::Args),
    /// Show or test what confines the daemon
    Sandbox(Group<sandbox::Command>),
    /// Look for whatever keeps wakes from arriving, and say what to run
    Doctor(doctor::Args),
    /// The same checks, as one status each
    ProductReadiness(doctor::Common),
    /// Copy the sources and signal wakes that the Python tool has left in this root
    Import(import::Args),
    /// Make a file for a bug report
    Support(Group<support::Command>),
    /// Print a completion script for a shell
    Completions(completions::Args),
    #[command(name = job::DETACHED, hide = true)]
    Detached {
        path: PathBuf,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Simple {
    /// Wake after a duration, such as 45m, "1h 30m" or 1.5h
    #[command(override_usage = "codex-wake after [OPTIONS] <DURATION> -- <PROMPT>...")]
    After(arming::Args),
    /// Wake at a time with a zone, such as 2030-05-18T17:30:00-05:00
    #[command(override_usage = "codex-wake at [OPTIONS] <TIMESTAMP> -- <PROMPT>...")]
    At(arming::Args),
    /// Wake when a path exists
    #[command(override_usage = "codex-wake file [OPTIONS] <PATH> -- <PROMPT>...")]
    File(arming::Args),
    /// Wake when a path appears, or its size or modification time changes
    #[command(override_usage = "codex-wake changed [OPTIONS] <PATH> -- <PROMPT>...")]
    Changed(arming::Args),
    /// Wake when a process exits
    #[command(override_usage = "codex-wake pid [OPTIONS] <PID> -- <PROMPT>...")]
    Pid(arming::Args),
}

// Only as a field are a command's subcommands left unbuilt until it is chosen.
#[derive(clap::Args)]
struct Group<Of: Subcommand> {
    #[command(subcommand)]
    command: Of,
}

/// For the man pages, the completions and the reference.
pub fn command() -> clap::Command {
    <Cli>::command()
}

pub fn main() -> ExitCode {
    let args = with_offsets_joined(env::args_os());
    // Describing every command to clap takes a twentieth of an arming's time.
    let simple = args.get(1).and_then(|it| it.to_str()).filter(|it| Simple::has_subcommand(it));
    let simple = simple.and_then(|_| Cli::<Simple>::try_parse_from(&args).ok());
    let simple =
        simple.map(|it| Cli { wake_root: it.wake_root, command: Command::Simple(it.command) });
    let cli = simple.map_or_else(|| Cli::try_parse_from(&args), Ok).map_err(|error| {
        // A bad value is a refusal like any other, and gets one line.
        if error.kind() != ErrorKind::ValueValidation {
            error.exit();
        }
        reason_of(&error).into()
    });
    match cli.and_then(execute) {
        Ok(output) => output.print(),
        Err(error) => refusal(PROGRAM, error),
    }
}

/// In `at 2030-05-18 12:00 -05:00`, the offset would pass for a flag.
fn with_offsets_joined(args: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut joined: Vec<OsString> = Vec::new();
    let mut is_prompt = false;
    for arg in args {
        is_prompt |= arg == "--";
        let is_offset = matches!(arg.as_encoded_bytes(), [b'-', b'0'..=b'9', ..]) && !is_prompt;
        match joined.last_mut().filter(|last| is_offset && last.as_encoded_bytes().contains(&b':'))
        {
            Some(time) => time.push(arg),
            None => joined.push(arg),
        }
    }
    joined
}

fn execute(cli: Cli) -> Result<Output> {
    let usual = Folders::default();
    let (repo_root, folders) = match &cli.command {
        Command::Supervisor(args) => (None, &args.folders),
        Command::Service(service::Args { choice, .. })
        | Command::Monitor(Group {
            command: monitor::Command::Check(monitor::CheckArgs { choice, .. }),
        }) => (choice.repo_root.as_deref(), &usual),
        Command::Doctor(doctor::Args { common, .. }) | Command::ProductReadiness(common) => {
            (common.choice.repo_root.as_deref(), &common.folders)
        }
        _ => (None, &usual),
    };
    let context = &Context::new(cli.wake_root.as_deref(), repo_root, folders.places()?)?;
    let combined = |mode, Flagged::<combine::Args> { own, args }| {
        arming::run_with_any_words(context, "any", args, |context, words, now| {
            own.condition(mode, Jobs::Run, context, words, now)
        })
    };
    match cli.command {
        Command::Simple(Simple::After(args)) => {
            arming::run(context, "after", args, after::condition)
        }
        Command::Simple(Simple::At(args)) => arming::run(context, "at", args, at::condition),
        Command::Simple(Simple::File(args)) => arming::run(context, "file", args, file::exists),
        Command::Simple(Simple::Changed(args)) => {
            arming::run(context, "changed", args, file::changed)
        }
        Command::Simple(Simple::Pid(args)) => arming::run(context, "pid", args, pid::condition),
        Command::ProcessExit(args) => arming::run(context, "process-exit", args, pid::exact),
        Command::Filesystem(Group { command }) => {
            let (event, args) = command.split();
            arming::run(context, "filesystem", args, |context, words, _| {
                file::event(context, words, event)
            })
        }
        Command::SystemdUnit(Group { command }) => systemd_unit::run(context, command),
        Command::HttpJson(Group { command }) => http_json::run(context, command),
        Command::GithubCi(Group { command }) => github_ci::run(context, command),
        Command::GithubWebhook(Group { command }) => github_webhook::run(context, &command),
        Command::Import(args) => import::run(context, &args),
        Command::Run(args) => run::run(context, args),
        Command::Detached { path, command } => job::run_detached(path, command),
        Command::Log(Flagged { own, args }) => {
            arming::run(context, &own.as_typed(), args, |context, words, _| {
                own.condition(context, words)
            })
        }
        Command::Idle(args) => arming::run(context, "idle", args, idle::condition),
        Command::Every(Flagged { own, args }) => {
            arming::run(context, &own.as_typed("every"), args, |_, words, now| {
                own.every(words, now)
            })
        }
        Command::Cron(Flagged { own, args }) => {
            arming::run(context, &own.as_typed(), args, |_, words, now| own.condition(words, now))
        }
        Command::LimitReset(args) => {
            arming::run_with_any_words(context, "limit-reset", args, limit_reset::condition)
        }
        Command::Any(arming) => combined(Mode::Any, arming),
        Command::All(arming) => combined(Mode::All, arming),
        Command::Wait(args) => wait::run(context, &args),
        Command::Limits(args) => limits::run(context, &args),
        Command::Mcp => mcp::run(context),
        Command::Skill(Group { command }) => skill::run(&command),
        Command::List(args) => list::run(context, &args),
        Command::Status(args) => status::run(context, &args),
        Command::Show(args) => show::run(context, &args),
        Command::Cancel(args) => cancel::run(context, &args),
        Command::Archive(args) => archive::run(context, &args),
        Command::Cleanup(args) => cleanup::run(context, &args),
        Command::Schema(args) => Ok(schema::run(&args)),
        Command::App(Group { command }) => app::run(context, command),
        Command::Openclaw(Group { command }) => openclaw::run(context, command),
        Command::OpenclawPlugin(Group { command }) => openclaw_plugin::run(context, &command),
        Command::Messages(args) => Ok(messages::run(context, args)),
        Command::A2a(args) => Ok(a2a::run(context, args)),
        Command::Sessions(Group { command }) => sessions::run(context, &command),
        Command::Pane(Group { command }) => pane::run(&command),
        Command::Monitor(Group { command }) => monitor::run(context, &command),
        Command::Setup(args) => setup::run(context, &args),
        Command::Supervisor(args) => supervisor::run(context, &args),
        Command::Service(args) => service::run(context, &args),
        Command::Sandbox(Group { command }) => sandbox::run(context, &command),
        Command::Doctor(args) => doctor::doctor(context, &args),
        Command::ProductReadiness(args) => doctor::readiness(context, &args),
        Command::Support(Group { command }) => support::run(context, &command),
        Command::Completions(args) => Ok(completions::run(&args)),
        Command::Grants(Group { command }) => grants::run(context, &command),
        Command::Hook(Group { command }) => hook::run(context, command),
    }
}
