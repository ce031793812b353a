//! Sees the errands of one thread through.
//!
//! On the usual path Codex's notifications tell all. Whenever they may not have, the courier takes
//! a *reading* of the thread's status, queue and turns, and acts on that alone.

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::{FutureExt, StreamExt};
use ipc::Ticket;
use ipc::codex::{CodexReport, Delay, Errand, Goal, Progress, Reach, ThreadFacts};
use spool::ThreadId;
use spool::text::note;

use super::protocol::{News, Queued, Refusal, Sandbox, Status, Thread, Turn};
use super::rollout;
use super::rpc::{Reply, Rpc};

/// How long after a change to take a reading. Codex usually moves on by itself sooner.
const GRACE: Duration = Duration::from_millis(100);
/// Text on its way from the queue into a turn is in neither, while the thread briefly reads idle.
const HANDOVER: Duration = Duration::from_secs(1);
/// Another process sends us no news, and looks at the queue about every ten seconds.
const OTHER_OWNER_POLL: Duration = Duration::from_secs(2);
const OTHER_OWNER_HANDOVER: Duration = Duration::from_secs(15);
const AFTER_ERROR: Duration = Duration::from_secs(10);

pub enum Signal {
    Inspect(Ticket),
    Start(Ticket, Errand),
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

struct Job {
    ticket: Ticket,
    errand: Errand,
    /// The thread has been found within the errand's reach.
    is_admitted: bool,
    turn: Option<String>,
    /// Since when every reading has found the text nowhere.
    missing_since: Option<Instant>,
    /// Since when, besides, the thread has been idle.
    absent_since: Option<Instant>,
    delay: Option<Delay>,
}

pub struct Courier {
    thread: ThreadId,
    rpc: Rpc,
    signals: UnboundedReceiver<Signal>,
    shared: Rc<Shared>,
    jobs: Vec<Job>,
    is_subscribed: bool,
}

pub fn hire(thread: ThreadId, rpc: Rpc) -> (Desk, Courier) {
    let (sender, signals) = mpsc::unbounded();
    let shared = Rc::<Shared>::default();
    let desk = Desk { signals: sender, shared: shared.clone() };
    let courier = Courier { thread, rpc, signals, shared, jobs: Vec::new(), is_subscribed: false };
    (desk, courier)
}

impl Courier {
    /// Ends when there is no work left.
    pub async fn run(mut self) {
        loop {
            let signal = match self.signals.next().now_or_never().flatten() {
                Some(signal) => signal,
                None if self.jobs.is_empty() && self.is_subscribed => {
                    // A subscriber keeps the thread loaded.
                    self.is_subscribed = false;
                    let _ = self.rpc.unsubscribe(&self.thread).await;
                    continue;
                }
                None if self.jobs.is_empty() => return,
                None => match self.signals.next().await {
                    Some(signal) => signal,
                    None => return,
                },
            };
            match signal {
                Signal::Inspect(ticket) => self.inspect(ticket).await,
                Signal::Start(ticket, errand) => self.start(ticket, errand).await,
                Signal::Stop(ticket) => self.jobs.retain(|job| job.ticket != ticket),
                Signal::News(news) => self.hear(news),
                Signal::Alarm => self.survey().await,
            }
        }
    }

    fn look_again_in(&self, wait: Duration) {
        let times = [self.shared.alarm.get(), Instant::now().checked_add(wait)];
        self.shared.alarm.set(times.into_iter().flatten().min());
    }

    fn report(&mut self, ticket: Ticket, report: CodexReport) {
        if report.ends_task() {
            self.jobs.retain(|job| job.ticket != ticket);
        }
        self.shared.reports.borrow_mut().push((ticket, report));
    }

    fn progress(&mut self, ticket: Ticket, progress: Progress) {
        let Some(job) = self.job(ticket) else {
            return;
        };
        let is_news = match &progress {
            Progress::Sent => !std::mem::replace(&mut job.errand.acknowledged, true),
            Progress::Delayed(delay) => job.delay.replace(delay.clone()).as_ref() != Some(delay),
            Progress::Entered { turn } => job.turn.replace(turn.clone()).is_none(),
            _ => true,
        };
        if is_news {
            self.report(ticket, CodexReport::Progress(progress));
        }
    }

    fn job(&mut self, ticket: Ticket) -> Option<&mut Job> {
        self.jobs.iter_mut().find(|job| job.ticket == ticket)
    }

    fn errands(&self, wanted: impl Fn(&Job) -> bool) -> Vec<(Ticket, Errand)> {
        let jobs = self.jobs.iter().filter(|job| wanted(job));
        jobs.map(|job| (job.ticket, job.errand.clone())).collect()
    }

    async fn inspect(&mut self, ticket: Ticket) {
        let thread = self.rpc.read(&self.thread).await.ok();
        self.report(ticket, CodexReport::Inspected(thread.as_ref().map(recorded_facts)));
    }

