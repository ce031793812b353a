//! `monitor repair`, `retire` and `recover-owner`, and `doctor --ops`.

use serde_json::Value;

use crate::support::{Daemon, Process, World, assert_has, wait_until};

const LAUNCHES: &str = "~/.local/state/codex-wake/launches";

#[track_caller]
fn assert_advice(world: &World, expected: [&str; 4]) {
    let report = world.monitor();
    let keys = ["state", "restart_capability", "reason_code", "next_action"];
    assert_eq!(keys.map(|key| &report[key]), expected);
}

/// Returns the message.
#[track_caller]
fn assert_result(world: &World, script: &str, result: &str) -> String {
    let outcome = world.run(&format!("{script} --json"));
    let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    assert_eq!(report["result"], result, "{outcome:?}");
    assert_eq!(outcome.code, if result == "refused" { 2 } else { 0 });
    report["message"].as_str().unwrap().to_owned()
}

/// With no controlling terminal, wherever the tests run.
fn daemon(world: &World, flags: &str) -> Daemon {
    world.daemon_by(&format!("setsid codex-waked {flags}"))
}

/// Returns the owner too. Its token is in `~/token`.
fn claimed_daemon(world: &World) -> (Daemon, Process) {
    let owner = world.spawn("exec sleep 600");
    (daemon(world, &format!("--owner-pid {} >~/token", owner.pid)), owner)
}

const AS_OWNER: &str = "CODEX_WAKE_OWNER_TOKEN=$(sed s/owner_token=// ~/token) codex-wake monitor";

#[test]
fn check_changes_nothing() {
    let world = World::with_git();
    let check = |expected| {
        let before = world.contents("~ $REPO /tmp");
        assert_advice(&world, expected);
        world.ok("codex-wake doctor --ops; codex-wake doctor; codex-wake product-readiness");
        assert_eq!(world.contents("~ $REPO /tmp"), before);
    };
    check(["absent", "unavailable", "no_monitor", "codex-wake setup"]);
    let _daemon = daemon(&world, "");
    assert_advice(&world, ["live", "agent_safe", "running", ""]);
    world.kill_monitor();
    check(["stale", "agent_safe", "stale", "codex-wake monitor repair"]);
}

#[test]
fn repair_uses_the_saved_settings_and_misses_nothing() {
    let world = World::new();
    let _daemon = daemon(&world, "--no-dispatch --interval 7 --max-headless 2");
    let mut job = world.spawn("exec sleep 600");
    world.ok("echo one >log");
    let conditions = ["file done", "changed log", &format!("pid {}", job.pid)];
    let ids = conditions.map(|it| world.arm(it));
    assert_has(&assert_result(&world, "codex-wake monitor repair", "refused"), "is running");
    let first = world.monitor()["generation"].clone();

    world.kill_monitor();
    world.ok("touch done; echo two >>log");
    job.kill();
    job.reap();
    let meanwhile = world.armed_by("sandboxed codex-wake file / -- carry on");
    assert_result(&world, "CODEX_HOME=/elsewhere codex-wake monitor repair", "repaired");

    ids.iter().chain([&meanwhile]).for_each(|id| drop(world.wait_fired(id)));
    assert_ne!(world.monitor()["generation"], first);
    let command = world.keeper().read("cmdline").replace('\0', " ");
    ["--no-dispatch", "--interval 7", "--max-headless 2"]
        .iter()
        .for_each(|it| assert_has(&command, it));
    assert!(!world.keeper().read("environ").contains("elsewhere"));
}

#[test]
fn of_many_repairs_at_once_one_acts() {
    let world = World::set_up();
    world.kill_monitor();
    let results = world.ok("for _ in 1 2 3 4; do codex-wake monitor repair & done; wait");
    assert_eq!(results.matches("result=repaired").count(), 1, "{results}");
    assert_eq!(results.matches("result=refused").count(), 3, "{results}");
    assert_eq!(world.monitor()["monitor_source"], "supervisor");
}

#[test]
fn repair_does_not_make_a_deleted_repository_again() {
    let world = World::new();
    world.ok("new_repo ../other");
    let daemon = daemon(&world, "--wake-root ../other/.codex/wake");
    daemon.stop();
    world.ok("rm -rf ../other");
    let repair = "codex-wake --wake-root ../other/.codex/wake monitor repair";
    assert_has(&assert_result(&world, repair, "refused"), "is gone");
    assert!(!world.path("../other").exists());
}

