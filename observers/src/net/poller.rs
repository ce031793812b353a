//! The loop of a source that must be polled. Wakes that ask alike share one reading.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ipc::source::{Answer, Question, Secret, SourceReport, SourceTask, Watch};
use ipc::{BrokerLink, FromWorker, Ticket, ToWorker};
use nix::poll::{PollFd, PollFlags, ppoll};
use spool::source::{Cause, Definition, Evidence, Trouble};
use spool::{Fingerprint, Time};

use super::client::CA_BUNDLES;
use crate::Reports;

type Fatal = Box<dyn Error + Send + Sync>;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// However many queries and hints there are, readings beyond a burst are this far apart.
const PACE: Duration = Duration::from_millis(500);
const BURST: u32 = 32;
/// A listing can lag behind its webhook.
const AFTER_HINT: Duration = Duration::from_secs(2);

pub type Watches = BTreeMap<Ticket, Watch>;

pub trait Remote: Sized {
    type Query: Ord + Clone;
    /// What is kept from one reading of a query to the next.
    type Memory: Default;

    fn open(definition: Definition) -> Option<Self>;
    fn needs_token(&self) -> bool;
    /// `None` for a watch of another kind of source.
    fn query(watch: &Watch) -> Option<Self::Query>;
    /// Returns the watches that are over.
    fn read(
        &mut self,
        token: Option<&Secret>,
        query: &Self::Query,
        memory: &mut Self::Memory,
        watches: &Watches,
    ) -> Result<Reports<Evidence>, Trouble>;
    fn answer(&mut self, token: Option<&Secret>, question: Question) -> Result<Answer, Trouble>;
    /// How long the source wants to be left alone between two readings of one query.
    fn least_interval(&self) -> Duration {
        Duration::ZERO
    }
}

struct Group<R: Remote> {
    watches: Watches,
    memory: R::Memory,
    due: Instant,
    is_hinted: bool,
    trouble: Option<Trouble>,
    failures: u32,
}

enum Token {
    Missing,
    AskedFor,
    Known(Option<Secret>),
}

struct Poller<'a, R: Remote> {
    broker: &'a BrokerLink<SourceTask, SourceReport>,
    ticket: Ticket,
    remote: R,
    every: Duration,
    token: Token,
    groups: BTreeMap<R::Query, Group<R>>,
    queries: HashMap<Ticket, R::Query>,
    health: Option<Option<Trouble>>,
    settings: SystemSettings,
    /// Of the source as a whole: its token, and its rate limits.
    failures: u32,
    not_before: Instant,
    /// When the readings so far will have been paid for at [`PACE`].
    paid_at: Instant,
}

/// Runs until the broker ends.
pub fn poll<R: Remote>(broker: &BrokerLink<SourceTask, SourceReport>) -> Result<(), Fatal> {
    wait(broker, None)?;
    let Some(ToWorker::Start(ticket, SourceTask::Open { definition, poll_every })) =
        broker.try_receive()?
    else {
        return Err("it was not told of its source".into());
    };
    let remote = R::open(*definition).ok_or("its source is of another kind")?;
    let mut poller = Poller {
        broker,
        ticket,
        token: if remote.needs_token() { Token::Missing } else { Token::Known(None) },
        remote,
        every: poll_every,
        groups: BTreeMap::new(),
        queries: HashMap::new(),
        health: None,
        settings: SystemSettings::now(),
        failures: 0,
        not_before: Instant::now(),
        paid_at: Instant::now(),
    };
    loop {
        wait(broker, poller.next().map(|it| it.0))?;
        let mut owes_pong = false;
        while let Some(message) = broker.try_receive()? {
            match message {
                ToWorker::Start(ticket, task) => poller.start(ticket, task)?,
                ToWorker::Stop(ticket) => poller.stop(ticket),
                ToWorker::Ping => owes_pong = true,
            }
        }
        // The answer says that every watch has had its first look.
        let began = Instant::now();
        while let Some((_, query)) = poller.next().filter(|it| it.0 <= began) {
            poller.read(&query)?;
        }
        if owes_pong {
            broker.send(&FromWorker::Pong)?;
        }
    }
}

/// The CA bundle is read once, and Landlock's rule is for the file that was there at the start. So
/// it takes a new worker to follow a change of these.
#[derive(PartialEq)]
pub struct SystemSettings(Vec<Option<Fingerprint>>);

impl SystemSettings {
    pub fn now() -> Self {
        let paths = ["/etc/resolv.conf", "/etc/hosts"].into_iter().chain(CA_BUNDLES);
        Self(paths.map(|it| Fingerprint::of(it.as_ref()).ok().flatten()).collect())
    }
}

fn next_try(every: Duration, failures: &mut u32, trouble: &Trouble) -> Instant {
    let doubled = every.saturating_mul(2u32.saturating_pow(*failures));
    let asked = trouble.retry_at().map(|at| at.since(Time::now())).unwrap_or_default();
    *failures = failures.saturating_add(1);
    Instant::now() + doubled.min(LONGEST_BACKOFF).max(asked)
}

