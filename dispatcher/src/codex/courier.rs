//! Sees the errands of one thread through. On the usual path Codex's notifications tell all;
//! whenever they may not have, the courier takes a [reading](super::reading).

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::{FutureExt, StreamExt};
use ipc::Ticket;
use ipc::chore::Chore;
use ipc::codex::{CodexReport, Delay, Ending, Errand, Goal, Progress, Reach, Terms, ThreadFacts};
use spool::text::note;
use spool::{Outcome, Route, ThreadId};

use super::protocol::{News, Refusal, Status, Thread, Turn};
use super::rpc::{Reply, Rpc};
use crate::rollout::{self, Settings};

/// How long after a change to take a reading. Codex usually moves on by itself sooner.
pub const GRACE: Duration = Duration::from_millis(100);

pub enum Signal {
    Inspect(Ticket),
    Start(Ticket, Box<Errand>),
    Chore(Ticket, Chore),
    Stop(Ticket),
    News(News),
    Alarm,
}

#[derive(Default)]
struct Shared {
    alarm: Cell<Option<Instant>>,
    reports: RefCell<Vec<(Ticket, CodexReport)>>,
}

/// The event loop's handle on a courier.
pub struct Desk {
    signals: UnboundedSender<Signal>,
    shared: Rc<Shared>,
}

impl Desk {
    pub fn signal(&self, signal: Signal) {
        let _ = self.signals.unbounded_send(signal);
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.shared.alarm.get()
    }

    pub fn ring_if_due(&self) {
        if self.alarm().is_some_and(|at| at <= Instant::now()) {
            self.shared.alarm.set(None);
            self.signal(Signal::Alarm);
        }
    }

    pub fn take_reports(&self) -> Vec<(Ticket, CodexReport)> {
        self.shared.reports.take()
    }

    pub fn is_staffed(&self) -> bool {
        !self.signals.is_closed()
    }
}

pub struct Job {
    pub ticket: Ticket,
    pub errand: Errand,
    pub started: Instant,
    /// The thread has been found within the errand's reach.
    pub is_admitted: bool,
    pub turn: Option<String>,
    /// Since when every reading has found the text nowhere.
    pub missing_since: Option<Instant>,
    /// Since when, besides, the thread has been idle.
    pub absent_since: Option<Instant>,
    pub delay: Option<Delay>,
}

pub struct Courier {
    pub thread: ThreadId,
    pub rpc: Rpc,
    pub jobs: Vec<Job>,
    /// The chores that last.
    pub keeping: Vec<Ticket>,
    pub awaiting_approval: Vec<Ticket>,
    pub is_subscribed: bool,
    /// The server is our own, and its minder declines every approval.
    pub is_headless: bool,
    signals: UnboundedReceiver<Signal>,
    /// Signals that have been looked at ahead of their turn.
    previewed: VecDeque<Signal>,
    shared: Rc<Shared>,
}

pub enum Admission {
    Here,
    OtherOwner,
    OutOfReach(ThreadFacts),
}

pub fn hire(thread: ThreadId, rpc: Rpc, is_headless: bool) -> (Desk, Courier) {
    let (sender, signals) = mpsc::unbounded();
    let shared = Rc::<Shared>::default();
    let desk = Desk { signals: sender, shared: shared.clone() };
    let courier = Courier {
        thread,
        rpc,
        jobs: Vec::new(),
        keeping: Vec::new(),
        awaiting_approval: Vec::new(),
        is_subscribed: false,
        is_headless,
        signals,
        previewed: VecDeque::new(),
        shared,
    };
    (desk, courier)
}

impl Courier {
    /// Ends when there is no work left.
    pub async fn run(mut self) {
        loop {
            let needs_news = !self.jobs.is_empty() || !self.keeping.is_empty();
            let signal = match self.previewed.pop_front().or_else(|| self.arrived()) {
                Some(signal) => signal,
                None if !needs_news && self.is_subscribed => {
                    // A subscriber keeps the thread loaded.
                    self.is_subscribed = false;
                    let _ = self.rpc.unsubscribe(&self.thread).await;
                    continue;
                }
                // Every client is told of a change of status.
                None if !needs_news && self.awaiting_approval.is_empty() => return,
                None => match self.signals.next().await {
                    Some(signal) => signal,
                    None => return,
                },
            };
            match signal {
                Signal::Inspect(ticket) => self.inspect(ticket).await,
                Signal::Start(ticket, errand) => self.start(ticket, *errand).await,
                Signal::Chore(ticket, chore) => self.take_on(ticket, chore).await,
                Signal::Stop(ticket) => {
                    self.jobs.retain(|job| job.ticket != ticket);
                    self.keeping.retain(|it| *it != ticket);
                    self.awaiting_approval.retain(|it| *it != ticket);
                }
                Signal::News(news) => self.hear(news).await,
                Signal::Alarm => self.survey().await,
            }
        }
    }

