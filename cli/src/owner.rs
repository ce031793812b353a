//! Changes a wake. Only the holder of a root's lock may: the daemon if one runs, or else we.

use std::thread::sleep;
use std::time::{Duration, Instant};

use broker::machine::{Event, step};
use spool::request::Action;
use spool::text::shown;
use spool::{Holder, Record, RootLock, Spool, Time, WakeId};

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::inbox::{Answer, Inbox};
use crate::listing::{self, Found};

const LOCK_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Cancel,
    Archive,
}

pub struct Owner<'a> {
    context: &'a Context,
    /// Kept from one change to the next.
    own: Option<(Spool, RootLock)>,
}

impl<'a> Owner<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, own: None }
    }

    pub fn change(&mut self, id: &WakeId, change: Change) -> Result<Found> {
        let started = Instant::now();
        loop {
            let Found { mut record, waits_in } = listing::find(self.context, id)?;
            let event = match change {
                Change::Cancel => Event::Cancel,
                Change::Archive => Event::Archive,
            };
            step(&mut record, event, Time::now())?;
            if waits_in.is_some() {
                // The daemon has yet to see the wake, or its cancellation: we queue up behind.
                return self.ask_as_sandbox(record, change);
            }
            if let Some((spool, _)) = &self.own {
                spool.store(&record)?;
                return Ok(Found { record, waits_in });
            }
            match self.ask_or_take_lock(&record, change) {
                Ok(Some(changed)) => return Ok(changed),
                Ok(None) if self.own.is_some() => {}
                Ok(None) if started.elapsed() < LOCK_PATIENCE => sleep(Duration::from_millis(5)),
                Ok(None) => refuse!(
                    "another process keeps the lock in {}/locks; find it with `fuser`",
                    shown(self.context.root.path())
                ),
                Err(error) if error.downcast_ref().is_some_and(spool::Error::is_denied) => {
                    return self.ask_as_sandbox(record, change);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn ask_or_take_lock(&mut self, record: &Record, change: Change) -> Result<Option<Found>> {
        let spool = Spool::create(&self.context.root)?;
        if self.context.holder().is_some_and(Holder::serves) {
            return self.ask(&Inbox::of_spool(spool.requests()?), record.clone(), change).map(Some);
        }
        self.own = RootLock::try_take(&self.context.root)?.map(|lock| (spool, lock));
        Ok(None)
    }

    fn ask_as_sandbox(&self, record: Record, change: Change) -> Result<Found> {
        if change == Change::Archive {
            refuse!(
                "only a daemon or a person's shell can archive {}; run this outside Codex's sandbox, with `codex-waked` running",
                record.id
            );
        }
        broker::service::check_cancel(&record)?;
        self.ask(&Inbox::drop_folder(self.context)?, record, change)
    }

    fn ask(&self, inbox: &Inbox, expected: Record, change: Change) -> Result<Found> {
        let action = match change {
            Change::Cancel => Action::Cancel(expected.id.clone()),
            Change::Archive => Action::Archive(expected.id.clone()),
        };
        Ok(match inbox.ask(self.context, action)? {
            Answer::Waiting(path) => Found { record: expected, waits_in: Some(path) },
            Answer::Taken | Answer::Occupied => {
                Found { record: listing::find(self.context, &expected.id)?.record, waits_in: None }
            }
        })
    }
}
