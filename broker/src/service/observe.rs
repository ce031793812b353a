//! Hands conditions to the observers, and turns their reports into events.

use std::time::{Duration, Instant};

use ipc::Ticket;
use ipc::files::{FileWatch, FilesReport, PollReport, PolledWatch};
use ipc::launch::Worker;
use ipc::process::ProcessReport;
use nix::poll::PollFd;
use spool::ProcessIdentity;

use super::link::{Heard, Link};
use super::site::Pursuit;
use super::{BATCH, Broker, Job, Key};
use crate::machine::{Event, Need, need};

/// An observer that has failed this often in a row is not just unlucky.
const FAILING: u32 = 3;

#[derive(Clone, Debug)]
pub enum Subject {
    Wake(Key),
    /// The control socket that a dispatcher could not reach.
    Socket(Worker),
    /// A repository that is gone.
    Tree,
}

/// A task with an observer.
#[derive(Clone, Copy, Debug)]
pub enum Watch {
    Files(Ticket),
    Poll(Ticket),
    Proc(Ticket),
}

pub struct Observers {
    files: Link<FileWatch, FilesReport, Subject>,
    poll: Link<PolledWatch, PollReport, Subject>,
    proc: Link<ProcessIdentity, ProcessReport, Subject>,
    poll_interval: Duration,
}

impl Observers {
    pub fn new(poll_interval: Duration) -> Self {
        Self {
            files: Link::new(Worker::Files),
            poll: Link::new(Worker::Poll),
            proc: Link::new(Worker::Proc),
            poll_interval,
        }
    }

    pub fn watch_file(&mut self, subject: Subject, watch: FileWatch) -> Watch {
        // With no inotify instance left for the user, say.
        if self.files.backoff.failures() >= FAILING && self.files.backoff.waiting_until().is_some()
        {
            return self.poll_file(subject, watch);
        }
        Watch::Files(self.files.start(subject, watch))
    }

    fn poll_file(&mut self, subject: Subject, watch: FileWatch) -> Watch {
        let every = self.poll_interval;
        Watch::Poll(self.poll.start(subject, PolledWatch { watch, every }))
    }

    pub fn watch_process(&mut self, key: Key, process: ProcessIdentity) -> Watch {
        Watch::Proc(self.proc.start(Subject::Wake(key), process))
    }

    pub fn stop(&mut self, watch: Watch) {
        match watch {
            Watch::Files(ticket) => self.files.stop(ticket),
            Watch::Poll(ticket) => self.poll.stop(ticket),
            Watch::Proc(ticket) => self.proc.stop(ticket),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.files.is_settled() && self.poll.is_settled() && self.proc.is_settled()
    }

    pub fn deadlines(&self) -> [Option<Instant>; 3] {
        [self.files.deadline(false), self.poll.deadline(false), self.proc.deadline(false)]
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        [self.files.poll_fd(), self.poll.poll_fd(), self.proc.poll_fd()].into_iter().flatten()
    }
}

impl Broker {
    pub(super) fn flush_observers(&mut self) {
        self.observers.files.flush(&self.launchers, false);
        self.observers.poll.flush(&self.launchers, false);
        self.observers.proc.flush(&self.launchers, false);
    }

    pub(super) fn hear_observers(&mut self) {
        for _ in 0..BATCH {
            let heard = [self.hear_files(), self.hear_poll(), self.hear_proc()];
            if heard == [None; 3] {
                break;
            }
        }
    }

    fn hear_files(&mut self) -> Option<()> {
        match self.observers.files.hear()? {
            Heard::Report(ticket, subject, report) => {
                self.observers.files.finish(ticket);
                match report {
                    FilesReport::Met => self.observed(subject, Event::Met(None)),
                    FilesReport::NeedsPolling => self.poll_instead(subject),
                }
            }
            Heard::Lost(subjects) => self.observer_lost(subjects, None),
        }
        Some(())
    }

    fn hear_poll(&mut self) -> Option<()> {
        let link = &mut self.observers.poll;
        match link.hear()? {
            Heard::Report(ticket, subject, PollReport::Met) => {
                link.finish(ticket);
                self.observed(subject, Event::Met(None));
            }
            Heard::Report(_, subject, PollReport::Obstructed(why)) => {
                self.observed(subject, Event::Obstructed(why));
            }
            Heard::Lost(subjects) => {
                let problem = link.problem.clone();
                self.observer_lost(subjects, problem);
            }
        }
        Some(())
    }

    fn hear_proc(&mut self) -> Option<()> {
        let link = &mut self.observers.proc;
        match link.hear()? {
            Heard::Report(ticket, subject, report) => {
                let event = match report {
                    ProcessReport::Gone(how) => Event::Met(Some(how)),
                    ProcessReport::Obstructed(why) => Event::Obstructed(why),
                    ProcessReport::OtherNamespace => Event::Unobservable(
                        "its pid is from another PID namespace than the daemon's".to_owned(),
                    ),
                };
                if !matches!(event, Event::Obstructed(_)) {
                    link.finish(ticket);
                }
                self.observed(subject, event);
            }
            Heard::Lost(subjects) => {
                let problem = link.problem.clone();
                self.observer_lost(subjects, problem);
            }
        }
        Some(())
    }

    fn observed(&mut self, subject: Subject, event: Event) {
        match subject {
            Subject::Wake(key) => self.perform(Job::Apply(key, event)),
            Subject::Socket(worker) if event == Event::Met(None) => self.socket_changed(worker),
            Subject::Tree if event == Event::Met(None) => {
                self.restart = Some("a repository is back".to_owned())
            }
            Subject::Socket(_) | Subject::Tree => {}
        }
    }

    /// Only a wake is worth polling: a dispatcher is retried anyway, and arming announces a tree.
    fn poll_instead(&mut self, subject: Subject) {
        let Subject::Wake(key) = &subject else { return };
        let need = self.remembered(key).map(|it| need(&it, spool::Time::now()));
        if let (Some(Need::File(watch)), Some(entry)) =
            (need, self.sites[key.site].wakes.get_mut(&key.id))
        {
            entry.pursuit = Pursuit::Watch(self.observers.poll_file(subject, watch));
        }
    }

    fn observer_lost(&mut self, subjects: Vec<Subject>, problem: Option<String>) {
        for subject in subjects {
            match subject {
                Subject::Wake(key) => {
                    self.set_idle(&key);
                    self.agenda.push_back(match &problem {
                        Some(_) => Job::Apply(key, Event::Obstructed(problem.clone())),
                        None => Job::Revisit(key),
                    });
                }
                Subject::Socket(_) | Subject::Tree => {}
            }
        }
    }
}
