//! The running daemon is confined, and works in its confinement on every kind of kernel.

use std::collections::BTreeSet;
use std::fs;

use insta::assert_snapshot;
use serde_json::Value;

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

const ON_ABI_1: &str =
    "--seccomp-bpf -e trace=/landlock -e inject=landlock_create_ruleset:retval=1:when=1";

#[test]
fn every_role_is_refused_all_but_what_it_is_meant_to_have() {
    let world = World::new();
    world.require("ip", "iproute2");
    world.ok("ip link set lo up");
    for user in ["", AS_ORDINARY_USER] {
        let report = world.json(&format!("{user} codex-wake sandbox verify --json"));
        assert!(report["landlock_abi"].is_u64(), "this test needs a kernel with Landlock");
        let trials = report["trials"].as_array().unwrap();
        let is_wrong = |it: &&Value| {
            it["finding"] != if it["is_forbidden"] == true { "refused" } else { "allowed" }
        };
        assert_eq!(Vec::from_iter(trials.iter().filter(is_wrong)), [&Value::Null; 0]);
        assert_eq!(trials.len(), 50 * 19);
    }
}

#[test]
fn the_matrix_on_landlock_abi_1() {
    let world = World::new();
    world.require("strace", "strace");
    let verify = format!("strace -f -o /dev/null {ON_ABI_1} codex-wake sandbox verify");
    assert_snapshot!(world.ok(&format!("ip link set lo up; {verify}")));
}

#[test]
fn verify_fails_without_landlock_and_names_what_it_could_not_test() {
    let world = World::new();
    world.require("strace", "strace");
    let options = "--seccomp-bpf -e trace=/landlock -e inject=/landlock:error=ENOSYS";
    let outcome = world.run(&format!("strace -f -o /dev/null {options} codex-wake sandbox verify"));
    assert_eq!(outcome.code, 1, "{outcome:#?}");
    assert_has(&outcome.stdout, "\nReadOutside\tallowed\tBREACH\tBREACH\trefused\t");
    assert_has(&outcome.stdout, "\nConnectTcp\tuntested\t");
    assert_has(&outcome.stderr, "this kernel has no Landlock");
}

#[test]
fn status_shows_each_process_and_names_the_exception() {
    let world = World::new();
    let daemon = world.daemon_by("codex-waked");
    world.arm("file absent");
    daemon.role("files");
    let report = world.json("codex-wake sandbox status --json");
    let keeper = daemon.keeper.pid;
    let processes = report["processes"].as_array().unwrap().iter();
    let ours =
        Vec::from_iter(processes.filter(|it| it["pid"] == keeper || it["parent_pid"] == keeper));
    let of = |role| *ours.iter().find(|it| it["role"] == role).unwrap();
    for (role, sockets) in
        [("keeper", "unix"), ("launcher", "network"), ("broker", "none"), ("files", "none")]
    {
        assert_eq!(
            (&of(role)["confined"], &of(role)["sockets"]),
            (&true.into(), &sockets.into()),
            "{role}"
        );
        assert_eq!(of(role)["landlock_abi"], report["landlock_abi"], "{role}");
    }
    assert_eq!(
        (&of("starter")["confined"], &of("starter")["sockets"]),
        (&false.into(), &"any".into())
    );
    assert_has(
        &world.run("codex-wake sandbox status").stderr,
        "the starter and the minder are not",
    );
    assert_has(&world.refused("sandboxed codex-wake sandbox status"), "outside Codex's sandbox");
}
