//! What waiting costs.

use std::thread::sleep;
use std::time::Duration;

use codex_wake_tests::{Daemon, Lab, ScriptedCodex};
use procfs::process::{Process, Stat};

use crate::measure::{Report, Target};
use crate::repo::Repo;

/// Several times the default polling interval, so that any polling would show.
const WATCHED: Duration = Duration::from_secs(30);

pub fn idle(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repo = Repo::with_scripted_thread(lab, "idle", &codex);
    let daemon = repo.daemon();
    for number in 0..50 {
        repo.arm_timer();
        repo.arm(&["file", &format!("done-{number}")]);
    }
    daemon.wait_until_quiet();

    let before = daemon.context_switches();
    sleep(WATCHED);
    let switches = daemon.context_switches().abs_diff(before);

    let what = format!("context switches in {WATCHED:?}");
    report.figure(&what, switches as f64, "", Target::must_reach(0.0));
    let target = Target::must_reach(6.0).with_aim(3.0);
    report.figure("PSS of the whole tree", pss_mib(&daemon), " MiB", target);
}

/// Prints each process's share.
pub fn pss_mib(daemon: &Daemon) -> f64 {
    let of_role = |alike: &[Stat]| {
        let mib = alike.iter().map(|it| pss_bytes(it.pid)).sum::<u64>() as f64 / f64::from(1 << 20);
        println!("   {:<52} PSS {mib:5.2} MiB", format!("{} x {}", alike.len(), alike[0].comm));
        mib
    };
    daemon.processes().chunk_by(|a, b| a.comm == b.comm).map(of_role).sum()
}

fn pss_bytes(pid: i32) -> u64 {
    let rollup = Process::new(pid).and_then(|process| process.smaps_rollup());
    let maps = rollup.expect("the memory of a process").memory_map_rollup;
    maps.iter().map(|map| map.extension.map["Pss"]).sum()
}
