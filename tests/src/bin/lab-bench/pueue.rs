//! The peer for the CLI: pueue, a task queue with a daemon, also written in Rust.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use codex_wake_tests::{Lab, Run, wait_until};
use serde_json::Value;

use crate::measure::timed;

/// Its queue is paused, so that no task runs.
pub struct Pueue<'lab> {
    lab: &'lab Lab,
    daemon: Child,
}

impl<'lab> Pueue<'lab> {
    pub fn empty(lab: &'lab Lab) -> Self {
        fs::remove_file(state_file(lab)).ok();
        let pueue = Pueue::start(lab);
        pueue.command(&["pause"]).run().success();
        pueue
    }

    /// Copies one task in its state file: each `pueue add` would rewrite the whole file.
    pub fn with_tasks(lab: &'lab Lab, count: usize) -> Self {
        let (_, id) = Pueue::empty(lab).add();
        let text = fs::read_to_string(state_file(lab)).expect("pueue's state");
        let mut state: Value = serde_json::from_str(&text).expect("pueue's state");
        let mut task = state["tasks"][id].clone();
        for id in 0..count {
            task["id"] = id.into();
            state["tasks"][id.to_string()] = task.clone();
        }
        fs::write(state_file(lab), state.to_string()).expect("pueue's state");
        Pueue::start(lab)
    }

    fn start(lab: &'lab Lab) -> Self {
        let mut pueued = lab.command("pueued");
        let daemon = pueued.stdout(Stdio::null()).spawn().expect("pueued");
        let pueue = Pueue { lab, daemon };
        wait_until("pueued", || pueue.command(&["group"]).run().code == Some(0));
        pueue
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.lab.command(self.lab.which("pueue"));
        command.args(args);
        command
    }

    /// How long it took, and the task's id.
    pub fn add(&self) -> (Duration, String) {
        let (elapsed, id) = timed(&mut self.command(&["add", "--print-task-id", "check the log"]));
        (elapsed, id.trim().to_owned())
    }
}

impl Drop for Pueue<'_> {
    fn drop(&mut self) {
        self.command(&["shutdown"]).run();
        self.daemon.wait().ok();
    }
}

fn state_file(lab: &Lab) -> PathBuf {
    lab.home().join(".local/share/pueue/state.json")
}
