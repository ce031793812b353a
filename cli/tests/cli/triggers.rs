//! Each condition fires when it is met, and not before.

use crate::support::{World, assert_has};

#[test]
fn deadlines_fire_when_due_and_never_early() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    let distant = world.arm("after 1h");
    for condition in ["after 300ms", "at $(date -u -d '2 seconds' +%FT%TZ)", "at 2020-01-01T00:00Z"]
    {
        let record = world.wait_in("firing", &world.arm(condition));
        let due: spool::Predicate = serde_json::from_value(record["predicate"].clone()).unwrap();
        let fired = record["events"][1]["at_ms"].as_i64().unwrap();
        assert!(fired >= due.due_at().unwrap().millis(), "{record:#}");
    }
    world.assert_waiting(&distant);
}

#[test]
fn file_fires_on_any_kind_of_entry() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    for make in
        ["touch done", "mkdir done", "mkfifo done", "touch x; mv x done", "touch x; ln x done"]
    {
        let id = world.arm("file done");
        world.ok("touch done.tmp");
        world.assert_waiting(&id);
        world.ok(make);
        assert_eq!(world.wait_fired(&id), "Condition met: done exists");
        world.ok("rm -r done");
    }
}

#[test]
fn a_relative_path_is_the_authors() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    let id = world.armed_by("mkdir sub; touch done; cd sub; codex-wake file done -- go");
    world.assert_waiting(&id);
    world.ok("touch sub/done");
    world.wait_fired(&id);
}

#[test]
fn changed_fires_on_size_time_or_appearance_only() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    for (before, harmless, change) in [
        ("echo a >log", "cat log; chmod 600 log", "echo b >>log"),
        ("echo a >log", ": >>log", "touch -d yesterday log"),
        ("echo a >log", "cp -p log new; mv new log", "echo bb >new; touch -r log new; mv new log"),
        ("echo a >log", "rm log", "echo bb >log"),
        ("rm log", "touch log.1", "touch log"),
        ("rm log; mkdir log; touch -d yesterday log", "ls log", "touch log/entry"),
    ] {
        world.ok(before);
        let id = world.arm("changed log");
        world.settle();
        world.ok(harmless);
        world.assert_waiting(&id);
        world.ok(change);
        assert_eq!(world.wait_fired(&id), "Condition met: log changes");
    }
}

#[test]
fn pid_fires_on_exit_even_if_nobody_reaps() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    let (job, other) = (world.spawn("exec sleep 600"), world.spawn("exec sleep 600"));
    let id = world.arm(&format!("pid {}", job.pid));
    let others = world.arm(&format!("pid {}", other.pid));
    other.kill();
    world.wait_fired(&others);
    world.assert_waiting(&id);

    job.kill();
    assert_eq!(world.wait_fired(&id), format!("Condition met: process {} exits", job.pid));
    assert!(job.status("State").starts_with('Z'));
    assert_has(&world.refused(&format!("codex-wake pid {} -- go", job.pid)), "no process");
}

#[test]
fn a_live_pid_is_not_taken_for_the_process_that_once_had_it() {
    let world = World::new();
    let job = world.spawn("exec sleep 600");
    let [reused, rebooted, apart, same] = [(); 4].map(|()| world.arm(&format!("pid {}", job.pid)));
    world.edit(&reused, |record| record["predicate"]["registered_start_time_ticks"] = 1.into());
    world.edit(&rebooted, |record| record["predicate"]["registered_boot_id"] = "earlier".into());
    world.edit(&apart, |record| record["predicate"]["registered_pid_namespace"] = 1.into());
    world.ok("codex-waked --once --no-dispatch");

    assert_has(&world.wait_fired(&reused), "its pid now belongs to another process");
    assert_has(&world.wait_fired(&rebooted), "the machine has restarted");
    assert_has(world.wait_in("failed", &apart)["last_error"].as_str().unwrap(), "PID namespace");
    assert_eq!(world.show(&same)["status"], "pending");
}

#[test]
fn a_pid_from_a_sandbox_is_refused_with_the_way_out() {
    let world = World::new();
    for has_daemon in [false, true] {
        let _daemon = has_daemon.then(|| world.daemon());
        let refusal = world.refused("sandboxed codex-wake pid 1 -- go");
        assert_has(&refusal, "another PID namespace");
        assert_has(&refusal, "codex-wake run -- CMD");
    }
}

#[test]
fn what_happened_while_the_daemon_was_down_fires_when_it_returns() {
    let world = World::new();
    let daemon = world.daemon_without_polling();
    let mut job = world.spawn("exec sleep 600");
    world.ok("touch log");
    let mut ids = Vec::from(
        ["file done", "changed log", &format!("pid {}", job.pid)].map(|it| world.arm(it)),
    );
    world.settle();
    daemon.stop();

    ids.push(world.arm("after 1ms"));
    world.ok("touch done; echo more >>log");
    job.kill();
    job.reap();
    let _daemon = world.daemon_without_polling();
    for id in ids {
        world.wait_fired(&id);
    }
}

#[test]
fn a_time_is_awaited_on_the_wall_clock_so_a_suspend_or_a_step_does_not_delay_it() {
    let world = World::new();
    let daemon = world.daemon();
    world.assert_waiting(&world.arm("at 2099-01-01T00:00:00Z"));
    let broker = daemon.role("broker");
    let timer = String::from_iter((0..64).map(|it| broker.read(&format!("fdinfo/{it}"))));
    assert_has(&timer, "clockid: 0\nticks: 0\nsettime flags: 01\n");
}

#[test]
fn a_process_is_known_by_its_boot_and_its_start_ticks_and_by_no_clock() {
    let world = World::new();
    let job = world.spawn("exec sleep 600");
    let predicate = world.show(&world.arm(&format!("pid {}", job.pid)))["predicate"].take();
    assert_eq!(
        predicate["registered_start_time_ticks"].to_string(),
        job.read("stat").split(' ').nth(21).unwrap()
    );
    assert_eq!(
        predicate["registered_boot_id"],
        world.ok("cat /proc/sys/kernel/random/boot_id").trim()
    );
}
