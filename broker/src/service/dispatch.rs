//! The dispatchers, and the wakes that are with each or in line for it.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Instant;

use ipc::Ticket;
use ipc::codex::{CodexReport, CodexTask, Reach};
use ipc::files::FileWatch;
use ipc::launch::Worker;
use nix::poll::PollFd;
use spool::{Recipient, ThreadId};

use super::Key;
use super::helper::Helper;
use super::link::Link;
use super::observe::Watch;
use crate::machine::Slot;

/// Our items in one thread's queue at a time. Codex's limit of 100 is shared with the user.
const PER_THREAD: usize = 8;

#[derive(Clone, Debug)]
pub enum Subject {
    Errand(Key),
    Inspection(ThreadId),
    Chore(Key, Slot),
}

/// A thread or a session, and the dispatcher that reaches it.
#[derive(Clone, Debug)]
pub struct Address {
    pub worker: Worker,
    pub recipient: Recipient,
    /// The thread would run in an app-server of our own, which only so many may.
    pub loads: bool,
}

#[derive(Default)]
struct Lane {
    in_flight: HashSet<Key>,
    /// Oldest first. A wake that has left the line is passed over when its turn comes.
    line: VecDeque<Key>,
    loads: bool,
}

/// Wakes that are judged alike: the same reach, and held for their thread or not.
pub type Alike = Vec<((Reach, bool), Vec<Key>)>;

pub struct Dispatcher {
    pub link: Link<CodexTask, CodexReport, Subject>,
    lanes: HashMap<Recipient, Lane>,
    most_loaded: usize,
    pub inspections: HashMap<ThreadId, Alike>,
    /// Errands on which Codex has said nothing definite yet.
    pub undecided: HashSet<Key>,
    /// The shared daemon's socket as it was before the last try to reach it.
    pub socket: Option<FileWatch>,
    pub socket_watch: Option<Watch>,
    /// Fetches a gateway's secrets, which its dispatcher waits for.
    pub helper: Option<Helper>,
}

impl Dispatcher {
    pub fn has_line(&self) -> bool {
        self.lanes.values().any(|lane| !lane.line.is_empty())
    }

    fn is_full(&self) -> bool {
        let loaded = self.lanes.values().filter(|lane| lane.loads && !lane.in_flight.is_empty());
        loaded.count() >= self.most_loaded
    }

    fn has_room(&self, in_flight: usize, loads: bool) -> bool {
        self.link.is_ready()
            && in_flight < PER_THREAD
            && !(loads && in_flight == 0 && self.is_full())
    }

    fn moving_lane(&self) -> Option<&Recipient> {
        let mut waiting = self.lanes.iter().filter(|(_, lane)| !lane.line.is_empty());
        waiting
            .find(|(_, lane)| self.has_room(lane.in_flight.len(), lane.loads))
            .map(|(thread, _)| thread)
    }

    pub fn next_in_line(&mut self) -> Option<Key> {
        let thread = self.moving_lane()?.clone();
        self.lanes.get_mut(&thread)?.line.pop_front()
    }

    pub fn disband_lines(&mut self) -> Vec<Key> {
        self.lanes.values_mut().flat_map(|lane| lane.line.drain(..)).collect()
    }

    pub fn drop_empty_lanes(&mut self) {
        self.lanes.retain(|_, lane| !lane.in_flight.is_empty() || !lane.line.is_empty());
    }

    /// The last try to start it failed, and it is too soon for another.
    fn is_away(&self) -> bool {
        self.link.problem.is_some() && self.link.backoff.waiting_until().is_some()
    }
}

pub struct Dispatchers {
    pub all: BTreeMap<Worker, Dispatcher>,
    most_headless: usize,
}

impl Dispatchers {
    pub fn new(most_headless: usize) -> Self {
        Self { all: BTreeMap::new(), most_headless }
    }

    pub fn of(&mut self, worker: Worker) -> &mut Dispatcher {
        self.all.entry(worker).or_insert_with(|| Dispatcher {
            link: Link::new(worker),
            lanes: HashMap::new(),
            most_loaded: self.most_headless,
            inspections: HashMap::new(),
            undecided: HashSet::new(),
            socket: None,
            socket_watch: None,
            helper: None,
        })
    }

    fn lane(&mut self, to: &Address) -> &mut Lane {
        let lane = self.of(to.worker).lanes.entry(to.recipient.clone()).or_default();
        lane.loads |= to.loads;
        lane
    }

