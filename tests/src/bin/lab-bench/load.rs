//! Many wakes at one instant, and wakes for a long time.

use std::collections::HashSet;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use codex_wake_tests::{Daemon, Lab, Run, ScriptedCodex};
use procfs::process::Process;
use serde_json::Value;

use crate::idle::pss_mib;
use crate::measure::{Report, Target};
use crate::repo::Repo;
use crate::trigger::since_epoch;

const BURST: usize = 10_000;
const THREADS: usize = 100;
const SOAK: Duration = Duration::from_secs(20 * 60);
const READINGS: u32 = 10;

pub fn burst(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repo = Repo::with_scripted_thread(lab, "burst", &codex);
    let threads = [(); THREADS].map(|()| codex.new_thread(&repo.dir));
    let (pending, id) = (repo.dir.join(".codex/wake/pending"), repo.arm_timer().1);
    let mut record: Value = repo.codex_wake(&["show", &id]).run().json();
    let first_due = SystemTime::now() + Duration::from_secs(8);
    for number in 0..BURST {
        let due = since_epoch(first_due).as_millis() as i64 + (number * 1000 / BURST) as i64;
        let (id, time) = (
            Repo::id_of_copy(number),
            jiff::Timestamp::from_second(due / 1000).expect("a time").to_string(),
        );
        (record["id"], record["target"]["thread_id"]) =
            (id.clone().into(), threads[number % THREADS].as_str().into());
        (record["predicate"]["due_at_ms"], record["predicate"]["due_at"]) =
            (due.into(), time.clone().into());
        record["next_attempt_at"] = time.into();
        fs::write(pending.join(format!("{id}.json")), record.to_string()).expect("room");
    }
    nix::unistd::sync();
    let daemon = repo.daemon();
    assert!(SystemTime::now() < first_due, "the daemon was not ready in time");
    let adds = Vec::from_iter((0..BURST).map(|_| codex.next_add()));
    daemon.wait_until_quiet();
    assert_eq!(
        (HashSet::<_>::from_iter(adds.iter().map(|it| &it.0)).len(), codex.turns().len()),
        (BURST, BURST)
    );
    let last = adds[BURST - 1].1.duration_since(first_due).expect("a delivery after its time");
    report.figure(
        "from the first due time to the last queue add",
        last.as_secs_f64(),
        " s",
        Target::NONE,
    );
    report.figure("PSS afterwards", pss_mib(&daemon), " MiB", Target::NONE);
}

/// Memory in KiB, descriptors, and KiB of disk.
fn reading(lab: &Lab, repo: &Repo, daemon: &Daemon) -> [f64; 3] {
    // An operator's timer would do this; ended wakes are kept until then.
    lab.sh(&format!(
        "cd {:?}; codex-wake archive --all-terminal; codex-wake cleanup --older-than 1ms --delete",
        repo.dir
    ));
    daemon.wait_until_quiet();
    let processes =
        Vec::from_iter(daemon.processes().iter().filter_map(|it| Process::new(it.pid).ok()));
    let memory: u64 = processes.iter().filter_map(|it| it.status().ok()?.rssanon).sum();
    let descriptors: usize = processes.iter().filter_map(|it| it.fd_count().ok()).sum();
    let disk = lab.sh(&format!("du -sck {:?} ~/.local/state | tail -1 | cut -f1", repo.dir));
    [memory as f64, descriptors as f64, disk.trim().parse().expect("a size")]
}

pub fn soak(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repo = Repo::with_scripted_thread(lab, "soak", &codex);
    repo.fill(1000);
    let (daemon, marker, mut wakes) = (repo.daemon(), repo.dir.join("marker"), 0);
    let readings = Vec::from_iter((1..=READINGS).map(|_| {
        let started = Instant::now();
        while started.elapsed() < SOAK / READINGS {
            let mut job = std::process::Command::new("sleep").arg("1h").spawn().expect("sleep");
            let pid = job.id().to_string();
            let triggers: [&[&str]; 5] = [
                &["after", "5ms"],
                &["file", "marker"],
                &["log", "marker", "--match", "done"],
                &["pid", &pid],
                &["file", "never", "--ttl", "5ms"],
            ];
            let armed = HashSet::from(triggers.map(|it| repo.arm(it).1));
            repo.cancel(&repo.arm(&["changed", "never"]).1);
            fs::write(&marker, "done\n")
                .and_then(|()| job.kill())
                .and_then(|()| job.wait())
                .expect("its events");
            assert_eq!(HashSet::from(triggers.map(|_| codex.next_add().0)), armed);
            fs::remove_file(&marker).expect("its file");
            wakes += armed.len();
            // The cap on wakes is lifted, and remembers each for an hour, in 16 bytes.
            sleep(Duration::from_millis(500));
        }
        let it = reading(lab, &repo, &daemon);
        println!(
            "   after {wakes:6} wakes: {:6} KiB of own memory, {:3} descriptors, {:6} KiB of disk",
            it[0], it[1], it[2]
        );
        it
    }));
    for (index, what) in ["memory", "descriptors", "disk"].into_iter().enumerate() {
        let growth = readings[readings.len() - 1][index] / readings[1][index];
        report.figure(
            &format!("{what}, the last reading over the second"),
            growth,
            "x",
            Target::must_reach(1.1),
        );
    }
}
