//! A running `codex-waked` and its processes.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use caps::Capability;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};

use crate::{Lab, Run, isolation, wait_for, wait_until};

const LOG_FILE: &str = "codex-waked.log";

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Broker,
    Files,
    CodexDispatcher,
    PaneDispatcher,
    Dbus,
    Http,
    Github,
    Webhook,
    Openclaw,
    Notifier,
}

impl Role {
    fn process_name(self) -> &'static str {
        match self {
            Role::Broker => "cw-broker",
            Role::Files => "cw-files",
            Role::CodexDispatcher => "cw-codex",
            Role::PaneDispatcher => "cw-pane",
            Role::Dbus => "cw-dbus",
            Role::Http => "cw-http",
            Role::Github => "cw-github",
            Role::Webhook => "cw-webhook",
            Role::Openclaw => "cw-openclaw",
            Role::Notifier => "cw-notifier",
        }
    }
}

/// Dropping it kills the keeper, as a crash would.
pub struct Daemon {
    keeper: Child,
}

impl Lab {
    /// Starts `codex-waked` in the repository and waits until it is ready.
    #[track_caller]
    pub fn daemon(&self) -> Daemon {
        self.daemon_with(&[])
    }

    #[track_caller]
    pub fn daemon_with(&self, args: &[&str]) -> Daemon {
        self.start_daemon(self.command("codex-waked").args(args), &self.repo())
    }

    /// A daemon that polls at this interval, and leaves what has fired in `firing/`.
    #[track_caller]
    pub fn passive_daemon(&self, interval: &str) -> Daemon {
        self.daemon_with(&["--no-dispatch", "--interval", interval])
    }

    /// A daemon that finds no `codex` to start, so only the shared daemon can take a wake.
    #[track_caller]
    pub fn daemon_without_codex(&self) -> Daemon {
        let mut command = self.command(self.which("codex-waked"));
        self.start_daemon(command.env("PATH", self.path("bin")), &self.repo())
    }

    #[track_caller]
    pub fn daemon_in(&self, repo: &Path) -> Daemon {
        self.start_daemon(&mut self.command("codex-waked"), repo)
    }

    #[track_caller]
    fn start_daemon(&self, command: &mut Command, repo: &Path) -> Daemon {
        let log = File::options().create(true).append(true).open(self.path(LOG_FILE));
        let is_passive = command.get_args().any(|it| it == "--no-dispatch");
        let mut keeper = command
            .current_dir(repo)
            .stdout(Stdio::null())
            .stderr(log.expect("a log file"))
            .spawn()
            .expect("to start codex-waked");
        wait_until("the daemon to be ready", || {
            assert_eq!(keeper.try_wait().ok(), Some(None), "codex-waked ended");
            let check = self.codex_wake(&["monitor", "check"]).current_dir(repo).run();
            check.code == Some(0) || is_passive && check.stderr.contains("--no-dispatch")
        });
        Daemon { keeper }
    }

    /// What the daemons of this lab have logged.
    pub fn daemon_log(&self) -> String {
        fs::read_to_string(self.path(LOG_FILE)).unwrap_or_default()
    }
}

impl Daemon {
    /// The keeper and its live descendants, parents first. A minder, with its headless Codex, is
    /// meant to outlive them and is left out.
    pub fn processes(&self) -> Vec<Stat> {
        let live: Vec<Stat> = all_processes()
            .expect("/proc")
            .filter_map(|process| live_stat(process.ok()?.pid))
            .filter(|stat| stat.comm != "cw-minder")
            .collect();
        let mut tree = Vec::from_iter(live_stat(self.keeper_pid().as_raw()));
        let mut visited = 0;
        while let Some(parent) = tree.get(visited).map(|stat| stat.pid) {
            tree.extend(live.iter().filter(|stat| stat.ppid == parent).cloned());
            visited += 1;
        }
        tree
    }

    /// The process that has `role`, once there is one.
    #[track_caller]
    pub fn pid_of(&self, role: Role) -> Pid {
        wait_for(role.process_name(), || {
            let mut tree = self.processes().into_iter();
            let stat = tree.find(|stat| stat.comm == role.process_name())?;
            Some(Pid::from_raw(stat.pid))
        })
    }

