//! What a wake records of a file or a process, to tell later whether it is still the same.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;
use std::{fs, io};

use serde::{Deserialize, Serialize};

/// What `changed` compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileState {
    pub mtime_ns: i64,
    pub size: u64,
}

impl FileState {
    /// Follows links. `None` means that nothing is there.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        Ok(Fingerprint::of(path)?.map(|it| Self { mtime_ns: it.mtime_ns, size: it.size }))
    }
}

/// What `filesystem` compares. The device is left out, as its number can change at a reboot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub inode: u64,
    /// Tells a file from an earlier one with its inode number, where the file system records it.
    pub born_ns: Option<i64>,
    pub size: u64,
    pub mtime_ns: i64,
    pub ctime_ns: i64,
}

impl Fingerprint {
    /// Follows links. `None` means that nothing is there.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let metadata = match fs::metadata(path) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
            result => result?,
        };
        let nanos = |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        let age = metadata.created().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        Ok(Some(Self {
            inode: metadata.ino(),
            born_ns: age.and_then(|it| it.as_nanos().try_into().ok()),
            size: metadata.size(),
            mtime_ns: nanos(metadata.mtime(), metadata.mtime_nsec()),
            ctime_ns: nanos(metadata.ctime(), metadata.ctime_nsec()),
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileEvent {
    /// The path names a file that it did not name before.
    Created,
    Exists,
    /// In any way, which includes going away.
    Changed,
}

impl FileEvent {
    pub fn has_happened(self, before: Option<Fingerprint>, now: Option<Fingerprint>) -> bool {
        let identity = |it: Fingerprint| (it.inode, it.born_ns);
        match self {
            Self::Created => now.is_some() && now.map(identity) != before.map(identity),
            Self::Exists => now.is_some(),
            Self::Changed => now != before,
        }
    }
}

/// Tells a process from a later one with the same pid. Older records lack the optional parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub pid: i32,
    pub start_ticks: Option<u64>,
    pub boot_id: Option<String>,
    pub pid_namespace: Option<u64>,
}

impl ProcessIdentity {
    /// `None` where that cannot be told, as from another PID namespace.
    pub fn is_running(&self) -> Option<bool> {
        let boot_id = procfs::sys::kernel::random::boot_id().ok()?;
        if self.boot_id.as_ref().is_some_and(|it| *it != boot_id) {
            return Some(false);
        }
        if self.pid_namespace.is_some() && self.pid_namespace != pid_namespace().ok() {
            return None;
        }
        match Self::of(self.pid).ok()? {
            Some(now) => Some(now.start_ticks == Some(self.start_ticks?)),
            // With `hidepid`, a process that is not found can be running all the same.
            None => (Path::new("/proc/1").exists()).then_some(false),
        }
    }

    /// `None` if no such process runs. A zombie has exited, and a thread is not a process.
    pub fn of(pid: i32) -> io::Result<Option<Self>> {
        let inspect = || {
            let process = procfs::process::Process::new(pid)?;
            let stat = process.stat()?;
            let has_exited = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
            Ok((!has_exited && process.status()?.tgid == pid).then_some(stat.starttime))
        };
        let start_ticks = match inspect() {
            Ok(None) | Err(procfs::ProcError::NotFound(_)) => return Ok(None),
            result => result.map_err(io::Error::other)?,
        };
        Ok(Some(Self {
            pid,
            start_ticks,
            boot_id: Some(procfs::sys::kernel::random::boot_id().map_err(io::Error::other)?),
            pid_namespace: Some(pid_namespace()?),
        }))
    }
}

/// The inode number that names this process's PID namespace.
pub fn pid_namespace() -> io::Result<u64> {
    Ok(fs::metadata("/proc/self/ns/pid")?.ino())
}
