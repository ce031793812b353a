//! `codex-wake-worker`, which only our own programs start. Each role opens what it needs, confines
//! itself, and only then reads its first message.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitCode};
use std::{env, fs};

use broker::launcher::{USAGE, WORKER_PROGRAM};
use broker::service::served_trees;
use broker::starter::{STARTER, STARTER_UNIT, Starter};
use broker::{Fatal, VERSION, inherited_link};
use dispatcher::headless::{self, MINDER, Server};
use dispatcher::turns::Turns;
use dispatcher::{codex, pane, usage};
use ipc::launch::Settings;
use ipc::{BrokerLink, Channel, FromWorker};
use observers::Observer;
use observers::content::Content;
use observers::files::Files;
use observers::polled::Polled;
use observers::process::Processes;
use policy::grants::Grants;
use policy::{Role, Surroundings};
use spool::Places;
use spool::text::{note, shown};

use crate::error::refusal;
use crate::operate::credentials;

pub fn main() -> ExitCode {
    let args: Vec<PathBuf> = env::args_os().skip(1).map(Into::into).collect();
    let outcome =
        match (args.first().and_then(|part| part.to_str()), args.get(1..).unwrap_or_default()) {
            (Some(STARTER_UNIT), registry) => serve_as_unit(registry),
            (Some(MINDER), [stem, codex]) => mind(stem, codex),
            (Some(part), [version, args @ ..])
                if part == STARTER || Role::named(part).is_some() =>
            {
                serve(part, version, args)
            }
            _ => Err("this program is a part of the daemon; run `codex-waked`".into()),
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

fn serve(part: &str, version: &Path, args: &[PathBuf]) -> Result<(), Fatal> {
    policy::begin(part)?;
    let link = inherited_link()?;
    let Some(role) = Role::named(part) else { return starter(args)?.serve_keeper(link) };
    let last_words = BrokerLink::<(), ()>::from(link.try_clone()?);
    if let Err(error) = work(role, version, link, args) {
        // If the broker has ended, that was the error.
        let _ = last_words.send(&FromWorker::Failed(note(&error.to_string())));
    }
    Ok(())
}

fn work(role: Role, version: &Path, link: OwnedFd, args: &[PathBuf]) -> Result<(), Fatal> {
    if version != Path::new(VERSION) {
        return Err(format!(
            "{WORKER_PROGRAM} is version {VERSION}, unlike the daemon; install codex-wake again"
        )
        .into());
    }
    match (role, args) {
        (Role::Files, []) => observe(role, link, Files::new()?),
        (Role::Poll, []) => observe(role, link, Polled::default()),
        (Role::Proc, []) => observe(role, link, Processes::new()?),
        (Role::Content, []) => {
            let keeper = Channel::<(), Settings>::from(link);
            let (settings, _) = keeper.receive_with()?;
            let (observer, grants) = (Content::new()?, Grants::load(&settings.places));
            let folders =
                grants.readable().filter_map(|it| it.ancestors().skip(1).find(|it| it.is_dir()));
            let (trees, granted_folders) =
                (served_trees(&settings), folders.map(Into::into).collect());
            policy::confine(
                role,
                &Surroundings { trees, granted_folders, ..Surroundings::default() },
            )?;
            observers::serve(&OwnedFd::from(keeper).into(), observer)
        }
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
