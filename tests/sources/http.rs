use std::time::{Duration, SystemTime};

use codex_wake_tests::{Answer, Lab, Role, Run, Status, Web, wait_until};
use serde_json::json;

use crate::{arm, assert_has, daemon, define_job, json, refused};

pub fn state(status: &str) -> Answer {
    Answer::json(
        200,
        &json!({"status": status, "id": "job-7", "kind": "build", "at": "2030-05-18T17:30:00-05:00"}),
    )
}

#[test]
fn a_job_from_its_definition_to_its_removal() {
    Lab::test(|lab| {
        let (web, daemon) = (Web::start(state("running")), daemon(lab));
        define_job(
            lab,
            "job",
            &web,
            "--event-id-pointer /id --completed-at-pointer /at --selector /kind=build",
        );
        let check = "codex-wake http-json source check job";
        assert_eq!(
            lab.sh(check),
            "source_instance=job\nreachable=True\nterminal=False\nstate=none\nevent_id=none\n"
        );
        let wake = arm(lab, "http-json completed");
        assert_eq!(
            json(lab, "codex-wake http-json source show job --json")["health"]["code"],
            "READY"
        );
        assert_has(&refused(lab, "codex-wake http-json source remove job"), &wake.id);

        web.answer(Answer::json(200, &json!({"status": "done", "kind": "another"})));
        web.next_requests(2);
        assert_eq!(wake.record().status, Status::Pending);
        web.answer(state("done"));
        let expected =
            json!({"state": "done", "event_id": "job-7", "completed_at": "2030-05-18T22:30:00Z"});
        assert_eq!(wake.wait_for_evidence()["job"], expected);
        assert_eq!(json(lab, &format!("{check} --json"))["event_id"], "job-7");
        assert!(web.requests().iter().all(|it| it.method == "GET" && it.target == "/job"));

        // A job that is over already fires a later wake too, which needs no prompt.
        let later =
            lab.wake(&lab.sh("CODEX_THREAD_ID=t codex-wake http-json completed --source job"));
        assert_eq!(later.wait_for_evidence()["job"], expected);
        assert_has(&later.record().prompt, &web.url("/job"));
        daemon.wait_until_quiet();

        lab.sh(&format!("codex-wake cancel {}; codex-wake cancel {}", wake.id, later.id));
        assert_eq!(lab.sh("codex-wake http-json source remove job"), "removed=job\n");
        assert_eq!(lab.sh("codex-wake http-json source list --json"), "{\"sources\":[]}\n");
        wait_until("the worker to end", || {
            daemon.processes().iter().all(|it| it.comm != "cw-http")
        });
    });
}

