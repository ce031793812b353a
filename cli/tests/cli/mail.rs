use std::collections::BTreeSet;

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{World, assert_has, wait_until};

#[test]
fn a_request_is_read_claimed_and_answered() {
    let world = World::with_bus();
    let id = world.sent("ask first --subject Review --correlation job-7");
    assert_snapshot!(world.transcript(&format!(
        "as helper read {id} | jq .
         as helper ack {id} --outcome completed
         as helper ack {id} --outcome accepted | jq -c 'del(.message)'
         as helper ack {id} --outcome accepted | jq -c 'del(.message)'
         as helper ack {id} --outcome accepted --evidence other
         as asker cancel {id}
         answer {id} --outcome completed | jq -c '.acknowledgement, .message.correlation'
         as asker wait {id} --for reply | jq -c '.event, .replies[0].kind'
         as asker wait {id} --for completed | jq -c .receipt.kind
         as asker wait {id} --for failed --timeout 10ms | jq -c .error
         as asker outbox --state completed | jq -c '.messages[].state'
         as asker reconcile {id} | jq .reconciliation
         ask first
         ask second --ttl 8d
         as asker send --to thread:asker --body-file /etc/passwd --idempotency-key self
         as asker send --to thread:helper --body-file /dev/null --idempotency-key empty
         UNDER='prlimit --as=1073741824 --cpu=20' as asker send --to thread:helper --body-file /dev/zero --idempotency-key endless
         as asker send --to thread:helper --body-file /dev/null
         as asker show msg_0
         a2a doctor | jq 'del(.mailbox.store_bytes)'"
    )));
}

#[test]
fn a_capability_works_only_for_its_own_bus_thread_namespace_and_root() {
    let world = World::with_bus();
    let id = world.sent("ask first");
    world.ok("mkdir $TOP/other; enroll stranger $TOP/other; enroll third $REPO");
    let rollout = "$HOME/.codex/sessions/2030/01/01/rollout-0-helper.jsonl";
    for script in [
        "CODEX_THREAD_ID=asker codex-wake messages --capability $TOP/helper.json inbox",
        "CODEX_THREAD_ID=helper codex-wake messages --capability $BUS/operator.json inbox",
        "CODEX_THREAD_ID=helper codex-wake messages inbox",
        "codex-wake a2a configure --bus-root $TOP/second >/dev/null; as helper inbox --bus-root $TOP/second",
        "cp -a $HOME/.codex $TOP/codex; CODEX_HOME=$TOP/codex as helper inbox",
        "cd $TOP/other; as helper inbox",
        &format!("as third show {id}"),
        "KEY=$TOP/helper.json a2a status",
        &format!("sed -i s,$REPO,$TOP/other, {rollout}; as helper inbox"),
    ] {
        assert_eq!(world.fault(script), "authorization_denied", "{script}");
    }
    let abroad = "as asker send --to thread:stranger --body-file /etc/passwd --idempotency-key k";
    assert_eq!(world.fault(abroad), "cross_root_denied");

    let actor = "$(jq -r .actor_id $TOP/asker.json)";
    let renewed = world.json(&format!("a2a rotate {actor}"))["actor_capability_file"].take();
    assert_eq!(world.fault("as asker outbox"), "authorization_denied");
    world.ok(&format!("cp {renewed} $TOP/asker.json; as asker outbox; a2a revoke {actor}"));
    assert_eq!(world.fault("as asker outbox"), "authorization_denied");
}

