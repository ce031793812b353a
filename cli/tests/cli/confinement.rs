//! The running daemon is confined, and works in its confinement on every kind of kernel.

use std::collections::BTreeSet;
use std::fs;

use crate::recovery::Wakes;
use crate::support::{Daemon, Process, World, assert_has};

const DAEMON: &str = "codex-waked --no-dispatch --interval 0.05";
const AS_ORDINARY_USER: &str = "unshare --map-user=1000 --map-group=1000";
/// libc tries these, and does without them.
const OPTIONAL_CALLS: [&str; 6] =
    ["access", "clone3", "gettid", "rseq", "sched_getaffinity", "set_robust_list"];

fn strace(world: &World, options: &str) -> String {
    world.require("strace", "strace");
    format!("strace --daemonize -qq -ff -o $TOP/trace {options}")
}

/// Takes a daemon through every trigger, request and repair, and returns its log.
fn exercise(world: &World, daemon: Daemon) -> String {
    let wakes = Wakes::arm(world);
    wakes.meet(world);
    wakes.wait_fired(world);
    let id = world.armed_by("sandboxed codex-wake after 1ms -- go");
    world.wait_fired(&id);
    world.ok(&format!("sandboxed codex-wake cancel {id}; codex-wake archive {id}"));
    world.ok("mkfifo .codex-wake/bad.json");
    daemon.wait_logged("set aside");
    world.ok("rm -r .codex");
    world.wait_fired(&wakes.files);
    daemon.role("broker").kill();
    world.settle();
    let log = daemon.log();
    daemon.stop();
    log
}

fn descriptors(process: &Process) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{}/fd", process.pid)).unwrap();
    let targets = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.map(|target| target.display().to_string()).collect()
}

#[test]
fn every_process_has_given_up_all_it_can() {
    for user in ["", AS_ORDINARY_USER] {
        let world = World::new();
        let daemon = world.daemon_by(&format!("{user} {DAEMON} 7>$TOP/stray"));
        let wakes = Wakes::arm(&world);
        let children = ["launcher", "broker", "files", "poll", "proc"].map(|it| daemon.role(it));
        assert_eq!(daemon.keeper.children().len(), children.len());
        for process in children.iter().chain([&daemon.keeper]) {
            let name = process.status("Name");
            for set in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
                assert_eq!(process.status(set), "0000000000000000", "{set} of {name}");
            }
            assert_eq!(
                ["NoNewPrivs", "Seccomp"].map(|it| process.status(it)),
                ["1", "2"],
                "{name}"
            );
            assert!(!descriptors(process).iter().any(|it| it.ends_with("stray")), "{name}");
        }
        for child in &children {
            assert_eq!(fs::read(format!("/proc/{}/environ", child.pid)).unwrap(), b"");
        }
        let own: [&[&str]; 3] = [&["inotify", "mountinfo", "mounts"], &[], &["eventpoll", "pidfd"]];
        for (worker, own) in children[2..].iter().zip(own) {
            let mut others = BTreeSet::from_iter(descriptors(worker));
            others.retain(|it| it != "/dev/null" && !own.iter().any(|kind| it.contains(kind)));
            let is_one_link = others.len() == 1 && others.first().unwrap().starts_with("socket:");
            assert!(is_one_link, "{} has {others:?}", worker.status("Name"));
        }
        wakes.meet(&world);
        wakes.wait_fired(&world);
    }
}

#[test]
fn a_normal_run_is_refused_no_call_that_it_needs() {
    let world = World::new();
    exercise(&world, world.daemon_by(&format!("{} {DAEMON}", strace(&world, "--failed-only"))));
    let refused = world.ok("grep -h ENOSYS $TOP/trace.*");
    let is_optional = |line: &&str| OPTIONAL_CALLS.contains(&line.split('(').next().unwrap());
    let needed = BTreeSet::from_iter(refused.lines().filter(|line| !is_optional(line)));
    assert!(needed.is_empty(), "{needed:#?}");
}

#[test]
fn works_on_landlock_abi_1() {
    let world = World::new();
    let strace =
        strace(&world, "-e trace=/landlock -e inject=landlock_create_ruleset:retval=1:when=1");
    let log = exercise(&world, world.daemon_by(&format!("{strace} {DAEMON}")));
    assert_has(&log, "landlock_abi=1\n");
    let rulesets = world.ok("grep -h handled_access_fs $TOP/trace.*");
    assert!(rulesets.lines().count() >= 6 && !rulesets.contains("REFER"), "{rulesets}");
}

#[test]
fn works_without_landlock_and_says_so() {
    let world = World::new();
    let strace = strace(&world, "-e trace=/landlock -e inject=/landlock:error=ENOSYS");
    let log = exercise(&world, world.daemon_by(&format!("{strace} {DAEMON}")));
    assert_has(&log, "this kernel has no Landlock");
}

#[test]
fn refuses_to_run_without_seccomp() {
    let world = World::new();
    let id = world.arm("file /");
    let strace = strace(&world, "-e trace=seccomp -e inject=seccomp:error=EINVAL");
    let outcome = world.run(&format!("{strace} {DAEMON} --once"));
    assert_eq!(outcome.code, 2);
    assert_has(&outcome.stderr, "does not run without it");
    assert_eq!(world.show(&id)["status"], "pending");
}

#[test]
fn works_for_an_ordinary_user() {
    let world = World::new();
    exercise(&world, world.daemon_by(&format!("{AS_ORDINARY_USER} {DAEMON}")));
}
