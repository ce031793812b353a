//! Units of a real service manager, and network sources under the installed unit.

use std::time::SystemTime;

use codex_wake_tests::{
    Answer, CiRun, Github, Lab, Role, Route, Run, Status, ThreadId, Wake, Web, deliver, run_event,
    wait_until,
};
use serde_json::json;

use crate::{SUPERVISOR, assert_has, main_process, under_systemd, wait_until_ready};

/// A unit file, and a source of the same name.
fn define(lab: &Lab, name: &str, service: &str) {
    lab.sh(&format!(
        "mkdir -p ~/.config/systemd/user; printf '[Service]\\n{service}\\n' > ~/.config/systemd/user/{name}.service
        systemctl --user daemon-reload
        codex-wake systemd-unit source configure --source {name} --unit {name}.service"
    ));
}

fn arm<'lab>(lab: &'lab Lab, source: &str, state: &str) -> Wake<'lab> {
    lab.arm(
        &ThreadId::new("thread"),
        &["systemd-unit", "becomes", "--source", source, "--state", state],
    )
}

/// Arming waits for a look at the unit, which comes after all earlier signals.
#[track_caller]
fn assert_waiting(lab: &Lab, source: &str, wakes: &[&Wake]) {
    arm(lab, source, "failed").cancel().success();
    wakes.iter().for_each(|it| assert_eq!(it.record().status, Status::Pending, "{}", it.id));
}

