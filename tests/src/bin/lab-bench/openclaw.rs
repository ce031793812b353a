//! A real gateway, beside OpenClaw's own command line.

use std::cell::Cell;
use std::time::{Duration, UNIX_EPOCH};

use codex_wake_tests::{Lab, Openclaw, wait_until};
use procfs::process::Process;
use serde_json::json;

use crate::measure::{Report, Target, interleave, timed};

const SESSION: &str = "agent:main:main";

pub fn to_accepted(lab: &Lab, report: &mut Report) {
    let (mut gateway, daemon) = (Openclaw::install(lab), lab.daemon());
    gateway.start();
    gateway.drain(SESSION);
    let arm = || {
        lab.wake(&lab.sh(&format!("codex-wake openclaw after 700ms --session-key {SESSION} -- go")))
    };
    let mut ours = || {
        let record = arm().wait_until("over", |it| it.outcome().is_some());
        let accepted = record.events.iter().find(|it| it.kind == "queued").and_then(|it| it.at_ms);
        let accepted = UNIX_EPOCH + Duration::from_millis(accepted.expect("its acceptance"));
        accepted.duration_since(record.predicate.due()).expect("an effect after its cause")
    };
    let calls = Cell::new(0);
    let mut theirs = || {
        let key = format!("call {}.", calls.replace(calls.get() + 1));
        let params =
            json!({"message": key, "sessionKey": SESSION, "idempotencyKey": key}).to_string();
        let elapsed = timed(
            lab.command("openclaw")
                .args(["gateway", "call", "agent", "--json", "--params", &params]),
        )
        .0;
        wait_until("its turn", || gateway.chat.turns(&key) == 1);
        elapsed
    };
    let [ours, theirs] = interleave(
        20,
        [("due time to accepted", &mut ours), ("openclaw gateway call agent", &mut theirs)],
    );
    report.ratio(&ours, &theirs, Target::must_reach(0.1));

    gateway.occupy(SESSION);
    let wake = arm();
    wake.wait_until("queued", |it| it.note().is_some());
    let worker =
        daemon.processes().into_iter().find(|it| it.comm == "cw-openclaw").expect("the dispatcher");
    let peak_kib = Process::new(worker.pid).and_then(|it| it.status()).ok().and_then(|it| it.vmhwm);
    let peak = peak_kib.expect("its peak") as f64 / 1024.0;
    report.figure(
        "the dispatcher's peak RSS, shared libraries included",
        peak,
        " MiB",
        Target::must_reach(5.0),
    );
    gateway.chat.release();
    wake.wait_until("over", |it| it.outcome().is_some());
    gateway.kill();
}
