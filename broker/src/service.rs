//! The broker process: a thin event loop around the [`machine`](crate::machine).
//!
//! A notification is only ever a hint to look; the spool is the truth. A transition is stored
//! before anything is done about it.

mod alarms;
mod dispatch;
mod duties;
mod feed;
mod feeding;
mod gateway;
mod helper;
mod intake;
mod link;
mod notices;
mod observe;
mod packing;
mod rate;
mod reports;
mod roster;
mod routing;
mod site;
mod sweep;
mod tally;
mod transition;
mod upkeep;
mod watcher;

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ipc::Channel;
use ipc::codex::ThreadFacts;
use ipc::launch::Settings;
use ipc::turns::Limited;
use nix::poll::ppoll;
use policy::grants::Grants;
use policy::registry::Registry;
use policy::sources::Sources;
use policy::{Role, Surroundings};
use spool::drop_folder::Notes;
use spool::mail::Notice;
use spool::request::Listener;
use spool::{Dir, WakeId};
use tracing::{error, info, warn};

use self::alarms::Alarms;
use self::dispatch::Dispatchers;
use self::feed::Feeds;
use self::intake::Inbox;
use self::link::Launchers;
use self::notices::{Notifiers, Served};
use self::observe::Observers;
use self::rate::Rates;
use self::roster::Roster;
use self::site::Site;
use self::sweep::Sweep;
use self::watcher::{Completeness, Watcher};
use crate::backoff::Backoff;
use crate::keeper::{EXIT_REFUSED, EXIT_RESTART};
use crate::machine::Event;
use crate::{Fatal, inherited_link};

pub use intake::check_cancel;
pub use roster::served_trees;
pub use tally::Counts;

/// Work of one kind that is done between two looks at everything else.
const BATCH: usize = 16;
/// How long Codex's hooks and a pickup may take, unless the record or the operator says otherwise.
const ACK_TIMEOUT: Duration = Duration::from_secs(30);
/// Spaces out the brokers of a burst of changes, or of a sandbox that keeps removing our folders.
const BEFORE_RESTART: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    site: usize,
    id: WakeId,
}

