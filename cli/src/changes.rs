//! Waits for a root's wakes, or a bus, to change.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ipc::Ticket;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use observers::paths::Paths;
use spool::{Root, Status, drop_folder};

use crate::error::Result;

/// For a file system that sends no events.
const POLLING: Duration = Duration::from_secs(1);

pub struct Changes {
    paths: Paths,
    has_events: bool,
    interruptions: Option<SignalFd>,
}

/// From now on, Ctrl-C makes this readable rather than ending the process.
pub fn catch_interruptions() -> Result<SignalFd> {
    let stop = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    stop.thread_block()?;
    Ok(SignalFd::with_flags(&stop, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

impl Changes {
    pub fn new() -> Result<Self> {
        Ok(Self { paths: Paths::new()?, has_events: true, interruptions: None })
    }

    pub fn interruptible() -> Result<Self> {
        Ok(Self { interruptions: Some(catch_interruptions()?), ..Self::new()? })
    }

    pub fn is_interrupted(&self) -> Result<bool> {
        Ok(self.interruptions.as_ref().map(SignalFd::read_signal).transpose()?.flatten().is_some())
    }

    /// To be called before each look.
    pub fn follow<'a>(&mut self, roots: impl IntoIterator<Item = &'a Root>) {
        let folders = roots.into_iter().flat_map(|root| {
            let records = Status::ALL.map(|status| root.path().join(status.folder()));
            records.into_iter().chain([root.tree().join(drop_folder::NAME)])
        });
        self.follow_paths(folders);
    }

    pub fn follow_paths(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.has_events = true;
        for (number, path) in (0..).zip(paths) {
            self.has_events &= self.paths.follow(Ticket(number), &path, true);
        }
    }

    pub fn wait(&mut self, longest: Option<Duration>) -> Result<()> {
        let longest = longest.into_iter().chain((!self.has_events).then_some(POLLING)).min();
        let until = longest.map(|it| Instant::now() + it);
        loop {
            let left = until.map(|at| at.saturating_duration_since(Instant::now()).into());
            let mut fds = self.paths.sources();
            let own = fds.len();
            fds.extend(
                self.interruptions.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)),
            );
            let has_timed_out = ppoll(&mut fds, left, None)? == 0;
            let ready = Vec::from_iter(fds.iter().map(|it| it.any() == Some(true)));
            if has_timed_out
                || ready.get(own) == Some(&true)
                || !self.paths.affected(&ready)?.is_empty()
            {
                return Ok(());
            }
        }
    }
}