    fn arrived(&mut self) -> Option<Signal> {
        self.signals.next().now_or_never().flatten()
    }

    /// Takes out the errand, if one has come, that withdraws the text which this one is to add.
    fn take_withdrawal(&mut self, of: &Errand) -> Option<Ticket> {
        while let Some(signal) = self.arrived() {
            self.previewed.push_back(signal);
        }
        let (place, ticket) =
            self.previewed.iter().enumerate().find_map(|(place, it)| match it {
                Signal::Start(ticket, it)
                    if it.goal == Goal::Withdraw && it.prompt == of.prompt =>
                {
                    Some((place, *ticket))
                }
                _ => None,
            })?;
        self.previewed.remove(place);
        Some(ticket)
    }

    pub fn look_again_in(&self, wait: Duration) {
        let times = [self.shared.alarm.get(), Instant::now().checked_add(wait)];
        self.shared.alarm.set(times.into_iter().flatten().min());
    }

    pub fn report(&mut self, ticket: Ticket, report: CodexReport) {
        if report.ends_task() {
            self.jobs.retain(|job| job.ticket != ticket);
        }
        self.shared.reports.borrow_mut().push((ticket, report));
    }

    pub fn progress(&mut self, ticket: Ticket, progress: Progress) {
        let Some(job) = self.job(ticket) else {
            return;
        };
        let is_news = match &progress {
            Progress::Sent => !std::mem::replace(&mut job.errand.acknowledged, true),
            Progress::Delayed(delay) => job.delay.replace(delay.clone()).as_ref() != Some(delay),
            Progress::Entered { turn } if job.turn.is_none() => {
                // The record of a turn that is being watched may still have an earlier note.
                job.delay = Some(Delay::Over).filter(|_| job.errand.goal != Goal::Watch);
                job.turn.replace(turn.clone()).is_none()
            }
            Progress::Entered { .. } => false,
            _ => true,
        };
        if is_news {
            self.report(ticket, CodexReport::Progress(progress));
        }
    }

    pub fn job(&mut self, ticket: Ticket) -> Option<&mut Job> {
        self.jobs.iter_mut().find(|job| job.ticket == ticket)
    }

    pub fn errands(&self, wanted: impl Fn(&Job) -> bool) -> Vec<(Ticket, Errand)> {
        let jobs = self.jobs.iter().filter(|job| wanted(job));
        jobs.map(|job| (job.ticket, job.errand.clone())).collect()
    }

    async fn inspect(&mut self, ticket: Ticket) {
        let thread = self.rpc.read(&self.thread).await.ok();
        self.report(ticket, CodexReport::Inspected(thread.as_ref().map(recorded_facts)));
    }

    async fn start(&mut self, ticket: Ticket, mut errand: Errand) {
        errand.acknowledged |=
            errand.goal == Goal::Withdraw && self.rpc.has_added(&errand.prompt.text());
        self.jobs.push(Job {
            ticket,
            errand: errand.clone(),
            started: Instant::now(),
            is_admitted: false,
            turn: None,
            missing_since: None,
            absent_since: None,
            delay: None,
        });
        match &errand.goal {
            Goal::Add(terms) => {
                if let Err(refusal) = self.add(ticket, &errand, terms).await {
                    self.progress(ticket, rejected(&refusal));
                }
            }
            Goal::Follow | Goal::Watch | Goal::Paste(_) => self.look_again_in(Duration::ZERO),
            // At once, since the next errand may load the thread and so start its queue.
            Goal::Withdraw => self.survey().await,
        }
    }

    async fn add(&mut self, ticket: Ticket, errand: &Errand, terms: &Terms) -> Reply<()> {
        let thread = self.rpc.read(&self.thread).await?;
        let last_turn = match terms.unless_busy || terms.unless_past_turn.is_some() {
            true => self.rpc.last_turn(&self.thread).await?,
            false => None,
        };
        let last_id = last_turn.as_ref().map(|turn| &turn.id);
        if terms.unless_past_turn.is_some() && terms.unless_past_turn.as_ref() != last_id {
            self.progress(ticket, Progress::Superseded);
            return Ok(());
        }
        let is_busy_here = matches!(thread.status, Status::Active { .. });
        let is_unfinished = last_turn.is_some_and(|turn| turn.outcome().is_none());
        let not_added = match self.admit(ticket, &errand.reach, &thread).await? {
            Admission::OutOfReach(facts) => Some(CodexReport::OutOfReach(facts)),
            Admission::OtherOwner if terms.unless_owned_elsewhere => {
                Some(CodexReport::Progress(Progress::Rerouted(Route::Pane, None)))
            }
            Admission::OtherOwner => (terms.unless_busy && is_unfinished)
                .then_some(CodexReport::Progress(Progress::Busy)),
            Admission::Here => {
                (terms.unless_busy && is_busy_here).then_some(CodexReport::Progress(Progress::Busy))
            }
        };
        if let Some(report) = not_added {
            self.report(ticket, report);
            return Ok(());
        }
        // Loading a thread can take seconds, and an idle one would start the text at once.
        if let Some(withdrawal) = self.take_withdrawal(errand) {
            self.report(withdrawal, CodexReport::Progress(Progress::Absent));
            return Ok(());
        }
        match self.rpc.add(&self.thread, errand.prompt.id.as_str(), &errand.prompt.text()).await {
            Ok(_) => self.progress(ticket, Progress::Sent),
            Err(refusal) if refusal.is_for_good() => return Err(refusal),
            // Other errors need not mean that nothing was added, so readings must settle it.
            Err(refusal) => self.progress(ticket, Progress::Delayed(trouble(&refusal))),
        }
        self.look_again_in(GRACE);
        Ok(())
    }

