//! `codex-waked`: the keeper when a person starts it, and the broker or the network launcher when
//! the keeper does.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use broker::VERSION;
use broker::keeper::DAEMON_PROGRAM;
use clap::Parser;
use dispatcher::owner::Process;
use ipc::launch::Settings;
use mailbox::authority::Authority;
use policy::Role;
use spool::{Places, ProcessIdentity, Root, digest, random_hex};

use crate::context::{require_person, usual_root};
use crate::duration;
use crate::error::{Result, refusal};
use crate::mail::{buses, receipts};
use crate::operate::launch::{self, Claim, Launch};
use crate::operate::units::text;

/// Waits for the wakes of a root, and resumes their threads
#[derive(Parser)]
#[command(name = DAEMON_PROGRAM, version, infer_long_args = true)]
pub struct Args {
    /// The spool [default: the nearest monitored .codex/wake at or above here, else ./.codex/wake]
    #[arg(long, value_name = "PATH")]
    wake_root: Option<PathBuf>,
    /// Serve every enrolled root instead, as `codex-wake supervisor run` does
    #[arg(long, conflicts_with = "wake_root")]
    supervise: bool,
    /// Deal with what is due now, print a summary and exit
    #[arg(long)]
    once: bool,
    /// Leave wakes in firing/ and never contact Codex
    #[arg(long)]
    no_dispatch: bool,
    /// How often to look at paths that send no events (NFS, 9p, FUSE)
    #[arg(long, default_value = "5", value_name = "SECONDS", value_parser = duration::seconds)]
    interval: Duration,
    /// How long an unacknowledged attempt must stay absent before it is repeated [default: the record's, 30]
    #[arg(long, value_name = "SECONDS", value_parser = duration::seconds)]
    ack_timeout: Option<Duration>,
    /// How many threads may run at once in an app-server of our own
    #[arg(long, default_value = "4", value_name = "COUNT")]
    max_headless: NonZeroUsize,
    /// Let this process claim the daemon; its token is printed as `owner_token=...`
    #[arg(long, value_name = "PID", conflicts_with = "once")]
    owner_pid: Option<i32>,
    /// Grant this file's receipts to its wake root, until `codex-wake grants revoke`
    #[arg(long, value_name = "FILE")]
    a2a_receipt_authority: Option<PathBuf>,
    #[command(flatten)]
    folders: Folders,
    #[command(flatten)]
    in_unit: InUnit,
    /// Leave the terminal's session
    #[arg(long, hide = true)]
    detached: bool,
}

#[derive(Default, clap::Args)]
pub struct Folders {
    /// The supervisor's list of roots [default: ~/.config/codex-wake/roots.d]
    #[arg(long, global = true, value_name = "DIR")]
    registry_dir: Option<PathBuf>,
    /// Health files go to `monitors` beside it [default: ~/.local/state/codex-wake/supervisor]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct InUnit {
    /// The systemd unit that runs this
    #[arg(long, value_name = "NAME", hide = true)]
    unit: Option<String>,
    /// Where a unit listens that starts headless Codexes
    #[arg(long, value_name = "PATH", hide = true)]
    starter_socket: Option<String>,
}

fn pairs<const N: usize>(flags: [(&str, Option<String>); N]) -> Vec<String> {
    flags
        .into_iter()
        .filter_map(|(flag, value)| Some([flag.to_owned(), value?]))
        .flatten()
        .collect()
}

impl Folders {
    pub fn places(&self) -> Result<Places> {
        let mut places = Places::from_env()?;
        if let Some(folder) = &self.registry_dir {
            places.registry = spool::resolve(folder)?;
        }
        if let Some(folder) = &self.state_dir {
            places.state =
                spool::resolve(folder)?.parent().ok_or("--state-dir cannot be /")?.to_owned();
        }
        Ok(places)
    }

    pub fn flags(&self) -> Result<Vec<String>> {
        let spelled =
            |path: &Option<PathBuf>| path.as_ref().map(|it| text(&spool::resolve(it)?)).transpose();
        Ok(pairs([
            ("--registry-dir", spelled(&self.registry_dir)?),
            ("--state-dir", spelled(&self.state_dir)?),
        ]))
    }
}

impl InUnit {
    pub fn flags(&self) -> Vec<String> {
        pairs([("--unit", self.unit.clone()), ("--starter-socket", self.starter_socket.clone())])
    }
}

