//! `run`. The thread here has no rollout, so every wanted end fires.

use serde_json::Value;

use crate::support::{World, assert_has, wait_until};

const UNTIL_GO: &str = "until [ -e $REPO/go ]; do sleep 0.02; done";

fn only_wake(world: &World) -> String {
    let id = || Some(world.json("codex-wake list --json")[0]["id"].as_str()?.to_owned());
    wait_until("it is armed", || id().is_some());
    id().unwrap()
}

fn result(world: &World, id: &str) -> Value {
    world.wait_in("firing", id)["findings"][0]["job"].clone()
}

#[test]
fn the_wake_has_the_code_the_tail_and_the_log() {
    let world = World::with_git();
    let _daemon = world.daemon_without_polling();
    let job = r#"sh -c 'seq 30; printf "10%%\r100%%\r\n\377\n" >&2; exit 3'"#;
    let outcome = world.run(&format!("sandboxed codex-wake run -- {job}"));
    assert_eq!(outcome.code, 3);
    let id = only_wake(&world);
    assert_eq!(outcome.stdout.lines().count(), 1);
    assert_has(&outcome.stderr, &format!("{id} is over: the job exited with code 3"));
    let result = result(&world, &id);
    assert_eq!(result["exit_code"], 3);
    let tail = result["tail"].as_str().unwrap();
    assert!(tail.starts_with("13\n14\n") && tail.ends_with("30\n100%\n\u{fffd}"), "{tail}");
    let log = world.show(&id)["predicate"]["log_path"].as_str().unwrap().to_owned();
    assert_eq!(world.ok(&format!("head -n 1 {log}; git status --short")), "1\n");

    world.ok(&format!("codex-wake cancel {id}; codex-wake archive {id}; sleep 1"));
    world.ok("codex-wake cleanup --older-than 1ms --delete");
    assert_eq!(world.ok("ls .codex-wake/jobs"), "");
}

#[test]
fn each_end_is_told_as_it_was() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    for (arguments, code, folder, words) in [
        ("--on failure -- true", 0, "expired", "Not needed: the job exited with code 0"),
        ("--on success -- false", 1, "expired", "Not needed: the job exited with code 1"),
        ("--on failure -- sh -c 'kill -9 $$'", 137, "firing", "ended by signal 9"),
        ("--on failure -- no-such-program", 127, "firing", "cannot run no-such-program"),
        ("sh -c 'sleep 20 & echo left behind'", 0, "firing", "left behind"),
    ] {
        let outcome = world.run(&format!("sandboxed codex-wake run {arguments}"));
        assert_eq!(outcome.code, code, "{outcome:?}");
        let id = outcome.stdout.split(' ').next().unwrap();
        assert_has(&world.wait_in(folder, id).to_string(), words);
    }
    assert_has(&world.refused("codex-wake run -- 'make test'"), "-- sh -c 'make test'`");
}

#[test]
fn a_killed_runner_is_a_lost_job_with_the_daemon_up_or_down() {
    for is_up in [true, false] {
        let world = World::new();
        let daemon = is_up.then(|| world.daemon_without_polling());
        let runner = world.spawn("exec codex-wake run --on success -- sleep 5 >/dev/null 2>&1");
        let id = only_wake(&world);
        if let Some(daemon) = &daemon {
            daemon.role("content");
            world.assert_waiting(&id);
        }
        runner.kill();
        let _daemon = daemon.unwrap_or_else(|| world.daemon_without_polling());
        assert_has(&world.wait_fired(&id), "the job is lost");
    }
}

#[test]
fn a_job_that_runs_git_clean_still_reports() {
    let world = World::with_git();
    let daemon = world.daemon_without_polling();
    let job = format!("sh -c \"{UNTIL_GO}; rm -r .codex-wake; sleep 0.2; exit 4\"");
    let _runner = world.spawn(&format!("exec codex-wake run -- {job} >/dev/null 2>&1"));
    let id = only_wake(&world);
    daemon.role("content");
    world.assert_waiting(&id);
    world.write("go", "");
    assert_eq!(result(&world, &id)["exit_code"], 4);
    assert_eq!(world.ok("git status --short"), "?? go\n");
}

#[test]
fn a_flood_of_output_keeps_its_end_in_bounded_space() {
    let world = World::new();
    let id = world
        .armed_by("capped codex-wake run -- sh -c 'head -c 200M /dev/zero; echo; echo the end'");
    let log = world.show(&id)["predicate"]["log_path"].as_str().unwrap().to_owned();
    assert!(std::fs::metadata(&log).unwrap().len() <= 16 << 20);
    assert_eq!(
        world.ok(&format!("head -n 1 {log}; tail -n 1 {log}")),
        "[codex-wake: earlier output was cut]\nthe end\n"
    );
    let _daemon = world.daemon();
    assert!(result(&world, &id)["tail"].as_str().unwrap().ends_with("\0\nthe end"));
}

#[test]
fn a_detached_job_goes_on_and_a_repeat_does_not_run_it_again() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    let command = format!(
        "codex-wake run --detach --idempotency-key k -- sh -c \"echo ran >> runs; {UNTIL_GO}\""
    );
    let id = world.armed_by(&command);
    assert_eq!(world.armed_by(&command), id);
    world.assert_waiting(&id);
    world.write("go", "");
    assert_eq!(result(&world, &id)["exit_code"], 0);
    assert_eq!(world.ok("cat runs; ls .codex-wake/jobs | wc -l"), "ran\n2\n");
}

#[test]
fn a_job_does_not_run_unless_its_wake_is_armed() {
    let world = World::new();
    world.refused("codex-wake run --require-monitor -- touch ran");
    assert_eq!(world.ok("ls . .codex-wake/jobs | grep -v : | tr -d '\n'"), "");
}

#[test]
fn a_sandbox_that_watches_codex_events_is_pointed_to_a_folder_that_it_can_write() {
    let world = World::new();
    let outcome = world.run("sandboxed codex-wake file .codex/events/done -- go");
    assert_has(&outcome.stderr, "/.codex-wake/events, which git ignores");
    world.ok("sandboxed touch .codex-wake/events/done");
    assert!(!world.run("codex-wake file .codex/events/done -- go").stderr.contains("markers"));
}
