//! What all arming commands share, and the words that each takes.

use std::collections::BTreeSet;
use std::thread;

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{THREAD, World, assert_has};

const CONDITIONS: [&str; 5] =
    ["after 1h", "at 2099-01-01T00:00Z", "file done", "changed log", "pid 1"];

fn corrected_command(refusal: &str) -> &str {
    refusal.split('`').find(|it| it.starts_with("codex-wake ")).expect(refusal)
}

#[test]
fn prints_the_id_and_the_path_and_says_when() {
    let world = World::new();
    let _daemon = world.daemon_by("codex-waked");
    assert_snapshot!(world.transcript(
        "codex-wake after 45m -- check the build
         codex-wake at 2099-05-18T17:30:00-05:00 -- renew it
         codex-wake at 2020-01-01T00:00:00Z -- overdue
         codex-wake changed build.log -- read it
         codex-wake pid 1 -- it has ended
         codex-wake file out/done --json -- read it"
    ));
}

#[test]
fn writes_a_version_1_record() {
    assert_snapshot!(World::new().transcript(
        "codex-wake at 2099-01-01T00:00Z -- '  Prüfe' the   'log  '
         cat .codex/wake/pending/$WAKE.json"
    ));
}

#[test]
fn flags_count_wherever_they_stand() {
    let world = World::new();
    for condition in CONDITIONS {
        let (command, word) = condition.split_once(' ').unwrap();
        for line in [
            format!("{command} FLAG {word} -- go on"),
            format!("{command} {word} FLAG -- go on"),
            format!("{command} {word} go on FLAG"),
        ] {
            let with = |flag| format!("codex-wake {}", line.replace("FLAG", flag));
            assert_has(&world.refused(&with("--require-monitor")), "no monitor serves");
            let report = world.json(&with("--json"));
            assert_eq!(world.show(report["id"].as_str().unwrap())["prompt"], "go on", "{line}");
        }
    }
    assert_eq!(world.json("codex-wake status --json")["total"], 15);
}

#[test]
fn flags_after_the_dashes_are_the_prompt() {
    let world = World::new();
    let id = world.armed_by("codex-wake after 1h -- run it with --json -- twice");
    assert_eq!(world.show(&id)["prompt"], "run it with --json -- twice");
}

#[test]
fn require_monitor_passes_only_with_a_daemon_that_delivers() {
    let world = World::new();
    let passive = world.daemon();
    let refusal = world.refused("codex-wake after 1h --require-monitor -- go");
    assert_has(&refusal, "--no-dispatch");
    passive.stop();
    let _daemon = world.daemon_by("codex-waked");
    for condition in CONDITIONS {
        let report = world.json(&format!("codex-wake {condition} --require --json -- go"));
        assert_eq!((&report["monitor_ready"], &report["warnings"]), (&json!(true), &json!([])));
    }
}

#[test]
fn durations_are_read_as_typed() {
    let world = World::new();
    for typed in ["90m --", "90 min --", "'1h 30m' --", "1h 30m --", "1.5h", "90 min", "1H30M"] {
        let record = world.show(&world.armed_by(&format!("codex-wake after {typed} go on")));
        let time = |at: &str| at.parse::<jiff::Timestamp>().unwrap().as_second();
        let seconds = time(record["predicate"]["due_at"].as_str().unwrap())
            - time(record["created_at"].as_str().unwrap());
        assert_eq!((seconds, &record["prompt"]), (5400, &json!("go on")), "{typed}");
    }
}

#[test]
fn times_are_read_as_typed() {
    let world = World::new();
    for typed in ["2099-05-18T17:00:00Z", "2099-05-18 19:00 +02:00", "'2099-05-18 17:00 UTC'"] {
        let record = world.show(&world.arm(&format!("at {typed}")));
        assert_eq!(record["predicate"]["due_at"], "2099-05-18T17:00:00Z", "{typed}");
    }
}

#[test]
fn refusals_say_what_to_do_and_write_nothing() {
    let world = World::new();
    assert_snapshot!(world.transcript(
        "codex-wake after 90 -- check the log
         codex-wake after 1h 30m check the log
         codex-wake after 0s -- go
         codex-wake after 1,5h -- go
         codex-wake after 2 months -- go
         codex-wake after 5m
         codex-wake after 5m -- ' '
         codex-wake after
         codex-wake at 2099-05-18 17:30 -- go
         codex-wake at tomorrow -- go
         codex-wake file '' -- go
         codex-wake file build done -- go
         codex-wake file '~/done' -- go
         ln -s loop loop; codex-wake changed loop -- go
         codex-wake pid 0 -- go
         codex-wake pid 4194305 -- go
         codex-wake pid make -- go
         person codex-wake after 5m -- go
         CODEX_THREAD_ID='a b' codex-wake after 5m -- go
         codex-wake after 5m --idempotency-key '' -- go"
    ));
    assert!(!world.path(".codex").exists());
}