pub fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let role = match Vec::from_iter(env::args_os().skip(1)).as_slice() {
        [role, version] if version == VERSION => role.to_str().and_then(Role::named),
        _ => None,
    };
    let outcome = match role {
        Some(Role::Broker) => broker::service::run(),
        Some(Role::NetworkLauncher) => {
            broker::launcher::run_network_side().map(|()| ExitCode::SUCCESS)
        }
        _ => keep(Args::parse()),
    };
    outcome.unwrap_or_else(|error| refusal(DAEMON_PROGRAM, error))
}

fn keep(args: Args) -> Result<ExitCode> {
    policy::shed_descriptors()?;
    if args.detached {
        nix::unistd::setsid()?;
    }
    let places = args.folders.places()?;
    let root = match &args.wake_root {
        _ if args.supervise => None,
        Some(path) => Some(Root::at(path)?),
        None => {
            let cwd = env::current_dir()?;
            Some(usual_root(&cwd, &places).map_or_else(|| Root::in_tree(&cwd), Ok)?)
        }
    };
    // All other wakes are served whatever is wrong with it.
    if let Some(Err(error)) =
        args.a2a_receipt_authority.as_ref().map(|it| grant_receipts(it, root.as_ref(), &places))
    {
        crate::error::tell(DAEMON_PROGRAM, error);
    }
    let settings = Settings {
        root,
        generation: random_hex::<8>()?,
        places,
        once: args.once,
        dispatch: !args.no_dispatch,
        most_headless: args.max_headless.get(),
        poll_interval: args.interval,
        ack_timeout: args.ack_timeout,
        keeper: ProcessIdentity::of(nix::unistd::getpid().as_raw())?
            .ok_or("/proc does not show this process; mount it")?,
    };
    if !args.once {
        match record_launch(&args, &settings) {
            // On a full disk, waiting for wakes matters more than being repairable.
            Err(error) if args.owner_pid.is_none() => crate::error::tell(DAEMON_PROGRAM, error),
            result => result?,
        }
    }
    // A daemon keeps no folder busy.
    env::set_current_dir("/")?;
    broker::keeper::run(settings, args.in_unit.starter_socket.map(Into::into))
}

fn grant_receipts(file: &Path, root: Option<&Root>, places: &Places) -> Result<()> {
    require_person("grant receipts")?;
    let file = buses::absolute(file)?;
    let authority = Authority::read(&file)?;
    root.map(|it| authority.check_root(it.path())).transpose()?;
    receipts::grant(&authority, &file, places)
}

fn record_launch(args: &Args, settings: &Settings) -> Result<()> {
    let mut arguments = pairs([
        ("--wake-root", settings.root.as_ref().map(|it| text(it.path())).transpose()?),
        ("--interval", Some(duration::spell(args.interval))),
        ("--ack-timeout", args.ack_timeout.map(duration::spell)),
        ("--max-headless", Some(args.max_headless.to_string())),
    ]);
    let switches = [("--supervise", args.supervise), ("--no-dispatch", args.no_dispatch)];
    arguments.extend(
        switches
            .into_iter()
            .filter(|it| it.1)
            .map(|it| it.0.to_owned())
            .chain(args.folders.flags()?),
    );
    let token = random_hex::<16>()?;
    let claim = |pid| -> Result<_> {
        let owner = ProcessIdentity::of(pid)?
            .ok_or_else(|| format!("no process {pid} is running to own the daemon"))?;
        Ok(Claim { owner, token_sha256: digest(&token) })
    };
    let launch = Launch {
        generation: settings.generation.clone(),
        keeper: settings.keeper.clone(),
        program: env::current_exe()?,
        program_file: launch::file_identity("/proc/self/exe".as_ref()).unwrap_or_default(),
        arguments,
        environment: launch::present_environment(),
        unit: args.in_unit.unit.clone(),
        has_terminal: Process::of(settings.keeper.pid).is_some_and(|it| it.terminal().is_some()),
        claim: args.owner_pid.map(claim).transpose()?,
        is_retired: false,
    };
    Launch::prune(&settings.places);
    launch.save(&settings.places)?;
    if launch.claim.is_some() {
        writeln!(io::stdout(), "owner_token={token}")?;
    }
    Ok(())
}
