//! Hands deliveries to the Codex dispatchers, one for each Codex home in use.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use ipc::Ticket;
use ipc::codex::{CodexReport, CodexTask, Delay, Errand, Progress, Reach, ThreadFacts};
use ipc::files::FileWatch;
use ipc::launch::Worker;
use nix::poll::PollFd;
use spool::{FileState, Places, ThreadId};

use super::link::{Heard, Link};
use super::observe::{self, Watch};
use super::{BATCH, Broker, Job, Key};
use crate::machine::Event;

/// Our items in one thread's queue at a time. Codex's limit of 100 is shared with the user.
const PER_THREAD: usize = 8;

#[derive(Clone, Debug)]
enum Subject {
    Errand(Key),
    Inspection(ThreadId),
}

/// A thread, and the dispatcher that reaches it.
#[derive(Clone, Debug)]
pub struct Address {
    pub worker: Worker,
    pub thread: ThreadId,
}

#[derive(Default)]
struct Lane {
    in_flight: HashSet<Key>,
    /// Oldest first. A wake that has left the line is passed over when its turn comes.
    line: VecDeque<Key>,
}

/// Wakes that are judged alike: the same reach, and held for their thread or not.
type Alike = Vec<((Reach, bool), Vec<Key>)>;

struct Dispatcher {
    link: Link<CodexTask, CodexReport, Subject>,
    lanes: HashMap<ThreadId, Lane>,
    inspections: HashMap<ThreadId, Alike>,
    /// Errands on which Codex has said nothing definite yet.
    undecided: HashSet<Key>,
    /// The control socket as it was before the last try to reach it.
    socket: Option<FileWatch>,
    socket_watch: Option<Watch>,
}

impl Dispatcher {
    fn has_line(&self) -> bool {
        self.lanes.values().any(|lane| !lane.line.is_empty())
    }

    fn next_in_line(&mut self) -> Option<Key> {
        let mut lanes = self.lanes.values_mut().filter(|_| self.link.is_ready());
        lanes.find_map(|lane| (lane.in_flight.len() < PER_THREAD).then(|| lane.line.pop_front())?)
    }

    fn can_move_line(&self) -> bool {
        let has_room = |lane: &Lane| lane.in_flight.len() < PER_THREAD && !lane.line.is_empty();
        self.link.is_ready() && self.lanes.values().any(has_room)
    }

    /// What a wake that needs this dispatcher should say while there is none.
    fn unreachable(&self) -> Option<String> {
        let why = self.link.problem.as_ref()?;
        Some(format!(
            "Codex's daemon cannot be reached ({why}); start `codex`, and this goes on by itself"
        ))
    }
}

#[derive(Default)]
pub struct Dispatchers(BTreeMap<Worker, Dispatcher>);

impl Dispatchers {
    fn of(&mut self, worker: Worker) -> &mut Dispatcher {
        self.0.entry(worker).or_insert_with(|| Dispatcher {
            link: Link::new(worker),
            lanes: HashMap::new(),
            inspections: HashMap::new(),
            undecided: HashSet::new(),
            socket: None,
            socket_watch: None,
        })
    }

    fn lane(&mut self, to: &Address) -> &mut Lane {
        self.of(to.worker).lanes.entry(to.thread.clone()).or_default()
    }

    /// Whether an attempt could be sent at once. Only then is one counted.
    pub fn has_room(&self, to: &Address) -> bool {
        let Some(dispatcher) = self.0.get(&to.worker).filter(|it| it.link.is_ready()) else {
            return false;
        };
        (dispatcher.lanes.get(&to.thread)).is_none_or(|lane| lane.in_flight.len() < PER_THREAD)
    }

    pub fn unreachable(&self, to: &Address) -> Option<String> {
        self.0.get(&to.worker)?.unreachable()
    }

    pub fn join_line(&mut self, to: &Address, key: Key) {
        self.lane(to).line.push_back(key);
    }

    pub fn send(&mut self, to: &Address, key: Key, errand: Errand) -> Ticket {
        self.lane(to).in_flight.insert(key.clone());
        let dispatcher = self.of(to.worker);
        if dispatcher.link.problem.is_none() {
            dispatcher.undecided.insert(key.clone());
        }
        dispatcher.link.start(Subject::Errand(key), CodexTask::Deliver(errand))
    }

    pub fn recall(&mut self, to: &Address, key: &Key, ticket: Ticket) {
        self.lane(to).in_flight.remove(key);
        let dispatcher = self.of(to.worker);
        dispatcher.link.stop(ticket);
        dispatcher.undecided.remove(key);
    }

    /// Asks about a wake's thread, unless Codex is known to be away. One question serves all the
    /// wakes of a thread. Returns whether an answer is to be expected.
    pub fn inspect(&mut self, to: &Address, key: Key, reach: Reach, is_held: bool) -> bool {
        let dispatcher = self.of(to.worker);
        if dispatcher.link.backoff.waiting_until().is_some() {
            return false;
        }
        let groups = dispatcher.inspections.entry(to.thread.clone()).or_insert_with(|| {
            let subject = Subject::Inspection(to.thread.clone());
            dispatcher.link.start(subject, CodexTask::Inspect(to.thread.clone()));
            Vec::new()
        });
        let kind = (reach, is_held);
        match groups.iter_mut().find(|(its, _)| *its == kind) {
            Some((_, keys)) => keys.push(key),
            None => groups.push((kind, vec![key])),
        }
        true
    }

    pub fn is_undecided(&self, key: &Key) -> bool {
        self.0.values().any(|it| it.undecided.contains(key))
    }