#[test]
fn only_a_read_prints_a_body_and_nothing_prints_a_secret() {
    let world = World::with_bus();
    world.ok("a2a enroll . --notify; a2a delegate-receipts --thread asker");
    let daemon = world.daemon_by("codex-waked");
    let id = world.sent("ask first --wake-on-reply");
    wait_until("its notice is a wake", || world.ok("codex-wake list").lines().count() == 3);
    let looks = world.run(&format!(
        "set +e; answer {id}; as helper inbox; as asker outbox; as asker show {id}; as asker watch --duration 1ms
         as asker wait {id} --for reply; ask first --subject other; a2a status; a2a doctor; a2a tick --projection-root $TOP/jobs
         codex-wake messages show {id} --as-operator --operator-capability $BUS/operator.json
         codex-wake list --json; codex-wake doctor --json; codex-wake support export --output $TOP/export.json
         find .codex $HOME/.config $TOP/jobs $TOP/export.json -type f -exec cat {{}} +"
    ));
    let all = looks.stdout + &looks.stderr + &daemon.log();
    assert_has(&all, "a2a.notification");
    let secrets = world.ok("jq -r .secret $BUS/operator.json $BUS/capabilities/*");
    for hidden in secrets.lines().chain(["Confidential"]) {
        assert!(!all.contains(hidden), "{hidden} is in:\n{all}");
    }
    let inspected = format!(
        "codex-wake messages read {id} --as-operator --operator-capability $BUS/operator.json"
    );
    assert_eq!(world.json(&inspected)["body"], "Confidential: first\n");
    assert_eq!(
        world.json(&format!("as asker read {id}"))["message"]["state"]["recipient"],
        "unread"
    );
}

#[test]
fn thirty_two_writers_at_once_get_no_busy_error_and_make_no_loss_and_no_duplicate() {
    let world = World::with_bus();
    let contested = world.sent("ask contested");
    let output = world.ok(&format!(
        "for writer in $(seq 32); do
             (ask shared; as helper ack {contested} --outcome accepted; ask a$writer; ask b$writer) >$TOP/out.$writer &
         done
         wait; cat $TOP/out.*"
    ));
    let results = Vec::from_iter(output.lines().map(|it| it.parse::<Value>().unwrap()));
    let count = |key: &str| results.iter().filter(|it| it[key] == true).count();
    assert_eq!(
        [count("success"), count("claimed"), count("deduplicated")],
        [128, 1, 62],
        "{output}"
    );

    let inbox = world.json("as helper inbox")["messages"].take();
    let of =
        |key: &str| Vec::from_iter(inbox.as_array().unwrap().iter().map(|it| it[key].to_string()));
    assert_eq!(of("recipient_sequence"), Vec::from_iter((1..=66).map(|it| it.to_string())));
    assert_eq!(BTreeSet::from_iter(of("idempotency_key")).len(), 66);
}

#[test]
fn a_reply_that_is_killed_or_has_no_room_commits_with_its_outcome_or_not_at_all() {
    let world = World::with_bus();
    let id = world.sent("ask first");
    let reply = format!("answer {id} --outcome declined");
    let check = |has_succeeded: bool| {
        let state = format!(
            "as helper show {id} | jq -c .message.state.recipient; as asker inbox | jq '.messages | length'"
        );
        let is_committed = match &*world.ok(&state) {
            "\"declined\"\n1\n" => true,
            "\"unread\"\n0\n" if !has_succeeded => false,
            other => panic!("{other}"),
        };
        let again = world.json(&reply);
        assert_eq!(
            (&again["deduplicated"], &again["message"]["recipient_sequence"]),
            (&json!(is_committed), &json!(1))
        );
    };
    world.kill_at_each_step(&reply, check);
    world.fill_the_disk_under(&reply, check);
}

#[test]
fn watch_hears_of_each_change_and_looks_only_then() {
    let world = World::with_bus();
    let id = world.sent("ask first");
    let mut watch = world.spawn(&format!(
        "CODEX_THREAD_ID=asker exec codex-wake messages --capability $TOP/asker.json watch {id} >watched"
    ));
    let lines = |count| {
        wait_until("it reports", || world.run("cat watched").stdout.lines().count() == count)
    };
    lines(1);
    world.ok(&format!("as helper read {id}"));
    lines(2);
    watch.signal(nix::sys::signal::Signal::SIGINT);
    assert!(watch.reap().success());
    assert_eq!(
        world.ok("jq -c '[.event, .observation.message.state.recipient, .observations, .interrupted]' watched"),
        "[\"initial\",\"unread\",null,null]\n[\"changed\",\"received\",null,null]\n[\"summary\",null,2,true]\n"
    );
}

