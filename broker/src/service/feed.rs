//! The worker of one source, and the helper that fetches its secrets. A source has a process of its
//! own, so it sees no other's secret and delays no other's wakes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ipc::Ticket;
use ipc::launch::{Settings, Worker};
use ipc::source::{SourceReport, SourceTask, Watch};
use nix::poll::PollFd;
use spool::Time;
use spool::source::{Cause, Kind, Source, SourceHealth, SourceId, Trouble};
use tracing::{info, warn};

use super::Key;
use super::helper::Helper;
use super::link::{Heard, Launchers, Link};

/// A worker that has had trouble is kept for this long, so that arming anew cuts no backoff short.
const AFTER_TROUBLE: Duration = Duration::from_secs(60);
/// A worker that counts against a quota is kept until it would have its whole share again.
const AFTER_REQUESTS: Duration = Duration::from_secs(15 * 60);
/// A worker that has ended this often in a row has a fault, however soundly it starts.
const MOST_LOSSES: u32 = 3;
/// A listener's health file is not written for every delivery.
const BETWEEN_DELIVERIES: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
enum Subject {
    Source,
    Part(Key, u8),
}

/// What the broker must act on.
pub enum News {
    Report(Key, u8, SourceReport),
    /// The source's health has changed.
    Health,
    Delivery,
    /// These parts have lost their observer.
    Lost(Vec<(Key, u8)>),
    Nothing,
}

pub struct Feed {
    pub source: Source,
    link: Link<SourceTask, SourceReport, Subject>,
    helper: Option<Helper>,
    /// `None` before its first look.
    pub health: Option<Option<Trouble>>,
    last_delivery_at: Option<Time>,
    has_unsaved_health: bool,
    keep_until: Instant,
    poll_every: Duration,
}

impl Feed {
    fn new(source: &Source, poll_every: Duration) -> Self {
        Self {
            link: Link::new(Worker::observer_of(source)),
            source: source.clone(),
            helper: None,
            health: None,
            last_delivery_at: None,
            has_unsaved_health: false,
            keep_until: Instant::now(),
            poll_every,
        }
    }

    /// A new worker hears of its source before anything else.
    pub fn open(&mut self) {
        if self.link.subjects().next().is_none() {
            let definition = self.source.definition.clone().into();
            self.link.start(
                Subject::Source,
                SourceTask::Open { definition, poll_every: self.poll_every },
            );
        }
    }

    pub fn watch(&mut self, key: Key, part: u8, watch: Watch) -> Ticket {
        self.open();
        self.link.start(Subject::Part(key, part), SourceTask::Watch(watch.into()))
    }

