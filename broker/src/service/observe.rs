//! Hands conditions to the observers, and turns their reports into events.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ipc::Ticket;
use ipc::content::{ContentReport, ContentWatch};
use ipc::files::{FileWatch, FilesReport, Met, PollReport, PolledWatch};
use ipc::launch::{Home, Worker};
use ipc::process::{ProcessReport, ProcessWatch};
use ipc::turns::{Limited, TurnReport, TurnWatch};
use nix::poll::PollFd;
use serde::Serialize;
use serde::de::DeserializeOwned;
use spool::Time;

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

/// A task with an observer, which is named by its place in [`Observers::all`].
#[derive(Clone, Copy, Debug)]
pub struct Watch(u16, Ticket);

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
    /// Each Codex home's place in `turns`.
    homes: BTreeMap<Home, u16>,
    poll_interval: Duration,
}

const FILES: u16 = 0;
const POLL: u16 = 1;
const PROC: u16 = 2;
const CONTENT: u16 = 3;
const USAGE: u16 = 4;
const FIRST_TURNS: u16 = 5;

impl Observers {
    pub fn new(poll_interval: Duration) -> Self {
        Self {
            files: Link::new(Worker::Files),
            poll: Link::new(Worker::Poll),
            proc: Link::new(Worker::Proc),
            content: Link::new(Worker::Content),
            usage: Link::new(Worker::Usage),
            turns: Vec::new(),
            homes: BTreeMap::new(),
            poll_interval,
        }
    }

    fn all(&self) -> impl Iterator<Item = &dyn Observer> {
        let single: [&dyn Observer; _] =
            [&self.files, &self.poll, &self.proc, &self.content, &self.usage];
        single.into_iter().chain(self.turns.iter().map(|it| it as _))
    }

    fn at(&mut self, place: u16) -> Option<&mut dyn Observer> {
        Some(match place {
            FILES => &mut self.files,
            POLL => &mut self.poll,
            PROC => &mut self.proc,
            CONTENT => &mut self.content,
            USAGE => &mut self.usage,
            _ => self.turns.get_mut(usize::from(place - FIRST_TURNS))?,
        })
    }

    pub fn watch_file(&mut self, subject: Subject, watch: FileWatch) -> Watch {
        // With no inotify instance left for the user, say.
        if self.files.backoff.failures() >= FAILING && self.files.backoff.waiting_until().is_some()
        {
            return self.poll_file(subject, watch);
        }
        Watch(FILES, self.files.start(subject, watch))
    }

    fn poll_file(&mut self, subject: Subject, watch: FileWatch) -> Watch {
        let every = self.poll_interval;
        Watch(POLL, self.poll.start(subject, PolledWatch { watch, every }))
    }

    pub fn watch_process(&mut self, subject: Subject, process: ProcessWatch) -> Watch {
        Watch(PROC, self.proc.start(subject, process))
    }

    pub fn watch_content(&mut self, subject: Subject, watch: ContentWatch) -> Watch {
        Watch(CONTENT, self.content.start(subject, watch))
    }

    pub fn watch_turns(&mut self, subject: Subject, home: Home, watch: TurnWatch) -> Watch {
        let index = *self.homes.entry(home).or_insert_with(|| {
            self.turns.push(Link::new(Worker::Turns(home)));
            (self.turns.len() - 1) as u16
        });
        Watch(FIRST_TURNS + index, self.turns[usize::from(index)].start(subject, watch))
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
        for place in 0.. {
            let Some(observer) = self.observers.at(place) else { break };
            observer.flush(&self.launchers);
        }
    }

    pub(super) fn hear_observers(&mut self) {
        for place in 0..FIRST_TURNS + self.observers.turns.len() as u16 {
            for _ in 0..BATCH {
                match self.observers.at(place).and_then(|it| it.hear()) {
                    Some((Heard::Report(_, subject, word), _)) => self.observed(subject, word),
                    // Files are polled instead, so their observer's trouble holds up no wake.
                    Some((Heard::Lost(subjects), problem)) => {
                        self.observer_lost(subjects, problem.filter(|_| place != FILES));
                    }
                    None => break,
                }
            }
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
