//! A repository whose wakes all belong to one thread.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use codex_wake_tests::{Daemon, Lab, ScriptedCodex, ThreadId};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::syncfs;

use crate::measure::timed;

pub struct Repo<'lab> {
    lab: &'lab Lab,
    pub dir: PathBuf,
    pub thread: ThreadId,
}

impl<'lab> Repo<'lab> {
    pub fn with_scripted_thread(lab: &'lab Lab, name: &str, codex: &ScriptedCodex) -> Self {
        let dir = lab.new_repo(name);
        let thread = codex.new_thread(&dir);
        Repo { lab, dir, thread }
    }

    /// The lab's own repository.
    pub fn with_real_thread(lab: &'lab Lab, thread: ThreadId) -> Self {
        let dir = lab.repo();
        Repo { lab, dir, thread }
    }

    pub fn daemon(&self) -> Daemon {
        let daemon = self.lab.daemon_in(&self.dir);
        daemon.wait_until_quiet();
        daemon
    }

    pub fn codex_wake(&self, args: &[&str]) -> Command {
        let mut command = self.lab.codex_wake(args);
        command.current_dir(&self.dir);
        command.env("CODEX_THREAD_ID", &self.thread);
        command
    }

    /// How long arming took, and the wake's id.
    pub fn arm(&self, trigger: &[&str]) -> (Duration, String) {
        let (elapsed, line) = timed(self.codex_wake(trigger).args(["--", "check the log"]));
        let (id, _path) = line.split_once(' ').expect("an id and a path");
        (elapsed, id.to_owned())
    }

    pub fn arm_timer(&self) -> (Duration, String) {
        self.arm(&["after", "24h"])
    }

    pub fn cancel(&self, id: &str) -> Duration {
        timed(&mut self.codex_wake(&["cancel", id])).0
    }

    /// Leaves `count` timers waiting: one that the CLI armed, and copies of it under other ids.
    pub fn fill(&self, count: usize) {
        let (_, id) = self.arm_timer();
        let pending = self.dir.join(".codex/wake/pending");
        let record = fs::read_to_string(pending.join(format!("{id}.json"))).expect("the record");
        for copy in (1..count).map(Repo::id_of_copy) {
            let path = pending.join(format!("{copy}.json"));
            fs::write(path, record.replace(&id, &copy)).expect("room for a record");
        }
        // Otherwise the first fsyncs that are measured would pay for writing these.
        syncfs(File::open(pending).expect("the spool")).expect("to sync the spool");
    }

    pub fn id_of_copy(number: usize) -> String {
        format!("wake_{number:032x}")
    }

    /// Makes `.codex` read-only for this thread's children from now on, as Codex's sandbox does.
    pub fn sandbox_this_thread(&self) {
        let dir = self.dir.join(".codex");
        let bind = |flags| mount(Some(&dir), &dir, None::<&str>, flags, None::<&str>);
        // An ordinary user may not clear these where /var/tmp has them.
        let locked = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        unshare(CloneFlags::CLONE_NEWNS)
            .and_then(|()| bind(MsFlags::MS_BIND))
            .and_then(|()| {
                bind(MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | locked)
            })
            .expect("a read-only mount");
    }
}
