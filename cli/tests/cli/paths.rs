//! A watched path fires however it comes to exist, and whatever inotify fails to tell.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::{World, assert_has, wait_until};

/// Only the last step may fire the wake, and only by an event.
#[track_caller]
fn fires_at_last(setup: &str, condition: &str, steps: &[&str]) {
    let world = World::new();
    world.ok(setup);
    let _daemon = world.daemon_without_polling();
    let id = world.arm(condition);
    for step in steps {
        world.assert_waiting(&id);
        world.ok(step);
    }
    world.wait_fired(&id);
}

#[test]
fn parents_may_be_missing() {
    fires_at_last("", "file a/b/done", &["mkdir a", "mkdir a/b", "touch a/b/done"]);
    fires_at_last("", "file a/b/c/done", &["mkdir -p a/b/c; touch a/b/c/done"]);
}

#[test]
fn a_parent_may_be_a_file_at_first() {
    fires_at_last("touch a", "file a/done", &["rm a; mkdir a", "touch a/done"]);
}

#[test]
fn a_parent_may_be_removed_and_made_again() {
    fires_at_last("mkdir -p a/b", "file a/b/done", &["rm -r a", "mkdir -p a/b", "touch a/b/done"]);
}

/// The kernel reports the removal of a folder only when its last user lets go.
#[test]
fn a_removed_parent_may_still_be_in_use() {
    let world = World::new();
    world.ok("mkdir out");
    let user = world.spawn("cd out; exec sleep 600");
    wait_until("it is in the folder", || user.status("Name") == "sleep");
    let _daemon = world.daemon_without_polling();
    let id = world.arm("file out/done");
    for step in ["rmdir out", "mkdir out", "touch out/done"] {
        world.assert_waiting(&id);
        world.ok(step);
    }
    world.wait_fired(&id);
}

#[test]
fn a_parent_may_be_replaced_by_rename() {
    let steps = ["mv a old; touch old/b/done", "mkdir -p new/b; touch new/b/done", "mv new a"];
    fires_at_last("mkdir -p a/b", "file a/b/done", &steps);
}

#[test]
fn a_dangling_link_waits_for_its_target() {
    let steps = ["ln -s $TOP/far/end done", "mkdir $TOP/far", "touch $TOP/far/end"];
    fires_at_last("", "file done", &steps);
}

#[test]
fn a_link_may_be_retargeted() {
    let setup = "mkdir v1 v2; ln -s v1 current";
    fires_at_last(
        setup,
        "file current/done",
        &["ln -sfn v2 current", "touch v1/done", "touch v2/done"],
    );
    fires_at_last("echo a >a; echo bb >b; ln -s a log", "changed log", &["ln -sf b log"]);
}

#[test]
fn a_change_is_seen_through_any_name() {
    fires_at_last("touch real; ln -s real log", "changed log", &["echo more >>real"]);
    fires_at_last("touch log; ln log $TOP/twin", "changed log", &["echo more >>$TOP/twin"]);
}

#[test]
fn dots_after_a_link_lead_from_its_target() {
    let setup = "mkdir -p far/in; ln -s far/in link";
    fires_at_last(setup, "file link/../done", &["touch done", "touch far/done"]);
}

#[test]
fn a_file_system_may_be_mounted_on_the_way() {
    fires_at_last("mkdir disk", "file disk/done", &["mount -t tmpfs none disk", "touch disk/done"]);
}

/// Fills the queue of a stopped watcher of `folder`, so that the next event is dropped.
fn flood(world: &World, folder: &str) {
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let (here, there) = (world.path(folder).join(".here"), world.path(folder).join(".there"));
    fs::write(&here, "").unwrap();
    for _ in 0..=limit.trim().parse::<u32>().unwrap() / 2 {
        fs::rename(&here, &there).unwrap();
        fs::rename(&there, &here).unwrap();
    }
}

#[test]
fn an_overflow_of_the_observers_queue_loses_no_event() {
    let world = World::new();
    world.ok("mkdir out");
    let daemon = world.daemon_without_polling();
    let id = world.arm("file out/done");
    world.settle();
    let observer = daemon.role("files");
    observer.freeze();
    flood(&world, "out");
    world.ok("touch out/done");
    observer.signal(Signal::SIGCONT);
    world.wait_fired(&id);
}

#[test]
fn an_overflow_of_the_brokers_queue_loses_no_wake() {
    let world = World::new();
    let daemon = world.daemon_without_polling();
    let broker = daemon.role("broker");
    broker.freeze();
    flood(&world, ".codex/wake/pending");
    let id = world.arm("after 1ms");
    broker.signal(Signal::SIGCONT);
    world.wait_fired(&id);
}

#[test]
fn past_the_watch_limit_paths_are_polled() {
    let world = World::new();
    world.ok("mkdir out");
    let daemon = world.daemon();
    // The limit of the test's own user namespace.
    world.ok("echo 1 >/proc/sys/user/max_inotify_watches");
    let id = world.arm("file out/done");
    daemon.role("poll");
    world.assert_waiting(&id);
    world.ok("touch out/done");
    world.wait_fired(&id);
}

#[test]
fn with_no_inotify_instance_left_paths_are_polled() {
    let world = World::new();
    let daemon = world.daemon();
    world.ok("echo 1 >/proc/sys/user/max_inotify_instances");
    let id = world.arm("file done");
    daemon.role("poll");
    world.ok("touch done");
    world.wait_fired(&id);
}

#[test]
fn a_file_system_that_sends_no_events_is_polled() {
    let world = World::new();
    world.require("bindfs", "bindfs fuse3");
    let can_mount = world.run("test -w /dev/fuse").code == 0;
    assert!(can_mount, "/dev/fuse is closed to this user; as root, run `chmod 666 /dev/fuse`");
    world.ok("mkdir backing mounted; touch backing/log");
    let _bindfs = world.spawn("exec bindfs -f --no-allow-other backing mounted");
    wait_until("it is mounted", || world.run("test -e mounted/log").code == 0);
    let daemon = world.daemon();
    let ids = [world.arm("file mounted/done"), world.arm("changed mounted/log")];
    daemon.role("poll");
    world.assert_waiting(&ids[1]);
    world.ok("touch backing/done; echo more >>backing/log");
    for id in ids {
        world.wait_fired(&id);
    }
}

#[test]
fn a_path_that_cannot_be_examined_says_so_and_recovers() {
    let world = World::new();
    let _daemon = world.daemon();
    let id = world.arm("file locked/done");
    world.ok("mkdir -m 0 locked");
    wait_until("list says why", || world.run("codex-wake list").stderr.contains(&id));
    assert_has(&world.run("codex-wake list").stderr, "Permission denied");
    world.ok("chmod 700 locked; touch locked/done");
    world.wait_fired(&id);
    assert!(world.show(&id).get("last_error").is_none());
}