#[test]
fn retire_stops_only_the_generation_that_was_named() {
    let world = World::new();
    let first = daemon(&world, "");
    let id = world.arm("after 1h");
    let generation = world.monitor()["generation"].as_str().unwrap().to_owned();
    let retire = format!("codex-wake monitor retire --if-generation {generation}");
    assert_result(&world, &retire, "retired");
    assert!(first.keeper.has_ended());
    assert_advice(&world, ["absent", "agent_safe", "retired", "codex-wake monitor repair"]);
    assert_eq!(world.show(&id)["status"], "pending");

    assert_result(&world, "codex-wake monitor repair", "repaired");
    assert_has(&assert_result(&world, &retire, "refused"), "no longer that generation");
    assert_eq!(world.monitor()["monitor_ready"], true);
}

#[test]
fn retire_ends_a_frozen_monitor_and_reports_what_it_could_not_tidy() {
    let world = World::new();
    let daemon = daemon(&world, "");
    daemon.keeper.freeze();
    world.ok(&format!("mount --bind -o ro {LAUNCHES} {LAUNCHES}"));
    assert_result(&world, "codex-wake monitor retire", "retired_with_residue");
    assert!(daemon.keeper.has_ended());
}

#[test]
fn a_process_that_has_the_monitors_pid_is_not_signalled() {
    let world = World::new();
    let daemon = daemon(&world, "");
    world.kill_monitor();
    // Start times are counted in hundredths of a second.
    world.ok("sleep 0.02");
    let bystander = world.spawn("exec sleep 600");
    world.ok(&format!(
        r#"sed -i 's/"pid": {}/"pid": {}/' {LAUNCHES}/* {LAUNCHES}/../monitors/*.json"#,
        daemon.keeper.pid, bystander.pid
    ));
    assert_eq!(world.monitor()["health"]["pid"], bystander.pid);
    assert_eq!(world.monitor()["state"], "stale");
    assert_result(&world, "codex-wake monitor retire", "retired");
    assert!(!bystander.has_ended());
}

#[test]
fn a_monitor_on_a_terminal_or_seen_from_a_sandbox_is_the_operators() {
    let world = World::new();
    let _terminal =
        world.spawn("exec script --quiet --command 'exec codex-waked' /dev/null >/dev/null");
    wait_until("it is ready", || world.monitor()["monitor_ready"] == true);
    assert_advice(&world, ["live", "operator_only", "owned_by_terminal", ""]);

    let sandboxed = "sandboxed sh -ec 'mount --bind -o ro ~ ~; exec \"$@\"' sh codex-wake monitor";
    let report = world.json(&format!("{sandboxed} check --json"));
    assert_eq!(
        [&report["restart_capability"], &report["reason_code"]],
        ["operator_only", "sandboxed"]
    );
    assert_result(&world, &format!("{sandboxed} retire"), "refused");
    assert_result(&world, "sandboxed codex-wake monitor retire", "refused");
    assert_eq!(world.monitor()["monitor_ready"], true);
}

#[test]
fn programs_that_are_gone_are_named_as_the_reason() {
    let world = World::with_git();
    world.ok("install_into $TOP/opt");
    let _daemon = world.daemon_by("setsid $TOP/opt/codex-waked");
    world.ok("rm -r $TOP/opt");
    world.settle();
    let replace = "codex-wake monitor retire && codex-wake setup";
    assert_advice(&world, ["live", "unavailable", "binary_dir_gone", replace]);

    world.kill_monitor();
    let fix = "codex-wake doctor --ops --fix-wake-locks";
    assert_advice(&world, ["stale", "unavailable", "binary_dir_gone", fix]);
    assert_has(&assert_result(&world, "codex-wake monitor repair", "refused"), fix);
    assert_has(&world.ok(fix), "state=stale removed=true");
    assert_advice(&world, ["absent", "unavailable", "no_monitor", "codex-wake setup"]);
}

