//! Defining sources. `tests/sources` has them at work.

use insta::assert_snapshot;

use crate::support::{World, assert_has};

const JOB: &str = "person codex-wake http-json source configure --source job --state-pointer /s --terminal-value done";

#[test]
fn defines_shows_and_switches_each_kind() {
    assert_snapshot!(World::new().transcript(
        "person codex-wake systemd-unit source configure --source build-state --unit build.service --target-state active --target-state failed --poll-timeout 5 --enabled
        codex-wake systemd-unit source list
        codex-wake systemd-unit source show build-state
        codex-wake systemd-unit becomes --source build-state --state active --idempotency-key active -- go >/dev/null
        codex-wake systemd-unit becomes --state inactive -- go
        person codex-wake http-json source configure --source response --url http://127.0.0.1:8080/v1/runs/resp_123/status --state-pointer /status --event-id-pointer /id --selector /kind=a=b --terminal-value succeeded --credential-ref TOKEN --disabled
        codex-wake http-json source list --json
        codex-wake http-json completed --source response
        TOKEN=secret person codex-wake http-json source configure --source response --enable
        codex-wake http-json completed
        person codex-wake github-ci source configure --repository https://github.com/example/app.git --repository-id 7 --workflow-id 9 --ref main --conclusion failure --enabled
        codex-wake github-ci source show app --json
        codex-wake github-ci completed --source app --ref refs/heads/main --conclusion failure --max-attempts 1 -- go
        codex-wake github-ci completed -- go
        HOOK=0123456789abcdef person codex-wake github-webhook source configure --source app --secret-ref HOOK --enabled
        codex-wake github-webhook source list
        person codex-wake github-webhook binding configure --source app --installation-id desk --repository example/app --repository-id 7 --callback-url https://hooks.example/github/webhook
        codex-wake github-webhook readiness --source app
        codex-wake github-webhook rotation status --source app
        codex-wake status | grep signal"
    ));
}

#[test]
fn a_bad_definition_is_refused_and_changes_nothing() {
    let world = World::new();
    world.ok(&format!("{JOB} --url http://localhost:1/"));
    let before = world.ok("cat ~/.config/codex-wake/*/*");
    let unit = "person codex-wake systemd-unit source configure --source u --unit";
    let github = "person codex-wake github-ci source configure --repository-id 1 --repository";
    for (command, words) in [
        (format!("{JOB} --url http://user:hunter2@localhost/"), "a user or a password"),
        (format!("{JOB} --url 'http://localhost/?key=hunter2'"), "a query"),
        (format!("{JOB} --url localhost:8080/job"), "http://"),
        (format!("{JOB} --url http://192.0.2.1/ --allow-non-loopback"), "private or special"),
        (
            format!("{JOB} --url 'http://[::ffff:10.0.0.1]/' --allow-non-loopback"),
            "private or special",
        ),
        (
            format!("{JOB} --url http://jobs.example/ --allow-non-loopback --credential-ref T"),
            "in the clear",
        ),
        (
            format!("{JOB} --url http://localhost/ --credential-ref hunter2"),
            "the name of a variable",
        ),
        (format!("{JOB} --url http://localhost/ --credential-ref GH_CLI"), "only for GitHub"),
        (
            format!("T='hunter2\nX-Other: 1' {JOB} --url http://localhost/ --credential-ref T"),
            "line break",
        ),
        (format!("{JOB} --url http://localhost/ --selector kind=x"), "begins with `/`"),
        (format!("{JOB} --url http://localhost/ --request-timeout 0"), "from 1 to 60"),
        (
            format!("{JOB} --url http://localhost/ $(seq -f '--terminal-value %g' 16)"),
            "from 1 to 16",
        ),
        (
            format!("{} --url http://localhost/", JOB.trim_start_matches("person")),
            "an agent may not",
        ),
        (format!("{unit} build"), "build.service"),
        (format!("{unit} 'build*.service'"), "one unit"),
        (format!("{unit} build@.service"), "one unit"),
        (format!("{github} app"), "OWNER/NAME"),
        (format!("{github} example/.."), "OWNER/NAME"),
        (format!("{github} example/app --ref refs/tags/v1"), "one branch"),
        (format!("{github} example/app --api-url http://git.example/api/v3"), "in the clear"),
        (
            "person codex-wake http-json source configure --source new --enabled".into(),
            "needs a definition",
        ),
        ("codex-wake http-json source remove job".into(), "an agent may not"),
    ] {
        let refusal = world.refused(&command);
        assert_has(&refusal, words);
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
    assert_eq!(world.ok("cat ~/.config/codex-wake/*/*"), before);
}

#[test]
fn a_forged_request_gets_no_more_than_its_source_allows() {
    let world = World::new();
    world.ok("person codex-wake systemd-unit source configure --source build --unit build.service --target-state failed");
    let ids = [
        ("unit", "ssh-agent.service", "that unit"),
        ("state", "active", "that state"),
        ("source", "other", "is not defined"),
    ]
    .map(|(key, value, words)| {
        let id = world.arm("systemd-unit becomes --state failed");
        world.edit(&id, |record| record["predicate"][key] = value.into());
        (id, words)
    });
    let daemon = world.daemon();
    world.settle();
    ids.iter()
        .for_each(|(id, words)| assert_has(world.show(id)["last_error"].as_str().unwrap(), words));
    assert!(daemon.keeper.children().iter().all(|it| it.status("Name") != "cw-dbus"));
    assert_has(
        &world.run("sandboxed codex-wake systemd-unit becomes --state failed -- go").stderr,
        "there is no session bus",
    );
}

#[test]
fn without_landlock_the_network_needs_the_operators_word() {
    let world = World::new();
    world.require("strace", "strace");
    let strace = "strace --daemonize -qq -f -o /dev/null -e trace=/landlock -e inject=/landlock:error=ENOSYS";
    world.ok(&format!("ip link set lo up; {JOB} --url http://127.0.0.1:1/"));
    assert_has(
        &world.refused(&format!("{strace} codex-wake http-json source check job")),
        "no Landlock",
    );
    let daemon = world.daemon_by(&format!("{strace} codex-waked --no-dispatch"));
    assert_has(
        &world.run("codex-wake http-json completed").stderr,
        "--network-without-landlock true",
    );
    world.ok("person codex-wake limits --network-without-landlock true");
    daemon.wait_logged("connection refused");
}

#[test]
fn a_root_has_a_limit_of_sources() {
    let world = World::new();
    world.ok("for n in $(seq 256); do person codex-wake systemd-unit source configure --source s$n --unit a.service; done");
    assert_has(
        &world.refused(&format!(
            "capped env -u CODEX_THREAD_ID {} --url http://localhost/",
            JOB.trim_start_matches("person")
        )),
        "the limit",
    );
    assert_has(
        &world.refused("codex-wake systemd-unit becomes --state failed -- go"),
        "add --source",
    );
}
