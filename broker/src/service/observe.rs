//! Hands conditions to the observers, and turns their reports into events.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use ipc::Ticket;
use ipc::content::{ContentReport, ContentWatch};
use ipc::files::{FileWatch, FilesReport, Met, PollReport, PolledWatch};
use ipc::launch::{Home, Worker};
use ipc::mail::{ReceiptReport, ReceiptTask};
use ipc::process::{ProcessReport, ProcessWatch};
use ipc::turns::{Limited, TurnReport, TurnWatch};
use nix::poll::PollFd;
use serde::Serialize;
use serde::de::DeserializeOwned;
use spool::Time;
use spool::mail::BusKey;
use spool::source::Evidence;

use super::duties::Given;
use super::link::{Heard, Launchers, Link};
use super::{BATCH, Broker, Job, Key};
use crate::machine::{Duty, Event, Sighting, Slot, duties};

/// An observer that has failed this often in a row is not just unlucky.
const FAILING: u32 = 3;

#[derive(Clone, Debug)]
pub enum Subject {
    Wake(Key, Slot),
    /// The control socket that a dispatcher could not reach.
    Socket(Worker),
    /// A repository that is gone.
    Tree,
    /// Every thread, for the usage limit.
    Usage,
}

/// A task with an observer.
#[derive(Clone, Copy, Debug)]
pub struct Watch(Place, Ticket);

/// It is small, as every waiting wake has one.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Files,
    Poll,
    Proc,
    Content,
    Usage,
    Turns(u16),
    Mailbox(u16),
}

/// What any observer's report comes to.
enum Word {
    Sighting(Sighting),
    Receipt,
    NeedsPolling,
    Obstructed(Option<String>),
    Limited(Limited),
}

impl From<Met> for Word {
    fn from(how: Met) -> Self {
        Self::Sighting(if how == Met::Gone { Sighting::FileGone } else { Sighting::Met })
    }
}

impl From<FilesReport> for Word {
    fn from(report: FilesReport) -> Self {
        match report {
            FilesReport::Met(how) => how.into(),
            FilesReport::NeedsPolling => Self::NeedsPolling,
        }
    }
}

impl From<PollReport> for Word {
    fn from(report: PollReport) -> Self {
        match report {
            PollReport::Met(how) => how.into(),
            PollReport::Obstructed(why) => Self::Obstructed(why),
        }
    }
}

impl From<ProcessReport> for Word {
    fn from(report: ProcessReport) -> Self {
        match report {
            ProcessReport::Gone(how) => Self::Sighting(Sighting::Departure(how)),
            ProcessReport::Obstructed(why) => Self::Obstructed(why),
            ProcessReport::OtherNamespace => Self::Sighting(Sighting::Impossible(
                "its pid is from another PID namespace than the daemon's".to_owned(),
            )),
        }
    }
}

impl From<ContentReport> for Word {
    fn from(report: ContentReport) -> Self {
        Self::Sighting(match report {
            ContentReport::Line(line) => Sighting::Line(line),
            ContentReport::Job(result) => Sighting::Job(result),
            ContentReport::Impossible(why) => Sighting::Impossible(why),
            ContentReport::Obstructed(why) => return Self::Obstructed(why),
        })
    }
}

impl From<TurnReport> for Word {
    fn from(report: TurnReport) -> Self {
        match report {
            TurnReport::Rests(how) => Self::Sighting(Sighting::Rest(how)),
            TurnReport::Receipt => Self::Receipt,
        }
    }
}

impl From<ReceiptReport> for Word {
    fn from(report: ReceiptReport) -> Self {
        match report {
            ReceiptReport::Seen(it) => {
                Self::Sighting(Sighting::Evidence(Evidence::Receipt(it).into()))
            }
            ReceiptReport::Obstructed(why) => Self::Obstructed(why),
        }
    }
}

impl From<Limited> for Word {
    fn from(limited: Limited) -> Self {
        Self::Limited(limited)
    }
}

/// A link, whatever the types of its messages.
trait Observer {
    fn flush(&mut self, launchers: &Launchers);
    /// A loss comes with its reason, if another try would fare no better.
    fn hear(&mut self) -> Option<(Heard<Word, Subject>, Option<String>)>;
    fn stop(&mut self, ticket: Ticket);
    fn is_settled(&self) -> bool;
    /// Whether it is settled, and not for want of a worker.
    fn has_looked(&self) -> bool;
    fn deadline(&self) -> Option<Instant>;
    fn poll_fd(&self) -> Option<PollFd<'_>>;
}