fn wait(link: impl AsFd, until: Option<Instant>) -> nix::Result<()> {
    let wait = until.map(|at| at.saturating_duration_since(Instant::now()).into());
    ppoll(&mut [PollFd::new(link.as_fd(), PollFlags::POLLIN)], wait, None).map(drop)
}

impl<R: Remote> Poller<'_, R> {
    fn report(&self, ticket: Ticket, report: SourceReport) -> Result<(), Fatal> {
        Ok(self.broker.send(&FromWorker::Report(ticket, report))?)
    }

    fn start(&mut self, ticket: Ticket, task: SourceTask) -> Result<(), Fatal> {
        let due = Instant::now();
        match task {
            SourceTask::Watch(watch) => {
                let query = R::query(&watch).ok_or("a watch is of another kind than its source")?;
                let new = || Group {
                    watches: Watches::new(),
                    memory: Default::default(),
                    due,
                    is_hinted: false,
                    trouble: None,
                    failures: 0,
                };
                self.groups.entry(query.clone()).or_insert_with(new).watches.insert(ticket, *watch);
                self.queries.insert(ticket, query);
            }
            SourceTask::Unlock(Ok(secrets)) => {
                self.token = Token::Known(secrets.into_iter().next())
            }
            SourceTask::Unlock(Err(why)) => self.fail(Trouble::new(Cause::AuthUnavailable, why))?,
            SourceTask::Hint => {
                self.groups.values_mut().for_each(|it| (it.due, it.is_hinted) = (due, true))
            }
            SourceTask::Ask(question) => {
                let answer = self.remote.answer(self.token.known(), question);
                self.report(ticket, SourceReport::Answer(answer))?;
            }
            SourceTask::Open { .. } => return Err("it was told of a second source".into()),
        }
        Ok(())
    }

    fn stop(&mut self, ticket: Ticket) {
        let Some(query) = self.queries.remove(&ticket) else { return };
        let Some(group) = self.groups.get_mut(&query) else { return };
        group.watches.remove(&ticket);
        if group.watches.is_empty() {
            self.groups.remove(&query);
        }
    }

    fn pace(&self) -> Duration {
        PACE.min(self.every / 8)
    }

    fn next(&self) -> Option<(Instant, R::Query)> {
        let (query, group) = self.groups.iter().min_by_key(|it| it.1.due)?;
        let paced = self.paid_at.checked_sub(self.pace() * BURST).unwrap_or(group.due);
        let at = group.due.max(self.not_before).max(paced);
        (!matches!(self.token, Token::AskedFor)).then(|| (at, query.clone()))
    }

    fn read(&mut self, query: &R::Query) -> Result<(), Fatal> {
        if matches!(self.token, Token::Missing) {
            self.token = Token::AskedFor;
            return self.report(self.ticket, SourceReport::NeedsSecrets);
        }
        self.paid_at = self.paid_at.max(Instant::now()) + self.pace();
        let Some(group) = self.groups.get_mut(query) else { return Ok(()) };
        let reading =
            self.remote.read(self.token.known(), query, &mut group.memory, &group.watches);
        let every = if std::mem::take(&mut group.is_hinted) {
            self.every.min(AFTER_HINT)
        } else {
            self.every
        };
        group.due = Instant::now() + every.max(self.remote.least_interval());
        match reading {
            Err(_) if self.settings != SystemSettings::now() => {
                return Err("the resolver's settings or the CA store have changed".into());
            }
            Err(trouble)
                if trouble.cause == Cause::AuthUnavailable || trouble.retry_at().is_some() =>
            {
                return self.fail(trouble);
            }
            Err(trouble) => {
                group.due = next_try(self.every, &mut group.failures, &trouble);
                group.trouble = Some(trouble);
            }
            Ok(seen) => {
                (group.trouble, group.failures, self.failures) = (None, 0, 0);
                for (ticket, evidence) in seen {
                    self.stop(ticket);
                    self.report(ticket, SourceReport::Seen(evidence))?;
                }
            }
        }
        self.set_health(self.groups.values().find_map(|it| it.trouble.clone()))
    }

    fn fail(&mut self, trouble: Trouble) -> Result<(), Fatal> {
        if trouble.cause == Cause::AuthUnavailable && self.remote.needs_token() {
            self.token = Token::Missing;
        }
        self.not_before = next_try(self.every, &mut self.failures, &trouble);
        self.set_health(Some(trouble))
    }

    fn set_health(&mut self, trouble: Option<Trouble>) -> Result<(), Fatal> {
        match self.health.replace(trouble.clone()) {
            Some(earlier) if earlier == trouble => Ok(()),
            _ => self.report(self.ticket, SourceReport::Health(trouble)),
        }
    }
}

impl Token {
    fn known(&self) -> Option<&Secret> {
        match self {
            Self::Known(secret) => secret.as_ref(),
            Self::Missing | Self::AskedFor => None,
        }
    }
}
