//! `codex-waked`: the keeper when a person starts it, and the broker or the network launcher when
//! the keeper does.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use broker::keeper::DAEMON_PROGRAM;
use broker::{Fatal, VERSION};
use clap::Parser;
use ipc::launch::Settings;
use policy::Role;
use spool::{Places, ProcessIdentity, Root};

use crate::duration;
use crate::error::refusal;

/// Waits for the wakes of one root, and resumes their threads
#[derive(Parser)]
#[command(name = DAEMON_PROGRAM, version, infer_long_args = true)]
pub struct Args {
    /// The spool [default: the nearest monitored .codex/wake at or above here, else ./.codex/wake]
    #[arg(long, value_name = "PATH")]
    wake_root: Option<PathBuf>,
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
        _ => settings(Args::parse()).and_then(broker::keeper::run),
    };
    outcome.unwrap_or_else(|error| refusal(DAEMON_PROGRAM, error))
}

fn settings(args: Args) -> Result<Settings, Fatal> {
    let places = Places::from_env()?;
    let root = match args.wake_root {
        Some(path) => Root::at(&path)?,
        None => {
            let cwd = env::current_dir()?;
            Root::nearest_monitored(&cwd, &places).map_or_else(|| Root::in_tree(&cwd), Ok)?
        }
    };
    Ok(Settings {
        root,
        places,
        once: args.once,
        dispatch: !args.no_dispatch,
        most_headless: args.max_headless.get(),
        poll_interval: args.interval,
        ack_timeout: args.ack_timeout,
        keeper: ProcessIdentity::of(nix::unistd::getpid().as_raw())?
            .ok_or("/proc does not show this process; mount it")?,
    })
}
