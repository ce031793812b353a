//! `hook install|check`, for a repository or for the user.

use std::path::{Path, PathBuf};

use spool::ack::{self, Ack};
use spool::text::shown;
use spool::{Root, Spool};

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::hook::config::{self, Installation};
use crate::hook::trust::Trust;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add the hook to this repository's .codex/hooks.json
    Install(ProjectArgs),
    /// Exit 0 if the hook is in this repository's .codex/hooks.json, else 1
    Check(ProjectArgs),
    /// The same for every repository, in the Codex home's hooks.json
    #[command(subcommand)]
    User(UserCommand),
}

#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// Add the hook to the Codex home's hooks.json
    Install(UserArgs),
    /// Exit 0 if the hook is in the Codex home's hooks.json, else 1
    Check(UserArgs),
}

#[derive(clap::Args)]
pub struct ProjectArgs {
    /// The repository [default: the current folder]
    #[arg(long, value_name = "PATH")]
    repo_root: Option<PathBuf>,
    #[command(flatten)]
    hook: Hook,
}

#[derive(clap::Args)]
pub struct UserArgs {
    /// [default: $CODEX_HOME, else ~/.codex]
    #[arg(long, value_name = "PATH")]
    codex_home: Option<PathBuf>,
    #[command(flatten)]
    hook: Hook,
}

#[derive(clap::Args)]
struct Hook {
    /// What Codex runs
    #[arg(long, default_value = "codex-wake-hook")]
    command: String,
}

pub fn run(context: &Context, command: Command) -> Result<Output> {
    let home = |args: &UserArgs| {
        spool::resolve(args.codex_home.as_ref().unwrap_or(&context.places.codex_home))
    };
    match command {
        Command::Install(args) => {
            let (repo, file) = project_file(context, &args)?;
            if !spool::resolve(&file)?.starts_with(&repo) {
                refuse!(
                    "{} is a link that leaves the repository; use `codex-wake hook user install`",
                    shown(&file)
                );
            }
            install("hook", &file, &args.hook.command, &context.places.codex_home)
        }
        Command::User(UserCommand::Install(args)) => {
            let home = home(&args)?;
            install("user hook", &home.join(config::FILE), &args.hook.command, &home)
        }
        Command::Check(args) => check_project(context, &args),
        Command::User(UserCommand::Check(args)) => {
            let home = home(&args)?;
            let user = Installation::find(&home.join(config::FILE), &args.hook.command, &home);
            let output =
                Output::default().field("path", user.path.display()).field("scope", "user");
            let output = describe(output, &user, &args.hook.command, "hook user install");
            with_acks(output, &context.root)
        }
    }
}

fn project_file(context: &Context, args: &ProjectArgs) -> Result<(PathBuf, PathBuf)> {
    let repo = spool::resolve(args.repo_root.as_ref().unwrap_or(&context.cwd))?;
    let file = repo.join(".codex").join(config::FILE);
    Ok((repo, file))
}

fn install(scope: &str, file: &Path, command: &str, codex_home: &Path) -> Result<Output> {
    if command.trim().is_empty() {
        refuse!("the hook's command is empty; leave out --command");
    }
    config::install(file, command)?;
    let trust = Installation::find(file, command, codex_home).trust;
    Ok(Output::default()
        .line(format_args!("installed {scope} config: {}", file.display()))
        .field("command", command)
        .field("note", trust.advice().unwrap_or("Codex trusts this hook")))
}

fn describe(output: Output, it: &Installation, command: &str, install: &str) -> Output {
    let is_installed = it.trust != Trust::NotInstalled;
    let message =
        it.problem.as_deref().unwrap_or(if is_installed { "installed" } else { "missing" });
    let advice = it.trust.advice().map_or_else(
        || (!is_installed).then(|| format!("run `codex-wake {install}`")),
        |it| Some(it.to_owned()),
    );
    output
        .field("exists", it.exists)
        .field("valid_json", it.exists && it.problem.is_none())
        .field("installed", is_installed)
        .field("command", command)
        .field("message", message)
        .field("trust", it.trust.name())
        .answering(is_installed)
        .noting(advice)
}

fn check_project(context: &Context, args: &ProjectArgs) -> Result<Output> {
    let (command, home) = (&args.hook.command, &context.places.codex_home);
    let project = Installation::find(&project_file(context, args)?.1, command, home);
    let user = Installation::find(&home.join(config::FILE), command, home);
    let mut output = Output::default().field("path", project.path.display());
    output = describe(output, &project, command, "hook install");
    let mut scopes = Vec::new();
    for (scope, it) in [("project", &project), ("user", &user)] {
        let is_installed = it.trust != Trust::NotInstalled;
        scopes.extend(is_installed.then_some(scope));
        output = output
            .field(&format!("hook_{scope}_config"), it.path.display())
            .field(&format!("hook_{scope}_config_exists"), it.exists)
            .field(&format!("hook_{scope}_config_installed"), is_installed);
    }
    let is_twice = scopes.len() == 2;
    let overlap = "it runs twice for every prompt, though it adds a wake's note only once; one scope is enough";
    output = output
        .field("hook_installed_scopes", scopes.join(","))
        .field("hook_duplicate_install", is_twice)
        .field("hook_overlap_warning", if is_twice { overlap } else { "" });
    with_acks(output, &context.root)
}

fn with_acks(output: Output, root: &Root) -> Result<Output> {
    let folder = Spool::open(root)?.and_then(|spool| spool.acks().ok());
    let mut acks = Vec::new();
    if let Some(folder) = &folder {
        let ids = folder.names()?.into_iter().filter_map(|name| ack::wake_of(&name));
        acks.extend(ids.filter_map(|id| Ack::read(folder, &id).ok()?));
    }
    let latest = acks.iter().max_by_key(|ack| (ack.submitted_at, &ack.wake_id));
    let of_latest =
        |part: &dyn Fn(&Ack) -> Option<String>| latest.and_then(part).unwrap_or_default();
    let path = |ack: &Ack| Some(shown(&folder.as_ref()?.path().join(ack::file_name(&ack.wake_id))));
    let (loaded, remark) = match latest {
        Some(_) => ("observed_ack", "Codex has run the hook for a wake of this root"),
        None => (
            "unknown_without_ack",
            "the hook has seen no wake of this root yet; wakes arrive without it too",
        ),
    };
    Ok(output
        .field("hook_ack_count", acks.len())
        .field("hook_active_session_loaded", loaded)
        .field("hook_latest_ack_path", of_latest(&path))
        .field("hook_latest_ack_submitted_at", of_latest(&|ack| Some(ack.submitted_at.to_string())))
        .field("hook_latest_ack_wake_id", of_latest(&|ack| Some(ack.wake_id.to_string())))
        .field(
            "hook_latest_ack_session_id",
            of_latest(&|ack| Some(ack.session_id.as_ref()?.to_string())),
        )
        .field("hook_loaded_note", remark))
}
