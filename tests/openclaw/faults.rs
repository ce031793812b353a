use codex_wake_tests::scripted_gateway::{Agent, ScriptedGateway, entry, now};
use codex_wake_tests::{Lab, Role, Status, wait_until};
use serde_json::json;

use crate::{SESSION, arm, assert_has, run, wait_for_words};

#[test]
fn each_refusal_has_its_own_words_and_costs_no_attempt() {
    Lab::test(|lab| {
        let (gateway, _daemon) = (ScriptedGateway::start(None), lab.daemon());
        let refusal = |code: &str, details| {
            Some(json!({"code": code, "message": "\x1b[2J", "details": details}))
        };
        gateway.state().refusal = refusal("UNAVAILABLE", json!({"reason": "startup-sidecars"}));
        let wake = arm(lab, &gateway.flag());
        wait_for_words(&wake, "is starting");
        for (details, words) in [
            (
                json!({"code": "PROTOCOL_MISMATCH", "expectedProtocol": 5}),
                "speaks protocol 5, and codex-wake speaks 4",
            ),
            (json!({"code": "PAIRING_REQUIRED"}), "openclaw devices list"),
        ] {
            gateway.state().refusal = refusal("INVALID_REQUEST", details);
            assert_eq!(wait_for_words(&wake, words).attempts, 0);
        }
        gateway.state().refusal = None;
        wake.wait_until("over", |it| it.outcome() == Some("completed"));
    });
}

#[test]
fn a_frame_past_the_limit_ends_the_connection_and_loses_no_wake() {
    Lab::test(|lab| {
        let (gateway, _daemon) = (ScriptedGateway::start(None), lab.daemon());
        gateway.state().refusal =
            Some(json!({"code": "UNAVAILABLE", "message": "x".repeat(25 << 20)}));
        let wake = arm(lab, &gateway.flag());
        assert_eq!(wait_for_words(&wake, "too long").attempts, 0);
        gateway.state().refusal = None;
        wake.wait_until("over", |it| it.outcome() == Some("completed"));
    });
}

#[test]
fn an_unanswered_call_is_settled_by_the_history() {
    Lab::test(|lab| {
        let (gateway, daemon) = (ScriptedGateway::start(None), lab.daemon());
        let impatient = format!("{} --gateway-timeout-ms 100", gateway.flag());
        gateway.state().agent = Agent::Ignores;
        let record = arm(lab, &impatient).wait_until("over", |it| it.outcome().is_some());
        let keys = std::mem::take(&mut gateway.state().keys);
        assert_eq!((record.attempts, keys.len(), &keys[0]), (1, 2, &keys[1]));

        gateway.state().transcript =
            vec![json!({"timestamp": now() - 5000, "__openclaw": {"kind": "reset"}})];
        gateway.state().agent = Agent::Ignores;
        arm(lab, &impatient).wait_until("over", |it| it.outcome() == Some("completed"));
        gateway.state().keys.clear();

        let sent_silently = |afterwards: &dyn Fn()| {
            gateway.state().agent = Agent::RunsSilently;
            let wake = arm(lab, &gateway.flag());
            wait_until("the call", || gateway.state().keys.len() == 1);
            daemon.kill_after(Role::Broker, afterwards);
            let record = wake.wait_until("settled", |it| it.status != Status::Firing);
            assert_eq!(std::mem::take(&mut gateway.state().keys).len(), 1);
            record
        };
        let chatter =
            || gateway.state().transcript.extend((0..2000).map(|_| entry("later", now())));
        assert_eq!(sent_silently(&chatter).status, Status::Submitted);
        let reset = || gateway.state().transcript = vec![entry("anew", now() + 1000)];
        assert_has(&sent_silently(&reset).last_error.unwrap(), "it may have run");
    });
}

#[test]
fn a_run_that_fails_with_ok_is_a_failure() {
    Lab::test(|lab| {
        let (gateway, _daemon) = (ScriptedGateway::start(None), lab.daemon());
        gateway.state().agent = Agent::FailsWithOk;
        let record =
            wait_for_words(&arm(lab, &gateway.flag()), "the woken turn failed: as scripted");
        assert_eq!(record.outcome(), Some("failed"));
    });
}

