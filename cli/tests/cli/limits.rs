//! Each stated limit is passed, with memory and time capped.

use serde_json::json;

use crate::support::{World, assert_has, wait_until};

const CAPPED_DAEMON: &str = "prlimit --as=1073741824 --cpu=20 codex-waked --no-dispatch";

#[test]
fn what_is_past_a_limit_is_refused_and_nothing_is_armed() {
    let world = World::new();
    let (x, times) = (|count| "x".repeat(count), |words: &str, count| words.repeat(count));
    let job = "http-json source configure --source s --state-pointer /s --terminal-value v --url http://127.0.0.1:1/";
    let selectors = String::from_iter((0..17).map(|it| format!(" --selector /s{it}=v")));
    let refs = String::from_iter((0..17).map(|it| format!(" --ref refs/heads/b{it}")));
    for (words, said) in [
        (format!("after 1h -- {}", x(65_537)), "65536"),
        (format!("after 1h --idempotency-key {} -- go", x(257)), "1 to 256 bytes"),
        ("after 36501d -- go".into(), "100 years"),
        ("after 1h --max-attempts 101 -- go".into(), "1 to 100 attempts"),
        ("every 999ms -- go".into(), "second"),
        ("every 1d --until 3700d -- go".into(), "10 years"),
        (format!("any {} -- go", times("--when 'after 1h' ", 17)), "16"),
        (format!("log a --match {} -- go", x(1025)), "1024 bytes"),
        (
            format!("openclaw after 1h --session-key agent:main:main --channel {} -- go", x(513)),
            "512 bytes",
        ),
        (format!("{job}{}", x(2048)), "2048 bytes"),
        (format!("{job}{selectors}"), "16"),
        (format!("{job} --max-response-bytes 8388609"), "8388608"),
        (format!("{job} --credential-ref LONG"), "8192 bytes"),
        (format!("github-ci source configure --source g --repository a/b{refs}"), "16"),
    ] {
        let caller = if words.contains("source configure") { "env -u CODEX_THREAD_ID" } else { "" };
        let outcome =
            world.run(&format!("export LONG={}; capped {caller} codex-wake {words}", x(8193)));
        assert_eq!(outcome.code, 2, "{words:.80}");
        assert_has(&outcome.stderr, said);
    }
    assert_eq!(world.json("codex-wake list --json"), json!([]));
}

#[test]
fn a_record_keeps_its_first_event_and_no_more_than_two_hundred() {
    let world = World::new();
    let id = world.arm("after 1h");
    world.edit(&id, |record| {
        let mut delay = record["events"][0].clone();
        delay["type"] = "delayed".into();
        record["events"].as_array_mut().unwrap().extend(vec![delay; 199]);
    });
    world.ok(&format!("capped codex-wake cancel {id}"));
    let events =
        format!("codex-wake show {id} | jq -c '.events | [length, first.type, last.type]'");
    assert_eq!(world.ok(&events), "[200,\"created\",\"cancelled\"]\n");
}

#[test]
fn more_drop_folders_than_are_watched_and_more_folders_than_are_swept_stop_no_wake() {
    let world = World::new();
    world.ok("mount -t tmpfs none $REPO; mkdir $REPO/many; cd $REPO/many; seq 20001 | xargs mkdir");
    let _daemon = world.daemon_by(CAPPED_DAEMON);
    world.ok("for folder in $(seq 257); do cd $REPO/many/$folder; sandboxed_in $PWD codex-wake file / -- go & [ $((folder % 32)) != 0 ] || wait; done; wait");
    wait_until("all have fired", || world.ok("ls .codex/wake/firing | wc -l") == "257\n");
}

#[test]
fn with_few_descriptors_nothing_is_lost_and_nothing_is_taken_for_an_exit() {
    let world = World::new();
    let mut jobs = Vec::from_iter((0..40).map(|_| world.spawn("exec sleep 600")));
    let ids = Vec::from_iter(jobs.iter().map(|job| world.arm(&format!("pid {}", job.pid))));
    let _daemon = world.daemon_by("prlimit --nofile=32 codex-waked --no-dispatch --interval 0.05");
    world.settle();
    assert_eq!(world.ok("ls .codex/wake/pending | wc -l"), "40\n");
    jobs.clear();
    ids.iter().for_each(|id| drop(world.wait_fired(id)));
}
