//! One wake root that the broker serves, and the wakes that it holds for it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ipc::Ticket;
use spool::{Dir, Holder, Places, Record, Root, RootLock, Spool, Status, Time, WakeId, health};

use super::Counts;
use super::dispatch::Address;
use super::observe::Watch;

/// Why a root cannot be served for now.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("its folder is gone; if that is for good, run `codex-wake supervisor unenroll`")]
    Gone,
    #[error("another daemon serves it; see `codex-wake monitor check`")]
    Served,
    #[error(
        "the Python tool's monitor, pid {0}, serves it; replace that with `codex-wake setup --take-over`"
    )]
    Python(i32),
    #[error("another process keeps its lock; find that with `fuser locks/owner.lock`")]
    Locked,
    #[error(transparent)]
    Broken(#[from] spool::Error),
}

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
    pub tally: Counts,
    pub is_repository: bool,
    /// Since when its `.git` has been gone, which suggests that the whole tree is being deleted.
    pub losing_since: Option<Instant>,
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
    pub fn open(root: &Root, places: &Places) -> Result<Self, Unavailable> {
        let tree = match Dir::open(root.tree()) {
            Err(_) if !root.tree().exists() => return Err(Unavailable::Gone),
            result => result?,
        };
        if let Some(pid) = health::python_monitor(root, places) {
            return Err(Unavailable::Python(pid));
        }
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
            tally: Counts::default(),
            is_repository: spool::is_repository(root.tree()),
            losing_since: None,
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

pub fn take_lock(root: &Root) -> Result<RootLock, Unavailable> {
    RootLock::try_take(root)?.ok_or_else(|| match Holder::of(root) {
        Some(holder) if holder.serves() => Unavailable::Served,
        _ => Unavailable::Locked,
    })
}
