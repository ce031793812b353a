use std::error::Error;
use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use ipc::{BrokerLink, FromWorker, Ticket, ToWorker};
use nix::poll::{PollFd, PollFlags, ppoll};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::paths::Paths;

pub type Reports<Report> = Vec<(Ticket, Report)>;

pub trait Observer {
    type Task: DeserializeOwned;
    type Report: Serialize;

    /// `None` if there is nothing to report yet.
    fn start(&mut self, ticket: Ticket, task: Self::Task) -> Option<Self::Report>;
    fn stop(&mut self, ticket: Ticket);
    /// For one that waits only for file events.
    fn paths(&self) -> Option<&Paths> {
        None
    }
    /// What to wait on besides the broker.
    fn sources(&self) -> Vec<PollFd<'_>> {
        self.paths().map(Paths::sources).unwrap_or_default()
    }
    fn deadline(&self) -> Option<Instant> {
        self.paths()?.deadline()
    }
    /// Called after every wait, with whether each of the sources is ready.
    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<Self::Report>>;
}

/// Runs until the broker ends.
pub fn serve<O: Observer>(
    broker: &BrokerLink<O::Task, O::Report>,
    mut observer: O,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    loop {
        let mut fds = observer.sources();
        fds.push(PollFd::new(broker.as_fd(), PollFlags::POLLIN));
        let wait = (observer.deadline()).map(|at| at.saturating_duration_since(Instant::now()));
        ppoll(&mut fds, wait.map(Into::into), None)?;
        let ready: Vec<_> = fds.iter().map(|fd| fd.any().unwrap_or(true)).collect();

        for (ticket, report) in observer.observe(&ready)? {
            broker.send(&FromWorker::Report(ticket, report))?;
        }
        // One message a round, so that a long backlog of tasks delays no event.
        match broker.try_receive()? {
            Some(ToWorker::Start(ticket, task)) => {
                if let Some(report) = observer.start(ticket, task) {
                    broker.send(&FromWorker::Report(ticket, report))?;
                }
            }
            Some(ToWorker::Stop(ticket)) => observer.stop(ticket),
            Some(ToWorker::Ping) => broker.send(&FromWorker::Pong)?,
            None => {}
        }
    }
}
