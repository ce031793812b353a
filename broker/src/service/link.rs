//! The broker's side of one worker: starts it when it is needed, checks what it says against what
//! it was asked, and replaces it when it breaks protocol, hangs or dies. Nothing here blocks on it.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ipc::launch::{LauncherLink, ToLauncher, Worker};
use ipc::{FromWorker, Ticket, ToWorker, WorkerLink};
use nix::poll::{PollFd, PollFlags};
use policy::{Role, Side};
use serde::Serialize;
use serde::de::DeserializeOwned;
use spool::text::note;
use tracing::{info, warn};

use crate::Fatal;
use crate::backoff::Backoff;

/// How long a worker may be silent while it owes an answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// A source's worker answers between two requests, each of which can take a minute and a lookup.
const PATIENCE_WITH_SOURCES: Duration = Duration::from_secs(300);

pub struct Launchers {
    pub local: LauncherLink,
    pub network: LauncherLink,
}

impl Launchers {
    pub fn tell_ready(&self) {
        // If the keeper has ended, so will we.
        let _ = self.local.send(&ToLauncher::Ready);
    }

    /// A keeper that died before we asked for its death signal sends none.
    pub fn hang_up(&self) -> PollFd<'_> {
        PollFd::new(self.local.as_fd(), PollFlags::empty())
    }

    fn of(&self, worker: Worker) -> &LauncherLink {
        match Role::from(worker).profile().side {
            Side::Local => &self.local,
            Side::Network => &self.network,
        }
    }

    fn launch<Task, Report>(&self, worker: Worker) -> Result<WorkerLink<Task, Report>, Fatal> {
        let launcher = self.of(worker);
        launcher.send(&ToLauncher::Start(worker)).map_err(|_| {
            "its launcher has been killed; a person can restart the daemon with `codex-wake supervisor stop` and `start`"
        })?;
        let (launched, link) = launcher.receive_with()?;
        launched?;
        Ok(link.ok_or("the launcher sent no link")?.into())
    }
}

fn patience(worker: Worker) -> Duration {
    match worker {
        Worker::Dbus(_) | Worker::Http(..) | Worker::Github(..) | Worker::Openclaw(..) => {
            PATIENCE_WITH_SOURCES
        }
        _ => PATIENCE,
    }
}

fn backoff(worker: Worker) -> Backoff {
    match worker {
        // A gateway's return is no event, and it locks out a client that fails ten times a minute.
        Worker::Openclaw(..) => Backoff::between(Duration::from_secs(1), Duration::from_secs(20)),
        _ => Backoff::up_to(Duration::from_secs(300)),
    }
}

pub enum Heard<Report, Subject> {
    Report(Ticket, Subject, Report),
    /// The worker is gone, and these tasks with it.
    Lost(Vec<Subject>),
}

pub struct Link<Task, Report, Subject> {
    pub worker: Worker,
    running: Option<Running<Task, Report>>,
    issued: u64,
    subjects: BTreeMap<Ticket, Subject>,
    unsent: BTreeMap<Ticket, Task>,
    stops: Vec<Ticket>,
    lost: Option<Vec<Subject>>,
    pub backoff: Backoff,
    /// Why the last instance never got as far as answering.
    pub problem: Option<String>,
}

struct Running<Task, Report> {
    channel: WorkerLink<Task, Report>,
    has_answered: bool,
    owes_ping: bool,
    answer_by: Option<Instant>,
}