    /// For a task that gets no report.
    pub fn tell(&mut self, task: SourceTask) {
        if self.link.subjects().next().is_some() {
            let ticket = self.link.start(Subject::Source, task);
            self.link.finish(ticket);
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = (Key, u8)> {
        self.link.subjects().cloned().filter_map(Subject::into_part)
    }

    pub fn trouble(&self) -> Option<&Trouble> {
        self.health.as_ref()?.as_ref()
    }

    /// Otherwise each new wake would get a new worker, with a new burst of requests.
    fn linger(&mut self) {
        let time = match self.source.kind() {
            Kind::GithubCi => AFTER_REQUESTS,
            Kind::HttpJson => AFTER_TROUBLE,
            Kind::SystemdUnit | Kind::GithubWebhook => return,
        };
        self.keep_until = self.keep_until.max(Instant::now() + time);
    }

    fn is_unneeded(&self) -> bool {
        !self.source.should_listen() && self.parts().next().is_none() && !self.link.is_just_lost()
    }

    fn is_settled(&self) -> bool {
        self.helper.is_none() && self.link.is_settled()
    }

    pub fn hear(&mut self) -> Option<News> {
        Some(match self.link.hear()? {
            Heard::Report(_, Subject::Source, SourceReport::Health(trouble)) => {
                let bounded = |it: Trouble| Trouble {
                    retry_at_ms: it.retry_at_ms,
                    ..Trouble::new(it.cause, it.message)
                };
                self.set_health(trouble.map(bounded))
            }
            Heard::Report(_, Subject::Source, SourceReport::NeedsSecrets)
                if !self.source.secret_names().is_empty() =>
            {
                self.helper.get_or_insert_with(|| Helper::new(Worker::helper_of(&self.source)));
                News::Nothing
            }
            Heard::Report(_, Subject::Source, SourceReport::Delivery)
                if self.source.should_listen() =>
            {
                let now = Time::now();
                if self.last_delivery_at.is_none_or(|at| now.since(at) > BETWEEN_DELIVERIES) {
                    (self.last_delivery_at, self.has_unsaved_health) = (Some(now), true);
                }
                News::Delivery
            }
            Heard::Report(
                ticket,
                Subject::Part(key, part),
                report @ (SourceReport::Seen(_) | SourceReport::Baseline(_)),
            ) => {
                if matches!(report, SourceReport::Seen(_)) {
                    self.link.finish(ticket);
                    self.linger();
                }
                News::Report(key, part, report)
            }
            Heard::Report(..) => {
                self.link.lose("its report does not fit its task");
                News::Nothing
            }
            Heard::Lost(subjects) => {
                self.keep_until = self.keep_until.max(Instant::now() + AFTER_TROUBLE);
                let is_faulty = self.link.backoff.failures() > MOST_LOSSES;
                let fault =
                    is_faulty.then_some("its observer keeps ending; see `codex-wake service logs`");
                if let Some(why) = self.link.problem.as_deref().or(fault) {
                    self.set_health(Some(Trouble::new(Cause::SourceUnavailable, why)));
                }
                if self.source.should_listen() {
                    self.open();
                }
                News::Lost(subjects.into_iter().filter_map(Subject::into_part).collect())
            }
        })
    }

    fn set_health(&mut self, trouble: Option<Trouble>) -> News {
        let name = &self.source.name;
        match &trouble {
            _ if self.health.as_ref() == Some(&trouble) => return News::Nothing,
            Some(trouble) => {
                warn!(source = %name, "{trouble}");
                let asked = trouble.retry_at().map(|at| at.since(Time::now())).unwrap_or_default();
                let wait = asked.clamp(AFTER_TROUBLE, Trouble::LONGEST_WAIT);
                self.keep_until = self.keep_until.max(Instant::now() + wait);
            }
            None => info!(source = %name, "it can be read"),
        }
        (self.health, self.has_unsaved_health) = (Some(trouble), true);
        News::Health
    }

    fn flush(&mut self, launchers: &Launchers) {
        if let Some(secrets) = self.helper.as_mut().and_then(|it| it.fetch(launchers)) {
            self.helper = None;
            self.tell(SourceTask::Unlock(secrets));
        }
        self.link.flush(launchers, false);
    }

    fn save_health(&mut self, settings: &Settings) {
        if std::mem::take(&mut self.has_unsaved_health) {
            let health = SourceHealth {
                configured_at_ms: self.source.configured_at_ms,
                generation: settings.generation.clone(),
                observed_at: Time::now(),
                trouble: self.trouble().cloned(),
                last_delivery_at: self.last_delivery_at,
            };
            // The log has it too, and so has each wake.
            let _ = health.write(self.source.id(), &settings.places);
        }
    }

    pub fn end(self, launchers: &Launchers, settings: &Settings) {
        self.helper.into_iter().for_each(|it| it.end(launchers));
        self.link.end(launchers);
        SourceHealth::forget(self.source.id(), &settings.places);
    }
}

impl Subject {
    fn into_part(self) -> Option<(Key, u8)> {
        match self {
            Self::Part(key, part) => Some((key, part)),
            Self::Source => None,
        }
    }
}

#[derive(Default)]
pub struct Feeds {
    pub all: BTreeMap<SourceId, Feed>,
}

impl Feeds {
    pub fn of(&mut self, source: &Source, poll_every: Duration) -> &mut Feed {
        self.all.entry(source.id()).or_insert_with(|| Feed::new(source, poll_every))
    }

    pub fn stop(&mut self, id: SourceId, ticket: Ticket) {
        if let Some(feed) = self.all.get_mut(&id) {
            feed.link.stop(ticket);
            feed.linger();
        }
    }

    /// While `is_busy`, a wake that is still to be taken up may need a feed that has none.
    pub fn flush(&mut self, launchers: &Launchers, settings: &Settings, is_busy: bool) {
        self.all.values_mut().for_each(|feed| feed.flush(launchers));
        self.all.values_mut().for_each(|feed| feed.save_health(settings));
        let now = Instant::now();
        let is_over = |_: &_, it: &mut Feed| !is_busy && it.is_unneeded() && it.keep_until <= now;
        self.all.extract_if(.., is_over).for_each(|(_, feed)| feed.end(launchers, settings));
    }

    pub fn has_looked(&self, id: SourceId) -> bool {
        self.all.get(&id).is_none_or(Feed::is_settled)
    }

    pub fn is_settled(&self) -> bool {
        self.all.values().all(Feed::is_settled)
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        self.all.values().flat_map(|it| {
            let helper = it.helper.as_ref().and_then(Helper::deadline);
            [it.link.deadline(false), helper, it.is_unneeded().then_some(it.keep_until)]
        })
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.all
            .values()
            .flat_map(|it| [it.link.poll_fd(), it.helper.as_ref().and_then(Helper::poll_fd)])
            .flatten()
    }
}
