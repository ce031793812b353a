//! Tells, with inotify, which tasks should look at their path again.
//!
//! A path comes to mean another file only when one of the names on its way is created or moved
//! into place. So each folder on the way, through every link, is watched for just that name. An
//! event is only a hint: the path is followed afresh, and the task decides.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ipc::Ticket;
use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::poll::{PollFd, PollFlags};
use nix::sys::inotify::{AddWatchFlags as Mask, InitFlags, Inotify, WatchDescriptor};

use crate::mounts::Mounts;

/// The kernel's own limit on links in one path.
const MOST_LINKS: usize = 40;
const NEW_NAME: Mask = Mask::IN_CREATE.union(Mask::IN_MOVED_TO);
const LOST_NAME: Mask = Mask::IN_DELETE.union(Mask::IN_MOVED_FROM);
/// All that moves the size or time of a file or a folder. Closing covers writes through `mmap`.
const ANY_CHANGE: Mask = NEW_NAME
    .union(Mask::IN_MODIFY)
    .union(Mask::IN_ATTRIB)
    .union(Mask::IN_CLOSE_WRITE)
    .union(LOST_NAME);
/// Tasks share watches, so none may narrow another's.
const ADD_TO_MASK: Mask = Mask::from_bits_retain(libc::IN_MASK_ADD);

/// A watched inode, with the hash of a name in it or [`ITSELF`]. A collision costs one look.
type Step = (WatchDescriptor, u32);
const ITSELF: u32 = 0;

pub struct Paths {
    inotify: Inotify,
    mounts: Mounts,
    hasher: RandomState,
    steps: HashMap<Ticket, Vec<Step>>,
    interested: BTreeSet<(Step, Ticket)>,
    reminders: BTreeSet<(Instant, Ticket)>,
    reminder_of: HashMap<Ticket, Instant>,
}