impl<Task, Report> Observer for Link<Task, Report, Subject>
where
    Task: Clone + Serialize,
    Report: DeserializeOwned + Into<Word>,
{
    fn flush(&mut self, launchers: &Launchers) {
        self.flush(launchers, false);
    }

    fn hear(&mut self) -> Option<(Heard<Word, Subject>, Option<String>)> {
        Some(match self.hear()? {
            Heard::Report(ticket, subject, report) => {
                let word = report.into();
                if !matches!(word, Word::Obstructed(_) | Word::Limited(_)) {
                    self.finish(ticket);
                }
                (Heard::Report(ticket, subject, word), None)
            }
            Heard::Lost(subjects) => (Heard::Lost(subjects), self.problem.clone()),
        })
    }

    fn stop(&mut self, ticket: Ticket) {
        self.stop(ticket);
    }

    fn is_settled(&self) -> bool {
        self.is_settled()
    }

    fn has_looked(&self) -> bool {
        self.is_settled() && (self.is_ready() || self.subjects().next().is_none())
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline(false)
    }

    fn poll_fd(&self) -> Option<PollFd<'_>> {
        self.poll_fd()
    }
}

pub struct Observers {
    files: Link<FileWatch, FilesReport, Subject>,
    poll: Link<PolledWatch, PollReport, Subject>,
    proc: Link<ProcessWatch, ProcessReport, Subject>,
    content: Link<ContentWatch, ContentReport, Subject>,
    usage: Link<(), Limited, Subject>,
    turns: Vec<Link<TurnWatch, TurnReport, Subject>>,
    mailboxes: Vec<Link<ReceiptTask, ReceiptReport, Subject>>,
    /// Wakes with an obstacle on record and a new task. It is gone unless that reports it.
    pub doubted: HashSet<Key>,
    poll_interval: Duration,
}

/// Gives the task to that worker's link, which is added if it is new. Returns its number too.
fn start_in<Task: Clone + Serialize, Report: DeserializeOwned>(
    links: &mut Vec<Link<Task, Report, Subject>>,
    worker: Worker,
    subject: Subject,
    task: Task,
) -> (u16, Ticket) {
    let index = links.iter().position(|it| it.worker == worker).unwrap_or_else(|| {
        links.push(Link::new(worker));
        links.len() - 1
    });
    (index as u16, links[index].start(subject, task))
}

impl Observers {
    pub fn new(poll_interval: Duration) -> Self {
        Self {
            files: Link::new(Worker::Files),
            poll: Link::new(Worker::Poll),
            proc: Link::new(Worker::Proc),
            content: Link::new(Worker::Content),
            usage: Link::new(Worker::Usage),
            turns: Vec::new(),
            mailboxes: Vec::new(),
            doubted: HashSet::new(),
            poll_interval,
        }
    }

    fn all(&self) -> impl Iterator<Item = &dyn Observer> {
        let single: [&dyn Observer; _] =
            [&self.files, &self.poll, &self.proc, &self.content, &self.usage];
        let turns = self.turns.iter().map(|it| it as _);
        single.into_iter().chain(turns).chain(self.mailboxes.iter().map(|it| it as _))
    }

    fn places(&self) -> impl Iterator<Item = Place> + use<> {
        let (turns, mailboxes) = (0..self.turns.len() as u16, 0..self.mailboxes.len() as u16);
        [Place::Files, Place::Poll, Place::Proc, Place::Content, Place::Usage]
            .into_iter()
            .chain(turns.map(Place::Turns))
            .chain(mailboxes.map(Place::Mailbox))
    }

    fn at(&mut self, place: Place) -> Option<&mut dyn Observer> {
        Some(match place {
            Place::Files => &mut self.files,
            Place::Poll => &mut self.poll,
            Place::Proc => &mut self.proc,
            Place::Content => &mut self.content,
            Place::Usage => &mut self.usage,
            Place::Turns(index) => self.turns.get_mut(usize::from(index))?,
            Place::Mailbox(index) => self.mailboxes.get_mut(usize::from(index))?,
        })
    }

    pub fn watch_file(&mut self, subject: Subject, watch: FileWatch) -> Watch {
        // With no inotify instance left for the user, say.
        if self.files.backoff.failures() >= FAILING && self.files.backoff.waiting_until().is_some()
        {
            return self.poll_file(subject, watch);
        }
        Watch(Place::Files, self.files.start(subject, watch))
    }

    fn poll_file(&mut self, subject: Subject, watch: FileWatch) -> Watch {
        let every = self.poll_interval;
        Watch(Place::Poll, self.poll.start(subject, PolledWatch { watch, every }))
    }

    pub fn watch_process(&mut self, subject: Subject, process: ProcessWatch) -> Watch {
        Watch(Place::Proc, self.proc.start(subject, process))
    }

    pub fn watch_content(&mut self, subject: Subject, watch: ContentWatch) -> Watch {
        Watch(Place::Content, self.content.start(subject, watch))
    }

    pub fn watch_turns(&mut self, subject: Subject, home: Home, watch: TurnWatch) -> Watch {
        let (index, ticket) = start_in(&mut self.turns, Worker::Turns(home), subject, watch);
        Watch(Place::Turns(index), ticket)
    }