    /// Stops the process that has `role`, runs `body`, which it therefore never acts on, and kills it.
    #[track_caller]
    pub fn kill_after(&self, role: Role, body: impl FnOnce()) {
        let pid = self.pid_of(role);
        kill(pid, Signal::SIGSTOP).expect("to stop it");
        wait_until("it to stop", || live_stat(pid.as_raw()).is_some_and(|it| it.state == 'T'));
        body();
        kill(pid, Signal::SIGKILL).expect("to kill it");
        wait_until("it to end", || live_stat(pid.as_raw()).is_none());
    }

    /// How often the tree's threads have left a CPU, which each wake-up ends with.
    pub fn context_switches(&self) -> u64 {
        let tree = self.processes().into_iter();
        tree.filter_map(|stat| Process::new(stat.pid).ok()?.tasks().ok())
            .flatten()
            .filter_map(|task| {
                let status = task.ok()?.status().ok()?;
                Some(status.voluntary_ctxt_switches? + status.nonvoluntary_ctxt_switches?)
            })
            .sum()
    }

    /// Of the processes that live now.
    pub fn cpu_time(&self) -> Duration {
        let schedule = |stat: Stat| Process::new(stat.pid).ok()?.schedstat().ok();
        Duration::from_nanos(
            self.processes().into_iter().filter_map(schedule).map(|it| it.sum_exec_runtime).sum(),
        )
    }

    /// Waits until every process sleeps and none has run for a moment.
    #[track_caller]
    pub fn wait_until_quiet(&self) {
        wait_until("the daemon to be quiet", || {
            let before = self.context_switches();
            sleep(Duration::from_millis(150));
            let asleep = self.processes().iter().all(|stat| stat.state == 'S');
            asleep && self.context_switches() == before
        });
    }

    /// Sends SIGTERM, and waits until the whole tree has ended.
    #[track_caller]
    pub fn stop(self) {
        self.end_with(Signal::SIGTERM);
    }

    /// Sends the keeper SIGKILL, and waits until the whole tree has ended.
    #[track_caller]
    pub fn crash(self) {
        self.end_with(Signal::SIGKILL);
    }

    #[track_caller]
    fn end_with(self, signal: Signal) {
        let tree = self.processes();
        kill(self.keeper_pid(), signal).expect("to signal the keeper");
        wait_until("the daemon's processes to end", || {
            tree.iter().all(|stat| live_stat(stat.pid).is_none())
        });
    }

    /// Follows the keeper, and all that it starts from now on, with strace during `body`.
    /// Returns each system call that failed, as `PID<NAME> call(arguments) = -1 ERROR (why)`.
    #[track_caller]
    pub fn failed_calls(&self, lab: &Lab, body: impl FnOnce()) -> String {
        let (log, messages) = (lab.path("failed-calls.log"), lab.path("strace.err"));
        let mut strace = lab.command("strace");
        strace
            .args(["--follow-forks", "--failed-only", "--decode-pids=comm", "--signal=none"])
            .args(["-p", &self.keeper_pid().to_string(), "-o"])
            .arg(&log)
            .stderr(File::create(&messages).expect("a log file"));
        // The daemon's processes cannot be traced by their own user.
        let strace = isolation::with_capability(Capability::CAP_SYS_PTRACE, || strace.spawn());
        let mut strace = strace.expect("strace");
        let read = |path| fs::read_to_string(path).expect("strace's log");
        wait_until("strace to attach", || read(&messages).contains("attached"));
        body();
        kill(Pid::from_raw(strace.id().cast_signed()), Signal::SIGTERM).expect("to signal strace");
        strace.wait().expect("strace to end");
        read(&log)
    }

    fn keeper_pid(&self) -> Pid {
        Pid::from_raw(self.keeper.id().cast_signed())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.keeper.kill().ok();
        self.keeper.wait().ok();
    }
}

fn live_stat(pid: i32) -> Option<Stat> {
    let stat = Process::new(pid).ok()?.stat().ok()?;
    (stat.state != 'Z').then_some(stat)
}
