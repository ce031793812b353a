//! `doctor`, `product-readiness` and `support export`.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{World, assert_has, wait_until};

/// The one problem that has these words.
#[track_caller]
fn problem(world: &World, words: &str) -> String {
    let found = Vec::from_iter(problems(world).into_iter().filter(|it| it.contains(words)));
    assert_eq!(found.len(), 1, "{words}: {:#?}", problems(world));
    found[0].clone()
}

fn problems(world: &World) -> Vec<String> {
    serde_json::from_value(world.json("codex-wake doctor --json")["problems"].take()).unwrap()
}

/// Runs the last command that the problem names, and sees the problem go.
#[track_caller]
fn assert_mends(world: &World, words: &str) {
    let command = problem(world, words).rsplit('`').nth(1).unwrap().to_owned();
    world.ok(&format!("unset CODEX_THREAD_ID; {command}"));
    wait_until(&format!("`{command}` has mended it"), || !problems(world).concat().contains(words));
}

fn readiness(world: &World, check: &str) -> Value {
    world.json("codex-wake product-readiness --json")["checks"][check]["status"].take()
}

#[test]
fn is_readable_on_a_terminal() {
    let world = World::with_git();
    world.ok("mkdir $TOP/few; cd $TOP/few; ln -s /bin/sh /usr/bin/script /usr/bin/env .");
    let few = "PATH=$TOP/bin:$TOP/few";
    assert_snapshot!(
        world
            .transcript(&format!(
                "{few} terminal codex-wake doctor
         {few} codex-wake product-readiness
         {few} codex-wake setup >/dev/null; {few} terminal codex-wake product-readiness"
            ))
            .replace('\r', "")
    );
}

#[test]
fn a_missing_dead_or_stopped_monitor() {
    let world = World::with_git();
    assert_eq!(readiness(&world, "monitor"), "blocked");
    assert_eq!(readiness(&world, "supervisor"), "not_needed");
    assert_has(&problem(&world, "no monitor serves"), "`codex-wake setup`");
    world.ok("person codex-wake setup");
    assert_eq!(readiness(&world, "monitor"), "ready");
    assert_eq!(readiness(&world, "repo_service"), "not_needed");

    world.kill_monitor();
    assert_mends(&world, "the monitor has died");
    world.ok("codex-wake supervisor stop");
    assert_mends(&world, "the supervisor is not running");
    world.ok("codex-wake supervisor unenroll --wake-root .codex/wake");
    assert_mends(&world, "this root is not enrolled");
    assert_eq!(readiness(&world, "supervisor"), "ready");
}

#[test]
fn a_missing_untrusted_or_duplicate_hook() {
    let world = World::with_git();
    assert_mends(&world, "no hook is installed");
    assert_has(&problem(&world, "until you trust it"), "/hooks");
    world.ok("codex-wake hook install");
    assert_has(&problem(&world, "installed twice"), "/src/repo/.codex/hooks.json");
    assert_eq!(readiness(&world, "hooks"), "warning");
    world.write("../../home/.codex/hooks.json", "[");
    assert_has(&problem(&world, "hooks.json is invalid"), "`codex-wake hook user install`");
}

#[test]
fn held_overdue_and_failed_wakes_and_files_set_aside() {
    let world = World::with_git();
    let (overdue, held) = (world.arm("at 2020-01-01T00:00Z"), world.arm("after 1h"));
    world.edit(&overdue, |record| record["next_attempt_at"] = "2020-01-01T00:00:00Z".into());
    world.edit(&held, |record| record["target"]["codex_cmd"] = "/bin/false".into());
    let failed = world.arm("after 1h");
    world.edit(&failed, |record| record["predicate"]["type"] = "full_moon".into());
    world.write(".codex/wake/pending/wake_torn.json", "{");
    assert_has(&problem(&world, "overdue"), &overdue);
    let backlog = world.json("codex-wake doctor --ops --json")["backlog"].take();
    assert_eq!(
        (&backlog["pending"], &backlog["oldest_due_at"]),
        (&json!(3), &json!("2020-01-01T00:00:00Z"))
    );

    let _daemon = world.daemon();
    world.wait_fired(&overdue);
    assert!(!problems(&world).concat().contains("overdue"));
    assert_eq!(readiness(&world, "wakes"), "warning");
    let backlog = world.json("codex-wake doctor --ops --json")["backlog"].take();
    assert_eq!([&backlog["firing"], &backlog["held"], &backlog["set_aside"]], [1, 1, 1]);
    assert_has(&problem(&world, "was set aside"), "wake_torn");
    assert_mends(&world, &held);
    assert_mends(&world, &failed);
}

#[test]
fn a_daemon_older_than_the_cli() {
    let world = World::with_git();
    world.ok("install_into $TOP/opt; person $TOP/opt/codex-wake setup");
    let id = world.arm("file done");
    world.ok("install_into $TOP/opt");
    assert_mends(&world, "older build");
    world.ok("touch done");
    world.wait_fired(&id);
}

#[test]
fn a_root_that_cannot_be_read_is_a_finding() {
    let world = World::with_git();
    world.write(".codex/wake", "");
    assert_eq!(readiness(&world, "wakes"), "blocked");
    assert_has(&problems(&world).concat(), "`ls -ld ");
}