#[test]
fn a_claim_keeps_everyone_but_its_owner_away() {
    let world = World::new();
    let (_daemon, _owner) = claimed_daemon(&world);
    assert_eq!(world.ok("grep -rl $(sed s/owner_token=// ~/token) ~ $REPO | wc -l"), "1\n");
    let others_are_refused = || {
        for command in ["retire", "repair", "recover-owner"] {
            let script = format!("CODEX_WAKE_OWNER_TOKEN=guess codex-wake monitor {command}");
            assert_result(&world, &script, "refused");
        }
        assert_has(&world.ok("codex-wake doctor --ops --fix-wake-locks"), "removed=false");
        assert_eq!(world.monitor()["reason_code"], "owner_claimed");
        assert_eq!(world.monitor()["restart_capability"], "operator_only");
    };
    others_are_refused();
    world.kill_monitor();
    others_are_refused();
    assert_result(&world, &format!("{AS_OWNER} repair"), "repaired");
    others_are_refused();

    assert_result(&world, &format!("{AS_OWNER} recover-owner"), "released");
    assert_result(&world, "codex-wake monitor recover-owner", "unclaimed");
    assert_result(&world, "codex-wake monitor retire", "retired");
}

#[test]
fn a_dead_owners_claim_is_released_and_an_unknown_ones_is_kept() {
    let world = World::new();
    let (_daemon, owner) = claimed_daemon(&world);
    owner.kill();
    let unseen = "unshare --pid --fork --mount-proc codex-wake monitor";
    assert_eq!(world.json(&format!("{unseen} check --json"))["reason_code"], "owner_unknown");
    assert_result(&world, &format!("{unseen} recover-owner"), "refused");
    assert_eq!(world.run("codex-wake monitor recover-owner --force").code, 2);

    assert_advice(&world, ["live", "agent_safe", "owner_dead", "codex-wake monitor recover-owner"]);
    assert_result(&world, "codex-wake monitor retire", "refused");
    assert_result(&world, "codex-wake monitor recover-owner", "released");
    assert_advice(&world, ["live", "agent_safe", "running", ""]);
    assert_has(
        &world.refused(&format!("cd /tmp; codex-waked --owner-pid {}", owner.pid)),
        "no process",
    );
}

#[test]
fn what_cannot_be_proved_is_kept() {
    for damaged in ["launches/*", "monitors/*.json"] {
        let world = World::new();
        let _daemon = daemon(&world, "");
        world.kill_monitor();
        world.ok(&format!("truncate -s 9 ~/.local/state/codex-wake/{damaged}"));
        assert_advice(
            &world,
            ["unverified", "operator_only", "unverified", "codex-wake doctor --ops"],
        );
        let before = world.ok(&format!("cat {LAUNCHES}/* {LAUNCHES}/../monitors/*.json"));
        for command in ["repair", "retire", "recover-owner"] {
            assert_result(&world, &format!("codex-wake monitor {command}"), "refused");
        }
        let report = world.run("codex-wake doctor --ops --fix-wake-locks");
        assert_has(&report.stdout, "state=unverified removed=false");
        assert_has(&report.stderr, "`codex-wake setup`");
        assert_eq!(world.ok(&format!("cat {LAUNCHES}/* {LAUNCHES}/../monitors/*.json")), before);
    }
}

#[test]
fn only_a_lock_whose_process_is_gone_is_removed() {
    let world = World::new();
    let _daemon = daemon(&world, "");
    let (alive, zombie) = (world.spawn("exec sleep 600"), world.spawn("exec sleep 600"));
    zombie.kill();
    world.write(".codex/wake/locks/alive.lock", alive.pid.to_string());
    world.write(".codex/wake/locks/dead.lock", format!("{}\n", zombie.pid));
    world.write(".codex/wake/locks/garbled.lock", "soon");
    let locks = || world.ok("ls .codex/wake/locks | xargs");

    assert_has(&world.run("codex-wake doctor --ops").stderr, "--fix-wake-locks");
    world.ok("sandboxed codex-wake doctor --ops --fix-wake-locks");
    assert_eq!(locks(), "alive.lock dead.lock garbled.lock owner.lock\n");
    world.ok("codex-wake doctor --ops --fix-wake-locks");
    assert_eq!(locks(), "alive.lock garbled.lock owner.lock\n");
    assert_advice(&world, ["live", "agent_safe", "running", ""]);
}
