use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use codex_wake_tests::{
    Answer, CiRun, Daemon, GITHUB_TOKEN, Github, Lab, Role, Run, Status, deliver, exchange,
    run_event, wait_until,
};
use serde_json::{Value, json};

use crate::{SHA, arm, assert_has, json, refused};

pub const SECRET: &str = "the-first-secret-of-the-hook";
pub const PORT: u16 = 8820;
const WEBHOOK: &str = "codex-wake github-webhook";
const URL: &str = "https://hooks.example/github/webhook";

pub fn listen(lab: &Lab, flags: &str) {
    lab.sh(&format!("HOOK={SECRET} {WEBHOOK} source configure --source app --secret-ref HOOK {flags}; {WEBHOOK} service install --source app"));
}

/// The daemon all but never polls, so only a delivery makes it read.
fn start(lab: &Lab, flags: &str) -> (Github, Daemon) {
    let (github, daemon) = (Github::start(lab), lab.passive_daemon("1d"));
    github.configure(lab, "");
    listen(lab, flags);
    (github, daemon)
}

pub fn completed(secret: &str, number: usize) -> String {
    deliver(
        PORT,
        secret,
        "workflow_run",
        number,
        &run_event("completed", number, SystemTime::now()),
    )
}

/// With whether it exited with 0.
#[track_caller]
fn ask(lab: &Lab, command: &str) -> (bool, Value) {
    let output = lab
        .command("bash")
        .args(["-c", &format!("ADMIN={GITHUB_TOKEN} {WEBHOOK} {command} --json")])
        .run();
    (output.code == Some(0), output.json())
}

fn bind(lab: &Lab) {
    assert!(
        ask(
            lab,
            &format!("binding configure --source app --callback-url {URL} --credential-ref ADMIN")
        )
        .0
    );
}

fn writes(github: &Github) -> Vec<String> {
    github.web.requests().into_iter().map(|it| it.method).filter(|it| it != "GET").collect()
}

#[test]
fn a_delivery_makes_the_source_read_and_only_the_api_is_believed() {
    Lab::test(|lab| {
        let (github, daemon) = start(lab, "");
        let run = github.add(CiRun::running(1, SHA));
        let wake = arm(lab, &format!("github-ci completed --commit {SHA}"));
        let before = github.web.requests().len();
        assert_eq!(completed(SECRET, 1), "200 ACCEPTED");
        wait_until("the reread, and the one after it", || {
            github.web.requests().len() == before + 2
        });
        daemon.wait_until_quiet();
        assert_eq!(wake.record().status, Status::Pending);

        daemon.kill_after(Role::Webhook, || github.end(run, "failure"));
        wait_until("a new listener", || TcpStream::connect(("127.0.0.1", PORT)).is_ok());
        assert_eq!(completed(SECRET, 2), "200 ACCEPTED");
        assert_eq!(wake.wait_for_evidence()["runs"]["conclusion"], "failure");
        let (is_well, health) = ask(lab, "health --source app");
        assert!(is_well && health["provider_delivery"] == "OBSERVED", "{health:#}");
    });
}