    pub fn is_away(&self, worker: Worker) -> bool {
        self.all.get(&worker).is_some_and(Dispatcher::is_away)
    }

    /// Whether an attempt could be sent at once. Only then is one counted.
    pub fn has_room(&self, to: &Address) -> bool {
        self.all.get(&to.worker).is_some_and(|dispatcher| {
            let lane = dispatcher.lanes.get(&to.recipient);
            let (in_flight, loads) =
                lane.map_or((0, false), |lane| (lane.in_flight.len(), lane.loads));
            dispatcher.has_room(in_flight, loads || to.loads)
        })
    }

    /// What a wake that has to wait for this dispatcher should say.
    pub fn obstacle(&self, to: &Address, is_attempt: bool) -> Option<String> {
        let dispatcher = self.all.get(&to.worker)?;
        let in_flight = dispatcher.lanes.get(&to.recipient).map_or(0, |lane| lane.in_flight.len());
        match &dispatcher.link.problem {
            Some(why) if matches!(to.worker, Worker::Headless(_)) => Some(format!(
                "Codex's shared daemon is not running, and we cannot start an app-server ({why}); \
                 start `codex`, and this goes on by itself"
            )),
            Some(why) if matches!(to.worker, Worker::Openclaw(..)) => Some(why.clone()),
            None if is_attempt && to.loads && dispatcher.is_full() => Some(format!(
                "{} headless turns are running, which is the limit; see `codex-waked --max-headless`",
                self.most_headless
            )),
            None if is_attempt && in_flight >= PER_THREAD => Some(format!(
                "{PER_THREAD} earlier wakes of its thread go first; see `codex-wake list`"
            )),
            _ => None,
        }
    }

    pub fn join_line(&mut self, to: &Address, key: Key) {
        self.lane(to).line.push_back(key);
    }

    pub fn send(&mut self, to: &Address, key: Key, task: CodexTask, withdraws: bool) -> Ticket {
        // A withdrawal takes up no room in the queue.
        if !withdraws {
            self.lane(to).in_flight.insert(key.clone());
        }
        let dispatcher = self.of(to.worker);
        if !dispatcher.is_away() {
            dispatcher.undecided.insert(key.clone());
        }
        dispatcher.link.start(Subject::Errand(key), task)
    }

    pub fn recall(&mut self, to: &Address, key: &Key, ticket: Ticket) {
        self.lane(to).in_flight.remove(key);
        let dispatcher = self.of(to.worker);
        dispatcher.link.stop(ticket);
        dispatcher.undecided.remove(key);
    }

    /// One question about a thread serves all its wakes.
    pub fn inspect(&mut self, worker: Worker, thread: &ThreadId, key: Key, kind: (Reach, bool)) {
        let dispatcher = self.of(worker);
        let groups = dispatcher.inspections.entry(thread.clone()).or_insert_with(|| {
            let subject = Subject::Inspection(thread.clone());
            dispatcher.link.start(subject, CodexTask::Inspect(thread.clone()));
            Vec::new()
        });
        match groups.iter_mut().find(|(its, _)| *its == kind) {
            Some((_, keys)) => keys.push(key),
            None => groups.push((kind, vec![key])),
        }
    }

    pub fn is_undecided(&self, key: &Key) -> bool {
        self.all.values().any(|it| it.undecided.contains(key))
    }

    pub fn is_settled(&self) -> bool {
        self.all.values().all(|it| {
            let is_done =
                it.undecided.is_empty() && it.inspections.is_empty() && it.moving_lane().is_none();
            let is_changing_goal = |it: &Subject| {
                matches!(
                    it,
                    Subject::Chore(_, Slot::FindGoal | Slot::PauseGoal | Slot::RestoreGoal)
                )
            };
            let is_done = is_done && (it.is_away() || !it.link.subjects().any(is_changing_goal));
            // Its wakes get their reason when the loss is heard.
            is_done
                && !it.link.is_just_lost()
                && (it.is_away() || it.link.is_settled() && (it.link.is_ready() || !it.has_line()))
        })
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        self.all.values().map(|it| match &it.helper {
            Some(helper) => helper.deadline(),
            None => it.moving_lane().map(|_| Instant::now()).or(it.link.deadline(it.has_line())),
        })
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.all
            .values()
            .filter_map(|it| it.link.poll_fd().or(it.helper.as_ref().and_then(Helper::poll_fd)))
    }
}
