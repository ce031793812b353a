//! One supervisor with 100,000 waiting wakes over 100 roots.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use codex_wake_tests::{Daemon, Lab, Run, ScriptedCodex};
use serde_json::Value;

use crate::idle::pss_mib;
use crate::latency::beside_bare_client;
use crate::measure::{Report, Target, sample};
use crate::repo::Repo;

const ROOTS: usize = 100;
const WAKES_A_ROOT: usize = 1000;
const THREADS_A_ROOT: usize = 4;

pub fn many_roots(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repos = Vec::from_iter((0..ROOTS).map(|number| {
        let repo = Repo::with_scripted_thread(lab, &format!("project-{number}"), &codex);
        repo.codex_wake(&["supervisor", "enroll"]).run().success();
        fill_with_variety(&repo, &codex, number * WAKES_A_ROOT);
        repo
    }));
    // The lab asks its own repository whether a daemon has started.
    lab.codex_wake(&["supervisor", "enroll"]).run().success();
    nix::unistd::sync();

    let start_and_stop = || {
        let (elapsed, daemon) = start(lab);
        daemon.stop();
        elapsed
    };
    let ready = sample("until every root is ready", 7, start_and_stop);
    report.figure("ready", ready.ms() / 1e3, " s", Target::must_reach(3.0).with_aim(1.0));

    let (_, daemon) = start(lab);
    daemon.wait_until_quiet();
    let target = Target::must_reach(64.0).with_aim(32.0);
    report.figure("PSS of the whole tree", pss_mib(&daemon), " MiB", target);
    beside_bare_client(lab, &codex, &repos[ROOTS / 2], report);
}

fn start(lab: &Lab) -> (Duration, Daemon) {
    let readies = || lab.daemon_log().matches("supervising").count();
    let (earlier, started) = (readies(), Instant::now());
    let daemon = lab.daemon_with(&["--supervise"]);
    while readies() == earlier {
        sleep(Duration::from_millis(10));
    }
    (started.elapsed(), daemon)
}

/// Nine timers to each file wake. No two have the same id, time, path or prompt.
fn fill_with_variety(repo: &Repo, codex: &ScriptedCodex, first: usize) {
    let pending = repo.dir.join(".codex/wake/pending");
    let [timer, file] = [&["after", "24h"][..], &["file", "build/done"]].map(|trigger| {
        let path = pending.join(format!("{}.json", repo.arm(trigger).1));
        let record = fs::read(&path).expect("a record");
        fs::remove_file(path).expect("a record");
        serde_json::from_slice::<Value>(&record).expect("a record")
    });
    let threads = [(); THREADS_A_ROOT].map(|()| codex.new_thread(&repo.dir));
    for number in first..first + WAKES_A_ROOT {
        let noise = (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (hour, minute, second) = (noise % 24, noise / 24 % 60, noise / 1440 % 60);
        let time = |day: &str| Value::from(format!("{day}T{hour:02}:{minute:02}:{second:02}Z"));
        let id = format!("wake_20260501_{hour:02}{minute:02}{second:02}_{:04x}", number % 65_536);
        let mut record = if number % 10 == 0 { file.clone() } else { timer.clone() };
        record["id"] = id.clone().into();
        record["target"]["thread_id"] = threads[number % THREADS_A_ROOT].to_string().into();
        record["prompt"] = prompt(noise).into();
        for key in ["created_at", "updated_at", "next_attempt_at"] {
            record[key] = time("2026-05-01");
        }
        record["events"][0]["at"] = time("2026-05-01");
        record["events"][0]["at_ms"] = (1_777_593_600_000 + noise % 86_400_000).into();
        if number % 10 == 0 {
            record["predicate"]["path"] = format!("build/{noise:x}.done").into();
        } else {
            record["predicate"]["due_at"] = time("2099-05-02");
            record["next_attempt_at"] = time("2099-05-02");
        }
        fs::write(pending.join(format!("{id}.json")), format!("{record:#}\n")).expect("room");
    }
}

/// About 100 bytes.
fn prompt(noise: u64) -> String {
    const TEXT: &str = "check whether the migration has finished, then read its log and rerun \
                        failing tests before merging";
    let known = Vec::from_iter(TEXT.split(' '));
    let words = (0..16).map(|place| known[(noise >> (4 * place)) as usize % known.len()]);
    format!("{} {:x}", Vec::from_iter(words).join(" "), noise >> 32)
}
