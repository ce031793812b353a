//! One owner per root, `monitor check`, and `codex-waked --once`.

use std::fs::File;

use insta::assert_snapshot;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::support::{World, assert_has, wait_until};

fn is_ready(world: &World) -> bool {
    let outcome = world.run("codex-wake monitor check");
    assert_has(&outcome.stdout, &format!("monitor_ready={}", outcome.code == 0));
    assert!(outcome.code < 2, "{outcome:?}");
    outcome.code == 0
}

#[test]
fn reports_on_the_daemon() {
    let world = World::new();
    let before = world.transcript("codex-wake monitor check");
    let daemon = world.daemon_by("codex-waked");
    let during = world.transcript("sandboxed codex-wake monitor check --json");
    assert_eq!(world.json("codex-wake monitor check --json")["health"]["pid"], daemon.keeper.pid);
    daemon.stop();
    assert_snapshot!([before, during, world.transcript("codex-wake monitor check")].concat());
}

#[test]
fn a_killed_daemon_is_not_ready() {
    let world = World::new();
    let daemon = world.daemon_by("codex-waked");
    assert!(is_ready(&world));
    let broker = daemon.role("broker");
    daemon.keeper.kill();
    wait_until("the broker has ended", || broker.has_ended());
    assert!(!is_ready(&world));
}

#[test]
fn a_broker_whose_keeper_died_before_it_asked_for_a_signal_ends_too() {
    let world = World::new();
    world.require("strace", "strace");
    // A child's first `prctl` asks for that signal. With -D the keeper stays our own child.
    let daemon =
        world.daemon_by("strace -Dfqo /dev/null -e inject=prctl:retval=0:when=1 codex-waked");
    let broker = daemon.role("broker");
    daemon.keeper.kill();
    wait_until("the broker has ended", || broker.has_ended());
    assert!(!is_ready(&world));
}

#[test]
fn a_daemon_that_delivers_nothing_is_not_ready() {
    let world = World::new();
    world.ok("codex-waked --once");
    assert!(!is_ready(&world));
    let _daemon = world.daemon();
    assert!(!is_ready(&world));
}

#[test]
fn a_readers_lock_fakes_nothing() {
    let world = World::new();
    world.daemon_by("codex-waked").stop();
    let file = File::open(world.path(".codex/wake/locks/owner.lock")).unwrap();
    file.lock().unwrap();
    let range =
        libc::flock { l_type: libc::F_RDLCK as _, l_whence: 0, l_start: 0, l_len: 3, l_pid: 0 };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&range)).unwrap();
    assert!(!is_ready(&world));
}

#[test]
fn a_second_daemon_leaves_the_first_alone() {
    let world = World::new();
    let _first = world.daemon_by("codex-waked");
    let health = world.ok("cat ~/.local/state/codex-wake/monitors/*");
    let second = world.run("codex-waked");
    assert_eq!(second.code, 2);
    assert_has(&second.stderr, "another daemon serves");
    assert_has(&world.ok("codex-waked --once"), "checked=0 ");
    assert_eq!(world.ok("cat ~/.local/state/codex-wake/monitors/*"), health);
    assert!(is_ready(&world));
}

#[test]
fn once_sums_up_what_it_did() {
    let world = World::new();
    for condition in ["at 2020-01-01T00:00Z", "file /", "after 1h", "file absent", "pid 1"] {
        world.arm(condition);
    }
    world.edit(&world.arm("after 1h"), |record| record["predicate"]["type"] = "full_moon".into());
    let once = || world.ok("codex-waked --once --no-dispatch");
    assert_eq!(
        once(),
        "checked=6 fired=2 failed=1 pending=3 dispatched=0 submitted=0 requeued=0\n"
    );
    assert_eq!(
        once(),
        "checked=3 fired=0 failed=0 pending=3 dispatched=0 submitted=0 requeued=0\n"
    );
}

#[test]
fn with_no_codex_a_fired_wake_says_why_it_waits() {
    let world = World::new();
    let id = world.arm("file /");
    let _daemon = world.daemon_by("codex-waked");
    let why = "no-codex is not a program";
    wait_until("list says why", || world.run("codex-wake list").stderr.contains(why));
    assert_eq!(world.show(&id)["status"], "firing");
}

#[test]
fn bad_settings_are_refused() {
    let world = World::new();
    for flags in ["--interval 0", "--interval soon", "--ack-timeout=-1", "--wake-root /dev/null"] {
        assert_eq!(world.run(&format!("codex-waked --once {flags}")).code, 2, "{flags}");
    }
    assert_has(&world.refused("codex-wake-worker"), "run `codex-waked`");
}
