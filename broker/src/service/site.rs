//! One wake root that the broker serves, and the wakes that it holds for it.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use ipc::Ticket;
use policy::sources::Lineage;
use spool::{
    Dir, Holder, Lookup, Places, Record, Root, RootLock, Spool, Status, Time, WakeId, health,
};

use super::Counts;
use super::dispatch::Address;
use super::duties::Duties;
use super::packing::{Packed, Packer};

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
    pub lineage: Lineage,
    pub wakes: HashMap<WakeId, Entry>,
    packer: Packer,
    /// While a scan is being taken up: every wake with a file outside `pending/`. The others need
    /// not be looked for in six more folders.
    pub not_just_pending: Option<HashSet<WakeId>>,
    /// How many wakes came through a drop folder and are active.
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
    packed: Packed,
    pub status: Status,
    pub counts_for_quota: bool,
    pub pursuit: Pursuit,
    pub duties: Duties,
}

/// What is under way for a wake.
#[derive(Debug, Default)]
pub enum Pursuit {
    #[default]
    Idle,
    Alarm(Time),
    InLine,
    Errand(Box<Underway>),
}

#[derive(Debug)]
pub struct Underway {
    pub to: Address,
    pub ticket: Ticket,
    pub withdraws: bool,
}

impl Site {
    pub fn open(root: &Root, lineage: Lineage, places: &Places) -> Result<Self, Unavailable> {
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
            lineage,
            wakes: HashMap::new(),
            packer: Packer::default(),
            not_just_pending: None,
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

    pub fn remember(&mut self, record: &Record, id: WakeId, pursuit: Pursuit, duties: Duties) {
        self.forget(&id);
        let counts_for_quota = record.origin.is_some() && record.status.is_active();
        self.sandbox_wakes += usize::from(counts_for_quota);
        let packed = self.packer.pack(record);
        self.wakes
            .insert(id, Entry { packed, status: record.status, counts_for_quota, pursuit, duties });
    }

    pub fn remembered(&self, id: &WakeId) -> Option<Record> {
        self.packer.unpack(&self.wakes.get(id)?.packed)
    }

    /// To be told of every file that we write or find.
    pub fn has_file(&mut self, id: &WakeId, status: Status) {
        if let Some(ids) = self.not_just_pending.as_mut().filter(|_| status != Status::Pending) {
            ids.insert(id.clone());
        }
    }

    pub fn store(&mut self, record: &Record) -> spool::Result<()> {
        self.has_file(&record.id, record.status);
        self.spool.store(record)
    }

    pub fn lookup(&self, id: &WakeId) -> spool::Result<Lookup> {
        let may_be_anywhere = self.not_just_pending.as_ref().is_none_or(|ids| ids.contains(id));
        self.spool.lookup_in(id, |status| may_be_anywhere || status == Status::Pending)
    }
}

pub fn take_lock(root: &Root) -> Result<RootLock, Unavailable> {
    RootLock::try_take(root)?.ok_or_else(|| match Holder::of(root) {
        Some(holder) if holder.serves() => Unavailable::Served,
        _ => Unavailable::Locked,
    })
}
