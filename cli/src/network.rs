//! `codex-wake-network`: the workers of the network side. It is a program of its own so that no
//! process which can reach a pane has TLS or HTTP client code, and an idle daemon maps none.

use std::env;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::ExitCode;

use broker::Fatal;
use broker::launcher::NETWORK_PROGRAM;
use observers::github::Github;
use observers::http::Job;
use observers::net;
use observers::webhook::Port;
use policy::{Role, Surroundings};

use crate::error::refusal;
use crate::worker::{NOT_FOR_PEOPLE, take_on};

pub fn main() -> ExitCode {
    let args: Vec<PathBuf> = env::args_os().skip(1).map(Into::into).collect();
    let role = args.first().and_then(|it| Role::named(it.to_str()?));
    let outcome = match (role, &args[..]) {
        (Some(role), [_, version, place]) => {
            take_on(role, version, |link| work(role, link, &place.to_string_lossy()))
        }
        _ => Err(NOT_FOR_PEOPLE.into()),
    };
    outcome.map_or_else(|error| refusal(NETWORK_PROGRAM, error), |()| ExitCode::SUCCESS)
}

/// `place` is the port to connect to, or the address to listen on.
fn work(role: Role, link: OwnedFd, place: &str) -> Result<(), Fatal> {
    let confine = |port| policy::confine(role, &Surroundings { port, ..Surroundings::default() });
    match role {
        Role::Http | Role::Github => {
            net::prepare()?;
            confine(Some(place.parse()?))?;
            let poll = if role == Role::Http { net::poll::<Job> } else { net::poll::<Github> };
            poll(&link.into())
        }
        Role::Webhook => {
            let port = Port::bind(place.parse()?, link).map_err(|error| {
                format!("it cannot listen on {place}: {error}; choose another --port")
            })?;
            confine(None)?;
            port.serve()
        }
        _ => Err(format!("{role} is not a worker of the network side").into()),
    }
}
