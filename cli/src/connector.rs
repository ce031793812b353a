//! `codex-wake-connector`: the workers that need a regex engine, D-Bus, HTTP, TLS or SQLite. It is a program of
//! its own so that no dispatcher of Codex has that code, and an idle daemon maps none of it.

use std::env;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use broker::Fatal;
use broker::launcher::CONNECTOR_PROGRAM;
use broker::service::served_trees;
use ipc::Channel;
use ipc::launch::Settings;
use mailbox::layout::worker_files;
use observers::content::Content;
use observers::dbus::Units;
use observers::github::Github;
use observers::http::Job;
use observers::mail::{Notifier, Receipts};
use observers::secrets::Helper;
use observers::webhook::Port;
use observers::{Observer, net};
use policy::grants::Grants;
use policy::{Role, Surroundings};
use spool::text::shown;

use crate::error::refusal;
use crate::worker::{NOT_FOR_PEOPLE, take_on};

pub fn main() -> ExitCode {
    let args: Vec<PathBuf> = env::args_os().skip(1).map(Into::into).collect();
    let role = args.first().and_then(|it| Role::named(it.to_str()?));
    let outcome = match (role, &args[..]) {
        (Some(role), [_, version, args @ ..]) => {
            take_on(role, version, |link| work(role, link, args))
        }
        _ => Err(NOT_FOR_PEOPLE.into()),
    };
    outcome.map_or_else(|error| refusal(CONNECTOR_PROGRAM, error), |()| ExitCode::SUCCESS)
}

fn work(role: Role, link: OwnedFd, args: &[PathBuf]) -> Result<(), Fatal> {
    let nothing = Surroundings::default();
    match (role, args) {
        (Role::Content, []) => read_content(link),
        (Role::Dbus, [bus]) => observe(role, &nothing, link, Units::new(connect(bus)?)?),
        (Role::Secret, [shared, own @ ..]) => {
            let shared = Some(shared.clone()).filter(|it| it.is_absolute());
            let own = Vec::from_iter(
                own.as_chunks().0.iter().map(|[name, file]| (shown(name), file.clone())),
            );
            let secrets = shared.iter().chain(own.iter().map(|it| &it.1)).cloned().collect();
            observe(role, &Surroundings { secrets, ..nothing }, link, Helper::Files { shared, own })
        }
        (Role::Mailbox, [bus, pairs @ ..]) => {
            let pairs = Vec::from_iter(
                pairs.as_chunks().0.iter().map(|[root, file]| (root.clone(), file.clone())),
            );
            let (store, authorities) =
                (worker_files(bus), pairs.iter().map(|it| it.1.clone()).collect());
            let receipts = Receipts::new(bus, pairs)?;
            observe(role, &Surroundings { store, authorities, ..nothing }, link, receipts)
        }
        (Role::Notifier, [bus]) => {
            let (notifier, store) = (Notifier::new(bus)?, worker_files(bus));
            observe(role, &Surroundings { store, ..nothing }, link, notifier)
        }
        (Role::Gh, args) => {
            let [program, config, bus, host] = <&[_; 4]>::try_from(args)?.clone();
            let surroundings = Surroundings {
                gh: Some(program.clone()),
                gh_config: Some(config.clone()),
                bus: Some(bus.clone()),
                libraries: Surroundings::own_libraries()?,
                ..nothing
            };
            observe(role, &surroundings, link, Helper::Gh { program, config, bus, host })
        }
        (Role::Http | Role::Github | Role::Openclaw, [port]) => {
            policy::confine(role, &Surroundings { port: Some(shown(port).parse()?), ..nothing })?;
            match role {
                Role::Http => net::poll::<Job>(&link.into()),
                Role::Github => net::poll::<Github>(&link.into()),
                _ => dispatcher::openclaw::serve(&link.into()),
            }
        }
        (Role::Webhook, [address]) => {
            let address = shown(address).parse()?;
            let port = Port::bind(address, link).map_err(|error| {
                format!("it cannot listen on {address}: {error}; choose another --port")
            })?;
            policy::confine(role, &nothing)?;
            port.serve()
        }
        _ => Err(format!("{role} is not a worker of this program").into()),
    }
}

fn observe(
    role: Role,
    surroundings: &Surroundings,
    link: OwnedFd,
    observer: impl Observer,
) -> Result<(), Fatal> {
    policy::confine(role, surroundings)?;
    observers::serve(&link.into(), observer)
}

fn read_content(link: OwnedFd) -> Result<(), Fatal> {
    let keeper = Channel::<(), Settings>::from(link);
    let (settings, _) = keeper.receive_with()?;
    let grants = Grants::load(&settings.places);
    let folders = grants.readable().filter_map(|it| it.ancestors().skip(1).find(|it| it.is_dir()));
    let (trees, granted_folders) = (served_trees(&settings), folders.map(Into::into).collect());
    let surroundings = Surroundings { trees, granted_folders, ..Surroundings::default() };
    observe(Role::Content, &surroundings, keeper.into(), Content::new()?)
}

fn connect(bus: &Path) -> Result<UnixStream, String> {
    UnixStream::connect(bus).map_err(|error| {
        format!("there is no session bus at {}: {error}; it needs `systemd --user` and the package dbus-user-session", shown(bus))
    })
}
