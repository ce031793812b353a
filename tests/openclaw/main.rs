//! Wakes for OpenClaw sessions. One real gateway serves all scenes that it can show, as it is slow
//! to start; a scripted one has the faults that it cannot be made to have.

mod faults;
mod plugin;
mod real;

use codex_wake_tests::{Lab, Output, Record, Run, Wake};

const SESSION: &str = "agent:main:slack:channel:c1";

fn run(lab: &Lab, script: &str) -> Output {
    lab.command("bash").args(["-ec", script]).run()
}

/// As a person would.
#[track_caller]
fn arm<'lab>(lab: &'lab Lab, flags: &str) -> Wake<'lab> {
    lab.wake(
        &lab.sh(&format!(
            "codex-wake openclaw after 1ms --session-key {SESSION} {flags} -- carry on"
        )),
    )
}

#[track_caller]
fn wait_for_words(wake: &Wake, words: &str) -> Record {
    wake.wait_until(words, |it| {
        it.note().or(it.last_error.as_deref()).is_some_and(|it| it.contains(words))
    })
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
