//! One wake root that the broker serves, and the wakes that it holds for it.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ipc::Ticket;
use spool::text::shown;
use spool::{Dir, Holder, Record, Root, RootLock, Spool, Status, Time, WakeId};

use super::Stop;
use super::dispatch::Address;
use super::observe::Watch;

/// How long a command, or a daemon that is ending, may keep the lock from us.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

pub struct Site {
    pub tree: Dir,
    pub spool: Spool,
    pub lock: RootLock,
    pub wakes: HashMap<WakeId, Entry>,
    /// How many of those came through a drop folder and are active.
    pub sandbox_wakes: usize,
    /// How many more are in the spool, with a [`super::Job::Admit`] on the agenda.
    pub unseen_sandbox_wakes: usize,
    /// Wakes whose file has gone, to be put back at the next repair.
    pub missing: Vec<WakeId>,
    /// All that was there at the start has been taken up.
    pub is_ready: bool,
    pub repair_at: Option<Instant>,
    /// A watch has been lost, so the folders must be watched anew even if they look whole.
    pub needs_rebuild: bool,
}

/// A wake that needs something. The whole record is kept, so that it outlives `git clean`.
pub struct Entry {
    packed: Box<[u8]>,
    pub status: Status,
    pub counts_for_quota: bool,
    pub pursuit: Pursuit,
}

/// What is under way for a wake.
#[derive(Debug, Default)]
pub enum Pursuit {
    #[default]
    Idle,
    Alarm(Time),
    Watch(Watch),
    InLine,
    Errand(Box<Underway>),
}

#[derive(Debug)]
pub struct Underway {
    pub to: Address,
    pub ticket: Ticket,
    pub withdraws: bool,
}

impl Entry {
    pub fn new(record: &Record, pursuit: Pursuit) -> Self {
        Self {
            packed: pack(record).as_slice().into(),
            status: record.status,
            counts_for_quota: record.origin.is_some() && record.status.is_active(),
            pursuit,
        }
    }

    pub fn record(&self) -> Option<Record> {
        serde_json::from_slice(&self.packed).ok()
    }

    pub fn holds(&self, record: &Record) -> bool {
        *self.packed == pack(record)
    }
}

/// A quarter of the size of the parsed record.
fn pack(record: &Record) -> Vec<u8> {
    serde_json::to_vec(record).unwrap_or_default()
}

impl Site {
    pub(super) fn open(root: &Root) -> Result<Self, Stop> {
        let tree = Dir::open(root.tree()).map_err(|error| Stop::Restart(error.to_string()))?;
        let spool = Spool::create(root)?;
        Ok(Self {
            tree,
            lock: take_lock(root)?,
            spool,
            wakes: HashMap::new(),
            sandbox_wakes: 0,
            unseen_sandbox_wakes: 0,
            missing: Vec::new(),
            is_ready: false,
            repair_at: None,
            needs_rebuild: false,
        })
    }

    pub fn root(&self) -> &Root {
        self.spool.root()
    }

    pub fn repair_in(&mut self, wait: Duration) {
        self.repair_at = Some(Instant::now() + wait);
    }

    pub fn rebuild_in(&mut self, wait: Duration) {
        self.needs_rebuild = true;
        self.repair_in(wait);
    }

    pub fn forget(&mut self, id: &WakeId) -> Option<Entry> {
        let entry = self.wakes.remove(id)?;
        self.sandbox_wakes -= usize::from(entry.counts_for_quota);
        Some(entry)
    }

    pub fn remember(&mut self, id: WakeId, entry: Entry) {
        self.forget(&id);
        self.sandbox_wakes += usize::from(entry.counts_for_quota);
        self.wakes.insert(id, entry);
    }
}

pub(super) fn take_lock(root: &Root) -> Result<RootLock, Stop> {
    let started = Instant::now();
    loop {
        if let Some(lock) = RootLock::try_take(root)? {
            return Ok(lock);
        }
        let (path, waited) = (shown(root.path()), started.elapsed());
        // A killed daemon's broker holds on for a moment longer than its keeper.
        if Holder::of(root).is_some_and(Holder::serves) && waited > Duration::from_millis(300) {
            let flag = root.flag();
            let why =
                format!("another daemon serves {path}; see `codex-wake {flag} monitor check`");
            return Err(Stop::AlreadyServed(why));
        }
        if waited > LOCK_PATIENCE {
            let why =
                format!("another process keeps the lock in {path}/locks; find it with `fuser`");
            return Err(Stop::Restart(why));
        }
        sleep(Duration::from_millis(10));
    }
}
