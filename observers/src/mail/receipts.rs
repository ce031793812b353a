//! Waits for receipts. It can only read, and none of the files that it can read has a secret.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipc::Ticket;
use ipc::mail::{ReceiptReport, ReceiptTask};
use mailbox::authority::{Authority, Mark};
use mailbox::{Access, Store};
use spool::MessageId;
use spool::text::note;

use super::{Bell, RETRY};
use crate::paths::Paths;
use crate::{Observer, Reports};

pub struct Receipts {
    bell: Bell,
    /// Each with the wake root that it is granted for.
    authorities: Vec<(PathBuf, PathBuf)>,
    /// Each with what it was last told of an obstacle, once it has had a look.
    tasks: BTreeMap<Ticket, (ReceiptTask, Option<Option<String>>)>,
    by_message: HashMap<MessageId, BTreeSet<Ticket>>,
    new: BTreeSet<Ticket>,
    mark: Option<Mark>,
}

impl Receipts {
    /// It must run before confinement.
    pub fn new(bus_root: &Path, authorities: Vec<(PathBuf, PathBuf)>) -> io::Result<Self> {
        let files = Vec::from_iter(authorities.iter().map(|it| it.1.clone()));
        let (tasks, by_message, new) = Default::default();
        Ok(Self {
            bell: Bell::new(bus_root, &files)?,
            authorities,
            tasks,
            by_message,
            new,
            mark: None,
        })
    }

    /// A receipt costs a look at its own message's tasks, however many others wait.
    fn concerned(&mut self, store: &Store) -> mailbox::Result<BTreeSet<Ticket>> {
        let mut tickets = std::mem::take(&mut self.new);
        match store.concerned_since(&mut self.mark)? {
            Some(messages) => {
                tickets.extend(messages.iter().filter_map(|it| self.by_message.get(it)).flatten())
            }
            None => tickets.extend(self.tasks.keys()),
        }
        Ok(tickets)
    }

    fn look(&mut self) -> mailbox::Result<Reports<ReceiptReport>> {
        let store = Store::open(&self.bell.bus_root, None, Access::Read)?;
        let tickets = self.concerned(&store)?;
        let read = |(root, path): &(PathBuf, PathBuf)| {
            (root.clone(), Authority::read(path).and_then(|it| it.check_root(root).map(|()| it)))
        };
        let files =
            Vec::from_iter(self.authorities.iter().filter(|_| !tickets.is_empty()).map(read));
        let mut reports = Vec::new();
        for (ticket, (task, _)) in tickets.iter().filter_map(|it| self.tasks.get_key_value(it)) {
            let own = files.iter().filter(|it| it.0 == task.wake_root).map(|it| it.1.as_ref());
            let sound = Vec::from_iter(own.clone().flatten());
            let report =
                match store.awaited_receipt(&sound, &task.thread, &task.message_id, task.condition)
                {
                    Ok(seen) => seen.map_or(ReceiptReport::Obstructed(None), ReceiptReport::Seen),
                    Err(fault) if fault.code == mailbox::Code::StoreUnavailable => {
                        return Err(fault);
                    }
                    Err(fault) => {
                        let damage = own.clone().find_map(Result::err).filter(|_| sound.is_empty());
                        ReceiptReport::Obstructed(Some(note(&damage.unwrap_or(&fault).message)))
                    }
                };
            reports.push((*ticket, report));
        }
        Ok(reports)
    }
}

impl Observer for Receipts {
    type Task = ReceiptTask;
    type Report = ReceiptReport;

    fn start(&mut self, ticket: Ticket, task: ReceiptTask) -> Option<ReceiptReport> {
        self.by_message.entry(task.message_id.clone()).or_default().insert(ticket);
        self.tasks.insert(ticket, (task, None));
        self.new.insert(ticket);
        self.bell.look_again(Duration::ZERO);
        None
    }

    fn stop(&mut self, ticket: Ticket) {
        let Some((task, _)) = self.tasks.remove(&ticket) else { return };
        let others = self.by_message.entry(task.message_id.clone()).or_default();
        others.remove(&ticket);
        if others.is_empty() {
            self.by_message.remove(&task.message_id);
        }
    }

    fn paths(&self) -> Option<&Paths> {
        Some(&self.bell.paths)
    }

    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<ReceiptReport>> {
        let has_rung = self.bell.has_rung(ready)?;
        self.mark = self.mark.filter(|_| has_rung != Some(true));
        if has_rung.is_none() || self.tasks.is_empty() {
            return Ok(Vec::new());
        }
        let mut reports = self.look().unwrap_or_else(|fault| {
            self.mark = None;
            self.bell.look_again(RETRY);
            let why = ReceiptReport::Obstructed(Some(note(&fault.message)));
            self.tasks.keys().map(|it| (*it, why.clone())).collect()
        });
        reports.retain(|(ticket, report)| match (report, self.tasks.get_mut(ticket)) {
            (ReceiptReport::Obstructed(why), Some((_, said))) => {
                said.replace(why.clone()).as_ref() != Some(why)
            }
            _ => {
                self.stop(*ticket);
                true
            }
        });
        Ok(reports)
    }
}
