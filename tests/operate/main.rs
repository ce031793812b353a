//! The installed units under a real `systemd --user`, with real Codex and tmux.
//!
//! Only root on a machine with cgroup2 can host that, so these tests are marked as ignored, and
//! `tests/run` asks for them where it can.

mod delivery;
mod hardening;
mod lifecycle;
mod mail;
mod openclaw;
mod service;
mod sources;

use codex_wake_tests::{Lab, Run, UserNamespaces, wait_until};
use procfs::process::Process;
use serde_json::Value;

const SUPERVISOR: &str = "codex-wake-supervisor.service";
const HEADLESS: &str = "codex-wake-headless.service";
/// New files under the old names, as a package manager leaves them. This folder leads the `PATH`.
const INSTALL: &str = "install -Dt ~/.local/bin $LAB/bin/codex-wake{,d,-connector,-hook,-worker}";

fn under_systemd(body: impl FnOnce(&Lab)) {
    Lab::test_under_systemd(UserNamespaces::Allowed, body);
}

fn monitor(lab: &Lab) -> Value {
    lab.codex_wake(&["monitor", "check", "--json"]).run().json()
}

#[track_caller]
fn wait_until_ready(lab: &Lab) {
    wait_until("the monitor to be ready", || monitor(lab)["monitor_ready"] == true);
}

#[track_caller]
fn main_process(lab: &Lab, unit: &str) -> Process {
    Process::new(lab.unit_property(unit, "MainPID").parse().unwrap()).unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
