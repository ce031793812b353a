//! A root as the Python tool leaves it.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{THREAD, World, assert_has};

const ORIGINALS: &str = "find .codex/wake -type f ! -name '*.imported.json' ! -name .gitignore | sort | xargs sha256sum";

fn write_sources(world: &World) {
    let file = |path: &str, list: &str, entries: Value| {
        world.write(
            format!(".codex/wake/{path}"),
            json!({"schema_version": 1, list: entries}).to_string() + "\n",
        );
    };
    let job = |name: &str, url: &str| {
        json!({
            "source_instance": name, "url": url, "state_pointer": "/status", "event_id_pointer": null, "completed_at_pointer": null,
            "terminal_values": ["done"], "selectors": [["/kind", "build"]], "credential_ref": "JOB_TOKEN", "allow_non_loopback": false,
            "enabled": true, "request_timeout_seconds": 10.0, "max_response_bytes": 1048576,
        })
    };
    file(
        "http-json/sources.json",
        "sources",
        json!([job("job", "http://127.0.0.1:1/job"), job("inside", "http://10.0.0.1/"), {"source_instance": "torn"}]),
    );
    file(
        "systemd/sources.json",
        "sources",
        json!([
            {"source_instance": "build", "unit": "build.service", "owner_uid": 1000, "target_states": ["active", "failed"], "enabled": true, "poll_timeout_seconds": 5},
        ]),
    );
    file(
        "github/sources.json",
        "sources",
        json!([{
            "source_instance": "ci", "repository": "example/app", "repository_id": 7, "workflow_id": 9, "refs": ["refs/heads/main"],
            "conclusions": ["failure", "success"], "credential_ref": "GH_CLI", "enabled": false, "hostname": "github.com", "page_size": 50,
        }]),
    );
    file(
        "github/webhook-listeners.json",
        "listeners",
        json!([{
            "source_instance": "ci", "address": "127.0.0.1", "port": 8821, "path": "/github/webhook", "secret_ref": "HOOK", "previous_secret_ref": null,
            "enabled": true, "allow_non_loopback": false, "max_body_bytes": 262144, "max_connections": 8, "request_timeout_seconds": 15,
        }]),
    );
    file(
        "github/managed-webhooks.json",
        "bindings",
        json!([{
            "source_instance": "ci", "installation_id": "desk", "repository": "example/app", "repository_id": 7, "provider_hook_id": 12,
            "callback_url": "https://hooks.example/github/webhook", "provider_credential_ref": "GH_CLI", "lifecycle": "ACTIVE",
        }]),
    );
    world.write(".codex/wake/github/webhook.env", "HOOK=the-secret-of-the-hook\n");
}

/// Returns the id of its copy.
fn write_wake(
    world: &World,
    number: u8,
    [kind, source, subject]: [&str; 3],
    clauses: Value,
    baseline: Value,
) -> String {
    let (id, time) = (format!("wake_{number:032x}"), "2026-10-05T09:14:03Z");
    let record = json!({
        "schema_version": 2, "id": id, "arm_id": format!("arm_{id}"), "record_revision": 1, "created_at": time, "updated_at": time,
        "next_attempt_at": time, "cwd": world.path(""), "prompt": "go on", "status": "pending", "attempts": 0, "max_attempts": 2,
        "ack_timeout_seconds": 30, "events": [], "target": {"transport": "app-server", "endpoint": "stdio://", "thread_id": THREAD},
        "predicate": {"type": "signal", "kind": kind, "source_instance": source, "subject": subject, "where": clauses, "anchor": {"baseline": baseline}},
    });
    world.write(format!(".codex/wake/pending/{id}.json"), record.to_string());
    id + ".imported"
}

fn write_file_wake(world: &World, number: u8, name: &str) -> String {
    let facts = r#"{"ctime_ns":%.9Z,"device":%d,"exists":true,"inode":%i,"kind":"file","mtime_ns":%.9Y,"size":%s}"#;
    let digest = world
        .ok(&format!("echo text > {name}; stat --printf '{facts}' {name} | tr -d . | sha256sum"));
    write_wake(
        world,
        number,
        ["file.changed", "local-0", &format!("path:{name}")],
        json!([]),
        json!({"exists": true, "fingerprint": digest[..64]}),
    )
}

