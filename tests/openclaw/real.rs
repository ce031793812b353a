use codex_wake_tests::{
    Daemon, GATEWAY_TOKEN, Lab, Openclaw, Phase, Record, Role, Status, Wake, wait_until,
};
use serde_json::json;

use crate::{SESSION, arm, assert_has, plugin, run, wait_for_words};

#[test]
fn against_the_real_gateway() {
    Lab::test(|lab| {
        let (mut gateway, daemon) = (Openclaw::install(lab), lab.daemon());
        let early = arm(lab, "");
        assert_eq!(wait_for_words(&early, "is down").attempts, 0);
        early.cancel().success();
        gateway.start();
        gateway.drain(SESSION);

        plugin::install_and_wake(lab, &gateway);
        an_unknown_session_is_not_created(lab, &gateway);
        a_wrong_token_waits_for_the_right_one(lab, &gateway);
        a_busy_session_gets_each_wake_once(lab, &gateway, &daemon);
        runs_that_fail(lab, &gateway);
        plugin::update_and_roll_back(lab, &gateway);
        the_gateway_is_killed_with_our_turn_queued(lab, &mut gateway);

        wait_until("the dispatcher to end", || {
            daemon.processes().iter().all(|it| it.comm != "cw-openclaw")
        });
        daemon.wait_until_quiet();
        lab.sh(&format!(
            "codex-wake support export --output $LAB/tmp/export.json
            ! grep -r {GATEWAY_TOKEN} .codex ~/.local/state $LAB/codex-waked.log $LAB/tmp/export.json"
        ));
    });
}

#[track_caller]
pub fn assert_arrives_once(wake: &Wake, gateway: &Openclaw) -> Record {
    let record = wake.wait_until("over", |it| it.outcome().is_some());
    assert_eq!((record.status, record.outcome()), (Status::Submitted, Some("completed")));
    gateway.drain(SESSION);
    assert_eq!(gateway.chat.turns(&format!("WAKE_TRIGGER_ID={}", wake.id)), 1);
    record
}

fn an_unknown_session_is_not_created(lab: &Lab, gateway: &Openclaw) {
    let key = "agent:main:slack:channel:c2";
    let armed = run(lab, &format!("codex-wake openclaw after 1ms --session-key {key} -- go"));
    assert_has(&armed.stderr, "no such session");
    let record = wait_for_words(&lab.wake(&armed.stdout), "no such session");
    assert_eq!(record.status, Status::Failed);
    assert_eq!(
        gateway.call("sessions.resolve", json!({"key": key, "allowMissing": true}))["ok"],
        false
    );
}

fn a_wrong_token_waits_for_the_right_one(lab: &Lab, gateway: &Openclaw) {
    let arming = format!("codex-wake openclaw when 'file {SESSION}' --session-key {SESSION} -- go");
    run(lab, "T=wrong codex-wake openclaw connect --token-env T");
    let armed = run(lab, &arming);
    assert_has(&armed.stderr, "refuses the saved token");
    let wake = lab.wake(&armed.stdout);
    lab.sh(&format!("touch {SESSION}"));
    assert_eq!(wait_for_words(&wake, "`codex-wake openclaw connect`").attempts, 0);
    assert_has(&lab.sh("codex-wake product-readiness"), "openclaw_gateway_status=blocked");
    assert_has(&lab.sh("codex-wake openclaw connect"), "server_version=2026.");
    assert_arrives_once(&wake, gateway);
}

fn a_busy_session_gets_each_wake_once(lab: &Lab, gateway: &Openclaw, daemon: &Daemon) {
    gateway.occupy(SESSION);
    let [first, cancelled, last] = [(); 3].map(|()| arm(lab, ""));
    for victim in [Role::Openclaw, Role::Broker] {
        for wake in [&first, &cancelled, &last] {
            assert_eq!(wait_for_words(wake, "its session is busy").phase(), Some(Phase::Sent));
        }
        daemon.kill_after(victim, || ());
    }
    lab.sh("cp -r ~/.config/codex-wake/grants.d $LAB/grants");
    let revoked = run(
        lab,
        r#"codex-wake grants list | grep "$PWD.*OpenClaw" | cut -f1 | xargs -n1 codex-wake grants revoke"#,
    );
    assert_has(&revoked.stderr, &format!("cancel {}", cancelled.id));
    cancelled.cancel().success();
    cancelled.wait_until("withdrawn", |it| it.phase() == Some(Phase::Withdrawn));
    lab.sh("cp -n $LAB/grants/* ~/.config/codex-wake/grants.d");
    assert_eq!(first.record().status, Status::Firing);
    gateway.chat.release();
    for wake in [&first, &last] {
        assert_eq!(assert_arrives_once(wake, gateway).attempts, 1);
    }
    assert_eq!(gateway.chat.turns(&cancelled.id), 0);
}

fn runs_that_fail(lab: &Lab, gateway: &Openclaw) {
    let before_the_model = arm(lab, "--thinking xhigh --max-attempts 1");
    assert_eq!(wait_for_words(&before_the_model, "is not supported").status, Status::Failed);

    gateway.chat.set_failing(true);
    let in_the_model = wait_for_words(&arm(lab, ""), "the woken turn failed: LLM request failed");
    assert_eq!((in_the_model.status, in_the_model.outcome()), (Status::Submitted, Some("failed")));
    gateway.chat.set_failing(false);

    let with_no_channel = arm(lab, "--deliver");
    wait_for_words(&with_no_channel, "could not be delivered to a channel");
    assert_eq!(gateway.chat.turns(&with_no_channel.id), 1);
}

fn the_gateway_is_killed_with_our_turn_queued(lab: &Lab, gateway: &mut Openclaw) {
    gateway.occupy(SESSION);
    let wake = arm(lab, "");
    wait_for_words(&wake, "its session is busy");
    gateway.kill();
    gateway.chat.release();
    wait_for_words(&wake, "is down");
    gateway.start();
    assert_eq!(assert_arrives_once(&wake, gateway).attempts, 2);
}
