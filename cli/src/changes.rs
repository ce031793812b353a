//! Waits for a root's wakes to change.

use std::time::{Duration, Instant};

use ipc::Ticket;
use nix::poll::ppoll;
use observers::paths::Paths;
use spool::{Root, Status, drop_folder};

use crate::error::Result;

/// For a file system that sends no events.
const POLLING: Duration = Duration::from_secs(1);

pub struct Changes {
    paths: Paths,
    has_events: bool,
}

impl Changes {
    pub fn new() -> Result<Self> {
        Ok(Self { paths: Paths::new()?, has_events: true })
    }

    /// To be called before each look.
    pub fn follow<'a>(&mut self, roots: impl IntoIterator<Item = &'a Root>) {
        let folders = roots.into_iter().flat_map(|root| {
            let records = Status::ALL.map(|status| root.path().join(status.folder()));
            records.into_iter().chain([root.tree().join(drop_folder::NAME)])
        });
        self.has_events = true;
        for (number, folder) in (0..).zip(folders) {
            self.has_events &= self.paths.follow(Ticket(number), &folder, true);
        }
    }

    pub fn wait(&mut self, longest: Option<Duration>) -> Result<()> {
        let longest = longest.into_iter().chain((!self.has_events).then_some(POLLING)).min();
        let until = longest.map(|it| Instant::now() + it);
        loop {
            let left = until.map(|at| at.saturating_duration_since(Instant::now()).into());
            let mut fds = self.paths.sources();
            let has_timed_out = ppoll(&mut fds, left, None)? == 0;
            let ready = Vec::from_iter(fds.iter().map(|it| it.any() == Some(true)));
            if has_timed_out || !self.paths.affected(&ready)?.is_empty() {
                return Ok(());
            }
        }
    }
}
