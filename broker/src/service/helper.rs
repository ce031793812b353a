//! A worker that is asked once for secrets. The broker passes them on and keeps no copy.

use std::time::Instant;

use ipc::launch::Worker;
use ipc::source::Secrets;
use nix::poll::PollFd;

use super::link::{Heard, Launchers, Link};

pub struct Helper(Link<(), Secrets, ()>);

impl Helper {
    pub fn new(worker: Worker) -> Self {
        let mut link = Link::new(worker);
        link.start((), ());
        Self(link)
    }

    /// `None` until it has answered or failed. It has then been ended.
    pub fn fetch(&mut self, launchers: &Launchers) -> Option<Secrets> {
        self.0.flush(launchers, false);
        let secrets = match self.0.hear()? {
            Heard::Report(_, (), secrets) => secrets,
            Heard::Lost(_) => Err(self.0.problem.clone().unwrap_or_default()),
        };
        self.end(launchers);
        Some(secrets)
    }

    pub fn end(&self, launchers: &Launchers) {
        self.0.end(launchers);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline(false)
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        self.0.poll_fd()
    }
}
