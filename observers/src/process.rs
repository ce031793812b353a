//! Waits for processes with pidfds. A probe that fails is never taken for an exit.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use ipc::Ticket;
use ipc::process::{Departure, ProcessReport, ProcessWatch};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use procfs::process::Stat;
use procfs::{FromRead, ProcError};

use crate::serve::Reports;
use crate::{Observer, pidfd};

/// How soon to try a process again that could not be examined.
const RETRY: Duration = Duration::from_secs(5);

pub struct Processes {
    epoll: Epoll,
    boot_id: String,
    pid_namespace: u64,
    watched: HashMap<Ticket, OwnedFd>,
    obstructed: HashMap<Ticket, ProcessWatch>,
    retry_at: Option<Instant>,
}

impl Processes {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            boot_id: procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?,
            pid_namespace: spool::pid_namespace()?,
            watched: HashMap::new(),
            obstructed: HashMap::new(),
            retry_at: None,
        })
    }

    fn watch(&mut self, ticket: Ticket, watch: &ProcessWatch) -> io::Result<Option<ProcessReport>> {
        let it = &watch.identity;
        let gone = |how| Ok(Some(ProcessReport::Gone(how)));
        if it.boot_id.as_ref().is_some_and(|id| *id != self.boot_id) {
            return gone(Departure::Rebooted);
        }
        if it.pid_namespace.is_some_and(|ns| ns != self.pid_namespace) {
            return Ok(Some(ProcessReport::OtherNamespace));
        }
        // The handle comes first, so the start time that we read is its process's or a later one's.
        let handle = pidfd::open(it.pid);
        if matches!(handle, Err(Errno::ESRCH)) {
            return gone(Departure::Exited);
        }
        match Stat::from_file(format!("/proc/{}/stat", it.pid)) {
            Ok(stat) if it.start_ticks.is_some_and(|ticks| ticks != stat.starttime) => {
                return gone(Departure::PidReused);
            }
            Err(ProcError::NotFound(_) | ProcError::PermissionDenied(_))
                if watch.is_exact && handle.as_ref().is_ok_and(|it| !has_exited(it)) =>
            {
                return gone(Departure::Hidden);
            }
            // With `hidepid` a live process is not found either. The handle knows.
            Ok(_) | Err(ProcError::NotFound(_) | ProcError::PermissionDenied(_)) => {}
            Err(error) => return Err(io::Error::other(error)),
        }
        let handle = handle?;
        if has_exited(&handle) {
            return gone(Departure::Exited);
        }
        (self.epoll).add(&handle, EpollEvent::new(EpollFlags::EPOLLIN, ticket.0))?;
        self.watched.insert(ticket, handle);
        Ok(None)
    }

    fn retry(&mut self) -> Reports<ProcessReport> {
        let obstructed = std::mem::take(&mut self.obstructed);
        let report = |(ticket, watch)| match self.start(ticket, watch) {
            Some(ProcessReport::Obstructed(_)) => None,
            report => Some((ticket, report.unwrap_or(ProcessReport::Obstructed(None)))),
        };
        obstructed.into_iter().filter_map(report).collect()
    }
}

fn has_exited(handle: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(handle.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}

impl Observer for Processes {
    type Task = ProcessWatch;
    type Report = ProcessReport;

    fn start(&mut self, ticket: Ticket, watch: ProcessWatch) -> Option<ProcessReport> {
        self.watch(ticket, &watch).unwrap_or_else(|error| {
            self.obstructed.insert(ticket, watch);
            self.retry_at.get_or_insert_with(|| Instant::now() + RETRY);
            Some(ProcessReport::Obstructed(Some(error.to_string())))
        })
    }

    /// Closing the handle also takes it out of the epoll set.
    fn stop(&mut self, ticket: Ticket) {
        self.watched.remove(&ticket);
        self.obstructed.remove(&ticket);
    }

    fn sources(&self) -> Vec<PollFd<'_>> {
        vec![PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN)]
    }

    fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<ProcessReport>> {
        let mut reports = Vec::new();
        if let [true, ..] = ready {
            let mut events = [EpollEvent::empty(); 64];
            let count = self.epoll.wait(&mut events, PollTimeout::ZERO)?;
            for event in &events[..count] {
                let ticket = Ticket(event.data());
                self.stop(ticket);
                reports.push((ticket, ProcessReport::Gone(Departure::Exited)));
            }
        }
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            reports.extend(self.retry());
        }
        Ok(reports)
    }
}