impl<Task: Clone + Serialize, Report: DeserializeOwned, Subject: Clone>
    Link<Task, Report, Subject>
{
    pub fn new(worker: Worker) -> Self {
        Self {
            worker,
            running: None,
            issued: 0,
            subjects: BTreeMap::new(),
            unsent: BTreeMap::new(),
            stops: Vec::new(),
            lost: None,
            backoff: backoff(worker),
            problem: None,
        }
    }

    pub fn start(&mut self, subject: Subject, task: Task) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(self.issued);
        self.subjects.insert(ticket, subject);
        self.unsent.insert(ticket, task);
        ticket
    }

    /// For a task that goes ahead of all others, and gets no report.
    pub fn greet(&mut self, task: Task) {
        self.unsent.insert(Ticket(0), task);
    }

    pub fn stop(&mut self, ticket: Ticket) {
        if self.subjects.remove(&ticket).is_some() && self.unsent.remove(&ticket).is_none() {
            self.stops.push(ticket);
        }
    }

    /// For a task that the worker has ended itself.
    pub fn finish(&mut self, ticket: Ticket) {
        self.subjects.remove(&ticket);
    }

    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        self.subjects.values()
    }

    pub fn is_ready(&self) -> bool {
        self.running.as_ref().is_some_and(|it| it.has_answered)
    }

    /// Whether [`Self::flush`] would start the worker.
    pub fn would_launch(&self, is_wanted: bool) -> bool {
        self.is_missed(is_wanted) && self.backoff.waiting_until().is_none()
    }

    fn is_missed(&self, is_wanted: bool) -> bool {
        self.running.is_none() && (is_wanted || !self.unsent.is_empty())
    }

    /// Whether the worker has taken up all its tasks, or cannot.
    pub fn is_settled(&self) -> bool {
        match &self.running {
            Some(running) => self.unsent.is_empty() && running.answer_by.is_none(),
            None => self.lost.is_none() && (self.unsent.is_empty() || self.backoff.failures() > 2),
        }
    }

    /// Whether [`Self::hear`] has yet to tell that the worker is gone.
    pub fn is_just_lost(&self) -> bool {
        self.lost.is_some()
    }

    pub fn deadline(&self, is_wanted: bool) -> Option<Instant> {
        match &self.running {
            Some(running) => running.answer_by,
            None if self.lost.is_some() => Some(Instant::now()),
            None if self.is_missed(is_wanted) => {
                self.backoff.waiting_until().or(Some(Instant::now()))
            }
            None => None,
        }
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        let running = self.running.as_ref()?;
        let owes_ping = running.owes_ping && running.answer_by.is_none();
        let mut events = PollFlags::POLLIN;
        events.set(
            PollFlags::POLLOUT,
            owes_ping || !self.unsent.is_empty() || !self.stops.is_empty(),
        );
        Some(PollFd::new(running.channel.as_fd(), events))
    }

    /// Sends as much as the worker will take.
    pub fn flush(&mut self, launchers: &Launchers, is_wanted: bool) {
        if self.would_launch(is_wanted) {
            match launchers.launch(self.worker) {
                Ok(channel) => {
                    self.running = Some(Running {
                        channel,
                        has_answered: false,
                        owes_ping: true,
                        answer_by: None,
                    });
                }
                Err(error) => return self.lose(&format!("cannot start it: {error}")),
            }
        }
        match self.send() {
            // Its last words may still be waiting to be read.
            Ok(()) | Err(ipc::Error::Closed) => {}
            Err(error) => self.lose(&error.to_string()),
        }
    }

    fn send(&mut self) -> ipc::Result<()> {
        let Some(running) = &mut self.running else {
            return Ok(());
        };
        // A ping goes ahead of a backlog too, so that a worker that stops reading is noticed.
        for _ in 0..64 {
            let message = match (self.stops.last(), self.unsent.first_key_value()) {
                (Some(ticket), _) => ToWorker::Stop(*ticket),
                (None, Some((ticket, task))) => ToWorker::Start(*ticket, task.clone()),
                (None, None) => break,
            };
            if !running.channel.try_send(&message)? {
                break;
            }
            if self.stops.pop().is_none() {
                self.unsent.pop_first();
            }
            running.owes_ping = true;
        }
        if running.owes_ping
            && running.answer_by.is_none()
            && running.channel.try_send(&ToWorker::Ping)?
        {
            running.owes_ping = false;
            running.answer_by = Some(Instant::now() + patience(self.worker));
        }
        Ok(())
    }

    pub fn hear(&mut self) -> Option<Heard<Report, Subject>> {
        match self.receive() {
            Ok(Some(heard)) => return Some(heard),
            Ok(None) => {}
            Err(why) => self.lose(&why.to_string()),
        }
        self.lost.take().map(Heard::Lost)
    }

    fn receive(&mut self) -> Result<Option<Heard<Report, Subject>>, Fatal> {
        let Some(running) = &mut self.running else {
            return Ok(None);
        };
        match running.channel.try_receive()? {
            Some(FromWorker::Report(ticket, _))
                if ticket.0 > self.issued || self.unsent.contains_key(&ticket) =>
            {
                Err("it reported on a task that it was never given".into())
            }
            // With no subject, the report has crossed our `Stop`.
            Some(FromWorker::Report(ticket, report)) => {
                Ok(self.subjects.get(&ticket).map(|subject| {
                    running.answer_by =
                        running.answer_by.map(|_| Instant::now() + patience(self.worker));
                    Heard::Report(ticket, subject.clone(), report)
                }))
            }
            Some(FromWorker::Pong) => {
                running.answer_by.take().ok_or("it answered a question that was not asked")?;
                running.has_answered = true;
                self.problem = None;
                Ok(None)
            }
            Some(FromWorker::Failed(why)) => Err(why.into()),
            None if running.answer_by.is_some_and(|at| at <= Instant::now()) => {
                Err("it hangs".into())
            }
            None => Ok(None),
        }
    }

    /// Ends a worker that has nothing to do. The next task starts another.
    pub fn retire_if_idle(&mut self) {
        if self.subjects.is_empty() && self.is_ready() {
            self.running = None;
            self.stops.clear();
        }
    }

    /// For a worker that may be too busy to notice that its link has closed.
    pub fn end(&self, launchers: &Launchers) {
        // If the launcher has ended, so have its workers.
        let _ = launchers.of(self.worker).send(&ToLauncher::End(self.worker));
    }

    /// Gives up the tasks that wait for a worker which cannot be started.
    pub fn take_back(&mut self) -> Vec<Subject> {
        let unsent = std::mem::take(&mut self.unsent).into_keys();
        unsent.filter_map(|ticket| self.subjects.remove(&ticket)).collect()
    }

    /// Closing the link ends a sound worker. The launcher kills any other before it starts the next.
    pub fn lose(&mut self, why: &str) {
        let why = note(why);
        // It is no fault for Codex's shared daemon not to be running.
        let is_expected = matches!(self.worker, Worker::Codex(_)) && !self.is_ready();
        if is_expected && self.problem.is_none() {
            info!("Codex's shared daemon is away: {why}");
        } else if !is_expected && self.problem.as_ref() != Some(&why) {
            warn!(worker = %Role::from(self.worker), "{why}");
        }
        self.problem = (!self.is_ready()).then_some(why);
        self.backoff.fail();
        self.renew();
    }

    /// Hands every task back, for a new instance.
    pub fn renew(&mut self) {
        self.running = None;
        self.unsent.clear();
        self.stops.clear();
        let subjects = std::mem::take(&mut self.subjects).into_values();
        self.lost.get_or_insert_default().extend(subjects);
    }
}
