//! `hook install|check`, for a repository or for the user.

use std::path::{Path, PathBuf};

use serde::Serialize;
use spool::ack::{self, Ack};
use spool::text::shown;
use spool::{Root, Spool};

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::hook::config::{self, Installation};
use crate::hook::trust::Trust;
use crate::output::Output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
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
#[command(defer = true)]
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
            let file = HookFile::new(&user, Some("user"), &args.hook.command);
            Ok(describe(&file, &user, "hook user install")
                .fields_of("hook_", &AckReport::read(&context.root)?))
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

#[derive(Serialize)]
pub struct HookFile<'a> {
    path: &'a Path,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<&'a str>,
    pub exists: bool,
    pub valid_json: bool,
    pub installed: bool,
    command: &'a str,
    message: &'a str,
    trust: &'static str,
}

impl<'a> HookFile<'a> {
    pub fn new(it: &'a Installation, scope: Option<&'a str>, command: &'a str) -> Self {
        let installed = it.trust != Trust::NotInstalled;
        Self {
            path: &it.path,
            scope,
            exists: it.exists,
            valid_json: it.exists && it.problem.is_none(),
            installed,
            command,
            message: it.problem.as_deref().unwrap_or(if installed {
                "installed"
            } else {
                "missing"
            }),
            trust: it.trust.word(),
        }
    }
}

#[derive(Serialize)]
pub struct Scopes<'a> {
    user_config: &'a Path,
    user_config_exists: bool,
    user_config_installed: bool,
    pub installed_scopes: Vec<&'static str>,
    pub duplicate_install: bool,
    pub overlap_warning: &'static str,
}

impl<'a> Scopes<'a> {
    pub fn new(project: &Installation, user: &'a Installation) -> Self {
        let scopes = [("project", project), ("user", user)].into_iter();
        let installed_scopes: Vec<_> =
            scopes.filter(|(_, it)| it.trust != Trust::NotInstalled).map(|it| it.0).collect();
        let duplicate_install = installed_scopes.len() > 1;
        let overlap = "it runs twice for every prompt, though it adds a wake's note only once; one scope is enough";
        Self {
            user_config: &user.path,
            user_config_exists: user.exists,
            user_config_installed: user.trust != Trust::NotInstalled,
            installed_scopes,
            duplicate_install,
            overlap_warning: if duplicate_install { overlap } else { "" },
        }
    }
}

#[derive(Default, Serialize)]
pub struct AckReport {
    ack_count: usize,
    active_session_loaded: &'static str,
    latest_ack_path: String,
    latest_ack_submitted_at: String,
    latest_ack_wake_id: String,
    latest_ack_session_id: String,
    loaded_note: &'static str,
}

impl AckReport {
    pub fn read(root: &Root) -> Result<Self> {
        let folder = Spool::open(root)?.and_then(|spool| spool.acks().ok());
        let mut acks = Vec::new();
        if let Some(folder) = &folder {
            let ids = folder.names()?.into_iter().filter_map(|name| ack::wake_of(&name));
            acks.extend(ids.filter_map(|id| Ack::read(folder, &id).ok()?));
        }
        let latest = acks.iter().max_by_key(|ack| (ack.submitted_at, &ack.wake_id));
        let of_latest =
            |part: &dyn Fn(&Ack) -> Option<String>| latest.and_then(part).unwrap_or_default();
        let (active_session_loaded, loaded_note) = match latest {
            Some(_) => ("observed_ack", "Codex has run the hook for a wake of this root"),
            None => (
                "unknown_without_ack",
                "the hook has seen no wake of this root yet; wakes arrive without it too",
            ),
        };
        Ok(Self {
            ack_count: acks.len(),
            active_session_loaded,
            latest_ack_path: of_latest(&|ack| {
                Some(shown(&folder.as_ref()?.path().join(ack::file_name(&ack.wake_id))))
            }),
            latest_ack_submitted_at: of_latest(&|ack| Some(ack.submitted_at.to_string())),
            latest_ack_wake_id: of_latest(&|ack| Some(ack.wake_id.to_string())),
            latest_ack_session_id: of_latest(&|ack| Some(ack.session_id.as_ref()?.to_string())),
            loaded_note,
        })
    }
}

fn describe(file: &HookFile, it: &Installation, install: &str) -> Output {
    let advice = if file.installed {
        it.trust.advice().map(str::to_owned)
    } else {
        Some(format!("run `codex-wake {install}`"))
    };
    Output::report(file, false).answering(file.installed).noting(advice)
}

fn check_project(context: &Context, args: &ProjectArgs) -> Result<Output> {
    let (command, home) = (&args.hook.command, &context.places.codex_home);
    let project = Installation::find(&project_file(context, args)?.1, command, home);
    let user = Installation::find(&home.join(config::FILE), command, home);
    let file = HookFile::new(&project, None, command);
    Ok(describe(&file, &project, "hook install")
        .field("hook_project_config", project.path.display())
        .field("hook_project_config_exists", file.exists)
        .field("hook_project_config_installed", file.installed)
        .fields_of("hook_", &Scopes::new(&project, &user))
        .fields_of("hook_", &AckReport::read(&context.root)?))
}
