//! The CLI's way to a Codex thread: the shared daemon if it runs, else an app-server of our own.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use broker::launcher::WORKER_PROGRAM;
use dispatcher::codex::{self, Client, Reply, Rpc};
use dispatcher::headless::{Lease, Server};
use dispatcher::owner::Owners;
use spool::{Places, ThreadId};

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::operate::sibling;

const PATIENCE: Duration = Duration::from_secs(90);

pub struct AppServer {
    client: Client,
    /// Held if the server is our own.
    lease: Option<Lease>,
}

impl AppServer {
    /// If `thread` is running in our own server, that is the one to talk to.
    pub fn reach(
        context: &Context,
        home: &Path,
        program: Option<&Path>,
        thread: Option<&ThreadId>,
    ) -> Result<Self> {
        let own = Server::of(home, &context.places);
        let shared = match codex::connect(&Places::control_socket(home)) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                refuse!(
                    "Codex's sandbox allows no connection to Codex; run this with escalated permissions, or from a shell"
                )
            }
            result => result.ok(),
        };
        let own_pid = codex::connect(&own.socket()).ok().and_then(|it| codex::peer_pid(&it));
        let is_in_own =
            own_pid.is_some() && thread.and_then(|it| Owners::read(home).of(it)) == own_pid;
        if let Some(stream) = shared.filter(|_| !is_in_own) {
            return Ok(Self { client: Client::open(stream, PATIENCE)?, lease: None });
        }

        let lease = own
            .lease()
            .map_err(|error| format!("{error}; this needs a caller outside Codex's sandbox"))?;
        let stream = match codex::connect(&own.socket()) {
            Ok(stream) => stream,
            Err(_) => {
                let codex = (context.writable().find_codex(program)).map_err(|problem| {
                    format!("Codex cannot be started: {problem}; name it with --codex-path")
                })?;
                // It is detached, and ends by itself.
                drop(own.minder(&sibling(WORKER_PROGRAM)?, &codex, home).spawn()?);
                own.connect_when_up()?
            }
        };
        Ok(Self { client: Client::open(stream, PATIENCE)?, lease: Some(lease) })
    }

    pub fn is_headless(&self) -> bool {
        self.lease.is_some()
    }

    /// The outer error is the connection's.
    pub fn try_run<T>(&mut self, calls: impl AsyncFnOnce(&Rpc) -> Reply<T>) -> Result<Reply<T>> {
        self.client.run(calls)
    }

    pub fn run<T>(&mut self, calls: impl AsyncFnOnce(&Rpc) -> Reply<T>) -> Result<T> {
        self.try_run(calls)?.map_err(|refusal| {
            let advice =
                if refusal.is_for_good() { "; see `codex-wake app candidates`" } else { "" };
            format!("Codex refused: {}{advice}", spool::text::note(&refusal.message)).into()
        })
    }

    pub fn pause(&mut self, time: Duration) -> Result<()> {
        self.client.idle_for(time)
    }
}
