//! Waits for files with inotify.
//!
//! A path comes to mean another file only when one of the names on its way is created or moved
//! into place. So each folder on the way, through every link, is watched for just that name. An
//! event is only a hint: the path is followed afresh and `stat` decides.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use ipc::Ticket;
use ipc::files::{FileWatch, FilesReport};
use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::poll::{PollFd, PollFlags};
use nix::sys::inotify::{AddWatchFlags as Mask, InitFlags, Inotify, WatchDescriptor};

use crate::Observer;
use crate::mounts::Mounts;
use crate::serve::Reports;

/// The kernel's own limit on links in one path.
const MOST_LINKS: usize = 40;
const NEW_NAME: Mask = Mask::IN_CREATE.union(Mask::IN_MOVED_TO);
/// All that moves the size or time of a file or a folder. Closing covers writes through `mmap`.
const ANY_CHANGE: Mask = NEW_NAME
    .union(Mask::IN_MODIFY)
    .union(Mask::IN_ATTRIB)
    .union(Mask::IN_CLOSE_WRITE)
    .union(Mask::IN_DELETE)
    .union(Mask::IN_MOVED_FROM);
/// Tasks share watches, so none may narrow another's.
const ADD_TO_MASK: Mask = Mask::from_bits_retain(libc::IN_MASK_ADD);

/// A watched inode, with the hash of a name in it or [`ITSELF`]. A collision costs one `stat`.
type Step = (WatchDescriptor, u32);
const ITSELF: u32 = 0;

struct Task {
    watch: FileWatch,
    steps: Vec<Step>,
}

pub struct Files {
    inotify: Inotify,
    mounts: Mounts,
    hasher: RandomState,
    tasks: HashMap<Ticket, Task>,
    interested: BTreeSet<(Step, Ticket)>,
}

impl Files {
    /// Opens the mount table, so it must run before confinement.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?,
            mounts: Mounts::open()?,
            hasher: RandomState::new(),
            tasks: HashMap::new(),
            interested: BTreeSet::new(),
        })
    }

    fn name_hash(&self, name: &OsString) -> u32 {
        self.hasher.hash_one(name) as u32 | 1
    }

    /// Watches the way to the file as far as it exists. Each folder is watched before its entry is
    /// looked at, so nothing can appear unseen in between.
    fn follow(&self, watch: &FileWatch, steps: &mut Vec<Step>) -> nix::Result<()> {
        let names = |path: &Path| -> Vec<OsString> { path.iter().rev().map(Into::into).collect() };
        let (mut ahead, mut at, mut links) = (names(&watch.path), PathBuf::new(), 0);
        while let Some(name) = ahead.pop() {
            match name.as_encoded_bytes() {
                b"." => continue,
                b".." => {
                    at.pop();
                    continue;
                }
                b"/" => {}
                _ => {
                    let mask = NEW_NAME | Mask::IN_ONLYDIR | ADD_TO_MASK;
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
        if watch.unlike.is_some() {
            steps.push((self.inotify.add_watch(&at, ANY_CHANGE | ADD_TO_MASK)?, ITSELF));
        }
        Ok(())
    }

    fn check(&mut self, ticket: Ticket) -> Option<FilesReport> {
        let watch = &self.tasks.get(&ticket)?.watch;
        let mut steps = Vec::new();
        let is_met = match self.follow(watch, &mut steps) {
            Ok(()) | Err(Errno::ENOENT | Errno::ENOTDIR) => watch.is_met().ok(),
            // A silent file system, the watch limit, or a folder that we may not read.
            Err(_) => None,
        };
        self.set_steps(ticket, steps);
        let report = match is_met {
            Some(false) => return None,
            Some(true) => FilesReport::Met,
            None => FilesReport::NeedsPolling,
        };
        self.stop(ticket);
        Some(report)
    }

    fn set_steps(&mut self, ticket: Ticket, steps: Vec<Step>) {
        let Some(task) = self.tasks.get_mut(&ticket) else {
            return;
        };
        let earlier = std::mem::replace(&mut task.steps, steps);
        for step in &earlier {
            self.interested.remove(&(*step, ticket));
        }
        self.interested.extend(task.steps.iter().map(|step| (*step, ticket)));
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

    fn affected(&self) -> io::Result<BTreeSet<Ticket>> {
        let mut affected = BTreeSet::new();
        for event in self.inotify.read_events()? {
            if event.mask.contains(Mask::IN_Q_OVERFLOW) {
                return Ok(self.tasks.keys().copied().collect());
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

impl Observer for Files {
    type Task = FileWatch;
    type Report = FilesReport;

    fn start(&mut self, ticket: Ticket, watch: FileWatch) -> Option<FilesReport> {
        let steps = Vec::new();
        self.tasks.insert(ticket, Task { watch, steps });
        self.check(ticket)
    }

    fn stop(&mut self, ticket: Ticket) {
        self.set_steps(ticket, Vec::new());
        self.tasks.remove(&ticket);
    }

    fn sources(&self) -> Vec<PollFd<'_>> {
        let events = PollFd::new(self.inotify.as_fd(), PollFlags::POLLIN);
        vec![events, self.mounts.changes()]
    }

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn observe(&mut self, ready: &[bool]) -> io::Result<Reports<FilesReport>> {
        let affected = match ready {
            [_, true, ..] => {
                self.mounts.reread()?;
                self.tasks.keys().copied().collect()
            }
            [true, ..] => self.affected()?,
            _ => BTreeSet::new(),
        };
        let report = |ticket| Some((ticket, self.check(ticket)?));
        Ok(affected.into_iter().filter_map(report).collect())
    }
}
