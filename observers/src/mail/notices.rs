//! Keeps a bus's notification state, and offers the broker a wake for each notice.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use ipc::Ticket;
use ipc::mail::{NoticeReport, NoticeTask};
use mailbox::notices::{Interest, Outlook};
use mailbox::{Access, Store};
use nix::poll::PollFd;
use spool::WakeId;
use spool::mail::NoticeEnd;
use spool::text::note;

use super::{Bell, RETRY};
use crate::{Observer, Reports};

pub struct Notifier {
    bell: Bell,
    /// Each with the last report on it.
    tasks: BTreeMap<Ticket, (NoticeTask, Option<NoticeReport>)>,
    ends: Vec<(WakeId, NoticeEnd)>,
    offered: HashSet<WakeId>,
}

impl Notifier {
    /// It must run before confinement.
    pub fn new(bus_root: &Path) -> io::Result<Self> {
        let (tasks, ends, offered) = Default::default();
        Ok(Self { bell: Bell::new(bus_root, &[])?, tasks, ends, offered })
    }

    fn look(&mut self) -> mailbox::Result<Outlook> {
        let store = Store::open(&self.bell.bus_root, None, Access::Write)?;
        while let Some((id, end)) = self.ends.last() {
            store.end_notice(id, *end)?;
            self.ends.pop();
        }
        let mut interest = Interest::default();
        for (task, _) in self.tasks.values().cloned() {
            match task {
                NoticeTask::Serve(root) => interest.roots.insert(root),
                NoticeTask::Mind(id) => interest.notices.insert(id),
                NoticeTask::Await(thread, message) => interest.awaited.insert((thread, message)),
                NoticeTask::End(..) => false,
            };
        }
        store.advance_notices(&interest)
    }
}

impl Observer for Notifier {
    type Task = NoticeTask;
    type Report = NoticeReport;

    fn start(&mut self, ticket: Ticket, task: NoticeTask) -> Option<NoticeReport> {
        match task {
            NoticeTask::End(id, end) => self.ends.push((id, end)),
            task => drop(self.tasks.insert(ticket, (task, None))),
        }
        self.bell.look_again(Duration::ZERO);
        None
    }

    fn stop(&mut self, ticket: Ticket) {
        self.tasks.remove(&ticket);
    }

    fn sources(&self) -> Vec<PollFd<'_>> {
        self.bell.paths.sources()
    }

    fn deadline(&self) -> Option<Instant> {
        self.bell.paths.deadline()
    }

    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<NoticeReport>> {
        if self.bell.has_rung(ready)?.is_none() {
            return Ok(Vec::new());
        }
        let (outlook, mut reports) = (self.look(), Vec::new());
        if let Some(wait) = outlook.as_ref().map_or(Some(RETRY), |it| it.next) {
            self.bell.look_again(wait);
        }
        let open = outlook.as_ref().map_or(&[][..], |it| &it.open);
        self.offered.retain(|id| open.iter().any(|it| it.1.id == *id));
        for (ticket, (task, said)) in &mut self.tasks {
            let report = match (&*task, &outlook) {
                (NoticeTask::Await(..) | NoticeTask::End(..), _) => None,
                (_, Err(fault)) => Some(NoticeReport::Obstructed(note(&fault.message))),
                (NoticeTask::Mind(id), _) => Some(NoticeReport::Wanted(
                    open.iter().any(|it| it.1.id == *id && it.1.is_wanted),
                )),
                (NoticeTask::Serve(root), _) => {
                    let new = open
                        .iter()
                        .filter(|it| it.0 == *root && self.offered.insert(it.1.id.clone()));
                    reports.extend(new.map(|it| (*ticket, NoticeReport::Offer(it.1.clone()))));
                    None
                }
            };
            if std::mem::replace(said, report.clone()) != report {
                reports.extend(report.map(|it| (*ticket, it)));
            }
        }
        Ok(reports)
    }
}
