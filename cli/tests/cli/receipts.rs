//! Wakes that wait for a receipt.

use crate::support::{Daemon, World, assert_has, wait_until};

const FAR: &str = "--expires-at 2099-01-01T00:00:00Z";

fn delegated() -> (World, Daemon) {
    let world = World::with_bus();
    world.ok("a2a enroll . --notify; a2a delegate-receipts --thread asker");
    let daemon = world.daemon_by("codex-waked");
    (world, daemon)
}

/// Returns the message and its wake.
fn ask_and_arm(world: &World, key: &str) -> (String, String) {
    let sent = world.json(&format!("ask {key} --delivery inbox --wake-on-reply 'go on'"));
    let text = |it: &serde_json::Value| it.as_str().unwrap().to_owned();
    (text(&sent["message"]["message_id"]), text(&sent["wake"]["wake_id"]))
}

#[track_caller]
fn wait_listed(world: &World, words: &str) {
    wait_until(words, || {
        let listed = world.run("codex-wake list");
        (listed.stdout + &listed.stderr).contains(words)
    });
}

#[test]
fn a_reply_fires_its_wake_once_whichever_process_is_killed_and_gets_a_notice_only_if_that_is_cancelled()
 {
    for role in ["mailbox", "broker"] {
        let (world, daemon) = delegated();
        let (id, wake) = ask_and_arm(&world, "first");
        assert_eq!(ask_and_arm(&world, "first"), (id.clone(), wake.clone()));
        world.ok(&format!("as helper ack {id} --outcome accepted"));
        world.assert_waiting(&wake);
        let victim = daemon.role(role);
        victim.freeze();
        let reply = world.sent(&format!("answer {id}"));
        victim.kill();
        world.wait_fired(&wake);
        assert_eq!(world.show(&wake)["findings"][0]["evidence"]["receipt"]["message_id"], reply);
        world.settle();
        assert!(!world.ok("codex-wake list --json").contains("mail_notice"));

        world.ok(&format!("codex-wake cancel {wake}"));
        wait_until("a notice stands in", || {
            world.ok("codex-wake list --json").contains(&format!("A2A_NOTIFICATION={reply}"))
        });
    }
}

#[test]
fn a_receipt_from_before_the_arming_counts() {
    let (world, _daemon) = delegated();
    let id = world.sent("ask first --delivery inbox");
    world.ok(&format!("as helper ack {id} --outcome declined"));
    let grant = world.json(&format!("a2a grant-receipt {id} --thread asker"));
    let named = format!(
        "--receipt-authority {} --source-instance {}",
        grant["receipt_authority"], grant["source_instance"]
    );
    let arm = |condition: &str| {
        format!(
            "a2a arm-receipt {named} {FAR} --prompt go --idempotency-key {condition} --condition {condition}"
        )
    };
    let [declined, completed] = ["declined", "completed"]
        .map(|it| world.json(&arm(it))["wake_id"].as_str().unwrap().to_owned());
    world.wait_fired(&declined);
    world.assert_waiting(&completed);
    assert_eq!(
        world.fault(&arm("completed").replace("--condition completed", "")),
        "IDEMPOTENCY_CONFLICT"
    );
    assert_eq!(
        world.json(&format!("a2a ack-projections {named}"))["projection"]["acknowledged"],
        2
    );
}

#[test]
fn a_waiting_wake_is_fenced_once_its_grant_or_its_actor_is_gone() {
    for (deed, words) in [
        ("a2a rotate $(jq -r .actor_id $TOP/asker.json)", "rotated or revoked"),
        ("rm $BUS/authority/*", "there is no"),
        (
            "file=$(ls $BUS/authority/*); cp $file new; jq '.senders = []' $file >new; mv new $file",
            "no grant covers it",
        ),
        (
            "person codex-wake grants revoke $(codex-wake grants list | grep -i receipts | cut -f1)",
            "delegate-receipts",
        ),
    ] {
        let (world, daemon) = delegated();
        let (id, wake) = ask_and_arm(&world, "first");
        daemon.role("mailbox");
        world.ok(deed);
        wait_listed(&world, words);
        world.ok(&format!("answer {id} --delivery inbox"));
        world.assert_waiting(&wake);

        world.ok("a2a delegate-receipts --thread asker");
        world.wait_fired(&wake);
    }
}

