//! Turns a bus's notices into wakes, and tells its notifier how those end.
//!
//! A notice's wake is sent only while its notifier says that it is wanted. So mail that was read
//! while no daemon ran gives no turn, and neither does a record that somebody has forged.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use ipc::Ticket;
use ipc::launch::Worker;
use ipc::mail::{NoticeReport, NoticeTask, NoticeWork};
use nix::poll::PollFd;
use spool::mail::{BusKey, Notice, NoticeEnd};
use spool::text::{note, shown};
use spool::{Record, Result, Status, Time};
use tracing::warn;

use super::link::{Heard, Link};
use super::{BATCH, Broker, Job, Key};
use crate::machine::{Event, notice_end, notice_wake, notice_work};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Served {
    site: usize,
    bus_root: PathBuf,
    /// As it is enrolled.
    root: PathBuf,
}

#[derive(Clone)]
enum Subject {
    Root(Rc<Served>),
    Wake(Key),
    Nothing,
}

#[derive(Default)]
pub struct Notifiers {
    links: BTreeMap<BusKey, Link<NoticeTask, NoticeReport, Subject>>,
    served: BTreeMap<Rc<Served>, Ticket>,
    minded: HashMap<Key, Minded>,
}

struct Minded {
    /// `None` until the notifier has been asked.
    ticket: Option<Ticket>,
    is_wanted: bool,
}

impl Notifiers {
    fn start(&mut self, bus: BusKey, subject: Subject, task: NoticeTask) -> Ticket {
        self.links
            .entry(bus)
            .or_insert_with(|| Link::new(Worker::Notifier(bus)))
            .start(subject, task)
    }

    fn stop(&mut self, bus: BusKey, ticket: Ticket) {
        self.links.get_mut(&bus).into_iter().for_each(|it| it.stop(ticket));
    }

    /// If an end is lost, its notice is offered again, and ended again.
    fn tell(&mut self, bus: BusKey, root: &Path, work: NoticeWork, replaces: Option<Ticket>) {
        let ticket =
            self.start(bus, Subject::Nothing, NoticeTask { root: root.into(), work, replaces });
        if let Some(link) = self.links.get_mut(&bus) {
            replaces.into_iter().chain([ticket]).for_each(|it| link.finish(it));
        }
    }

    pub fn may_send(&self, key: &Key, record: &Record) -> bool {
        record.notice_bus().is_none() || self.minded.get(key).is_some_and(|it| it.is_wanted)
    }

    pub fn is_settled(&self) -> bool {
        self.links.values().all(Link::is_settled)
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        self.links.values().map(|it| it.deadline(false))
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.links.values().filter_map(Link::poll_fd)
    }
}

impl Broker {
    /// For each root that is ready, and that the operator has enrolled for notices.
    pub(super) fn serve_notices(&mut self) {
        let mut wanted = Vec::new();
        for (site, it) in
            self.sites.iter().enumerate().filter(|it| it.1.is_ready && self.settings.dispatch)
        {
            let granted = self.grants.notices(it.root().path());
            wanted.extend(granted.map(|(bus, root)| {
                Rc::new(Served { site, bus_root: bus.into(), root: root.into() })
            }));
        }
        let notifiers = &mut self.notifiers;
        for (served, ticket) in
            Vec::from_iter(notifiers.served.extract_if(.., |it, _| !wanted.contains(it)))
        {
            notifiers.stop(BusKey::of(&served.bus_root), ticket);
        }
        for served in wanted {
            if !notifiers.served.contains_key(&served) {
                let (bus, task) = (
                    BusKey::of(&served.bus_root),
                    NoticeTask {
                        root: served.root.clone(),
                        work: NoticeWork::Serve,
                        replaces: None,
                    },
                );
                let ticket = notifiers.start(bus, Subject::Root(served.clone()), task);
                notifiers.served.insert(served, ticket);
            }
        }
    }