    pub fn socket_changed(&mut self, worker: Worker) {
        self.of(worker).link.backoff.reset();
    }

    pub fn is_settled(&self) -> bool {
        self.0.values().all(|it| {
            let is_done =
                it.undecided.is_empty() && it.inspections.is_empty() && !it.can_move_line();
            let is_away = it.link.problem.is_some() && it.link.backoff.waiting_until().is_some();
            is_done && (is_away || it.link.is_settled() && (it.link.is_ready() || !it.has_line()))
        })
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        (self.0.values())
            .map(|it| it.can_move_line().then(Instant::now).or(it.link.deadline(it.has_line())))
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.0.values().filter_map(|it| it.link.poll_fd())
    }
}

impl Broker {
    pub(super) fn flush_dispatchers(&mut self) {
        for (worker, dispatcher) in &mut self.dispatchers.0 {
            let is_wanted = dispatcher.has_line();
            if let (Worker::Codex(grant), true) = (worker, dispatcher.link.would_launch(is_wanted))
            {
                let home = self.grants.codex_home(*grant, &self.settings.places);
                dispatcher.socket = home
                    .map(Places::control_socket)
                    .map(|path| FileWatch { unlike: FileState::of(&path).ok().flatten(), path });
            }
            dispatcher.link.flush(&self.launchers, is_wanted);
            (dispatcher.lanes)
                .retain(|_, lane| !lane.in_flight.is_empty() || !lane.line.is_empty());
        }
    }

    pub(super) fn hear_dispatchers(&mut self) {
        let workers: Vec<_> = self.dispatchers.0.keys().copied().collect();
        for worker in workers {
            for _ in 0..BATCH {
                match self.dispatchers.of(worker).link.hear() {
                    Some(Heard::Report(ticket, subject, report)) => {
                        self.reported(worker, ticket, subject, report)
                    }
                    Some(Heard::Lost(subjects)) => self.dispatcher_lost(worker, subjects),
                    None => break,
                }
            }
            for _ in 0..BATCH {
                let Some(key) = self.dispatchers.of(worker).next_in_line() else {
                    break;
                };
                self.leave_line(key);
            }
        }
    }

    fn reported(&mut self, worker: Worker, ticket: Ticket, subject: Subject, report: CodexReport) {
        let dispatcher = self.dispatchers.of(worker);
        let is_last = report.ends_task();
        match (subject, report) {
            (Subject::Inspection(thread), CodexReport::Inspected(facts)) => {
                dispatcher.link.finish(ticket);
                let groups = dispatcher.inspections.remove(&thread).unwrap_or_default();
                self.inspected(groups, facts);
            }
            (Subject::Errand(key), CodexReport::Progress(progress)) => {
                let is_just_sent = progress == Progress::Sent;
                if !is_just_sent && progress != Progress::Delayed(Delay::Unconfirmed) {
                    dispatcher.undecided.remove(&key);
                }
                if is_last {
                    dispatcher.link.finish(ticket);
                    self.set_idle(&key);
                }
                self.perform(Job::Apply(key.clone(), Event::Progress(progress)));
                if !is_just_sent {
                    self.give_verdicts(&key);
                }
            }
            (Subject::Errand(key), CodexReport::OutOfReach(facts)) => {
                dispatcher.link.finish(ticket);
                self.set_idle(&key);
                if self.advance(&key, Event::TurnedBack, Some(&facts)).is_err() {
                    self.agenda.push_back(Job::Revisit(key.clone()));
                }
                self.give_verdicts(&key);
            }
            _ => dispatcher.link.lose("its report does not fit its task"),
        }
    }

    fn inspected(&mut self, groups: Alike, facts: Option<ThreadFacts>) {
        let facts = facts.map(Rc::new);
        for ((reach, is_held), keys) in groups {
            // A sandbox that the rollout does not show yet is judged at delivery.
            let news = facts.as_ref().filter(|facts| {
                let is_known = facts.sandboxed.is_some() || !facts.cwd.starts_with(&reach.within);
                is_held || is_known && !reach.admits(facts)
            });
            for key in keys {
                match news.map(|facts| Job::Judge(key.clone(), facts.clone())) {
                    Some(job) if self.listeners.contains_key(&key) => self.perform(job),
                    job => self.agenda.extend(job),
                }
                self.give_verdicts(&key);
            }
        }
    }

    fn dispatcher_lost(&mut self, worker: Worker, subjects: Vec<Subject>) {
        let dispatcher = self.dispatchers.of(worker);
        let inspections = std::mem::take(&mut dispatcher.inspections);
        let is_away = dispatcher.link.problem.is_some();
        if is_away {
            // They say why they wait, once: a repeat changes nothing.
            let lines = dispatcher.lanes.values().flat_map(|lane| lane.line.iter().cloned());
            self.agenda.extend(lines.map(Job::Revisit));
            // Codex's return is an event, so the retries can be far apart.
            dispatcher.socket_watch.inspect(|watch| self.observers.stop(*watch));
            let subject = observe::Subject::Socket(worker);
            dispatcher.socket_watch =
                (dispatcher.socket.take()).map(|it| self.observers.watch_file(subject, it));
        }
        for subject in subjects {
            if let Subject::Errand(key) = subject {
                self.set_idle(&key);
                self.agenda.push_back(Job::Revisit(key.clone()));
                if is_away {
                    self.give_verdicts(&key);
                }
            }
        }
        inspections.into_values().for_each(|groups| self.inspected(groups, None));
    }
}