impl Paths {
    /// Opens the mount table, so it must run before confinement.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?,
            mounts: Mounts::open()?,
            hasher: RandomState::new(),
            steps: HashMap::new(),
            interested: BTreeSet::new(),
            reminders: BTreeSet::new(),
            reminder_of: HashMap::new(),
        })
    }

    fn name_hash(&self, name: &OsString) -> u32 {
        self.hasher.hash_one(name) as u32 | 1
    }

    /// Watches the way to the file as far as it exists. Each folder is watched before its entry is
    /// looked at, so nothing can appear unseen in between.
    fn walk(&self, path: &Path, with_content: bool, steps: &mut Vec<Step>) -> nix::Result<()> {
        let names = |path: &Path| -> Vec<OsString> { path.iter().rev().map(Into::into).collect() };
        let (mut ahead, mut at, mut links) = (names(path), PathBuf::new(), 0);
        while let Some(name) = ahead.pop() {
            match name.as_encoded_bytes() {
                b"." => continue,
                b".." => {
                    at.pop();
                    continue;
                }
                b"/" => {}
                _ => {
                    let events = if with_content { NEW_NAME | LOST_NAME } else { NEW_NAME };
                    let mask = events | Mask::IN_ONLYDIR | ADD_TO_MASK;
                    steps.push((self.inotify.add_watch(&at, mask)?, self.name_hash(&name)));
                }
            }
            at.push(name);
            if self.mounts.is_silent_mount_point(&at) {
                return Err(Errno::EOPNOTSUPP);
            }
            match readlink(&at) {
                Ok(_) if links == MOST_LINKS => return Err(Errno::ELOOP),
                Ok(target) => {
                    links += 1;
                    at.pop();
                    ahead.extend(names(target.as_ref()));
                }
                Err(Errno::EINVAL) => {}
                Err(errno) => return Err(errno),
            }
        }
        if with_content {
            steps.push((self.inotify.add_watch(&at, ANY_CHANGE | ADD_TO_MASK)?, ITSELF));
        }
        Ok(())
    }

    /// To be called before each look. Returns whether the kernel will tell of changes, which it does
    /// not on a silent file system, at the watch limit, or in a folder that we may not read.
    pub fn follow(&mut self, ticket: Ticket, path: &Path, with_content: bool) -> bool {
        let mut steps = Vec::new();
        let walked = self.walk(path, with_content, &mut steps);
        self.set_steps(ticket, steps);
        matches!(walked, Ok(()) | Err(Errno::ENOENT | Errno::ENOTDIR))
    }

    /// Of several reminders for a task, the earliest stands.
    pub fn remind(&mut self, ticket: Ticket, after: Duration) {
        let at = Instant::now() + after;
        if self.reminder_of.get(&ticket).is_none_or(|earlier| at < *earlier) {
            self.drop_reminder(ticket);
            self.reminder_of.insert(ticket, at);
            self.reminders.insert((at, ticket));
        }
    }

    fn drop_reminder(&mut self, ticket: Ticket) {
        if let Some(at) = self.reminder_of.remove(&ticket) {
            self.reminders.remove(&(at, ticket));
        }
    }

    pub fn forget(&mut self, ticket: Ticket) {
        self.set_steps(ticket, Vec::new());
        self.steps.remove(&ticket);
        self.drop_reminder(ticket);
    }

    pub fn sources(&self) -> Vec<PollFd<'_>> {
        vec![PollFd::new(self.inotify.as_fd(), PollFlags::POLLIN), self.mounts.changes()]
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.reminders.first().map(|(at, _)| *at)
    }

    /// The tasks that have had an event, given whether each of the sources is ready.
    pub fn affected(&mut self, ready: &[bool]) -> io::Result<BTreeSet<Ticket>> {
        match ready {
            [_, true, ..] => self.mounts.reread().map(|()| self.steps.keys().copied().collect()),
            [true, ..] => self.notified(),
            _ => Ok(BTreeSet::new()),
        }
    }

    /// The same, marked true, and then those whose reminder is due.
    pub fn due(&mut self, ready: &[bool]) -> io::Result<Vec<(Ticket, bool)>> {
        let now = Instant::now();
        let due = self.reminders.iter().take_while(|(at, _)| *at <= now);
        let reminded = Vec::from_iter(due.map(|(_, ticket)| (*ticket, false)));
        reminded.iter().for_each(|(ticket, _)| self.drop_reminder(*ticket));
        Ok(self.affected(ready)?.into_iter().map(|ticket| (ticket, true)).chain(reminded).collect())
    }

    fn set_steps(&mut self, ticket: Ticket, steps: Vec<Step>) {
        let earlier = self.steps.remove(&ticket).unwrap_or_default();
        for step in &earlier {
            self.interested.remove(&(*step, ticket));
        }
        self.interested.extend(steps.iter().map(|step| (*step, ticket)));
        self.steps.insert(ticket, steps);
        for (inode, _) in earlier {
            if self.tickets(inode, ITSELF, u32::MAX).next().is_none() {
                // This fails if the inode is gone, and the watch with it.
                let _ = self.inotify.rm_watch(inode);
            }
        }
    }

    fn tickets(&self, inode: WatchDescriptor, from: u32, to: u32) -> impl Iterator<Item = Ticket> {
        let range = ((inode, from), Ticket(0))..=((inode, to), Ticket(u64::MAX));
        self.interested.range(range).map(|(_, ticket)| *ticket)
    }

    fn notified(&self) -> io::Result<BTreeSet<Ticket>> {
        let mut affected = BTreeSet::new();
        for event in self.inotify.read_events()? {
            if event.mask.contains(Mask::IN_Q_OVERFLOW) {
                return Ok(self.steps.keys().copied().collect());
            }
            let last = if event.mask.contains(Mask::IN_IGNORED) { u32::MAX } else { ITSELF };
            affected.extend(self.tickets(event.wd, ITSELF, last));
            if let Some(hash) = event.name.map(|name| self.name_hash(&name)) {
                affected.extend(self.tickets(event.wd, hash, hash));
            }
        }
        Ok(affected)
    }
}