/// A job can be done late, or again after a failure, with no harm.
#[derive(Clone, Debug)]
enum Job {
    /// Bring memory and disk into agreement on a wake.
    Reload(Key, Completeness),
    /// Take up a wake that was copied from a request.
    Admit(Key),
    /// Look at a wake again.
    Revisit(Key),
    /// An event that could not be stored, or one of many.
    Apply(Key, Event),
    Judge(Key, Rc<ThreadFacts>),
    /// A thread has stopped at its usage limit.
    Resume(Rc<Limited>),
    Offer(Rc<Served>, Rc<Notice>),
    ServeNotices,
    /// The grants have changed.
    Rejudge(Key),
    Request(Inbox, std::ffi::OsString, Completeness),
    /// Look through a root's folders.
    Scan(usize),
    /// All that was found in a root has been taken up.
    Ready(usize),
    AllReady,
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error("{0}")]
    Restart(String),
    #[error("{0}")]
    AlreadyServed(String),
    #[error("the keeper has let go")]
    Orphaned,
    #[error(transparent)]
    Spool(#[from] spool::Error),
    #[error(transparent)]
    Os(#[from] nix::Error),
}

struct Broker {
    settings: Settings,
    grants: Grants,
    sources: Sources,
    landlock_abi: Option<u8>,
    roster: Roster,
    sites: Vec<Site>,
    /// Why this broker should make way for another.
    restart: Option<String>,
    watcher: Watcher,
    alarms: Alarms,
    launchers: Launchers,
    observers: Observers,
    feeds: Feeds,
    notifiers: Notifiers,
    dispatchers: Dispatchers,
    rates: Rates,
    agenda: VecDeque<Job>,
    /// Jobs that the disk refused.
    deferred: Vec<Job>,
    disk: Backoff,
    sweep: Sweep,
    /// Authors whose verdict waits for Codex's word.
    listeners: HashMap<Key, Vec<Listener>>,
}

/// The broker's `main`.
pub fn run() -> Result<ExitCode, Fatal> {
    policy::begin(Role::Broker.profile().name)?;
    let keeper = Channel::<(), Settings>::from(inherited_link()?);
    let (settings, network) = keeper.receive_with()?;
    let launchers = Launchers {
        local: OwnedFd::from(keeper).into(),
        network: network.ok_or("the keeper sent no link to the network launcher")?.into(),
    };
    // Landlock can only name folders that exist.
    Dir::create(&settings.places.monitors())?;
    Dir::create(&settings.places.grants())?;
    Dir::create(&settings.places.sources())?;
    Dir::create(&settings.places.registry)?;
    if let Err(error) = Notes::create() {
        warn!("{error}; sandboxed agents in subfolders go unheard until it is removed");
    }
    let roster = Roster::draw_up(&settings);
    let surroundings = Surroundings {
        trees: roster.trees.clone(),
        places: Some(settings.places.clone()),
        ..Surroundings::default()
    };
    let landlock_abi = policy::confine(Role::Broker, &surroundings)?;

    let is_one_pass = settings.once && settings.root.is_some();
    match Broker::new(settings, landlock_abi, roster, launchers).and_then(Broker::serve) {
        Ok(summary) => println!("{summary}"),
        // The daemon that has the root does all that this pass would have.
        Err(Stop::AlreadyServed(why)) if is_one_pass => {
            info!("{why}");
            println!("{}", Counts::default());
        }
        Err(Stop::Restart(why)) => {
            info!("{why}, so a new broker takes over");
            return Ok(EXIT_RESTART.into());
        }
        Err(Stop::Orphaned) => return Ok(ExitCode::FAILURE),
        Err(stop) => {
            error!("{stop}");
            return Ok(EXIT_REFUSED.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Broker {
    fn new(
        settings: Settings,
        landlock_abi: Option<u8>,
        roster: Roster,
        launchers: Launchers,
    ) -> Result<Self, Stop> {
        let mut broker = Self {
            watcher: Watcher::new(&settings.places, roster.registry.is_some())?,
            grants: Grants::default(),
            sources: Sources::default(),
            feeds: Feeds::default(),
            notifiers: Notifiers::default(),
            landlock_abi,
            roster,
            sites: Vec::new(),
            restart: None,
            alarms: Alarms::new()?,
            launchers,
            observers: Observers::new(settings.poll_interval),
            dispatchers: Dispatchers::new(settings.most_headless),
            rates: Rates::default(),
            agenda: VecDeque::new(),
            deferred: Vec::new(),
            disk: Backoff::up_to(Duration::from_secs(10)),
            sweep: Sweep::default(),
            listeners: HashMap::new(),
            settings,
        };
        // The registry was read before it was watched.
        if broker
            .roster
            .registry
            .as_ref()
            .is_some_and(|it| !it.is_same(&Registry::load(&broker.settings.places)))
        {
            return Err(Stop::Restart("the enrolled roots have changed".to_owned()));
        }
        broker.take_office()?;
        broker.reload_grants();
        broker.reload_sources();
        broker.open_dormant_roots()?;
        broker.agenda.push_back(Job::AllReady);
        Ok(broker)
    }

    /// Returns only with `--once`, and gives the summary.
    fn serve(mut self) -> Result<String, Stop> {
        let patience = self.settings.ack_timeout.unwrap_or(ACK_TIMEOUT) + Duration::from_secs(10);
        let give_up_at = self.settings.once.then(|| Instant::now() + patience);
        loop {
            // The locks are kept meanwhile, so that the roots do not seem deserted.
            self.work().inspect_err(|_| std::thread::sleep(BEFORE_RESTART))?;
            self.flush_observers();
            self.flush_dispatchers();
            self.flush_feeds();
            self.flush_notifiers();

            let has_work = !self.agenda.is_empty()
                || !self.sweep.is_done()
                || self.alarms.is_due()
                || self.restart.is_some();
            let is_settled = || {
                self.roster.is_settled()
                    && self.observers.is_settled()
                    && self.feeds.is_settled()
                    && self.notifiers.is_settled()
                    && self.dispatchers.is_settled()
                    && !self.alarms.is_due_within(transition::WHILE_OBSERVERS_LOOK)
            };
            if give_up_at.is_some_and(|at| !has_work && (is_settled() || at <= Instant::now())) {
                return Ok(self.summary());
            }
            self.wait(if has_work { Some(Instant::now()) } else { give_up_at })?;
        }
    }

    fn wait(&mut self, until: Option<Instant>) -> Result<(), Stop> {
        self.alarms.arm()?;
        let retry_at = self.disk.waiting_until().or(Some(Instant::now()));
        let deadlines = (self.sites.iter().map(|site| site.repair_at))
            .chain([until, retry_at.filter(|_| !self.deferred.is_empty())])
            .chain(self.roster.deadlines())
            .chain(self.observers.deadlines())
            .chain(self.feeds.deadlines())
            .chain(self.notifiers.deadlines())
            .chain(self.dispatchers.deadlines());
        let wait =
            (deadlines.flatten().min()).map(|at| at.saturating_duration_since(Instant::now()));
        let mut fds = vec![self.watcher.poll_fd(), self.launchers.hang_up(), self.alarms.poll_fd()];
        fds.extend(self.observers.poll_fds().chain(self.dispatchers.poll_fds()));
        fds.extend(self.feeds.poll_fds().chain(self.notifiers.poll_fds()));
        ppoll(&mut fds, wait.map(Into::into), None)?;
        if fds[1].any() == Some(true) {
            return Err(Stop::Orphaned);
        }
        if fds[0].any() == Some(true) {
            self.notice_changes()?;
        }
        Ok(())
    }

    fn work(&mut self) -> Result<(), Stop> {
        if let Some(why) = self.restart.take() {
            return Err(Stop::Restart(why));
        }
        self.open_dormant_roots()?;
        self.repair_sites()?;
        if self.disk.waiting_until().is_none() {
            self.agenda.extend(self.deferred.drain(..));
        }
        // Before any alarm, so that a cancellation that is already here wins.
        for _ in 0..BATCH {
            let Some(job) = self.agenda.pop_front() else {
                break;
            };
            self.perform(job);
        }
        for _ in 0..BATCH {
            let Some(key) = self.alarms.pop_due() else {
                break;
            };
            self.set_idle(&key);
            // What happened while no daemon ran must be seen before a deadline is said to have passed.
            let event = if self.is_seen(&key) { Event::Lapse } else { Event::Tick };
            self.perform(Job::Apply(key, event));
        }
        self.hear_observers();
        self.hear_feeds();
        self.hear_notifiers();
        self.hear_dispatchers();
        self.sweep_on();
        Ok(())
    }

    fn perform(&mut self, job: Job) {
        let result = match &job {
            Job::Reload(key, completeness) => self.reload(key, *completeness),
            Job::Admit(key) => {
                self.sites[key.site].unseen_sandbox_wakes -= 1;
                return self.perform(Job::Reload(key.clone(), Completeness::Complete));
            }
            Job::Revisit(key) => self.advance(key, Event::Tick, None),
            Job::Apply(key, event) => self.advance(key, event.clone(), None),
            Job::Judge(key, facts) => self.advance(key, Event::Tick, Some(facts)),
            Job::Resume(limited) => self.arm_resume(limited),
            Job::Offer(served, notice) => self.take_offer(served, notice),
            Job::ServeNotices => return self.serve_notices(),
            Job::Rejudge(key) => self.rejudge(key),
            Job::Request(inbox, name, completeness) => {
                self.take_request(inbox, name, *completeness)
            }
            Job::Scan(site) => self.scan(*site),
            Job::AllReady => self.declare_all_ready(),
            Job::Ready(site) => self.declare_ready(*site),
        };
        let Err(error) = result else { return };
        if self.disk.waiting_until().is_none() {
            error!("{error}; nothing is lost, and it will be tried again");
            self.disk.fail();
        }
        self.deferred.push(match job {
            // A file may be gone again by the time that the disk has room, and a recall is said once.
            Job::Apply(_, Event::Sighted(..) | Event::Baseline(..) | Event::Cancel) => job,
            // Any other event could be out of date by then, so it is found out afresh.
            Job::Apply(key, _) | Job::Judge(key, _) => Job::Revisit(key),
            _ => job,
        });
    }
}