#[test]
fn a_corrected_command_works_when_pasted() {
    let world = World::new();
    for typed in
        ["after 90 --", "after 1h30 --", "after 1h 30m", "at 2099-05-18 17:30 --", "at 17:30"]
    {
        let refusal = world.refused(&format!(r#"codex-wake {typed} "it's \$HOME; \"ok\"""#));
        let command = corrected_command(&refusal);
        assert_eq!(world.show(&world.armed_by(command))["prompt"], r#"it's $HOME; "ok""#);
    }
}

#[test]
fn a_corrected_command_keeps_the_flags() {
    let world = World::new();
    let _daemon = world.daemon_by("codex-waked --wake-root other");
    let flags = "--require-monitor --json --idempotency-key k --wake-root other";
    let refusal = world.refused(&format!("codex-wake after 90 {flags} -- go"));
    let command = corrected_command(&refusal);
    assert_has(command, "--require-monitor");
    let report = world.json(command);
    assert_eq!(report["id"], spool::WakeId::for_key("k").as_str());
    assert_eq!(report["wake_root"], json!(world.path("other")));
}

#[test]
fn a_time_in_several_words_is_never_cut_short() {
    let world = World::new();
    for typed in
        ["2099-05-18 17:00Z go", "2099-05-18T20:00 +03:00 go", "2099-05-18 12:00 -05:00 -- go"]
    {
        let outcome = world.run(&format!("codex-wake at {typed}"));
        let id = match outcome.stdout.split_once(' ') {
            Some((id, _)) => id.to_owned(),
            None => world.armed_by(corrected_command(&outcome.stderr)),
        };
        let record = world.show(&id);
        assert_eq!(record["predicate"]["due_at"], "2099-05-18T17:00:00Z", "{typed}");
        assert_eq!(record["prompt"], "go", "{typed}");
    }
}

#[test]
fn the_target_is_the_thread_and_a_pane_is_a_hint() {
    let world = World::new();
    let target = |variables| {
        let id = world.armed_by(&format!("person {variables} codex-wake after 1h -- go"));
        world.show(&id)["target"].clone()
    };
    assert_eq!(target("CODEX_SESSION_ID=second")["thread_id"], "second");
    assert_eq!(target("CODEX_SESSION_ID=second CODEX_THREAD_ID=first")["thread_id"], "first");
    assert_eq!(
        target(&format!("CODEX_THREAD_ID={THREAD} TMUX=/run/tmux/default,7,0 TMUX_PANE=%3")),
        json!({
            "transport": "tmux", "tmux_socket": "/run/tmux/default", "pane": "%3",
            "thread_id": THREAD, "codex_home": world.top().join("home/.codex"),
        })
    );
}

#[test]
fn the_root_is_the_chosen_one_or_the_nearest_monitored() {
    let world = World::new();
    world.ok("mkdir -p deep/down real; ln -s real link");
    let root = |script: &str| world.json(&format!("{script} --json -- go"))["wake_root"].clone();
    let path = |path| json!(world.path(path));
    assert_eq!(root("cd deep; codex-wake after 1h"), path("deep/.codex/wake"));
    assert_eq!(root("codex-wake --wake-root link/spool after 1h"), path("real/spool"));
    let _daemon = world.daemon();
    assert_eq!(root("cd deep/down; codex-wake after 1h"), path(".codex/wake"));
}

#[test]
fn a_key_arms_once() {
    let world = World::new();
    let _daemon = world.daemon_by("codex-waked");
    assert_snapshot!(world.transcript(
        "codex-wake file done --idempotency-key build -- go
         codex-wake file done --idempotency-key build --json -- go
         codex-wake file other --idempotency-key build -- go
         codex-wake file done --idempotency-key build -- stop
         CODEX_THREAD_ID=other codex-wake file done --idempotency-key build -- go
         codex-wake cancel $(codex-wake list | tail -n 1 | cut -f 1)
         codex-wake file done --idempotency-key build -- go
         codex-wake archive --all-terminal
         codex-wake file done --idempotency-key build -- go"
    ));
}

#[test]
fn a_repeat_keeps_the_first_deadline() {
    let world = World::new();
    let first = world.json("codex-wake after 90m --idempotency-key k --json -- go");
    let again = world.json("codex-wake after 1.5h --idempotency-key k --json -- go");
    assert_eq!((&again["id"], &again["predicate"]), (&first["id"], &first["predicate"]));
}

#[test]
fn racing_repeats_make_one_wake() {
    for (caller, has_daemon) in [("", false), ("", true), ("sandboxed", false), ("sandboxed", true)]
    {
        let world = World::new();
        let _daemon = has_daemon.then(|| world.daemon());
        let script = format!("{caller} codex-wake after 1h --idempotency-key k --json -- go");
        let reports: Vec<_> = thread::scope(|scope| {
            let racers: Vec<_> = (0..8).map(|_| scope.spawn(|| world.json(&script))).collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        let ids = BTreeSet::from_iter(reports.iter().map(|report| report["id"].as_str()));
        assert_eq!(ids.len(), 1, "{reports:#?}");
        assert!(reports.iter().any(|report| report["created"] == true), "{reports:#?}");
        assert_eq!(world.json("codex-wake status --json")["total"], 1);
    }
}

#[test]
fn the_largest_prompt_fires_and_a_larger_one_is_refused() {
    let world = World::new();
    let _daemon = world.daemon();
    // JSON spells this character with six bytes.
    let arm = |bytes| {
        format!(r#"sandboxed codex-wake file / -- "$(head -c {bytes} /dev/zero | tr '\0' '\1')""#)
    };
    let id = world.armed_by(&arm(65_536));
    assert_eq!(world.wait_in("firing", &id)["prompt"], "\u{1}".repeat(65_536));
    assert_has(&world.refused(&arm(65_537)), "has 65537 bytes, and the limit is 65536");
}