#[test]
fn a_bad_answer_fires_nothing_and_is_named() {
    Lab::test(|lab| {
        let elsewhere = Web::start(state("done"));
        let (web, _daemon) = (Web::start(state("running")), daemon(lab));
        define_job(lab, "job", &web, "--request-timeout 1 --max-response-bytes 4096");
        let wake = arm(lab, "http-json completed");
        let text = |body: &str| Answer::text(200, "application/json", body);
        let padded = |bytes: usize| text(&format!("{:bytes$}", r#"{"status":"running"}"#));
        for (answer, words) in [
            (Answer::Stall, "no whole answer within 1 s"),
            (Answer::status(302).with("location", elsewhere.url("/")), "302, a redirect"),
            (Answer::Endless(1, Duration::from_millis(100)), "no whole answer within 1 s"),
            (Answer::Endless(1 << 20, Duration::ZERO), "more than 4096 bytes"),
            (text(r#"{"status": "done""#), "not a JSON object"),
            (padded(4097), "more than 4096 bytes"),
            (text(r#"["done"]"#), "not a JSON object"),
            (text(r#"{"status":"running","status":"done"}"#), "repeats"),
            (text(r#"{"state":"done"}"#), "no string at /status"),
            (Answer::text(200, "text/html", r#"{"status":"done"}"#), "Content-Type"),
            (Answer::json(500, &json!({"status": "done"})), "status 500"),
            (Answer::Raw("SSH-2.0-OpenSSH\r\n"), "not HTTP"),
            (Answer::status(304), "304"),
            (
                Answer::Raw(
                    "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n{\"status\":\"done\"}",
                ),
                "cannot be reached",
            ),
        ] {
            web.answer(answer);
            wake.wait_until(words, |it| {
                it.last_error.as_ref().is_some_and(|it| it.contains(words))
            });
            assert_has(&wake.listed(), words);
            assert_has(&refused(lab, "codex-wake http-json source check job"), words);
            web.answer(padded(4096));
            wake.wait_until("readable again", |it| it.last_error.is_none());
        }
        assert!(elsewhere.requests().is_empty());
        web.answer(text("\u{feff}{\"status\":\"done\"}\r\n"));
        assert_eq!(wake.wait_for_evidence()["job"]["state"], "done");
    });
}

#[test]
fn one_conditional_request_serves_all_wakes() {
    Lab::test(|lab| {
        let web = Web::start(Answer::Stall);
        web.handle(|it| match it.header("if-none-match") {
            Some("\"v1\"") => Answer::status(304),
            _ => state("running").with("etag", "\"v1\""),
        });
        define_job(lab, "job", &web, "");
        let wakes = Vec::from_iter((0..30).map(|_| arm(lab, "http-json completed")));
        let _daemon = lab.passive_daemon("200ms");
        let requests = web.next_requests(4);
        assert!(requests[1..].iter().all(|it| it.header("if-none-match").is_some()));
        assert!(
            requests[3].at.duration_since(requests[0].at).unwrap() >= Duration::from_millis(600)
        );
        assert!(wakes[29].record().last_error.is_none());

        let before = web.requests().len();
        web.answer(state("done"));
        wakes.iter().for_each(|it| drop(it.wait_for_evidence()));
        assert!(web.requests().len() <= before + 2);
    });
}

#[test]
fn a_server_is_left_alone_for_as_long_as_it_asks_and_longer_with_each_failure() {
    Lab::test(|lab| {
        let (web, _daemon) = (Web::start(Answer::status(503)), daemon(lab));
        define_job(lab, "job", &web, "");
        let wake = arm(lab, "http-json completed");
        wait_until("five requests", || web.requests().len() >= 5);
        let gap = |later: usize| {
            web.requests()[later].at.duration_since(web.requests()[later - 1].at).unwrap()
        };
        assert!(gap(4) >= Duration::from_millis(400), "{:?}", gap(4));

        // The date is by the server's clock, which is not ours.
        let date = |seconds| {
            httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
        };
        for answer in [
            Answer::status(429).with("retry-after", 2),
            Answer::status(503).with("date", date(100)).with("retry-after", date(102)),
        ] {
            web.answer(state("running"));
            wake.wait_until("readable", |it| it.last_error.is_none());
            web.answer(answer);
            wake.wait_until("put off", |it| {
                it.last_error.as_ref().is_some_and(|it| it.contains("the next try is at"))
            });
            let refused = web.requests().len();
            web.next_requests(1);
            assert!(gap(refused) >= Duration::from_millis(1990), "{:?}", gap(refused));
        }
    });
}

#[test]
fn a_slow_source_delays_no_other_wake_and_no_deadline() {
    Lab::test(|lab| {
        let (slow, quick) = (Web::start(Answer::Stall), Web::start(state("running")));
        define_job(lab, "slow", &slow, "--request-timeout 60");
        define_job(lab, "quick", &quick, "");
        let stalled = arm(lab, "http-json completed --source slow");
        let _daemon = daemon(lab);
        wait_until("the request to hang", || !slow.requests().is_empty());

        let late = arm(lab, "http-json completed --source quick --ttl 100ms");
        assert_has(&late.wait_for_match(), "Deadline passed");
        let both = arm(
            lab,
            "all --when 'http-json completed --source quick' --when 'filesystem created done'",
        );
        quick.answer(state("done"));
        lab.sh("touch done");
        assert_has(&both.wait_for_match(), "Condition met: ");
        assert_eq!((stalled.record().status, slow.requests().len()), (Status::Pending, 1));
    });
}

#[test]
fn tls_trusts_the_systems_store_and_checks_the_name() {
    Lab::test(|lab| {
        let web = Web::start_with(Some(lab.certify("jobs.example")), state("done"));
        lab.resolve_all_to_loopback();
        for host in ["jobs", "other"] {
            lab.sh(&format!("codex-wake http-json source configure --source {host} --url https://{host}.example:{}/ --state-pointer /status --terminal-value done", web.port));
        }
        assert_has(&refused(lab, "codex-wake http-json source check jobs"), "UnknownIssuer");
        let (_daemon, other) = (daemon(lab), arm(lab, "http-json completed --source other"));
        let says =
            |words| other.wait_until(words, |it| it.last_error.iter().any(|it| it.contains(words)));
        says("UnknownIssuer");
        lab.trust_own_ca();
        says("not valid for name");
        assert_has(&refused(lab, "codex-wake http-json source check other"), "not valid for name");
        assert!(web.requests().is_empty());

        let proxy = Web::start(Answer::Stall);
        let check = format!(
            "HTTPS_PROXY={0} ALL_PROXY={0} codex-wake http-json source check jobs",
            proxy.url("")
        );
        assert_has(&lab.sh(&check), "terminal=True");
        assert_eq!(
            arm(lab, "http-json completed --source jobs").wait_for_evidence()["job"]["state"],
            "done"
        );
        assert_eq!(web.requests()[0].header("host"), Some(&*format!("jobs.example:{}", web.port)));
        assert!(proxy.requests().is_empty());
    });
}

#[test]
fn a_wake_follows_its_source_when_that_is_disabled_changed_or_lost() {
    Lab::test(|lab| {
        let (old, new, _daemon) =
            (Web::start(state("running")), Web::start(state("done")), daemon(lab));
        define_job(lab, "job", &old, "");
        let (wake, either) = (
            arm(lab, "http-json completed"),
            arm(lab, "any --when 'http-json completed' --when 'file done'"),
        );
        let says = |words: &str| {
            wake.wait_until(words, |it| it.last_error.as_ref().is_some_and(|it| it.contains(words)))
        };

        lab.sh("codex-wake http-json source configure --source job --disabled; touch done");
        says("source job is disabled");
        assert_has(&either.wait_for_match(), "done exists");
        assert_has(
            &refused(lab, "CODEX_THREAD_ID=t codex-wake http-json completed --source job"),
            "--source job --enabled",
        );
        let readiness = json(lab, "codex-wake product-readiness --json");
        assert_eq!(readiness["checks"]["signals"]["status"], "blocked", "{readiness:#}");

        lab.sh("for file in ~/.config/codex-wake/sources.d/*; do echo '{' > $file; done");
        says("source job is not defined");
        assert_has(&lab.codex_wake(&["doctor"]).run().stderr, "configure that source again");
        define_job(lab, "job", &new, "");
        wake.wait_for_evidence();
    });
}

#[test]
fn it_fires_once_across_kills_and_in_a_single_pass() {
    Lab::test(|lab| {
        let (web, daemon) = (Web::start(state("running")), daemon(lab));
        define_job(lab, "job", &web, "");
        for victim in [Role::Http, Role::Broker] {
            web.answer(state("running"));
            let wake = arm(lab, "http-json completed");
            daemon.kill_after(victim, || web.answer(state("done")));
            wake.wait_for_evidence();
            daemon.kill_after(Role::Broker, || ());
            arm(lab, "http-json completed").wait_for_evidence();
            wake.wait_for_match();
        }
        daemon.stop();
        let wake = arm(lab, "http-json completed --ttl 1ms");
        assert_has(&lab.sh("codex-waked --once --no-dispatch"), "fired=1");
        assert_has(&wake.wait_for_match(), "Condition met");
    });
}

#[test]
fn the_largest_and_deepest_documents_are_read_under_a_cap() {
    Lab::test(|lab| {
        let web = Web::start(Answer::Stall);
        define_job(lab, "job", &web, "--max-response-bytes 8388608");
        let wide = format!("[{}0]", "0,".repeat(4_000_000));
        for filler in [wide, "[".repeat(4_000_000) + &"]".repeat(4_000_000)] {
            web.answer(Answer::text(
                200,
                "application/json",
                &format!(r#"{{"log":{filler},"status":"done"}}"#),
            ));
            assert_has(
                &lab.sh("prlimit --as=268435456 --cpu=30 codex-wake http-json source check job"),
                "terminal=True",
            );
        }
    });
}