    pub fn watch_receipt(&mut self, subject: Subject, bus: BusKey, task: ReceiptTask) -> Watch {
        let (index, ticket) = start_in(&mut self.mailboxes, Worker::Mailbox(bus), subject, task);
        Watch(Place::Mailbox(index), ticket)
    }

    /// Each is told of its authority files when it starts.
    pub fn renew_mailboxes(&mut self) {
        self.mailboxes.iter_mut().for_each(Link::renew);
    }

    pub fn watch_usage(&mut self, is_wanted: bool) {
        let is_watching = self.usage.subjects().next().is_some();
        match (is_wanted, is_watching) {
            (true, false) => drop(self.usage.start(Subject::Usage, ())),
            (false, true) => self.usage.renew(),
            _ => {}
        }
    }

    /// Its Landlock rules are fixed, so only a new one can read what has just been granted.
    pub fn renew_content_observer(&mut self) {
        self.content.renew();
    }

    pub fn stop(&mut self, Watch(place, ticket): Watch) {
        self.at(place).into_iter().for_each(|observer| observer.stop(ticket));
    }

    /// Whether each has had a first look at all that it was given.
    pub fn is_settled(&self) -> bool {
        self.all().all(Observer::is_settled)
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        self.all().map(Observer::deadline)
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.all().filter_map(Observer::poll_fd)
    }
}

impl Broker {
    pub(super) fn flush_observers(&mut self) {
        self.observers.watch_usage(self.grants.limits.resumes_after_limit > 0);
        self.observers.mailboxes.iter_mut().for_each(Link::retire_if_idle);
        for place in self.observers.places() {
            let Some(observer) = self.observers.at(place) else { break };
            observer.flush(&self.launchers);
        }
    }

    pub(super) fn hear_observers(&mut self) {
        for place in self.observers.places() {
            for _ in 0..BATCH {
                match self.observers.at(place).and_then(|it| it.hear()) {
                    Some((Heard::Report(_, subject, word), _)) => self.observed(subject, word),
                    // Files are polled instead, so their observer's trouble holds up no wake.
                    Some((Heard::Lost(subjects), problem)) => {
                        self.observer_lost(subjects, problem.filter(|_| place != Place::Files));
                    }
                    None => break,
                }
            }
        }
        if !self.observers.doubted.is_empty() && self.observers.all().all(Observer::has_looked) {
            let cleared = self.observers.doubted.drain();
            self.agenda.extend(cleared.map(|key| Job::Apply(key, Event::Obstructed(None))));
        }
    }

    fn observed(&mut self, subject: Subject, word: Word) {
        let (key, slot) = match (subject, &word) {
            (Subject::Usage, Word::Limited(it)) => {
                return self.perform(Job::Resume(it.clone().into()));
            }
            (Subject::Wake(key, slot), _) => (key, slot),
            (Subject::Socket(worker), Word::Sighting(_)) => return self.socket_changed(worker),
            (Subject::Tree, Word::Sighting(_)) => {
                return self.restart = Some("a repository is back".to_owned());
            }
            // Only a wake is worth polling: a dispatcher is retried anyway, and arming announces a tree.
            _ => return,
        };
        let event = match (word, slot) {
            (Word::Obstructed(why), _) => {
                self.observers.doubted.remove(&key);
                return self.perform(Job::Apply(key, Event::Obstructed(why)));
            }
            (Word::NeedsPolling, _) => return self.poll_instead(key, slot),
            (Word::Sighting(sighting), Slot::Part(part)) => Event::Sighted(part, sighting),
            (word, Slot::Receipt) => Event::Receipt { was_seen: matches!(word, Word::Receipt) },
            _ => Event::Tick,
        };
        self.replace_duty(&key, slot, None);
        self.perform(Job::Apply(key, event));
    }

    fn poll_instead(&mut self, key: Key, slot: Slot) {
        let duties = self.remembered(&key).map(|it| duties(&it, Time::now())).unwrap_or_default();
        if let Some((_, Duty::File(watch))) = duties.into_iter().find(|it| it.0 == slot) {
            let watch = self.observers.poll_file(Subject::Wake(key.clone(), slot), watch);
            self.replace_duty(&key, slot, Some(Given::Watch(watch)));
        }
    }

    fn observer_lost(&mut self, subjects: Vec<Subject>, problem: Option<String>) {
        for subject in subjects {
            let Subject::Wake(key, slot) = subject else { continue };
            self.replace_duty(&key, slot, None);
            self.agenda.push_back(match (&problem, slot) {
                (None, _) => Job::Revisit(key),
                // A turn too many is better than none.
                (Some(_), Slot::Receipt) => Job::Apply(key, Event::Receipt { was_seen: false }),
                (Some(_), _) => Job::Apply(key, Event::Obstructed(problem.clone())),
            });
        }
    }
}
