//! Keeps what workers do for a wake in step with what it needs of them.

use std::path::Path;
use std::rc::Rc;

use ipc::Ticket;
use ipc::chore::{Chore, Work};
use ipc::codex::CodexTask;
use ipc::content::ContentWatch;
use ipc::launch::Worker;
use ipc::mail::ReceiptTask;
use spool::Record;
use spool::mail::{BusKey, ReceiptWatch};
use spool::source::SourceId;

use super::observe::{Subject, Watch};
use super::{Broker, Key, dispatch};
use crate::machine::{Duty, Slot, is_obstructed};

/// A duty that a worker has been given.
#[derive(Debug)]
pub enum Given {
    Watch(Watch),
    Chore(Box<(Worker, Ticket)>),
    Feed(Box<(SourceId, Ticket)>),
    /// Why no source may observe the part. It is given again when the sources change.
    Unserved(Rc<String>),
}

pub type Duties = Box<[(Slot, Given)]>;

impl Broker {
    pub(super) fn assign(
        &mut self,
        key: &Key,
        record: &Record,
        wanted: Vec<(Slot, Duty)>,
    ) -> Duties {
        let is_wanted = |it: &(Slot, Given)| wanted.iter().any(|(slot, _)| *slot == it.0);
        let (mut kept, ended): (Vec<_>, _) = self.take_duties(key).into_iter().partition(is_wanted);
        ended.into_iter().for_each(|(_, given)| self.withdraw(given));
        for (slot, duty) in wanted {
            if !kept.iter().any(|it| it.0 == slot) {
                let given = self.give(key, record, slot, duty);
                if matches!(given, Some(Given::Watch(_))) && is_obstructed(record) {
                    self.observers.doubted.insert(key.clone());
                }
                kept.extend(given.map(|given| (slot, given)));
            }
        }
        self.explain_sources(key, record, &kept);
        kept.into()
    }

    /// `None` if there is no worker for it, as with `--no-dispatch`.
    fn give(&mut self, key: &Key, record: &Record, slot: Slot, duty: Duty) -> Option<Given> {
        let subject = Subject::Wake(key.clone(), slot);
        Some(Given::Watch(match duty {
            Duty::File(watch) => self.observers.watch_file(subject, watch),
            Duty::Process(process) => self.observers.watch_process(subject, process),
            Duty::Source(sought) => return self.give_to_feed(key, record, slot, sought),
            Duty::Content(path, sought) => {
                let within = Path::to_owned(self.authority(key).readable_around(&path));
                let poll_every = self.settings.poll_interval;
                self.observers
                    .watch_content(subject, ContentWatch { path, within, sought, poll_every })
            }
            Duty::Turns(watch) => {
                let home = self.authority(key).entry(record)?.home;
                self.observers.watch_turns(subject, home, watch)
            }
            Duty::Receipt(ReceiptWatch { bus_root, message_id, condition }) => {
                let (wake_root, thread) =
                    (self.sites[key.site].root().path().into(), record.thread_id()?.clone());
                let task = ReceiptTask { wake_root, thread, message_id, condition };
                self.observers.watch_receipt(subject, BusKey::of(&bus_root), task)
            }
            Duty::Chore(thread, work) => {
                let entry = self.entry(key, record)?;
                let shared = Worker::Codex(entry.home);
                // Any app-server can change a goal. The rest is of use only in the shared daemon.
                let needs_own = !matches!(work, Work::KeepLoaded | Work::AwaitApproval)
                    && self.dispatchers.is_away(shared);
                let worker = if needs_own { Worker::Headless(entry) } else { shared };
                let chore = Chore { thread, reach: self.authority(key).reach(record), work };
                let subject = dispatch::Subject::Chore(key.clone(), slot);
                let ticket =
                    self.dispatchers.of(worker).link.start(subject, CodexTask::Chore(chore));
                return Some(Given::Chore((worker, ticket).into()));
            }
        }))
    }

    fn withdraw(&mut self, given: Given) {
        match given {
            Given::Watch(watch) => self.observers.stop(watch),
            Given::Chore(chore) => self.dispatchers.of(chore.0).link.stop(chore.1),
            Given::Feed(task) => self.feeds.stop(task.0, task.1),
            Given::Unserved(_) => {}
        }
    }

    /// Whether each of the wake's observers has had a first look. A slow source holds up no other.
    pub(super) fn is_seen(&self, key: &Key) -> bool {
        let entry = self.sites[key.site].wakes.get(&key.id);
        entry.into_iter().flat_map(|it| &it.duties).all(|(_, given)| match given {
            Given::Feed(task) => self.feeds.has_looked(task.0),
            Given::Unserved(_) => true,
            Given::Watch(_) | Given::Chore(_) => self.observers.is_settled(),
        })
    }

    fn take_duties(&mut self, key: &Key) -> Vec<(Slot, Given)> {
        let entry = self.sites[key.site].wakes.get_mut(&key.id);
        entry.map(|entry| std::mem::take(&mut entry.duties)).unwrap_or_default().into()
    }

    /// The wake's next transition gives anew those that it still needs.
    pub(super) fn end_duties(&mut self, key: &Key) {
        self.take_duties(key).into_iter().for_each(|(_, given)| self.withdraw(given));
    }

    /// For a duty that has ended with its worker, or by its report.
    pub(super) fn replace_duty(&mut self, key: &Key, slot: Slot, successor: Option<Given>) {
        let mut duties = self.take_duties(key);
        duties.retain(|it| it.0 != slot);
        duties.extend(successor.map(|given| (slot, given)));
        if let Some(entry) = self.sites[key.site].wakes.get_mut(&key.id) {
            entry.duties = duties.into();
        }
    }
}