    /// Keeps a notifier in step with a notice's wake, or with one that waits for a reply.
    pub(super) fn mind_mail(&mut self, key: &Key, record: &Record) {
        let Some((bus_root, work)) = notice_work(record) else { return };
        let mut granted = self.grants.notices(self.sites[key.site].root().path());
        let is_granted = self.settings.dispatch && granted.any(|it| it == (bus_root, &record.cwd));
        let (bus, notifiers) = (BusKey::of(bus_root), &mut self.notifiers);
        let minded = notifiers.minded.remove(key);
        let (mut ticket, is_wanted) = minded.map_or((None, false), |it| (it.ticket, it.is_wanted));
        match work.filter(|_| is_granted) {
            Some(work @ (NoticeWork::Mind(_) | NoticeWork::Await(..))) => {
                let task = NoticeTask { root: record.cwd.clone(), work, replaces: None };
                let start = || Some(notifiers.start(bus, Subject::Wake(key.clone()), task));
                let ticket = ticket.take().or_else(start);
                notifiers.minded.insert(key.clone(), Minded { ticket, is_wanted });
            }
            Some(work) => notifiers.tell(bus, &record.cwd, work, ticket.take()),
            None => {}
        }
        ticket.into_iter().for_each(|it| notifiers.stop(bus, it));
    }

    pub(super) fn take_offer(&mut self, served: &Served, notice: &Notice) -> Result<()> {
        let (key, bus) =
            (Key { site: served.site, id: notice.id.clone() }, BusKey::of(&served.bus_root));
        if self.remembered(&key).is_some_and(|it| notice_end(&it).is_none()) {
            return Ok(());
        }
        let end = match self.sites[key.site].spool.find(&key.id)? {
            Some(record) => notice_end(&record),
            None if !notice.is_wanted => Some(NoticeEnd::Withdrawn),
            None => {
                let record = notice_wake(notice, &served.bus_root, &served.root, Time::now());
                self.notifiers.minded.insert(key.clone(), Minded { ticket: None, is_wanted: true });
                self.sites[key.site].tally.found(Status::Pending);
                // Its first file has its attempt too.
                return self.transition(&key, record, Event::Tick, None).map(drop);
            }
        };
        end.into_iter().for_each(|end| {
            self.notifiers.tell(bus, &served.root, NoticeWork::End(key.id.clone(), end), None)
        });
        Ok(())
    }

    pub(super) fn flush_notifiers(&mut self) {
        for link in self.notifiers.links.values_mut() {
            link.flush(&self.launchers, false);
            if link.is_settled() {
                link.retire_if_idle();
            }
        }
    }

    pub(super) fn hear_notifiers(&mut self) {
        for bus in Vec::from_iter(self.notifiers.links.keys().copied()) {
            for _ in 0..BATCH {
                let Some(link) = self.notifiers.links.get_mut(&bus) else { break };
                match link.hear() {
                    Some(Heard::Report(_, Subject::Root(served), NoticeReport::Offer(notice))) => {
                        self.perform(Job::Offer(served, notice.into()));
                    }
                    Some(Heard::Report(
                        _,
                        Subject::Root(served),
                        NoticeReport::Obstructed(why),
                    )) => {
                        warn!(bus = shown(&served.bus_root), "no notices for now: {}", note(&why));
                    }
                    Some(Heard::Report(_, Subject::Wake(key), report)) => {
                        self.notice_reported(key, report)
                    }
                    Some(Heard::Report(..)) => link.lose("its report does not fit its task"),
                    Some(Heard::Lost(subjects)) => {
                        let problem = link.problem.clone();
                        self.notifier_lost(subjects, problem);
                    }
                    None => break,
                }
            }
        }
    }

    fn notice_reported(&mut self, key: Key, report: NoticeReport) {
        let is_notice = self.remembered(&key).is_some_and(|it| it.notice_bus().is_some());
        let Some(minded) = self.notifiers.minded.get_mut(&key).filter(|_| is_notice) else {
            return;
        };
        minded.is_wanted = report == NoticeReport::Wanted(true);
        let event = match report {
            NoticeReport::Wanted(false) => Event::Cancel,
            NoticeReport::Obstructed(why) => Event::Unreachable(note(&why)),
            NoticeReport::Wanted(true) | NoticeReport::Offer(_) => Event::Tick,
        };
        self.perform(Job::Apply(key, event));
    }

    fn notifier_lost(&mut self, subjects: Vec<Subject>, problem: Option<String>) {
        for subject in subjects {
            match subject {
                Subject::Root(served) => drop(self.notifiers.served.remove(&served)),
                Subject::Wake(key) => {
                    self.notifiers.minded.remove(&key);
                    let event = problem.clone().map_or(Event::Tick, Event::Unreachable);
                    self.agenda.push_back(Job::Apply(key, event));
                }
                Subject::Nothing => {}
            }
        }
        // It must know which replies are awaited before it announces any.
        self.agenda.push_back(Job::ServeNotices);
    }
}
