//! A process that a test started, or a child of one.

use std::fs;
use std::process::{Child, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::wait_until;

pub struct Process {
    pub pid: i32,
    child: Option<Child>,
}

impl Process {
    pub fn started(child: Child) -> Self {
        Self { pid: child.id().try_into().unwrap(), child: Some(child) }
    }

    pub fn with_pid(pid: &Value) -> Self {
        Self { pid: pid.as_i64().unwrap().try_into().unwrap(), child: None }
    }

    /// A file of its folder in `/proc`; empty once it is gone.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid)).unwrap_or_default()
    }

    pub fn status(&self, field: &str) -> String {
        let status = self.read("status");
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().trim().to_owned()
    }

    pub fn children(&self) -> Vec<Self> {
        let pids = self.read(&format!("task/{}/children", self.pid));
        pids.split_whitespace().map(|pid| Self { pid: pid.parse().unwrap(), child: None }).collect()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status("State").chars().next(), None | Some('Z' | 'X'))
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid), signal).unwrap();
    }

    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        wait_until("it has stopped", || self.status("State").starts_with('T'));
    }

    /// Leaves a zombie, if it is the test's own child.
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
        wait_until("it has ended", || self.has_ended());
    }

    pub fn reap(&mut self) -> ExitStatus {
        wait_until("it has ended", || self.has_ended());
        self.child.take().unwrap().wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