#[test]
fn what_is_forged_replayed_or_too_much_is_refused() {
    Lab::test(|lab| {
        let (_github, _daemon) =
            start(lab, "--max-body-bytes 2048 --max-connections 2 --request-timeout 1");
        let now = SystemTime::now();
        let (body, event) = (run_event("completed", 1, now), "workflow_run");
        for (secret, event, number, body, answer) in [
            ("another-secret-altogether", event, 1, &*body, "401 BAD_SIGNATURE"),
            (SECRET, "ping", 1, "{}", "200 IGNORED"),
            (SECRET, "push", 1, &body, "403 WRONG_EVENT"),
            (SECRET, event, 1, "{", "400 MALFORMED"),
            (SECRET, event, 1, &run_event("in_progress", 1, now), "200 IGNORED"),
            (
                SECRET,
                event,
                1,
                &run_event("completed", 1, now - Duration::from_secs(1000)),
                "422 STALE",
            ),
            (
                SECRET,
                event,
                1,
                &run_event("completed", 1, now + Duration::from_secs(100)),
                "422 STALE",
            ),
            (SECRET, event, 1, &format!("{body:2049}"), "413 TOO_LARGE"),
            (SECRET, event, 1, &body, "200 ACCEPTED"),
            (SECRET, event, 1, &body, "200 DUPLICATE"),
            (SECRET, event, 2, &body, "200 DUPLICATE"),
            (SECRET, event, 1, &format!("{body:2048}"), "409 CONFLICT"),
        ] {
            assert_eq!(deliver(PORT, secret, event, number, body), answer, "{body}");
        }
        let post = "POST /github/webhook HTTP/1.1\r\n";
        for (request, status) in [
            ("GET /github/webhook HTTP/1.1\r\n\r\n".to_owned(), "405"),
            ("POST / HTTP/1.1\r\n\r\n".to_owned(), "404"),
            (format!("{post}\r\n"), "401"),
            (format!("{post}Content-Length: 99999999999999\r\n\r\n"), "413"),
            (
                format!("{post}Transfer-Encoding: chunked\r\n\r\n1000\r\n{:4096}\r\n0\r\n\r\n", ""),
                "413",
            ),
            ("\u{16}\u{3}\u{1}\r\n\r\n".to_owned(), "400"),
        ] {
            assert_has(&exchange(PORT, request.as_bytes()), &format!("HTTP/1.1 {status}"));
        }
        // Clients that say nothing lose their places.
        let _silent = [(); 2].map(|()| TcpStream::connect(("127.0.0.1", PORT)).unwrap());
        assert_eq!(completed(SECRET, 3), "200 ACCEPTED");
    });
}

#[test]
fn a_port_is_open_only_while_the_service_is_started() {
    Lab::test(|lab| {
        let github = Github::start(lab);
        let configure = format!("{WEBHOOK} source configure --source app --secret-ref HOOK");
        assert_has(&refused(lab, &configure), "github-ci source list");
        github.configure(lab, "");
        assert_has(&refused(lab, &format!("HOOK=short {configure}")), "fewer than 16 bytes");
        assert_has(
            &refused(lab, &format!("{configure} --bind-address 192.0.2.1")),
            "--allow-non-loopback",
        );
        assert_has(
            &refused(lab, &format!("{configure} --bind-address 0.0.0.0 --allow-non-loopback")),
            "not one address",
        );
        lab.sh(&format!("HOOK={SECRET} {configure}"));
        let _daemon = lab.passive_daemon("1d");
        let is_open = || TcpStream::connect(("127.0.0.1", PORT)).is_ok();
        assert!(!ask(lab, "readiness --source app").0 && !is_open());

        let taken = std::net::TcpListener::bind(("127.0.0.1", PORT)).unwrap();
        assert_has(
            &refused(lab, &format!("{WEBHOOK} service start --source app")),
            "choose another --port",
        );
        drop(taken);
        for (verb, is_listening, enabled) in [
            ("start", true, "enabled"),
            ("stop", false, "disabled"),
            ("install", true, "enabled"),
            ("uninstall", false, "not-found"),
        ] {
            assert!(ask(lab, &format!("service {verb} --source app")).0);
            wait_until("the port to follow", || is_open() == is_listening);
            assert_eq!(ask(lab, "readiness --source app").0, is_listening);
            assert_eq!(ask(lab, "service status --source app").1["enabled"], enabled);
        }
        assert_has(&refused(lab, "codex-wake github-ci source remove app"), "has a listener");
    });
}