#[test]
fn shows_what_it_would_grant_and_leaves_the_originals() {
    let world = World::new();
    write_sources(&world);
    let equal = |field: &str, value: &str| json!({"op": "eq", "field": field, "value": value});
    write_wake(
        &world,
        1,
        ["unit.active_state", "build", "unit:build.service"],
        json!([equal("active_state", "failed")]),
        json!({"active_state": "active"}),
    );
    write_wake(
        &world,
        2,
        ["job.terminal", "job", "url:0"],
        json!([{"op": "in", "field": "state", "values": ["done"]}]),
        json!({}),
    );
    let clauses = json!([equal("ref", "refs/heads/main"), {"op": "in", "field": "conclusion", "values": ["failure"]}]);
    write_wake(
        &world,
        3,
        ["workflow_run.completed", "ci", "repo:example/app"],
        clauses,
        json!({"terminal_proof_at_us": 1}),
    );
    write_wake(&world, 4, ["job.terminal", "inside", "url:0"], json!([]), json!({}));
    let originals = world.ok(ORIGINALS);
    assert_snapshot!(world.transcript(
        "codex-wake import --yes
        JOB_TOKEN=secret person codex-wake import
        test ! -e ~/.config
        JOB_TOKEN=secret person codex-wake import --yes | tail -1
        person codex-wake import | tail -1
        codex-wake github-ci source list; codex-wake github-webhook binding show ci; cat ~/.config/codex-wake/secrets/*.HOOK; echo
        codex-wake list"
    ));
    assert_eq!(world.ok(ORIGINALS), originals);
}

#[test]
fn a_copy_waits_from_where_its_original_began() {
    let world = World::new();
    let (same, changed) =
        (write_file_wake(&world, 1, "same"), write_file_wake(&world, 2, "changed"));
    let created = write_wake(
        &world,
        3,
        ["file.created", "local-0", "path:new"],
        json!([]),
        json!({"exists": false}),
    );
    let job = world.spawn("exec sleep 600");
    let process = spool::ProcessIdentity::of(job.pid).unwrap().unwrap();
    let resource = json!({"boot_id": process.boot_id, "pid": job.pid, "start_time_ticks": process.start_ticks, "owner_uid": 0});
    let exit = write_wake(
        &world,
        4,
        ["process.exit", "runtime-0", "process:0"],
        json!([]),
        json!({"descriptor": json!({"resource": resource}).to_string()}),
    );
    world.ok("echo more >> changed; touch new");
    let daemon = world.daemon_without_polling();
    assert_has(
        &world.ok("echo n | terminal 'env -u CODEX_THREAD_ID codex-wake import'"),
        "Nothing was imported",
    );
    world.ok("echo y | terminal 'env -u CODEX_THREAD_ID codex-wake import'");

    [changed, created].iter().for_each(|id| drop(world.wait_fired(id)));
    [&same, &exit].iter().for_each(|id| world.assert_waiting(id));
    world.ok("rm same");
    job.kill();
    [same, exit].iter().for_each(|id| assert_has(&world.wait_fired(id), "Condition met"));
    world.ok(
        "codex-wake cancel --all; codex-wake cleanup --archive-terminal --older-than 1ms --delete",
    );
    assert_has(&world.ok("codex-wake cleanup --older-than 1ms --delete"), "reasons=imported");
    assert_has(&world.ok("person codex-wake import --yes"), "nothing new");
    assert!(!world.run("codex-wake doctor").stderr.contains("Python"), "{}", daemon.log());
}

#[test]
fn setup_points_to_it() {
    let world = World::with_git();
    write_sources(&world);
    assert_has(
        &world.ok("person codex-wake setup"),
        "has left sources or signal wakes; see `codex-wake --wake-root",
    );
    world.run("person codex-wake import --yes");
    let again = world.ok("person codex-wake setup");
    assert!(!again.contains("has left sources") && again.contains("export JOB_TOKEN"), "{again}");
}