#[test]
fn the_export_covers_every_kind_of_wake_within_its_bounds() {
    let world = World::with_fixtures();
    for condition in ["after 1h", "file absent", "changed absent", "pid 1", "log out --match x"] {
        world.arm(condition);
    }
    world.armed_by("codex-wake run true");
    world.arm("every 1h");
    world.arm("any --when 'file a' --when 'file b'");
    world.arm("all --when 'file a' --when 'file b'");
    world.ok("person codex-wake systemd-unit source configure --source private --unit a.service
        person codex-wake http-json source configure --source private --url http://localhost/ --state-pointer /s --terminal-value x
        person codex-wake github-ci source configure --repository private/private --repository-id 1");
    let job = world.spawn("exec sleep 600");
    for condition in [
        "filesystem created a",
        &format!("process-exit {}", job.pid),
        "systemd-unit becomes --state failed",
        "http-json completed",
        "github-ci completed --ref main",
    ] {
        world.arm(condition);
    }
    // These need a thread of a real Codex, or a bus.
    for predicate in [
        json!({"type": "thread_idle", "thread_id": "t", "registered_rollout_size": 0}),
        json!({"type": "mail_receipt", "bus_root": "/private", "message_id": "private", "condition": "reply"}),
        json!({"type": "mail_notice", "bus_root": "/private"}),
    ] {
        world.edit(&world.arm("file a --ttl 1h"), |record| record["predicate"] = predicate);
    }
    let report = world.json("codex-wake support export --output ~/all.json --json");
    let export = world.json("cat ~/all.json");
    let listed = world.json("codex-wake list --archived --json");
    let words = |list: &Value, pointer| {
        let items = list.as_array().unwrap().iter();
        let mut words = Vec::from_iter(items.map(|it| it.pointer(pointer).unwrap().to_string()));
        words.sort();
        words
    };
    assert_eq!(words(&export["wakes"], "/wake_id"), words(&listed, "/id"));
    for kind in spool::Predicate::TYPES {
        assert!(words(&export["wakes"], "/kind").contains(&format!("\"{kind}\"")), "{kind}");
    }
    assert_eq!(export["signal_readiness"]["http-json"], json!({"NOT_OBSERVED": 1}));
    assert!(!export.to_string().contains("private"));
    assert_has(&world.ok("sha256sum ~/all.json"), report["sha256"].as_str().unwrap());
    assert_eq!(world.ok("stat -c %a ~/all.json"), "600\n");

    let small = world.json("codex-wake support export --output ~/few.json --max-bytes 1024 --json");
    assert!(world.ok("cat ~/few.json").len() <= 1024);
    assert_eq!(
        small["omitted_wakes"].as_u64().unwrap() + small["included_wakes"].as_u64().unwrap(),
        listed.as_array().unwrap().len() as u64
    );
    assert_has(
        &world.refused("codex-wake support export --output .codex/wake/a"),
        "inside the wake root",
    );
    world.ok("mkfifo ~/pipe");
    assert_has(&world.refused("codex-wake support export --output ~/pipe"), "not a regular file");
}

#[test]
fn planted_secrets_and_prompts_are_in_no_output() {
    let world = World::with_git();
    world.write(
        "../../home/.codex/config.toml",
        "model_provider = 'a'\n[model_providers.a]\nenv_key = 'A_KEY'\nexperimental_bearer_token = 'PLANTED'\n",
    );
    world.write("../../home/.codex/auth.json", r#"{"OPENAI_API_KEY": "PLANTED"}"#);
    world.write("../../home/.codex/hooks.json", r#"{"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "log --token PLANTED"}]}]}}"#);
    for condition in ["after 1h", "file /", "at 2020-01-01T00:00Z"] {
        world.armed_by(&format!("codex-wake {condition} -- PLANTED"));
    }
    let held = world.armed_by("codex-wake after 1h -- PLANTED");
    world.edit(&held, |record| record["target"]["codex_cmd"] = "/bin/false".into());
    let mistyped = world.armed_by("codex-wake after 1h -- PLANTED");
    world.edit(&mistyped, |record| record["events"] = "PLANTED".into());
    world.write(".codex/wake/pending/wake_text.json", "\"PLANTED\"");
    world.write(".codex/wake/pending/wake_torn.json", r#"{"prompt": "PLANTED"#);
    world.ok("sandboxed codex-wake after 1h -- PLANTED");

    let all = world.ok(
        "export A_KEY=PLANTED EXTRA=PLANTED HTTPS_PROXY=http://me:PLANTED@127.0.0.1:1 CODEX_WAKE_OWNER_TOKEN=PLANTED
         exec 2>&1
         report() {
             for command in doctor 'doctor --ops' product-readiness 'monitor check' 'supervisor status'; do
                 codex-wake $command || true; codex-wake $command --json || true; terminal codex-wake $command || true
             done
             codex-wake support export --output ~/export.json; cat ~/export.json
         }
         report; person codex-wake setup --env EXTRA; report
         codex-wake supervisor logs; cat ~/.local/state/codex-wake/launches/* ~/.local/state/codex-wake/monitors/*.json",
    );
    [&held, "A_KEY", "wake_torn", "supervising"].iter().for_each(|it| assert_has(&all, it));
    assert_eq!(Vec::from_iter(all.lines().filter(|it| it.contains("PLANTED"))), [""; 0]);
    assert!(!world.ok("cat ~/export.json").contains('/'), "the export has a path");
}

#[test]
fn a_wake_that_stays_in_a_queue_is_reported() {
    let world = World::new();
    world.edit(&world.arm("file a"), |record| {
        (record["status"], record["delivery"]) = ("firing".into(), json!({"phase": "sent"}));
        record["updated_at"] = "2020-01-01T00:00:00Z".into();
    });
    problem(&world, "firing since 2020");
}
