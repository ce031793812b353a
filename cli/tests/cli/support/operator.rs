//! What the tests of the operator's commands share.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{Process, World, wait_until};

impl World {
    pub fn with_git() -> Self {
        let world = Self::new();
        world.ok("new_repo .");
        world
    }

    /// After `setup`, which has left a detached supervisor.
    pub fn set_up() -> Self {
        let world = Self::with_git();
        world.ok("person codex-wake setup");
        world
    }

    #[track_caller]
    pub fn monitor(&self) -> Value {
        let outcome = self.run("codex-wake monitor check --json");
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"))
    }

    pub fn keeper(&self) -> Process {
        Process::with_pid(&self.monitor()["health"]["pid"])
    }

    /// Returns once its broker has let go of the root too.
    pub fn kill_monitor(&self) {
        self.keeper().kill();
        wait_until("the monitor is stale", || self.monitor()["state"] == "stale");
    }

    /// Every name, mode, link and byte under some folders.
    pub fn contents(&self, folders: &str) -> String {
        self.ok(&format!(
            r"find {folders} -printf '%p %y %m %l\n' -type f -exec sha256sum {{}} + | sort"
        ))
    }

    /// The keepers on record in this home, as far as they still run in this world's namespace.
    pub(super) fn end_detached_daemons(&self, holder: u32) {
        let namespace = |pid: i64| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
        let launches = fs::read_dir(self.top().join("home/.local/state/codex-wake/launches"));
        for entry in launches.into_iter().flatten().flatten() {
            let launch = serde_json::from_slice(&fs::read(entry.path()).unwrap_or_default());
            let pid = launch.ok().and_then(|it: Value| it["keeper"]["pid"].as_i64());
            if let Some(pid) = pid.filter(|pid| namespace(*pid) == namespace(holder.into())) {
                let keeper = Process::with_pid(&pid.into());
                let _ = kill(Pid::from_raw(keeper.pid), Signal::SIGTERM);
                wait_until("the daemon has ended", || keeper.has_ended());
            }
        }
    }
}