#[test]
fn a_bus_that_is_not_as_it_must_be_is_refused_untouched() {
    let world = World::with_bus();
    world.ok("ask first; cp -a $HOME $TOP/saved");
    for (change, code) in [
        ("chmod 755 $BUS", "ownership_mismatch"),
        ("chmod 644 $BUS/mailbox.sqlite", "ownership_mismatch"),
        ("chmod 640 $BUS/mailbox.sqlite-wal", "ownership_mismatch"),
        ("mv $BUS/mailbox.sqlite $BUS/real; ln -s real $BUS/mailbox.sqlite", "ownership_mismatch"),
        ("mv $BUS $HOME/real; ln -s $HOME/real $BUS", "ownership_mismatch"),
        (
            "printf junk | dd of=$BUS/mailbox.sqlite conv=notrunc; : >$BUS/mailbox.sqlite-wal",
            "store_unavailable",
        ),
    ] {
        world.ok(&format!("rm -r $HOME; cp -a $TOP/saved $HOME; {change}"));
        let before = world.contents("$HOME ! -name '*-shm'");
        assert_eq!([world.fault("ask second"), world.fault("a2a pause")], [code; 2], "{change}");
        assert_eq!(world.contents("$HOME ! -name '*-shm'"), before, "{change}");
    }
    world.ok("rm -r $HOME; mv $TOP/saved $HOME; cp -a $BUS $TOP/copy");
    assert_eq!(world.fault("a2a pause --bus-root $TOP/copy"), "bus_identity_mismatch");
    rusqlite::Connection::open(world.bus().join("mailbox.sqlite"))
        .unwrap()
        .pragma_update(None, "user_version", 101)
        .unwrap();
    assert_eq!([world.fault("ask second"), world.fault("a2a migrate")], ["unsupported_schema"; 2]);
}

#[test]
fn where_the_bus_is_read_only_the_command_names_the_tools() {
    let world = World::with_bus();
    world.ok("ask first; mount --bind -o ro $HOME $HOME");
    assert_has(&world.run("ask second").stdout, "send_mail");
    assert_eq!(world.json("as helper inbox")["messages"][0]["idempotency_key"], "first");
}

#[test]
fn a_body_is_kept_byte_for_byte() {
    let world = World::with_bus();
    let body = "\u{feff}line\r\n\u{1b}[201~\0'; DROP TABLE messages; --\u{2028}é";
    world.write("body", body);
    let id = world.sent("as asker send --to thread:helper --body-file body --idempotency-key k");
    let printed = world.ok(&format!("as helper read {id}"));
    assert!(printed.trim_end().chars().all(|it| !it.is_control()));
    assert_eq!(printed.parse::<Value>().unwrap()["body"], body);
    world.write("body", b"caf\xe9");
    assert_has(
        &world.run("as asker send --to thread:helper --body-file body --idempotency-key l").stdout,
        "not UTF-8",
    );
}

#[test]
fn doctor_names_what_keeps_notices_from_going_out_and_undo_keeps_the_bus() {
    let world = World::with_bus();
    world.ok("a2a enroll . --notify; a2a pause");
    let report = world.ok("codex-wake doctor 2>&1");
    assert_has(&report, "it is paused, so no notice goes out; run `codex-wake a2a resume");
    assert_has(&report, "gets no notices");
    world.ok("person codex-wake setup; a2a resume");
    assert_has(&world.ok("codex-wake product-readiness"), "mail_status=ready");
    let undone = world.run("person codex-wake setup --undo");
    assert_has(&(undone.stdout + &undone.stderr), "a2a/local");
    world.ok("ask first");
}
