//! Sources against real servers on the lab's loopback. Only GitHub is a mock.

mod github;
mod http;
mod secrets;
mod webhook;
mod woken;

use codex_wake_tests::{Daemon, Lab, Run, ThreadId, Wake, Web};
use serde_json::Value;

const SHA: &str = "1111111111111111111111111111111111111111";

/// It polls quickly, and leaves what has fired in `firing/`.
fn daemon(lab: &Lab) -> Daemon {
    lab.passive_daemon("50ms")
}

#[track_caller]
fn arm<'lab>(lab: &'lab Lab, condition: &str) -> Wake<'lab> {
    let words = shlex::split(condition).unwrap();
    lab.arm(
        &ThreadId::new("019e7a10-4c2b-7d31-9a55-3f0c6e81b204"),
        &Vec::from_iter(words.iter().map(String::as_str)),
    )
}

/// The one line of a refusal.
#[track_caller]
fn refused(lab: &Lab, script: &str) -> String {
    let output = lab.command("bash").args(["-ec", script]).run();
    assert_eq!(
        (output.code, &*output.stdout, output.stderr.lines().count()),
        (Some(2), "", 1),
        "{output:#?}"
    );
    output.stderr
}

#[track_caller]
fn json(lab: &Lab, script: &str) -> Value {
    lab.command("bash").args(["-ec", script]).run().json()
}

/// A job that is over when its `status` is `done`.
fn define_job(lab: &Lab, name: &str, web: &Web, flags: &str) {
    lab.sh(&format!(
        "codex-wake http-json source configure --source {name} --url {} --state-pointer /status --terminal-value done {flags}",
        web.url("/job")
    ));
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
