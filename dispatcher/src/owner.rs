//! Which process has which thread, by the lock that Codex holds on every thread that it has loaded.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, makedev, minor};
use procfs::process::Stat;
use procfs::{FromRead, LockKind, LockType};
use spool::{Places, ThreadId};

pub fn lock_file(codex_home: &Path, thread: &ThreadId) -> PathBuf {
    Places::writer_locks(codex_home).join(format!("{thread}.lock"))
}

#[derive(Debug, Default)]
pub struct Owners(BTreeMap<ThreadId, i32>);

impl Owners {
    /// Takes no lock itself, which could make Codex think that a thread is open elsewhere.
    pub fn read(codex_home: &Path) -> Self {
        let entries =
            fs::read_dir(Places::writer_locks(codex_home)).into_iter().flatten().flatten();
        let files: Vec<(ThreadId, _)> = entries
            .filter_map(|entry| {
                let thread = entry.file_name().to_str()?.strip_suffix(".lock")?.parse().ok()?;
                Some((thread, entry.metadata().ok()?))
            })
            .collect();
        if files.is_empty() {
            return Self::default();
        }
        let mut by_inode = HashMap::<_, Vec<_>>::new();
        for lock in procfs::locks().unwrap_or_default() {
            if let (LockType::FLock, LockKind::Write, Some(pid)) =
                (lock.lock_type, lock.kind, lock.pid)
            {
                let device = makedev(lock.devmaj.into(), lock.devmin.into());
                by_inode.entry(lock.inode).or_default().push((device, pid));
            }
        }
        // btrfs and overlayfs give `stat` another device than their locks show.
        let holder = |file: &fs::Metadata| {
            let locks = by_inode.get(&file.ino())?;
            let on_device = locks.iter().find(|(device, _)| *device == file.dev());
            let is_named_codex = |pid| Process::of(pid).is_some_and(|it| it.is_codex());
            let elsewhere =
                || locks.iter().find(|(_, pid)| major(file.dev()) == 0 && is_named_codex(*pid));
            on_device.or_else(elsewhere).map(|(_, pid)| *pid)
        };
        Self(
            files.into_iter().filter_map(|(thread, file)| Some((thread, holder(&file)?))).collect(),
        )
    }

    /// We make that folder ourselves, but only a Codex that takes locks leaves a file in it.
    pub fn are_kept_in(codex_home: &Path) -> bool {
        fs::read_dir(Places::writer_locks(codex_home)).is_ok_and(|mut it| it.next().is_some())
    }

    pub fn of(&self, thread: &ThreadId) -> Option<i32> {
        self.0.get(thread).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ThreadId, i32)> {
        self.0.iter().map(|(thread, pid)| (thread, *pid))
    }

    /// A TUI keeps a thread for a minute after `/new` or `/resume`, and a sub-agent's while that
    /// runs. So only a sole lock says what is on its screen.
    pub fn threads_of(&self, owner: i32) -> Vec<&ThreadId> {
        self.iter().filter(|(_, pid)| *pid == owner).map(|(thread, _)| thread).collect()
    }
}

/// All that we read of a process. Landlock leaves this much visible.
#[derive(Clone, Debug)]
pub struct Process(Stat);

impl Process {
    pub fn of(pid: i32) -> Option<Self> {
        let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
        (!matches!(stat.state, 'Z' | 'X')).then_some(Self(stat))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::of(entry.file_name().to_str()?.parse().ok()?))
    }

    pub fn pid(&self) -> i32 {
        self.0.pid
    }

    pub fn start_ticks(&self) -> u64 {
        self.0.starttime
    }

    pub fn name(&self) -> &str {
        &self.0.comm
    }

    pub fn is_codex(&self) -> bool {
        self.name() == "codex"
    }

    /// A Codex on a terminal. Its helpers and the agent's commands have the name too, but either
    /// no terminal or one of their own.
    pub fn is_tui(&self) -> bool {
        self.is_codex()
            && self.terminal().is_some()
            && !self.arguments().iter().any(|it| it == "app-server")
    }

    pub fn arguments(&self) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.pid())).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
    }

    /// The device number of its controlling terminal.
    pub fn terminal(&self) -> Option<u64> {
        let number = u64::from(self.0.tty_nr.cast_unsigned());
        (number != 0).then(|| makedev(major(number), minor(number)))
    }

    /// Keys typed at its terminal go to it: it has not been suspended or put in the background.
    pub fn is_in_foreground(&self) -> bool {
        self.0.pgrp == self.0.tpgid && !matches!(self.0.state, 'T' | 't')
    }

    /// Itself first.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), |process| Self::of(process.0.ppid)).take(64)
    }
}
