//! Taking over a bus that the Python tool wrote.

use rusqlite::{Connection, params_from_iter};
use serde_json::{Value, json};
use spool::digest;

use crate::support::World;

const STATES: &str = "as helper inbox | jq -c '.messages[] | [.idempotency_key, .recipient_sequence, .state[], .claim_receipt_id]'";
const MIGRATED: &str = r#"["compacted",2,"accepted","suppressed","declined",null]
["claimed",3,"accepted","submitted","accepted","receipt_claimed_accepted"]
["on-its-way",4,"accepted","uncertain","unread",null]
["waiting",5,"accepted","pending","unread",null]
"#;

fn insert(db: &Connection, table: &str, row: Value) {
    let columns =
        Vec::from_iter((0..row.as_array().unwrap().len()).map(|it| format!("?1 ->> {it}")));
    db.execute(
        &format!("INSERT INTO {table} VALUES ({})", columns.join(",")),
        params_from_iter([row.to_string()]),
    )
    .unwrap();
}

/// Its first message has been retired.
fn python_bus() -> World {
    let world = World::with_git();
    world.require("jq", "jq");
    world.ok(r#"umask 077; mkdir -p $BUS; touch $BUS/mailbox.sqlite
        echo '{"schema_version":1,"bus_id":"local","role":"operator","secret":"operator"}' >$BUS/operator.json
        for who in asker helper; do
            new_thread $who $REPO
            echo '{"schema_version":1,"bus_id":"local","actor_id":"actor_'$who'","secret":"'$who'"}' >$TOP/$who.json
        done"#);
    let (db, root) = (
        Connection::open(world.bus().join("mailbox.sqlite")).unwrap(),
        world.top().join("src/repo"),
    );
    db.pragma_update(None, "journal_mode", "WAL").unwrap();
    db.execute_batch(concat!("BEGIN;", include_str!("../fixtures/python_bus.sql"))).unwrap();
    let meta = json!({
        "schema_version": 1, "mailbox_schema": 2, "bus_id": "local", "canonical_root": world.bus(),
        "operator_digest": digest("operator"), "allow_cross_root": false, "paused": false,
    });
    meta.as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| insert(&db, "meta", json!([key, value.to_string()])));
    insert(&db, "enrollments", json!([root, 1, 1, 1]));
    let namespace =
        format!("codex:{}", digest(json!([world.top().join("home/.codex"), "openai"]).to_string()));
    let [asker, helper] = ["asker", "helper"].map(|who| {
        insert(
            &db,
            "actors",
            json!([format!("actor_{who}"), namespace, who, root, digest(who), 1, 0]),
        );
        json!([namespace, who]).to_string()
    });
    insert(&db, "mail_retired_keys", json!([digest(json!([asker, "retired"]).to_string()), 1.0]));
    insert(&db, "mail_sequences", json!([helper, 6]));

    let now = world.began.since_epoch().as_secs_f64();
    let mail = [
        ("compacted", "suppressed", "declined"),
        ("claimed", "submitted", "accepted"),
        ("on-its-way", "dispatching", "unread"),
        ("waiting", "deferred", "unread"),
    ];
    for ((key, notification, state), seq) in mail.into_iter().zip(2..) {
        let (id, body) = (format!("msg_{key}"), format!("Confidential: {key}\n"));
        let party = |who| json!({"namespace": namespace, "thread_id": who, "root": root});
        let envelope = json!({
            "schema_version": 1, "bus_id": "local", "message_id": id, "conversation_id": format!("conversation_{key}"),
            "sender": party("asker"), "recipient": party("helper"), "kind": "request", "subject": null,
            "body_digest": digest(&body), "created_at": now, "expires_at": now + 86_400.0, "idempotency_key": key,
            "in_reply_to": null, "correlation": null, "lineage": [], "hop_count": 0, "delivery": "notify",
            "selector_observation": {"selector": "helper", "identity": "helper"},
        });
        let intent = json!({
            "acknowledgement": null, "body_digest": digest(&body), "correlation": null, "delivery": "notify",
            "in_reply_to": null, "kind": "request", "recipient": helper, "subject": null, "ttl": 86_400.0,
        });
        insert(&db, "mail_identities", json!([id]));
        let row = json!([
            seq,
            id,
            asker,
            helper,
            key,
            digest(intent.to_string()),
            now,
            now + 86_400.0,
            envelope.to_string(),
            null
        ]);
        insert(&db, if key == "compacted" { "mail_tombstones" } else { "mail_envelopes" }, row);
        if key != "compacted" {
            insert(&db, "mail_bodies", json!([id, body]));
        }
        let generation = (state == "accepted").then_some(1);
        insert(
            &db,
            "mail_state",
            json!([id, seq, "accepted", notification, state, null, null, generation, null, null]),
        );
        for kind in ["admitted"].into_iter().chain(Some(state).filter(|it| *it != "unread")) {
            let (receipt, details) =
                (format!("receipt_{key}_{kind}"), r#"{"evidence":null,"generation":1}"#);
            insert(
                &db,
                "events",
                json!([
                    receipt,
                    "2030-01-01T00:00:00.5+00:00",
                    asker,
                    format!("message_{kind}"),
                    "{}"
                ]),
            );
            insert(&db, "mail_receipts", json!([null, receipt, id, kind, asker, now, details]));
        }
    }
    db.execute_batch("COMMIT").unwrap();
    world
}

#[test]
fn it_is_refused_untouched_until_migrated_and_then_all_stays_valid() {
    let world = python_bus();
    let before = world.contents("$BUS");
    for script in
        ["ask new", "as helper inbox", "a2a status", "a2a backup --snapshot $TOP/snapshot"]
    {
        assert_eq!(world.fault(script), "unsupported_mailbox_schema");
    }
    assert_eq!(world.fault("codex-wake a2a configure"), "already_configured");
    assert_eq!(world.contents("$BUS ! -name .lifecycle.lock"), before);
    assert_eq!(world.fault("KEY=$TOP/asker.json a2a migrate"), "authorization_denied");

    let copy = Connection::open(world.json("a2a migrate")["snapshot"].as_str().unwrap()).unwrap();
    assert_eq!(copy.query_row("SELECT count(*) FROM mail_metadata", [], |row| row.get(0)), Ok(4));
    assert_eq!(world.json("a2a migrate")["receipt_id"], "already_current");
    assert_eq!(world.ok(STATES), MIGRATED);
    assert_eq!(world.json("ask waiting")["receipt_id"], "receipt_waiting_admitted");
    assert_eq!(world.fault("ask waiting --subject other"), "idempotency_conflict");
    assert_eq!(world.fault("ask retired"), "idempotency_horizon");
    assert_eq!(world.json("as helper read msg_claimed")["body"], "Confidential: claimed\n");
    world.ok("answer msg_claimed --outcome completed");
    assert_eq!(world.json("ask new")["message"]["recipient_sequence"], 6);
    assert_eq!(world.ok("as helper inbox --cursor 5 | jq -r .messages[].idempotency_key"), "new\n");
}

#[test]
fn a_migration_that_is_cut_short_can_be_run_again() {
    let world = python_bus();
    let check = |has_succeeded: bool| {
        let looked = world.run("as helper inbox");
        assert!(
            looked.code == 0 || !has_succeeded && looked.stdout.contains("a2a migrate"),
            "{looked:?}"
        );
        assert_eq!(world.ok(&format!("a2a migrate >/dev/null; {STATES}")), MIGRATED);
    };
    world.kill_at_each_step("a2a migrate", check);
    world.fill_the_disk_under("a2a migrate", check);
}

#[test]
fn a_bus_under_a_recovery_hold_stays_held_and_can_be_released() {
    let (world, hash) = (python_bus(), "a".repeat(64));
    let db = Connection::open(world.bus().join("mailbox.sqlite")).unwrap();
    insert(&db, "meta", json!(["recovery_hold", "true"]));
    insert(&db, "meta", json!(["recovery_epoch", "\"recovery_1\""]));
    drop(db);
    world.ok(&format!(
        r#"umask 077; mkdir $BUS/recovery_1; echo '{{"snapshot_sha256": "{hash}"}}' >$BUS/recovery_1/receipt.json; a2a migrate"#
    ));
    assert_eq!(world.fault("ask new"), "recovery_hold");
    let reviewed = format!("--recovery-epoch recovery_1 --expected-database-sha256 {hash}");
    let dispose = format!(
        "a2a dispose-recovery {reviewed} --accept-missing-state-unknown --idempotency-key k --reason r"
    );
    world.ok(&format!(
        "a2a release-recovery {reviewed} --disposition-receipt {}; ask new",
        world.json(&dispose)["receipt_id"]
    ));
    assert_eq!(world.fault("as helper ack msg_waiting --outcome accepted"), "recovery_legacy_held");
    assert_eq!(world.json("a2a doctor")["mailbox"]["capacity_records"], 1);
}