    async fn start(&mut self, ticket: Ticket, errand: Errand) {
        self.jobs.push(Job {
            ticket,
            errand: errand.clone(),
            is_admitted: false,
            turn: None,
            missing_since: None,
            absent_since: None,
            delay: None,
        });
        match errand.goal {
            Goal::Add => {
                if let Err(refusal) = self.add(ticket, &errand).await {
                    self.progress(ticket, rejected(&refusal));
                }
            }
            Goal::Follow => self.look_again_in(Duration::ZERO),
            // At once, since the next errand may load the thread and so start its queue.
            Goal::Withdraw => self.survey().await,
        }
    }

    async fn add(&mut self, ticket: Ticket, errand: &Errand) -> Reply<()> {
        let thread = self.rpc.read(&self.thread).await?;
        if let Some(facts) = self.admit(ticket, &errand.reach, &thread).await? {
            self.report(ticket, CodexReport::OutOfReach(facts));
            return Ok(());
        }
        match self.rpc.add(&self.thread, &errand.prompt).await {
            Ok(_) => self.progress(ticket, Progress::Sent),
            Err(refusal) if refusal.is_for_good() => return Err(refusal),
            // Other errors need not mean that nothing was added, so readings must settle it.
            Err(refusal) => self.progress(ticket, Progress::Delayed(trouble(&refusal))),
        }
        self.look_again_in(GRACE);
        Ok(())
    }

    /// Loads the thread and subscribes to it, unless another process has it. A thread out of reach
    /// is not loaded, and its facts are returned.
    async fn admit(
        &mut self,
        ticket: Ticket,
        reach: &Reach,
        thread: &Thread,
    ) -> Reply<Option<ThreadFacts>> {
        let mut facts = if thread.status == Status::NotLoaded && reach.sandboxed_only {
            recorded_facts(thread)
        } else {
            // Resuming a loaded thread changes nothing, and tells its present sandbox.
            facts(thread.cwd.clone(), Some(true))
        };
        if reach.admits(&facts) {
            match self.rpc.resume(&self.thread).await {
                Ok(resumed) => {
                    self.is_subscribed = true;
                    facts = self::facts(resumed.cwd, Some(resumed.sandbox != Sandbox::NotCodexOwn));
                }
                Err(refusal) if refusal.is_other_owner() => facts = recorded_facts(thread),
                Err(refusal) => return Err(refusal),
            }
        }
        let is_admitted = reach.admits(&facts);
        if let Some(job) = self.job(ticket) {
            job.is_admitted = is_admitted;
        }
        Ok((!is_admitted).then_some(facts))
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Entered { prompt, turn } => {
                for (ticket, _) in self.errands(|job| job.errand.prompt == prompt) {
                    self.progress(ticket, Progress::Entered { turn: note(&turn) });
                }
            }
            News::TurnEnded(turn) => {
                for (ticket, _) in self.errands(|job| job.turn.as_ref() == Some(&turn.id)) {
                    self.conclude(ticket, &turn);
                }
            }
            News::Unloaded => {
                self.is_subscribed = false;
                self.look_again_in(GRACE);
            }
            News::Changed => self.look_again_in(GRACE),
        }
    }

    fn conclude(&mut self, ticket: Ticket, turn: &Turn) {
        if let Some(outcome) = turn.outcome() {
            let error = turn.error.as_ref().map(|error| note(&error.message));
            self.progress(ticket, Progress::Ended { outcome, error });
        }
    }

    async fn survey(&mut self) {
        let unsettled = self.errands(|job| job.turn.is_none() || !self.is_subscribed);
        if unsettled.is_empty() {
            return;
        }
        if let Err(refusal) = self.take_reading(&unsettled).await {
            for (ticket, _) in unsettled {
                if refusal.is_for_good() {
                    self.progress(ticket, rejected(&refusal));
                } else {
                    self.progress(ticket, Progress::Delayed(trouble(&refusal)));
                    self.look_again_in(AFTER_ERROR);
                }
            }
        }
    }

    async fn take_reading(&mut self, unsettled: &[(Ticket, Errand)]) -> Reply<()> {
        let mut thread = self.rpc.read(&self.thread).await?;
        let mut out_of_reach = Vec::new();
        for (ticket, errand) in self.errands(|job| self.needs_admission(job)) {
            match self.admit(ticket, &errand.reach, &thread).await? {
                Some(facts) => out_of_reach.push((ticket, facts)),
                None => thread = self.rpc.read(&self.thread).await?,
            }
        }

        // Text moves from the queue to a turn, so they are read in that order.
        let mut queue = self.rpc.queue(&self.thread).await?;
        let (mut waiting, mut missing) = (Vec::new(), Vec::new());
        for (ticket, errand) in unsettled {
            let is_ours = |item: &Queued| item.prompt().as_ref() == Some(&errand.prompt);
            let Some(place) = queue.iter().position(is_ours) else {
                missing.push((*ticket, errand));
                continue;
            };
            let farewell = match out_of_reach.iter().find(|(it, _)| it == ticket) {
                Some((_, facts)) => CodexReport::OutOfReach(facts.clone()),
                None if errand.goal == Goal::Withdraw => CodexReport::Progress(Progress::Absent),
                None => {
                    waiting.push(*ticket);
                    continue;
                }
            };
            if self.rpc.delete(&self.thread, &queue.remove(place)).await? {
                self.report(*ticket, farewell);
            } else {
                missing.push((*ticket, errand));
            }
        }

        if let Some(since) = missing.iter().map(|(_, errand)| errand.since).min() {
            let turns = self.rpc.turns(&self.thread, since).await?;
            for (ticket, errand) in missing {
                self.trace(ticket, errand, &thread.status, &turns);
            }
        }
        if !waiting.is_empty() {
            self.push_on(&waiting, &thread.status, &queue).await;
        }
        if thread.status == Status::NotLoaded && !self.jobs.is_empty() {
            self.look_again_in(OTHER_OWNER_POLL);
        }
        Ok(())
    }