#[test]
fn a_hook_is_written_only_on_apply_and_removed_only_as_previewed() {
    Lab::test(|lab| {
        let (github, _daemon) = start(lab, "");
        let foreign = json!({"active": true, "events": ["push"], "config": {"url": "https://other.example/x"}});
        github.state().hooks.extend((1..=120).map(|id| (id, foreign.clone())));
        bind(lab);
        let inventory = || ask(lab, "binding status app").1["plan"]["inventory"].take();
        assert_eq!(inventory(), "ABSENT");
        assert_eq!(ask(lab, "binding reconcile app").1["plan"]["action"], "WRITE");
        assert_has(
            &refused(
                lab,
                &format!(
                    "ADMIN={GITHUB_TOKEN} CODEX_THREAD_ID=t {WEBHOOK} binding reconcile app --apply"
                ),
            ),
            "an agent may not",
        );
        assert!(writes(&github).is_empty());

        assert_eq!(ask(lab, "binding reconcile app --apply").1["binding"]["lifecycle"], "ACTIVE");
        assert_eq!(github.state().hooks[&121]["config"]["secret"], SECRET);
        assert!(ask(lab, "binding reconcile app --apply").0 && ask(lab, "health --source app").0);
        github.state().hooks.get_mut(&121).unwrap()["config"]["insecure_ssl"] = "1".into();
        assert_eq!(
            (inventory(), ask(lab, "cleanup preview --source app --action delete").0),
            (json!("DRIFTED"), false)
        );
        assert!(ask(lab, "binding reconcile app --apply").0);
        github.state().hooks.get_mut(&121).unwrap()["last_response"] = json!({"code": 502});
        assert_eq!(ask(lab, "health --source app").1["provider_delivery"], "FAILING");
        assert_has(&refused(lab, &format!("{WEBHOOK} source remove app")), "has a hook at GitHub");

        for (action, state) in [("disable", "DISABLED_PROVEN"), ("delete", "DELETED_PROVEN")] {
            let cleanup = format!("--source app --action {action}");
            let intent =
                ask(lab, &format!("cleanup preview {cleanup}")).1["intent"]["intent_id"].take();
            assert_has(
                &refused(
                    lab,
                    &format!(
                        "ADMIN={GITHUB_TOKEN} {WEBHOOK} cleanup apply {cleanup} --expected-intent 0"
                    ),
                ),
                "preview",
            );
            assert_eq!(
                ask(lab, &format!("cleanup apply {cleanup} --expected-intent {intent}")).1["tombstone"]
                    ["state"],
                state
            );
        }
        assert_eq!(
            (writes(&github), github.state().hooks.len()),
            (["POST", "PATCH", "PATCH", "DELETE"].map(String::from).into(), 120)
        );
        lab.sh(&format!("{WEBHOOK} source remove app"));
    });
}

#[test]
fn an_unclear_write_is_not_repeated_and_no_hook_is_adopted() {
    Lab::test(|lab| {
        let (github, _daemon) = start(lab, "");
        bind(lab);
        github.state().after_write = Some(Answer::Raw(""));
        let (is_well, result) = ask(lab, "binding reconcile app --apply");
        assert!(!is_well && result["receipt"]["state"] == "UNKNOWN", "{result:#}");
        github.state().after_write = None;
        let (is_well, result) = ask(lab, "binding reconcile app --apply");
        assert!(!is_well && result["plan"]["inventory"] == "COLLISION", "{result:#}");
        assert_eq!(writes(&github), ["POST"]);

        github.state().hooks.clear();
        assert!(ask(lab, "binding reconcile app --apply").0);
        github.state().hooks.clear();
        assert_eq!(ask(lab, "binding reconcile app --apply").1["plan"]["inventory"], "MISSING");
        assert_eq!(writes(&github).len(), 2);
    });
}

#[test]
fn the_steps_of_a_rotation_lose_no_delivery() {
    Lab::test(|lab| {
        let (github, _daemon) = start(lab, "");
        bind(lab);
        ask(lab, "binding reconcile app --apply");
        let steps =
            json(lab, &format!("{WEBHOOK} rotation preview --source app --json"))["steps"].take();
        let new = lab.sh(&format!("{}; printenv WEBHOOK_SECRET_2", steps["1"].as_str().unwrap()));
        let new = new.trim();
        for (step, phase, is_old_accepted) in
            [(2, "PROVIDER_PENDING", true), (3, "OVERLAP", true), (4, "STEADY", false)]
        {
            lab.sh(&format!(
                "WEBHOOK_SECRET_2={new} ADMIN={GITHUB_TOKEN} {}",
                steps[step.to_string()].as_str().unwrap()
            ));
            wait_until("the listener", || ask(lab, "readiness --source app").0);
            assert_eq!(ask(lab, "rotation status --source app").1["phase"], phase);
            assert_eq!(completed(new, step), "200 ACCEPTED");
            assert_eq!(completed(SECRET, step + 10) == "200 ACCEPTED", is_old_accepted);
        }
        assert_eq!(github.state().hooks[&1]["config"]["secret"], new);
        assert_eq!(lab.sh(&format!("grep -rl {SECRET} ~ || true")), "");
    });
}