#[test]
#[ignore = "needs root and cgroup2"]
fn oneshots_and_brief_transitions_of_units_that_are_not_loaded() {
    under_systemd(|lab| {
        let daemon = lab.passive_daemon("1d");
        define(lab, "once", r"Type=oneshot\nExecStart=/bin/true");
        define(lab, "brief", "ExecStart=/bin/true");
        define(lab, "broken", r"Type=oneshot\nExecStart=/bin/false");
        for _ in 0..3 {
            assert!(!lab.systemctl(&["list-units", "--all"]).contains("once.service"));
            let wakes = [
                ("once", "inactive"),
                ("once", "active"),
                ("brief", "active"),
                ("brief", "inactive"),
                ("broken", "failed"),
            ];
            let wakes = wakes.map(|(source, state)| arm(lab, source, state));
            lab.sh("systemctl --user start once brief; ! systemctl --user start broken");
            assert_eq!(wakes[0].wait_for_evidence()["unit"]["previous_active_state"], "activating");
            assert_has(&wakes[1].wait_for_match(), "once.service has run to its end");
            assert_has(&wakes[2].wait_for_match(), "brief.service became active");
            assert_has(&wakes[3].wait_for_match(), "brief.service became inactive");
            assert_eq!(wakes[4].wait_for_evidence()["unit"]["active_state"], "failed");
        }
        let never = arm(lab, "broken", "active");
        lab.sh("! systemctl --user start broken");
        let reset = arm(lab, "broken", "inactive");
        lab.sh("systemctl --user reset-failed broken");
        reset.wait_for_evidence();
        assert_eq!(never.record().status, codex_wake_tests::Status::Pending);
        lab.sh("codex-wake systemd-unit source configure --source later --unit 1-later.service");
        let armed = lab.command("bash").args(["-c", "CODEX_THREAD_ID=t codex-wake systemd-unit becomes --source later --state inactive -- go"]).run();
        assert_has(&armed.stderr, "knows no 1-later.service yet");
        daemon.wait_until_quiet();
        lab.sh("systemd-run --user --unit 1-later true");
        lab.wake(&armed.stdout).wait_for_evidence();
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn a_matching_state_a_reload_and_a_new_connection_are_no_transitions() {
    under_systemd(|lab| {
        let daemon = lab.passive_daemon("1d");
        define(lab, "server", r"ExecStart=sleep 1h\nExecReload=/bin/true");
        lab.sh("ln -s server.service ~/.config/systemd/user/alias.service; systemctl --user daemon-reload; systemctl --user start server
            codex-wake systemd-unit source configure --source server --unit alias.service");
        let (active, inactive) = (arm(lab, "server", "active"), arm(lab, "server", "inactive"));
        for verb in ["reload server", "daemon-reload", "daemon-reexec"] {
            lab.sh(&format!("systemctl --user {verb}; systemctl --user is-active server"));
            assert_waiting(lab, "server", &[&active, &inactive]);
        }
        for victim in [Role::Dbus, Role::Broker] {
            daemon.kill_after(victim, || ());
            assert_waiting(lab, "server", &[&active, &inactive]);
        }
        lab.sh("systemctl --user daemon-reexec; systemctl --user is-active server");
        daemon.wait_until_quiet();
        lab.systemctl(&["restart", "server"]);
        assert_eq!(inactive.wait_for_evidence()["unit"]["previous_active_state"], "deactivating");
        assert_eq!(active.wait_for_evidence()["unit"]["sub_state"], "running");
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn a_transition_while_nobody_watches_fires_once() {
    under_systemd(|lab| {
        let daemon = lab.passive_daemon("1d");
        define(lab, "build", "ExecStart=sleep 1h");
        for victim in [Role::Dbus, Role::Broker] {
            for (verb, state) in [("start", "active"), ("stop", "inactive")] {
                let wake = arm(lab, "build", state);
                daemon.kill_after(victim, || drop(lab.systemctl(&[verb, "build"])));
                assert_eq!(wake.wait_for_evidence()["unit"]["outcome"], "transition");
                daemon.kill_after(Role::Broker, || ());
                assert_waiting(lab, "build", &[]);
                wake.wait_for_match();
            }
        }
        daemon.stop();
        let (seen, rebooted) = (arm(lab, "build", "active"), arm(lab, "build", "active"));
        lab.sh(&format!(
            r#"systemctl --user start build
            sed -i 's/boot_id": "/&0/; 1a "baselines": {{"0": {{"state": "inactive", "is_found": true}}}},' .codex/wake/pending/{}.json
            codex-waked --once --no-dispatch"#,
            rebooted.id
        ));
        assert_has(&seen.wait_for_match(), "Condition met");
        assert_has(
            &rebooted.wait_for_match(),
            "Outcome unknown: the service manager has restarted",
        );
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn under_the_installed_unit_a_unit_a_job_and_ci_reach_real_codex() {
    under_systemd(|lab| {
        let (github, web) =
            (Github::start(lab), Web::start(Answer::json(200, &json!({"status": "done"}))));
        assert_has(&lab.sh("codex-wake setup"), "hardening: full\n");
        lab.codex().trust_hooks();
        define(lab, "build", r"Type=oneshot\nExecStart=/bin/false");
        let (sha, secret) = ("1".repeat(40), "the-secret-of-the-hook");
        let run = github.add(CiRun::running(1, &sha));
        lab.sh(&format!(
            r#"mkdir -p ~/.config/gh; echo 'version: "1"' > ~/.config/gh/config.yml
            printf '127.0.0.1:\n    user: example\n' > ~/.config/gh/hosts.yml
            echo -n password | gnome-keyring-daemon --unlock --components=secrets &>/dev/null
            gnome-keyring-daemon --start --components=secrets &>/dev/null
            echo -n {} | secret-tool store --label gh service gh:127.0.0.1 username ''
            codex-wake github-ci source configure --repository example/app --api-url {}
            HOOK={secret} codex-wake github-webhook source configure --source app --secret-ref HOOK
            codex-wake github-webhook service install --source app
            codex-wake http-json source configure --source job --url http://localhost:{}/ --state-pointer /status --terminal-value done"#,
            codex_wake_tests::GITHUB_TOKEN,
            github.web.url("/api/v3"),
            web.port
        ));
        // Only a new keeper can replace the network launcher.
        let keeper = main_process(lab, SUPERVISOR).pid;
        lab.sh(&format!("kill -KILL $(pgrep -P {keeper} -x cw-launcher)"));
        wait_until("a new keeper", || {
            !["0", &keeper.to_string()].contains(&&*lab.unit_property(SUPERVISOR, "MainPID"))
        });
        wait_until_ready(lab);

        let thread = lab.codex().new_thread();
        let conditions = format!(
            "--when 'systemd-unit becomes --state failed' --when 'http-json completed' --when 'github-ci completed --commit {sha}'"
        );
        let armed = thread.run(&format!("codex-wake all {conditions} -- go on")).success();
        assert!(!armed.contains("warning"), "{armed}");
        let readiness = lab.codex_wake(&["product-readiness", "--json"]).run().json();
        assert_eq!(readiness["checks"]["signals"]["status"], "ready", "{readiness:#}");
        lab.sh("! systemctl --user start build");
        github.end(run, "success");
        assert_eq!(
            deliver(
                8820,
                secret,
                "workflow_run",
                run,
                &run_event("completed", run, SystemTime::now())
            ),
            "200 ACCEPTED"
        );

        let wake = lab.wake(&armed);
        wake.assert_arrives_once(&thread, Route::Daemon);
        let context = wake.wait_for_turn().context.concat();
        for words in ["build.service became failed", r#""state":"done""#, "/actions/runs/1"] {
            assert_has(&context, words);
        }
        assert_has(
            &lab.sh("codex-wake setup --undo 2>&1"),
            "the secrets of sources and gateways stay in",
        );
        assert!(std::net::TcpStream::connect(("127.0.0.1", 8820)).is_err());
    });
}