#[test]
fn arming_needs_the_delegation_and_a_daemon_and_sends_nothing_without_them() {
    let world = World::with_bus();
    assert_eq!(world.fault("ask first --wake-on-reply"), "receipt_authority_unavailable");
    world.ok("a2a enroll . --notify; a2a delegate-receipts --thread asker");
    assert_eq!(world.fault("ask first --wake-on-reply"), "READER_CAPABILITY_UNAVAILABLE");
    assert_eq!(world.json("as helper inbox")["messages"], serde_json::json!([]));

    let (_daemon, id) = (world.daemon_by("codex-waked"), world.sent("ask first --delivery inbox"));
    let arm = format!("arm-reply {id} --idempotency-key k {FAR}");
    assert_eq!(world.fault(&format!("as helper {arm}")), "authorization_denied");
    let wake = world.json(&format!("as asker {arm}"))["wake_id"].take();
    world.ok(&format!("answer {id}"));
    world.wait_fired(wake.as_str().unwrap());
}

#[test]
fn a_sender_is_woken_at_the_expiry_of_a_message_that_gets_no_reply() {
    let (world, _daemon) = delegated();
    let wake =
        world.json("ask first --delivery inbox --ttl 300ms --wake-on-reply")["wake"]["wake_id"]
            .take();
    assert_has(&world.wait_fired(wake.as_str().unwrap()), "eadline");
}

#[test]
fn a_record_written_by_hand_learns_nothing_of_another_threads_mail() {
    let (world, daemon) = delegated();
    let (id, wake) = ask_and_arm(&world, "first");
    daemon.stop();
    world.edit(&wake, |record| record["target"]["thread_id"] = "helper".into());
    world.ok(&format!("answer {id} --delivery inbox"));
    let _daemon = world.daemon_by("codex-waked");
    wait_listed(&world, "no grant covers it");
    world.assert_waiting(&wake);
}

#[test]
fn a_sender_is_woken_when_its_message_ends_with_no_reply_but_not_while_the_bus_is_paused() {
    let (world, _daemon) = delegated();
    let (id, wake) = ask_and_arm(&world, "first");
    world.ok(&format!("a2a pause; as helper ack {id} --outcome declined"));
    wait_listed(&world, "its bus is paused");
    world.ok("a2a resume");
    assert_has(&world.wait_fired(&wake), "is declined");
}

#[test]
fn what_a_sandbox_could_write_is_not_granted() {
    let world = World::with_bus();
    world.ok("a2a enroll . --notify; codex-wake a2a configure --bus-root /tmp/bus");
    for script in [
        "a2a delegate-receipts --thread asker --sender-receipt-authority $REPO/private/senders.json",
        "BUS=/tmp/bus; a2a enroll . --notify --bus-root $BUS",
    ] {
        assert_has(&world.run(script).stdout, "an agent could replace");
    }
    world.ok("a2a enroll . --wake-root $REPO/other/.codex/wake");
    assert_eq!(world.ok("codex-wake grants list | grep -c mail"), "1\n");
}

#[test]
fn revoking_an_actor_makes_room_among_the_delegations() {
    let world = World::with_bus();
    world.ok("a2a enroll . --notify
              for it in $(seq 100); do new_thread t$it $REPO; a2a enroll . --thread thread:t$it --delegate-receipts; done");
    assert_eq!(world.fault("a2a delegate-receipts --thread asker"), "capacity");

    world.ok("a2a revoke $(jq -r .senders[7].actor.actor_id $BUS/authority/*); a2a delegate-receipts --thread asker");

    assert_eq!(
        world.ok(
            "jq -c '.senders | map(.actor.thread_id) | [length, .[7], .[99]]' $BUS/authority/*"
        ),
        "[100,\"t9\",\"asker\"]\n"
    );
}

#[test]
fn a_sandbox_cannot_arm_a_notice() {
    let world = World::with_bus();
    let id = world.armed_by("sandboxed codex-wake after 1h -- go");
    world.ok(r#"file=$(ls .codex-wake/*.json)
        jq "(.. | .predicate? // empty) |= {type: \"mail_notice\", bus_root: \"$BUS\"}" $file >new; mv new $file"#);
    let _daemon = world.daemon();
    wait_listed(&world, "only the daemon makes a notice");
    assert!(!world.record_path("pending", &id).exists());
}

#[test]
fn a_full_disk_keeps_no_worker_busy_and_loses_no_notice() {
    let world = World::with_bus();
    world.ok("a2a enroll . --notify; ask first; cp -a $BUS $TOP/saved; mount -t tmpfs -o size=1m,mode=700 none $BUS
              cp -a $TOP/saved/. $BUS; cat /dev/zero >$BUS/filler || :");
    let daemon = world.daemon_by("codex-waked");
    daemon.wait_logged("no notices for now");
    let notifier = daemon.role("notifier");
    wait_until("it sleeps", || notifier.status("State").starts_with('S'));
    world.ok("rm $BUS/filler");
    wait_until("its notice", || world.ok("codex-wake list --json").contains("mail_notice"));
}
