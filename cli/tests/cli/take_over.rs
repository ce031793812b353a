//! From the Python tool, for which its files and a sleeping process stand in.

use serde_json::json;
use spool::{ProcessIdentity, Time};

use crate::support::{Process, World, assert_has, wait_until};

const UNITS: &str = "../../home/.config/systemd/user";

/// `repo` is beside the world's own.
fn python_monitor(world: &World, repo: &str) -> Process {
    let monitor = world.spawn("exec sleep 600");
    let identity = ProcessIdentity::of(monitor.pid).unwrap().unwrap();
    let report = world.json(&format!("cd ../{repo}; codex-wake monitor check --json || true"));
    let health = json!({
        "schema_version": 1, "root_key": "0123456789ab", "source": "codex-waked", "mode": "loop",
        "wake_root": report["wake_root"], "repo_root": report["repo_root"],
        "checked_at": Time::now(), "pid": monitor.pid, "reader_id": "codex-waked:1",
        "process_start_time_ticks": identity.start_ticks, "process_boot_id": identity.boot_id,
    });
    world.write(report["health"]["path"].as_str().unwrap(), health.to_string());
    monitor
}

fn python_unit(world: &World, name: &str, command: &str) {
    let text =
        format!("[Service]\nType=simple\nExecStart=/opt/python/bin/{command} --interval 1\n");
    world.write(format!("{UNITS}/{name}.service"), text);
}

fn repo_unit(world: &World, repo: &str) {
    let root = world.top().join("src").join(repo).join(".codex/wake");
    let command = format!("codex-waked --wake-root \"{}\"", root.display());
    python_unit(world, &format!("codex-wake-{}", repo.replace(' ', "-")), &command);
}

#[test]
fn a_running_monitor_is_replaced_only_when_told() {
    let world = World::with_fixtures();
    world.ok("new_repo .");
    let python = python_monitor(&world, "repo");
    let before = world.contents("~ $REPO");
    assert_has(&world.refused("person codex-wake setup"), "`codex-wake setup --take-over`");
    assert_eq!(world.contents("~ $REPO"), before);
    assert_has(&world.run("codex-waked").stderr, "the Python tool's monitor");
    assert_eq!(world.monitor()["reason_code"], "python_monitor");
    assert_eq!(world.run("codex-wake monitor retire").code, 2);
    world.ok("person codex-wake setup --take-over --dry-run");
    assert!(!python.has_ended());

    world.ok("person codex-wake setup --take-over");
    assert!(python.has_ended());
    assert_eq!(world.monitor()["monitor_source"], "supervisor");
    world.settle();
}

#[test]
fn a_monitor_that_has_died_holds_nothing_up() {
    let world = World::with_git();
    let zombie = python_monitor(&world, "repo");
    zombie.kill();
    world.ok("person codex-wake setup");
    world.settle();
}

#[test]
fn a_monitor_that_starts_after_ours_is_found() {
    let world = World::set_up();
    let python = python_monitor(&world, "repo");
    assert_has(&world.run("codex-wake doctor").stderr, "twice; run `codex-wake setup --take-over`");
    world.ok("person codex-wake setup --take-over; codex-wake monitor check");
    assert!(python.has_ended());
}

#[test]
fn a_unit_that_is_not_running_counts_too() {
    for is_supervisor in [false, true] {
        let world = World::with_git();
        match is_supervisor {
            true => python_unit(&world, "my-wakes", "codex-wake supervisor run"),
            false => repo_unit(&world, "repo"),
        }
        assert_has(&world.refused("person codex-wake setup"), "`codex-wake setup --take-over`");
    }
}

#[test]
fn the_supervisor_leaves_a_root_to_its_python_monitor() {
    let world = World::with_git();
    world.ok("new_repo ../other; codex-wake supervisor enroll --repo-root ../other");
    let mut python = python_monitor(&world, "other");
    assert_has(&world.ok("person codex-wake setup"), "the Python tool keeps its roots");
    let id = world.armed_by("cd ../other; codex-wake file / -- carry on");
    world.settle();
    assert!(world.path(format!("../other/.codex/wake/pending/{id}.json")).exists());
    assert_has(&world.ok("codex-wake supervisor status"), "run `codex-wake setup --take-over`");

    python.kill();
    python.reap();
    let fired = world.path(format!("../other/.codex/wake/firing/{id}.json"));
    wait_until("the root is taken up", || fired.exists());
}

#[test]
fn its_roots_are_all_served_and_undo_puts_its_files_back() {
    let world = World::with_git();
    world.ok("new_repo '../has unit'; new_repo ../listed; new_repo ../monitored");
    repo_unit(&world, "has unit");
    python_unit(&world, "codex-wake-supervisor", "codex-wake supervisor run");
    python_unit(&world, "codex-wake-github-webhook-ci", "codex-wake-github-webhook --source ci");
    world.write(format!("{UNITS}/backup.service"), "[Service]\nExecStart=/bin/true\n");
    let listed = world.top().join("src/listed");
    let enrolment = json!({
        "schema_version": 1, "root_id": "listed-0a1b2c3d", "enabled": true,
        "wake_root": listed.join(".codex/wake"), "repo_root": listed,
        "created_at": "2026-10-01T08:00:00Z", "updated_at": "2026-10-01T08:00:00Z",
        "owner": {"kind": "repo", "name": "listed"}, "dispatch": {"openclaw_cmd": "/opt/openclaw"},
    });
    world
        .write("../../home/.config/codex-wake/roots.d/listed-0a1b2c3d.json", enrolment.to_string());
    let _python = python_monitor(&world, "monitored");
    let before = world.contents("~/.config");

    world.ok("person codex-wake setup --take-over");
    assert_eq!(world.ok(&format!("ls {UNITS}")), "backup.service\n");
    for repo in ["repo", "has unit", "listed", "monitored"] {
        world.ok(&format!("cd '../{repo}'; codex-wake monitor check"));
    }

    world.ok("person codex-wake setup --undo");
    assert_eq!(world.contents("~/.config"), before);
}

#[test]
fn offers_the_grants_that_pending_wakes_need() {
    let world = World::with_git();
    let id = world.arm("file /");
    world.edit(&id, |record| record["target"]["codex_cmd"] = "/bin/false".into());
    let output = world.ok("person codex-wake setup --take-over");
    let offer = output.lines().find(|it| it.contains(&id)).expect(&output);
    world.ok(&format!("cd /; person {}", offer.rsplit('`').nth(1).unwrap()));
    world.wait_fired(&id);
}

#[test]
fn its_programs_on_the_path_are_named_and_its_hook_is_redirected() {
    let world = World::with_git();
    world.ok(
        r#"mkdir -p ~/.local/bin ~/.codex; cd ~/.local/bin; touch codex-wake codex-wake-hook; chmod +x *
           codex-wake hook user install --command ~/.local/bin/codex-wake-hook"#,
    );
    let output = world.ok("PATH=~/.local/bin:$PATH person $TOP/bin/codex-wake setup --take-over");
    assert_has(&output, "/.local/bin/codex-wake before ours");
    assert_has(&output, "`uv tool uninstall codex-wake`");
    let hooks = world.ok("cat ~/.codex/hooks.json");
    assert_has(&hooks, &format!("{}/bin/codex-wake-hook", world.top().display()));
    assert!(!hooks.contains(".local"), "{hooks}");
}
