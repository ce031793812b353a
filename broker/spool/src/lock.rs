//! One owner per root. The lock is an OFD write lock: it ends with its holder, and a sandboxed
//! reader can see it but not fake it. Its length says what kind of owner holds it.

use std::fs::File;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::libc;
use nix::sys::stat::Mode;

use crate::dir::{NO_SURPRISES, is_same_file};
use crate::{Dir, Result, Root};

pub(crate) const FOLDER: &str = "locks";
const FILE: &str = "owner.lock";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A command that changes a record itself, or a daemon that is still starting.
    Command = 1,
    /// A daemon that answers requests but will not deliver later wakes.
    Passive = 2,
    /// A daemon that stays and delivers.
    Monitor = 3,
}

impl Holder {
    pub fn serves(self) -> bool {
        self != Self::Command
    }

    /// Nothing is read or written, so a link on the way could do no harm.
    pub fn of(root: &Root) -> Option<Self> {
        let path = root.path().join(FOLDER).join(FILE);
        let file = open(&path, OFlag::O_RDONLY | NO_SURPRISES, Mode::empty()).ok()?;
        // Only a write lock conflicts with a read lock, so readers' locks go unseen.
        let mut range = first_bytes(libc::F_RDLCK, 1);
        fcntl(&file, FcntlArg::F_OFD_GETLK(&mut range)).ok()?;
        if i32::from(range.l_type) != libc::F_WRLCK {
            return None;
        }
        [Self::Monitor, Self::Passive]
            .into_iter()
            .find(|holder| *holder as i64 == range.l_len)
            .or(Some(Self::Command))
    }
}

#[derive(Debug)]
pub struct RootLock {
    folder: Dir,
    file: File,
}

impl RootLock {
    /// `None` if someone else holds it.
    pub fn try_take(root: &Root) -> Result<Option<Self>> {
        let folder = Dir::open(&root.path().join(FOLDER))?;
        let file = folder.open_entry(FILE, OFlag::O_RDWR | OFlag::O_CREAT)?;
        let lock = Self { folder, file };
        Ok(lock.hold_as(Holder::Command)?.then_some(lock))
    }

    /// The same, for a root that has no spool.
    pub fn create(root: &Root) -> Result<Option<Self>> {
        Dir::create(&root.path().join(FOLDER))?;
        Self::try_take(root)
    }

    /// Returns whether the lock could be taken or extended.
    pub fn hold_as(&self, holder: Holder) -> Result<bool> {
        let range = first_bytes(libc::F_WRLCK, holder as i64);
        match fcntl(&self.file, FcntlArg::F_OFD_SETLK(&range)) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(self.folder.failed("lock", FILE, errno)),
        }
    }

    /// A lock on a file that has been deleted excludes nobody.
    pub fn is_in_place(&self) -> bool {
        (Dir::open(self.folder.path()).and_then(|folder| folder.open_entry(FILE, OFlag::O_RDONLY)))
            .is_ok_and(|current| is_same_file(&current, &self.file))
    }
}

fn first_bytes(kind: i32, count: i64) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: 0,
        l_len: count,
        l_pid: 0,
    }
}
