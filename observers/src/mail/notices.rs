//! Keeps a bus's notification state, and offers the broker a wake for each notice.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ipc::Ticket;
use ipc::mail::{NoticeReport, NoticeTask, NoticeWork};
use mailbox::notices::{Interest, Outlook};
use mailbox::{Access, Store};
use spool::text::note;
use spool::{MessageId, ThreadId, WakeId};

use super::{Bell, RETRY};
use crate::paths::Paths;
use crate::{Observer, Reports};

const REST: Duration = Duration::from_secs(1);

pub struct Notifier {
    bell: Bell,
    /// Those that get reports, each with its last.
    tasks: BTreeMap<Ticket, (NoticeTask, Option<NoticeReport>)>,
    awaiting: HashMap<Ticket, (PathBuf, ThreadId, MessageId)>,
    interest: Interest,
    /// Those that are done once they are written.
    unwritten: Vec<NoticeTask>,
    offered: HashSet<WakeId>,
    /// A write that fails rings the bell too.
    resting_until: Instant,
}

impl Notifier {
    /// It must run before confinement.
    pub fn new(bus_root: &Path) -> io::Result<Self> {
        let (tasks, awaiting, interest, unwritten, offered) = Default::default();
        let (bell, resting_until) = (Bell::new(bus_root, &[])?, Instant::now());
        Ok(Self { bell, tasks, awaiting, interest, unwritten, offered, resting_until })
    }

    fn look(&mut self) -> mailbox::Result<Outlook> {
        let store = Store::open(&self.bell.bus_root, None, Access::Write)?;
        while let Some(NoticeTask { root, work, .. }) = self.unwritten.last() {
            match work {
                NoticeWork::End(id, end) => store.end_notice(root, id, *end)?,
                NoticeWork::Spare(reply) => store.spare_notice(root, reply)?,
                _ => {}
            }
            self.unwritten.pop();
        }
        (self.interest.roots, self.interest.notices) = Default::default();
        for (NoticeTask { root, work, .. }, _) in self.tasks.values() {
            match work {
                NoticeWork::Mind(id) => self.interest.notices.insert(id.clone()),
                _ => self.interest.roots.insert(root.clone()),
            };
        }
        store.advance_notices(&self.interest)
    }
}

impl Observer for Notifier {
    type Task = NoticeTask;
    type Report = NoticeReport;

    fn start(&mut self, ticket: Ticket, task: NoticeTask) -> Option<NoticeReport> {
        task.replaces.into_iter().for_each(|it| self.stop(it));
        match task.work {
            NoticeWork::End(..) | NoticeWork::Spare(_) => self.unwritten.push(task),
            NoticeWork::Serve | NoticeWork::Mind(_) => {
                drop(self.tasks.insert(ticket, (task, None)))
            }
            NoticeWork::Await(thread, message) => {
                let awaited = (task.root, thread, message);
                *self.interest.awaited.entry(awaited.clone()).or_default() += 1;
                self.awaiting.insert(ticket, awaited);
                // All that it could change is a notice that is open.
                if self.offered.is_empty() {
                    return None;
                }
            }
        }
        self.bell.look_again(Duration::ZERO);
        None
    }

    fn stop(&mut self, ticket: Ticket) {
        self.tasks.remove(&ticket);
        if let Some(Entry::Occupied(mut count)) =
            self.awaiting.remove(&ticket).map(|it| self.interest.awaited.entry(it))
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                self.bell.look_again(Duration::ZERO);
            }
        }
    }

    fn paths(&self) -> Option<&Paths> {
        Some(&self.bell.paths)
    }

    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<NoticeReport>> {
        if self.bell.has_rung(ready)?.is_none() {
            return Ok(Vec::new());
        }
        if let Some(rest) = self.resting_until.checked_duration_since(Instant::now()) {
            self.bell.look_again(rest);
            return Ok(Vec::new());
        }
        let (outlook, mut reports) = (self.look(), Vec::new());
        self.resting_until = Instant::now() + if outlook.is_ok() { Duration::ZERO } else { REST };
        if let Some(wait) = outlook.as_ref().map_or(Some(RETRY), |it| it.next) {
            self.bell.look_again(wait);
        }
        let open = outlook.as_ref().map_or(&[][..], |it| &it.open);
        self.offered.retain(|id| open.iter().any(|it| it.1.id == *id));
        for (ticket, (task, said)) in &mut self.tasks {
            let mut own = open.iter().filter(|it| it.0 == task.root).map(|it| &it.1);
            let report = match (&task.work, &outlook) {
                (_, Err(fault)) => Some(NoticeReport::Obstructed(note(&fault.message))),
                (NoticeWork::Mind(id), _) => {
                    Some(NoticeReport::Wanted(own.any(|it| it.id == *id && it.is_wanted)))
                }
                _ => {
                    let new = own.filter(|it| self.offered.insert(it.id.clone()));
                    reports.extend(new.map(|it| (*ticket, NoticeReport::Offer(it.clone()))));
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
