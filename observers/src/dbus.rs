//! Watches one unit of the user's service manager, by its signals.

mod bus;
mod manager;
mod transition;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use ipc::Ticket;
use ipc::source::{Sought, SourceReport, SourceTask};
use nix::poll::{PollFd, PollFlags};
use spool::source::{Cause, Definition, Evidence, Trouble};

use self::manager::{Manager, Signal};
use self::transition::{Sample, Watched};
use crate::{Observer, Reports};

/// For a manager that is on the bus and does not answer. Its return is a signal.
const RETRY: Duration = Duration::from_secs(5);

pub struct Units {
    manager: Manager,
    /// Of the source as a whole.
    ticket: Ticket,
    watched: BTreeMap<Ticket, Watched>,
    /// They are in `watched` once a look has come after all signals from before they were armed.
    new: BTreeMap<Ticket, Watched>,
    look_at: Option<Instant>,
    health: Option<Option<Trouble>>,
}

impl Units {
    /// It must run before confinement.
    pub fn new(bus: UnixStream) -> io::Result<Self> {
        Ok(Self {
            manager: Manager::new(bus)?,
            ticket: Ticket(0),
            watched: BTreeMap::new(),
            new: BTreeMap::new(),
            look_at: None,
            health: None,
        })
    }

    fn judge(&mut self, sample: &Sample, reports: &mut Reports<SourceReport>) {
        self.watched.retain(|ticket, watched| {
            let baseline = watched.new_baseline(sample);
            let change = watched.advance(sample);
            let report = change.clone().map(|it| SourceReport::Seen(Evidence::Unit(it)));
            reports.extend(report.or(baseline.map(SourceReport::Baseline)).map(|it| (*ticket, it)));
            change.is_none()
        });
    }

    fn take_signals(&mut self, reports: &mut Reports<SourceReport>) {
        while let Some(signal) = self.manager.next_signal() {
            match signal {
                Signal::Changed(sample) => self.judge(&sample, reports),
                Signal::ManagerChanged => self.look_at = Some(Instant::now()),
            }
        }
    }

    fn look(&mut self, reports: &mut Reports<SourceReport>) -> io::Result<()> {
        let looked = self.manager.look()?;
        self.take_signals(reports);
        let trouble = match looked {
            Ok(sample) => {
                self.watched.append(&mut self.new);
                self.judge(&sample, reports);
                None
            }
            Err(why) => {
                self.look_at.get_or_insert(Instant::now() + RETRY);
                Some(Trouble::new(Cause::SourceUnavailable, why))
            }
        };
        if self.health.replace(trouble.clone()) != Some(trouble.clone()) {
            reports.push((self.ticket, SourceReport::Health(trouble)));
        }
        Ok(())
    }
}

impl Observer for Units {
    type Task = SourceTask;
    type Report = SourceReport;

    fn start(&mut self, ticket: Ticket, task: SourceTask) -> Option<SourceReport> {
        match task {
            SourceTask::Open { definition, .. } => {
                let Definition::SystemdUnit(source) = *definition else { return None };
                self.ticket = ticket;
                self.manager.turn_to(&source);
            }
            SourceTask::Watch(watch) => {
                let Sought::Unit(watch, baseline) = watch.sought else { return None };
                self.new.insert(ticket, Watched::new(watch, baseline));
                self.look_at =
                    self.look_at.filter(|_| self.health != Some(None)).or(Some(Instant::now()));
            }
            SourceTask::Unlock(_) | SourceTask::Hint | SourceTask::Ask(_) => {}
        }
        None
    }

    fn stop(&mut self, ticket: Ticket) {
        self.watched.remove(&ticket);
        self.new.remove(&ticket);
    }

    fn sources(&self) -> Vec<PollFd<'_>> {
        vec![PollFd::new(self.manager.as_fd(), PollFlags::POLLIN)]
    }

    fn deadline(&self) -> Option<Instant> {
        self.look_at
    }

    fn observe(&mut self, _: &[bool]) -> io::Result<Reports<SourceReport>> {
        let mut reports = Vec::new();
        if self.look_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.look(&mut reports)?;
        }
        self.manager.receive()?;
        self.take_signals(&mut reports);
        Ok(reports)
    }
}