    fn needs_admission(&self, job: &Job) -> bool {
        let is_awaited = job.errand.goal != Goal::Withdraw && job.turn.is_none();
        is_awaited && !(job.is_admitted && self.is_subscribed)
    }

    /// For text that is not in the queue.
    fn trace(&mut self, ticket: Ticket, errand: &Errand, status: &Status, turns: &[Turn]) {
        if let Some(turn) = turns.iter().find(|turn| turn.holds(&errand.prompt)) {
            self.progress(ticket, Progress::Entered { turn: note(&turn.id) });
            return self.conclude(ticket, turn);
        }
        let is_running = turns.first().is_some_and(|turn| turn.outcome().is_none());
        let (is_idle, handover) = match status {
            Status::Idle | Status::SystemError => (true, HANDOVER),
            Status::NotLoaded => (!is_running, OTHER_OWNER_HANDOVER),
            _ => (false, HANDOVER),
        };
        let Some(job) = self.job(ticket) else {
            return;
        };
        let missing_for = job.missing_since.get_or_insert_with(Instant::now).elapsed();
        job.absent_since = is_idle.then(|| job.absent_since.unwrap_or_else(Instant::now));
        let needed = if job.errand.acknowledged { handover } else { handover.max(errand.settle) };
        let left = job.absent_since.map(|since| needed.saturating_sub(since.elapsed()));
        // What Codex said of a failed add explains more than that the text is missing.
        let is_explained = matches!(job.delay, Some(Delay::Error(_)));
        match left {
            Some(Duration::ZERO) => return self.progress(ticket, Progress::Absent),
            Some(left) => self.look_again_in(left),
            None => {}
        }
        // A turn that is still in its hooks may be about to get our text.
        if missing_for < HANDOVER || turns.first().is_some_and(Turn::is_starting) && !is_idle {
            self.look_again_in(HANDOVER);
        } else if !is_explained {
            self.progress(ticket, Progress::Delayed(Delay::Unconfirmed));
        }
    }

    /// For text that is still in the queue. An idle thread with a queue was paused by Esc.
    async fn push_on(&mut self, tickets: &[Ticket], status: &Status, queue: &[Queued]) {
        let is_all_ours = queue.iter().all(|item| item.prompt().is_some());
        let delay = match (status, queue.first()) {
            (Status::Idle | Status::SystemError, Some(first)) if is_all_ours => {
                // This fails if a turn has begun meanwhile. The next reading tells.
                let started = self.rpc.start(&self.thread, first).await;
                self.look_again_in(if started.is_ok() { GRACE } else { HANDOVER });
                started.err().filter(|refusal| !refusal.is_busy()).as_ref().map(trouble)
            }
            (Status::Idle | Status::SystemError, _) => Some(Delay::Paused),
            (Status::NotLoaded, _) => Some(Delay::OtherOwner),
            (Status::Active { active_flags }, _) if !active_flags.is_empty() => {
                Some(Delay::AwaitingUser)
            }
            _ => Some(Delay::Busy),
        };
        for ticket in tickets {
            if let Some(job) = self.job(*ticket) {
                (job.missing_since, job.absent_since) = (None, None);
            }
            self.progress(*ticket, Progress::Sent);
            if let Some(delay) = &delay {
                self.progress(*ticket, Progress::Delayed(delay.clone()));
            }
        }
    }
}

fn facts(cwd: PathBuf, sandboxed: Option<bool>) -> ThreadFacts {
    let resolved = fs::canonicalize(&cwd).ok().filter(|path| path.to_str().is_some());
    let cwd = resolved.unwrap_or(cwd);
    ThreadFacts { cwd, sandboxed }
}

fn recorded_facts(thread: &Thread) -> ThreadFacts {
    let sandboxed = thread.path.as_deref().and_then(rollout::is_sandboxed);
    facts(thread.cwd.clone(), sandboxed)
}

fn trouble(refusal: &Refusal) -> Delay {
    Delay::Error(note(&refusal.message))
}

fn rejected(refusal: &Refusal) -> Progress {
    Progress::Rejected { reason: note(&refusal.message), for_good: refusal.is_for_good() }
}
