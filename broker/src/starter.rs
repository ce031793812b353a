//! The one part of the daemon that is not confined. A headless Codex is the user's agent, so it
//! must not inherit our sandbox, and something outside that sandbox has to start it: a child that
//! the keeper forks before it confines itself, or under systemd a unit with a fixed command.
//!
//! All that can be asked of the starter is an [`Entry`]: two grant numbers at most. The program, the
//! Codex home and the environment are the operator's.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::thread::{self, JoinHandle};

use ipc::Channel;
use ipc::launch::{Entry, Launched, StarterLink};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, accept4, connect, socket};
use policy::grants::Grants;
use policy::programs::Writable;
use spool::Places;
use spool::text::shown;

use crate::Fatal;

/// The worker program's first argument, as the keeper's child and as a unit.
pub const STARTER: &str = "starter";
pub const STARTER_UNIT: &str = "starter-unit";

/// The keeper's way to the starter.
pub enum Line {
    Child(StarterLink),
    Unit(PathBuf),
}

impl Line {
    pub fn ask(&self, entry: Entry) -> Result<(), Fatal> {
        let ask = |link: &StarterLink| link.send(&entry).and_then(|()| link.receive_with());
        let reply = match self {
            Self::Child(link) => {
                ask(link).map_err(|_| "the starter has been killed; restart the daemon")?
            }
            Self::Unit(path) => {
                let dial = || {
                    let link = socket(
                        AddressFamily::Unix,
                        SockType::SeqPacket,
                        SockFlag::SOCK_CLOEXEC,
                        None,
                    )?;
                    connect(link.as_raw_fd(), &UnixAddr::new(path)?)?;
                    ask(&link.into())
                };
                dial().map_err(|error| {
                    format!(
                        "{}: {error}; see `systemctl --user status codex-wake-headless.socket`",
                        shown(path)
                    )
                })?
            }
        };
        Ok(reply.0?)
    }
}

pub struct Starter {
    pub places: Places,
    /// Where an agent can write, besides the trees that have been served before.
    pub trees: Vec<PathBuf>,
    /// Gets a program and a Codex home.
    pub start: fn(&Path, &Path, &Places) -> Result<Child, Fatal>,
}

impl Starter {
    /// Ends with the keeper.
    pub fn serve_keeper(&self, link: OwnedFd) -> Result<(), Fatal> {
        let keeper = link.into();
        loop {
            self.answer(&keeper)?;
        }
    }

    /// Ends when all that it has started has, since systemd then clears out the unit.
    pub fn serve_socket(&self, listener: &OwnedFd) -> Result<(), Fatal> {
        let mut waiters = Vec::new();
        loop {
            if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], 2000u16)? > 0 {
                let keeper = accept4(listener, SockFlag::SOCK_CLOEXEC)?.into();
                waiters.extend(self.answer(&keeper).ok().flatten());
                continue;
            }
            waiters.retain(|waiter| !waiter.is_finished());
            if waiters.is_empty() {
                return Ok(());
            }
        }
    }

    fn answer(&self, keeper: &Channel<Launched, Entry>) -> ipc::Result<Option<JoinHandle<()>>> {
        let (entry, _) = keeper.receive_with()?;
        let started = self.launch(entry).map_err(|error| error.to_string());
        let reply = started.as_ref().map(drop).map_err(Clone::clone);
        let waiter = started.ok().map(|mut child| thread::spawn(move || drop(child.wait())));
        // What has been started must be waited for, even if the keeper has just ended.
        let _ = keeper.send(&reply);
        Ok(waiter)
    }

    fn launch(&self, entry: Entry) -> Result<Child, Fatal> {
        let grants = Grants::load(&self.places);
        let home =
            grants.codex_home(entry.home, &self.places).ok_or("that Codex home is not granted")?;
        let chosen =
            entry.program.map(|id| grants.program(id).ok_or("that program is not granted"));
        let program =
            Writable::known(&self.places, self.trees.clone()).find_codex(chosen.transpose()?)?;
        (self.start)(&program, home, &self.places)
    }
}
