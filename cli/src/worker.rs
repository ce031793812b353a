//! `codex-wake-worker`, which only a launcher starts. Each role opens what it needs, confines
//! itself, and only then reads its first message.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use broker::launcher::WORKER_PROGRAM;
use broker::{Fatal, VERSION, inherited_link};
use dispatcher::codex;
use ipc::{BrokerLink, FromWorker};
use observers::Observer;
use observers::files::Files;
use observers::polled::Polled;
use observers::process::Processes;
use policy::{Role, Surroundings};
use spool::Places;
use spool::text::{note, shown};

use crate::error::refusal;

pub fn main() -> ExitCode {
    let mut args = env::args_os().skip(1);
    let Some(role) = args.next().and_then(|name| Role::named(name.to_str()?)) else {
        return refusal(WORKER_PROGRAM, "this program is a part of the daemon; run `codex-waked`");
    };
    let Ok(link) = policy::begin(role).map_err(Fatal::from).and_then(|()| Ok(inherited_link()?))
    else {
        return ExitCode::FAILURE;
    };
    let Ok(last_words) = link.try_clone().map(BrokerLink::<(), ()>::from) else {
        return ExitCode::FAILURE;
    };
    if let Err(error) = work(role, link, args) {
        // If the broker has ended, that was the error.
        let _ = last_words.send(&FromWorker::Failed(note(&error.to_string())));
    }
    ExitCode::FAILURE
}

fn work(role: Role, link: OwnedFd, mut args: impl Iterator<Item = OsString>) -> Result<(), Fatal> {
    if args.next().is_none_or(|version| version != VERSION) {
        return Err(format!(
            "{WORKER_PROGRAM} is version {VERSION}, unlike the daemon; install codex-wake again"
        )
        .into());
    }
    match (role, args.next()) {
        (Role::Files, _) => observe(role, link, Files::new()?),
        (Role::Poll, _) => observe(role, link, Polled::default()),
        (Role::Proc, _) => observe(role, link, Processes::new()?),
        (Role::Codex, Some(home)) => dispatch_to_codex(link, home.as_ref()),
        _ => Err(format!("{role} is not a worker").into()),
    }
}

fn observe(role: Role, link: OwnedFd, observer: impl Observer) -> Result<(), Fatal> {
    policy::confine(role, &Surroundings::default())?;
    observers::serve(&link.into(), observer)
}

fn dispatch_to_codex(link: OwnedFd, home: &Path) -> Result<(), Fatal> {
    let socket = Places::control_socket(home);
    let stream = codex::connect(&socket).map_err(|error| format!("{}: {error}", shown(&socket)))?;
    // Codex makes this folder at its first turn, but Landlock can only name one that exists.
    let rollouts = home.join("sessions");
    let _ = fs::create_dir(&rollouts);
    let surroundings = Surroundings { rollouts: Some(rollouts), ..Surroundings::default() };
    policy::confine(Role::Codex, &surroundings)?;
    codex::serve(&link.into(), codex::Connection::open(stream)?)
}