#[test]
fn elsewhere_it_takes_tls_and_the_systems_store() {
    Lab::test(|lab| {
        let (gateway, _daemon) =
            (ScriptedGateway::start(Some(lab.certify("claw.example"))), lab.daemon());
        lab.resolve_all_to_loopback();
        let plain = run(lab, "codex-wake openclaw connect --gateway-url ws://claw.example");
        assert_has(&plain.stderr, "use wss://");
        let wake = arm(lab, &format!("--gateway-url wss://claw.example:{}", gateway.port));
        wait_for_words(&wake, "UnknownIssuer");
        lab.trust_own_ca();
        wake.wait_until("over", |it| it.outcome() == Some("completed"));
    });
}

#[test]
fn only_a_person_grants_a_gateway_and_a_sandbox_needs_more() {
    Lab::test(|lab| {
        let (gateway, _daemon) = (ScriptedGateway::start(None), lab.daemon());
        let arming = format!(
            "codex-wake openclaw after 1ms --session-key {SESSION} {} --token-env T -- go",
            gateway.flag()
        );
        let wakes = ["CODEX_THREAD_ID=t", "OPENCLAW_SHELL=exec"]
            .map(|it| lab.wake(&lab.sh(&format!("T=secret {it} {arming}"))));
        for wake in &wakes {
            wake.wait_until("held", |it| {
                it.holds.iter().any(|it| it.reason.contains("agent main"))
            });
        }
        let add = format!("codex-wake grants add {}", wakes[0].id);
        assert_has(&run(lab, &format!("OPENCLAW_SHELL=exec {add}")).stderr, "an agent may not");
        lab.sh("test ! -e ~/.config/codex-wake/secrets");
        assert_has(&run(lab, &format!("T=secret {add}")).stderr, "it saves the value of T");
        wakes.iter().for_each(|it| drop(it.wait_until("over", |it| it.outcome().is_some())));

        let sandboxed = lab.wake(&lab.sh(&format!(
            "codex sandbox -c 'sandbox_mode=\"workspace-write\"' -- env CODEX_THREAD_ID=t {arming}"
        )));
        assert_has(&sandboxed.listed(), "a sandbox could have written it");
        assert_eq!(gateway.state().keys.len(), 2);
        assert_has(&lab.sh(&format!("codex-wake grants add {}", sandboxed.id)), SESSION);
        sandboxed.wait_until("over", |it| it.outcome().is_some());

        lab.sh("codex-wake grants revoke $(codex-wake grants list | grep 'OpenClaw sessions' | cut -f1)");
        assert_eq!(lab.sh("ls ~/.config/codex-wake/secrets"), "");
    });
}

#[test]
fn the_token_is_found_however_the_config_holds_it_and_goes_to_no_other_gateway() {
    Lab::test(|lab| {
        let (own, other) = (ScriptedGateway::start(None), ScriptedGateway::start(None));
        lab.sh("mkdir ~/.openclaw; printf 'export T=\"from-a-file\"\\r\\n' > ~/.openclaw/.env");
        for (auth, token) in [
            ("token: 'plain', // a remark\r\n", "plain"),
            (r#"token: "${T}""#, "from-a-file"),
            (r#"token: "a-${T}-$${T}""#, "a-from-a-file-${T}"),
            (r#"token: {source: "env", provider: "default", id: "U"}"#, "from-the-config"),
            (r#"mode: "password", token: "unused", password: "pass word""#, "pass word"),
        ] {
            let config = format!(
                "\u{feff}{{env: {{U: 'from-the-config'}}, gateway: {{port: {}.0, auth: {{{auth}}},}}}}",
                own.port
            );
            std::fs::write(lab.home().join(".openclaw/openclaw.json"), config).unwrap();
            lab.sh(&format!(
                "codex-wake openclaw connect; codex-wake openclaw connect {}",
                other.flag()
            ));
            assert_eq!(
                (&own.state().auth, &other.state().auth),
                (&json!({"token": token}), &json!({}))
            );
        }
        lab.sh(&format!(
            "T=stale codex-wake openclaw after 1h --session-key {SESSION} --token-env T -- go"
        ));
        assert_eq!(own.state().auth, json!({"token": "pass word"}));
        lab.sh(r#"echo '{gateway: {auth: {token: {source: "file", id: "/t"}}}}' > ~/.openclaw/openclaw.json"#);
        assert_has(&run(lab, "codex-wake openclaw connect").stderr, "from the source `file`");
        lab.sh("echo '{gateway: {auth: {token: s3cret' > ~/.openclaw/openclaw.json");
        let refusal = run(lab, "codex-wake openclaw connect").stderr;
        assert!(
            refusal.contains("is not JSON5 at line") && !refusal.contains("s3cret"),
            "{refusal}"
        );
    });
}
