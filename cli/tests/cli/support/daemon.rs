use std::fs;

use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use super::{Process, World, wait_until};

pub struct Daemon {
    pub keeper: Process,
    log: NamedTempFile,
}

impl World {
    /// A daemon that leaves matched wakes in `firing/`.
    pub fn daemon(&self) -> Daemon {
        self.daemon_by("codex-waked --no-dispatch --interval 0.05")
    }

    /// A daemon that all but never polls, so that only an event can fire a wake.
    pub fn daemon_without_polling(&self) -> Daemon {
        self.daemon_by("codex-waked --no-dispatch --interval 1d")
    }

    /// The command must become the keeper, not fork it.
    pub fn daemon_by(&self, command: &str) -> Daemon {
        let log = NamedTempFile::new_in(self.top()).unwrap();
        let child = self.shell(&format!("exec {command}")).stderr(log.reopen().unwrap()).spawn();
        let daemon = Daemon { keeper: Process::started(child.unwrap()), log };
        daemon.wait_ready(1);
        daemon
    }
}

impl Daemon {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Each broker says so when it has taken up the root.
    pub fn wait_ready(&self, times: usize) {
        wait_until("the daemon is ready", || {
            assert!(!self.keeper.has_ended(), "the daemon has ended");
            self.log().matches(" ready root=").count() >= times
        });
    }

    #[track_caller]
    pub fn wait_logged(&self, words: &str) {
        wait_until(&format!("the log says `{words}`"), || self.log().contains(words));
    }

    /// Waits until the role runs and has put its own filter on top of what it inherited.
    #[track_caller]
    pub fn role(&self, role: &str) -> Process {
        let filters = |process: &Process| process.status("Seccomp_filters").parse().unwrap_or(0);
        let least = filters(&self.keeper) + u32::from(role != "launcher");
        let is_it = |it: &Process| {
            it.status("Name") == format!("cw-{role}") && filters(it) >= least && !it.has_ended()
        };
        let mut found = None;
        wait_until(&format!("{role} runs"), || {
            found = self.keeper.children().into_iter().find(is_it);
            found.is_some()
        });
        found.unwrap()
    }

    pub fn stop(mut self) {
        self.keeper.signal(Signal::SIGTERM);
        assert_eq!(self.keeper.reap().code(), Some(0));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let tail = log.lines().skip(log.lines().count().saturating_sub(40));
            eprintln!("The daemon's log ends:\n{}", Vec::from_iter(tail).join("\n"));
        }
    }
}
