//! `codex-wake-worker`, which only our own programs start. Each role opens what it needs, confines
//! itself, and only then reads its first message.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitCode};
use std::{env, fs};

use broker::launcher::{USAGE, WORKER_PROGRAM, program_of};
use broker::starter::{STARTER, STARTER_UNIT, Starter};
use broker::{Fatal, VERSION, inherited_link};
use dispatcher::headless::{self, MINDER, Server};
use dispatcher::turns::Turns;
use dispatcher::{codex, pane, usage};
use ipc::{BrokerLink, FromWorker};
use observers::Observer;
use observers::files::Files;
use observers::polled::Polled;
use observers::process::Processes;
use policy::{Role, Surroundings};
use spool::Places;
use spool::text::{note, shown};

use crate::error::refusal;
use crate::operate::credentials;

pub(crate) const NOT_FOR_PEOPLE: &str = "this program is a part of the daemon; run `codex-waked`";

pub fn main() -> ExitCode {
    let args: Vec<PathBuf> = env::args_os().skip(1).map(Into::into).collect();
    let outcome =
        match (args.first().and_then(|part| part.to_str()), args.get(1..).unwrap_or_default()) {
            (Some(STARTER_UNIT), registry) => serve_as_unit(registry),
            (Some(MINDER), [stem, codex]) => mind(stem, codex),
            (Some(STARTER), [_version, args @ ..]) => serve_as_child(args),
            (Some(part), [version, args @ ..]) => match Role::named(part) {
                Some(role) => take_on(role, version, |link| work(role, link, args)),
                None => Err(NOT_FOR_PEOPLE.into()),
            },
            _ => Err(NOT_FOR_PEOPLE.into()),
        };
    outcome.map_or_else(|error| refusal(WORKER_PROGRAM, error), |()| ExitCode::SUCCESS)
}

fn serve_as_unit(registry: &[PathBuf]) -> Result<(), Fatal> {
    policy::name_process(STARTER)?;
    starter(registry)?.serve_socket(&inherited_link()?)
}

fn mind(stem: &Path, codex: &Path) -> Result<(), Fatal> {
    policy::shed_descriptors()?;
    policy::name_process(MINDER)?;
    headless::mind(&Server::at(stem.to_owned()), codex)
}

/// Its arguments are the registry's folder, if that is given, and then any trees.
fn starter(args: &[PathBuf]) -> Result<Starter, Fatal> {
    fn start(codex: &Path, home: &Path, places: &Places) -> Result<Child, Fatal> {
        let mut minder = Server::of(home, places).minder(Path::new("/proc/self/exe"), codex, home);
        Ok(minder.envs(credentials::load(places)).spawn()?)
    }
    let mut places = Places::from_env()?;
    places.registry = args.first().cloned().unwrap_or(places.registry);
    Ok(Starter { places, trees: args.get(1..).unwrap_or_default().to_vec(), start })
}

fn serve_as_child(args: &[PathBuf]) -> Result<(), Fatal> {
    policy::begin(STARTER)?;
    starter(args)?.serve_keeper(inherited_link()?)
}

/// A worker's life. Why it ends goes to the broker.
pub(crate) fn take_on(
    role: Role,
    version: &Path,
    work: impl FnOnce(OwnedFd) -> Result<(), Fatal>,
) -> Result<(), Fatal> {
    policy::begin(role.profile().name)?;
    let link = inherited_link()?;
    let last_words = BrokerLink::<(), ()>::from(link.try_clone()?);
    let outcome = match version == Path::new(VERSION) {
        true => work(link),
        false => Err(format!(
            "{} is version {VERSION}, unlike the daemon; install codex-wake again",
            program_of(role)
        )
        .into()),
    };
    if let Err(error) = outcome {
        // If the broker has ended, that was the error.
        let _ = last_words.send(&FromWorker::Failed(note(&error.to_string())));
    }
    Ok(())
}

fn work(role: Role, link: OwnedFd, args: &[PathBuf]) -> Result<(), Fatal> {
    match (role, args) {
        (Role::Files, []) => observe(role, link, Files::new()?),
        (Role::Poll, []) => observe(role, link, Polled::default()),
        (Role::Proc, []) => observe(role, link, Processes::new()?),
        (Role::Turns, [home]) => observe_in(role, home, link, Turns::new(home.clone())?),
        (Role::Turns, [home, kind]) if kind == Path::new(USAGE) => {
            observe_in(role, home, link, usage::Watch::new(home)?)
        }
        (Role::Codex, [home]) => {
            let socket = Places::control_socket(home);
            let stream =
                codex::connect(&socket).map_err(|error| format!("{}: {error}", shown(&socket)))?;
            confine_in(role, home, None)?;
            codex::serve(&link.into(), codex::Connection::open(stream, None)?, false)
        }
        (Role::Codex, [home, stem]) => {
            let server = Server::at(stem.clone());
            let (_lease, stream) = (server.lease()?, server.connect_when_up()?);
            confine_in(role, home, None)?;
            codex::serve(&link.into(), codex::Connection::open(stream, None)?, true)
        }
        (Role::Pane, [home, tmux @ ..]) => {
            let tmux = tmux.first().cloned();
            confine_in(role, home, tmux.clone())?;
            pane::serve(
                &link.into(),
                pane::Typist { codex_home: home.clone(), tmux, last_paste: HashMap::new() },
            )
        }
        _ => Err(format!("{role} is not a worker").into()),
    }
}

fn observe(role: Role, link: OwnedFd, observer: impl Observer) -> Result<(), Fatal> {
    policy::confine(role, &Surroundings::default())?;
    observers::serve(&link.into(), observer)
}

fn observe_in(
    role: Role,
    codex_home: &Path,
    link: OwnedFd,
    observer: impl Observer,
) -> Result<(), Fatal> {
    confine_in(role, codex_home, None)?;
    observers::serve(&link.into(), observer)
}

fn confine_in(role: Role, codex_home: &Path, tmux: Option<PathBuf>) -> Result<(), Fatal> {
    // Codex makes these when it first needs them, but Landlock can only name a folder that exists.
    for folder in
        [codex_home.to_owned(), Places::rollouts(codex_home), Places::writer_locks(codex_home)]
    {
        let _ = fs::create_dir(folder);
    }
    let libraries = if tmux.is_some() { Surroundings::own_libraries()? } else { Vec::new() };
    let codex_home = Some(codex_home.to_owned());
    policy::confine(
        role,
        &Surroundings { codex_home, tmux, libraries, ..Surroundings::default() },
    )?;
    Ok(())
}