    /// Loads the thread and subscribes to it, unless another process has it or it is out of reach.
    pub async fn admit(
        &mut self,
        ticket: Ticket,
        reach: &Reach,
        thread: &Thread,
    ) -> Reply<Admission> {
        // Resuming a loaded thread changes nothing, and tells its present sandbox.
        let cold = (thread.status == Status::NotLoaded).then(|| recorded(thread));
        let cwd = thread.cwd.clone();
        let mut facts =
            cold.as_ref().map_or(rollout::facts(cwd.clone(), Some(true)), |it| it.facts(cwd));
        let mut admission = Admission::Here;
        if reach.admits(&facts) {
            match self.rpc.resume(&self.thread, cold.as_ref()).await {
                Ok(resumed) => {
                    self.is_subscribed = true;
                    facts = rollout::facts(
                        resumed.cwd,
                        Some(resumed.sandbox.permissions().is_sandboxed()),
                    );
                }
                Err(refusal) if refusal.is_other_owner() => {
                    (facts, admission) = (recorded_facts(thread), Admission::OtherOwner);
                }
                Err(refusal) => return Err(refusal),
            }
        }
        let is_admitted = reach.admits(&facts);
        if let Some(job) = self.job(ticket) {
            job.is_admitted = is_admitted;
        }
        Ok(if is_admitted { admission } else { Admission::OutOfReach(facts) })
    }

    async fn hear(&mut self, news: News) {
        match news {
            News::ItemStarted { prompt, turn } => {
                self.tell_running(Delay::Over);
                for (ticket, _) in self.errands(|job| Some(&job.errand.prompt) == prompt.as_ref()) {
                    self.progress(ticket, Progress::Entered { turn: note(&turn) });
                }
            }
            News::Retrying(why) => self.tell_running(Delay::Error(note(&why))),
            News::TurnEnded(turn) => {
                for (ticket, _) in self.errands(|job| job.turn.as_ref() == Some(&turn.id)) {
                    self.conclude(ticket, &turn).await;
                }
            }
            News::Unloaded => {
                self.is_subscribed = false;
                self.look_again_in(GRACE);
            }
            News::Changed(status) => {
                status.inspect(|status| self.tell_status(status));
                self.look_again_in(GRACE);
            }
        }
    }

    pub fn tell_status(&mut self, status: &Status) {
        self.tell_of_approval(status);
        let waits = !status.flags().is_empty() && !self.is_headless;
        if matches!(status, Status::Active { .. }) {
            self.tell_running(if waits { Delay::AwaitingUser } else { Delay::Over });
        }
    }

    /// For the wakes whose turn is running.
    fn tell_running(&mut self, delay: Delay) {
        for (ticket, _) in self.errands(|job| job.turn.is_some()) {
            self.progress(ticket, Progress::Delayed(delay.clone()));
        }
    }

    /// For a turn that is over. One that never ended lost its process.
    pub async fn conclude(&mut self, ticket: Ticket, turn: &Turn) {
        let items = match self.is_headless {
            true => {
                self.rpc.items(&self.thread, Some(&turn.id), |_| false).await.unwrap_or_default()
            }
            false => Vec::new(),
        };
        let declined =
            items.iter().filter(|it| it.item.status.as_deref() == Some("declined")).count();
        let ending = Ending {
            outcome: turn.outcome().unwrap_or(Outcome::Interrupted),
            error: turn.error.as_ref().map(|error| note(&error.message)),
            is_transient: turn.error.as_ref().is_some_and(Refusal::is_transient),
            declined_approvals: declined.try_into().unwrap_or(u32::MAX),
        };
        self.progress(ticket, Progress::Ended(ending));
    }
}

fn recorded(thread: &Thread) -> Settings {
    thread.path.as_deref().map(Settings::of).unwrap_or_default()
}

pub fn recorded_facts(thread: &Thread) -> ThreadFacts {
    recorded(thread).facts(thread.cwd.clone())
}

pub fn trouble(refusal: &Refusal) -> Delay {
    Delay::Error(note(&refusal.message))
}

pub fn rejected(refusal: &Refusal) -> Progress {
    Progress::Rejected { reason: note(&refusal.message), for_good: refusal.is_for_good() }
}
