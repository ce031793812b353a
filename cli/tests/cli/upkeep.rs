//! Pruning, backups and recovery of a bus.

use crate::support::{World, assert_has};

const BACKUP: &str = "a2a backup --snapshot $HOME/backups/bus";
const VERIFY: &str = "a2a verify-backup --snapshot $HOME/backups/bus";
const RESTORE: &str = "a2a restore-backup --snapshot $HOME/backups/bus --apply";
const HASH: &str = "--expected-database-sha256 $(jq -r .database_sha256 $TOP/manifest.json)";
const MAIL: &str = "as helper inbox; as asker inbox";
/// Not the shared memory, which SQLite rebuilds for any reader.
const FILES: &str = "$BUS ! -name '*-shm'";

fn recover() -> String {
    format!(
        "a2a recover-backup --snapshot $HOME/backups/bus {HASH} --apply --accept-unbacked-state-hold"
    )
}

/// Paused, with three messages that expired long ago and one that is open.
fn aged_bus() -> World {
    let world = World::with_bus();
    world.ok("ask a; ask b; ask c");
    let db = rusqlite::Connection::open(world.bus().join("mailbox.sqlite")).unwrap();
    db.execute_batch("UPDATE messages SET created = created - 4e6, expires = expires - 4e6")
        .unwrap();
    drop(db);
    world.ok("ask open; a2a pause; mkdir -m 700 $HOME/backups");
    world
}

fn backed_up() -> World {
    let world = aged_bus();
    world.ok(&format!("{BACKUP}; cp $HOME/backups/bus/manifest.json $TOP"));
    world
}

/// Whether it is killed or has no room, the mail is as it was or as it should be, and a new run ends the job.
fn assert_all_or_nothing(world: &World, script: &str, state: &str) {
    let before = world.ok(state);
    let after = world.ok(&format!(
        "cp -a $HOME $TOP/before; {script} >/dev/null; {state}; rm -r $HOME; mv $TOP/before $HOME"
    ));
    let check = |has_succeeded: bool| {
        let now = world.ok(state);
        assert!(now == after || now == before && !has_succeeded, "{now}");
        assert_eq!(world.ok(&format!("{script} >/dev/null; {state}")), after);
    };
    world.kill_at_each_step(script, check);
    world.fill_the_disk_under(script, check);
}

#[test]
fn pruning_is_all_or_nothing() {
    let world = aged_bus();
    let state = "as helper inbox | jq -c '[.messages[] | [.body_retained, .compacted]]'";
    for script in ["a2a retention --apply-all", "a2a compact --apply-all"] {
        assert_all_or_nothing(&world, script, state);
    }
    world.ok("a2a compact --apply-fingerprint $(a2a compact | jq -r .compact.fingerprint)");
    assert_eq!(world.ok(state), "[[false,true],[false,true],[false,true],[true,null]]\n");
}

#[test]
fn reclaiming_space_changes_no_mail() {
    assert_all_or_nothing(&aged_bus(), "a2a reclaim-space --apply", MAIL);
}

#[test]
fn a_restore_changes_no_mail() {
    assert_all_or_nothing(&backed_up(), RESTORE, MAIL);
}

#[test]
fn a_backup_that_is_cut_short_is_whole_or_does_not_verify() {
    let world = aged_bus();
    let mail = world.ok(MAIL);
    let check = |has_succeeded: bool| {
        assert_eq!(world.ok(MAIL), mail);
        match world.run(VERIFY).code {
            0 => drop(world.ok(RESTORE)),
            _ => assert!(!has_succeeded && world.fault(VERIFY) == "backup_invalid"),
        }
    };
    world.kill_at_each_step(BACKUP, check);
    world.fill_the_disk_under(BACKUP, check);
}

#[test]
fn a_recovery_that_is_cut_short_leaves_the_store_in_place_or_can_be_finished() {
    let world = backed_up();
    world.ok("ask after-the-backup");
    let sums = "sha256sum mailbox.sqlite mailbox.sqlite-wal";
    let (mail, old_files) = (world.ok(MAIL), world.ok(&format!("cd $BUS; {sums}")));
    let check = |has_succeeded: bool| {
        let looked = world.run(MAIL);
        if looked.code == 0 {
            return assert!(looked.stdout == mail && !has_succeeded);
        }
        if looked.stdout.contains("recovery_incomplete") {
            assert!(!has_succeeded);
            world.ok(&format!("a2a reconcile-recovery {HASH} --apply"));
        }
        assert_eq!(world.fault(MAIL), "recovery_hold");
        assert_eq!(world.ok(&format!("cd $BUS/recovery_*; {sums}")), old_files);
        let status = world.json("KEY=$(jq -r .operator_capability_file $BUS/recovery_*/receipt.json) a2a recovery-status");
        assert_eq!(status["recovery"]["legacy_message_count"], 4);
    };
    world.kill_at_each_step(&recover(), check);
    world.fill_the_disk_under(&recover(), check);
}

#[test]
fn disposal_and_release_are_all_or_nothing() {
    let world = backed_up();
    let epoch = world.json(&recover())["recovery"]["recovery_epoch"].take();
    let (key, reviewed) =
        (format!("KEY=$BUS/{epoch}/operator.json"), format!("--recovery-epoch {epoch} {HASH}"));
    let state = format!("{key} a2a recovery-status | jq -c '.recovery | [.hold, .disposition]'");
    let dispose = format!(
        "{key} a2a dispose-recovery {reviewed} --accept-missing-state-unknown --idempotency-key k --reason r"
    );
    let release = |receipt: &str| {
        format!("{key} a2a release-recovery {reviewed} --disposition-receipt {receipt}")
    };
    assert_eq!(world.fault(&release("none")), "recovery_refused");
    assert_eq!(world.fault(&format!("{key} a2a resume")), "recovery_hold");
    assert_all_or_nothing(&world, &dispose, &state);
    assert_all_or_nothing(
        &world,
        &release(&world.json(&dispose)["receipt_id"].to_string()),
        &state,
    );
}

#[test]
fn a_backup_never_overwrites_and_a_restore_never_rewinds() {
    let world = backed_up();
    let snapshot = world.contents("$HOME/backups");
    assert_eq!(world.fault(BACKUP), "backup_incomplete");
    assert_eq!(world.contents("$HOME/backups"), snapshot);

    let id = world.ok("as helper inbox | jq -r .messages[3].message_id");
    let inspect = format!(
        "codex-wake messages show --as-operator --operator-capability $BUS/operator.json {id}"
    );
    world.ok(&format!("{MAIL}; a2a doctor; {inspect}"));
    let events = |name| {
        world.json(&format!("a2a backup --snapshot $HOME/backups/{name}"))["backup"]["counts"]["events"].as_i64()
    };
    let (mail, earlier) = (world.ok(MAIL), events("earlier"));
    world.ok(RESTORE);
    assert_eq!((world.ok(MAIL), events("later")), (mail, earlier.map(|it| it + 4)));

    world.ok("ask after-the-backup");
    assert_eq!(world.fault(RESTORE), "restore_refused");
    world.ok("a2a resume");
    assert_eq!(world.fault("a2a backup --snapshot $HOME/backups/running"), "pause_required");
}

#[test]
fn a_snapshot_that_is_altered_foreign_linked_or_open_to_others_is_refused_with_nothing_changed() {
    let world = backed_up();
    world.ok("cp -a $HOME/backups $TOP/sound
              export BUS=$TOP/other; codex-wake a2a configure --bus-root $BUS; a2a backup --bus-root $BUS --snapshot $TOP/sound/foreign");
    let flip = |file, at| format!("printf '\\x41' | dd of=bus/{file} bs=1 seek={at} conv=notrunc");
    let before = world.contents(FILES);
    for (change, code) in [
        (&*flip("mailbox.sqlite", 70_000), "backup_invalid"),
        (&flip("mailbox.sqlite", 99), "backup_invalid"),
        ("sed -i 's/snapshot_[0-9a-f]\\{32\\}/&0/' bus/manifest.json", "backup_invalid"),
        ("echo >>bus/manifest.json", "backup_invalid"),
        ("touch bus/mailbox.sqlite-journal", "backup_invalid"),
        ("rm -r bus; mv foreign bus", "bus_identity_mismatch"),
        ("mv bus real; ln -s real bus", "ownership_mismatch"),
        ("mv bus/mailbox.sqlite .; ln -s ../mailbox.sqlite bus", "ownership_mismatch"),
        ("chmod 644 bus/mailbox.sqlite", "ownership_mismatch"),
        ("chmod 755 bus", "ownership_mismatch"),
    ] {
        world.ok(&format!(
            "rm -r $HOME/backups; cp -a $TOP/sound $HOME/backups; cd $HOME/backups; {change}"
        ));
        assert_eq!([VERIFY, RESTORE, &recover()].map(|it| world.fault(it)), [code; 3], "{change}");
        assert_eq!(world.contents(FILES), before, "{change}");
    }
}

#[test]
fn an_operator_whom_a_recovery_has_replaced_can_do_nothing() {
    let world = backed_up();
    let key = world.json(&recover())["recovery"]["operator_capability_file"].take();
    let before = world.contents(FILES);
    for script in [VERIFY, RESTORE, &recover(), "a2a resume", &format!("KEY={key} {}", recover())] {
        assert_eq!(world.fault(script), "authorization_denied", "{script}");
    }
    assert_eq!(world.contents(FILES), before);
    world.ok("cp $BUS/recovery_*/mailbox.sqlite* $BUS");
    assert_eq!([world.fault("a2a resume"), world.fault("ask again")], ["authorization_denied"; 2]);
}

#[test]
fn the_manual_leads_from_a_damaged_bus_to_a_working_one_and_nothing_is_replayed() {
    let world = World::with_bus();
    let old = world.sent("ask old");
    let page = include_str!("../../../docs/upkeep.md").split("```");
    let blocks = Vec::from_iter(page.filter_map(|it| it.strip_prefix("sh\n")));
    let damage = "head -c 9000 /dev/zero >$bus/mailbox.sqlite; : >$bus/mailbox.sqlite-wal; codex-wake doctor 2>&1";
    let said = world.ok(&format!(
        "unset CODEX_THREAD_ID\n{}\n{damage}\n{}",
        blocks[..2].concat(),
        blocks[2..].concat()
    ));
    assert_has(&said, "recover-backup");

    assert_eq!(world.fault("ask new"), "authorization_denied");
    world.ok("for who in asker helper; do
                  actor=$(KEY=$(ls $BUS/recovery_*/operator.json) a2a status | jq -r \".bus.actors[] | select(.thread_id == \\\"$who\\\").actor_id\")
                  cp $BUS/capabilities/$actor* $TOP/$who.json
              done");
    assert_eq!(world.sent("ask old"), old);
    assert_eq!(world.json(&format!("as helper read {old}"))["body"], "Confidential: old\n");
    assert_eq!(
        world.fault(&format!("as helper ack {old} --outcome accepted")),
        "recovery_legacy_held"
    );
    let new = world.sent("ask new");
    let due = world.ok("KEY=$(ls $BUS/recovery_*/operator.json) a2a tick --projection-root $TOP/jobs | jq -r .published[].job_id");
    assert_eq!(due, format!("notify_{new}\n"));
}

#[test]
fn progress_is_shown_only_on_a_terminal() {
    let world = backed_up();
    let verify = "codex-wake a2a --operator-capability $BUS/operator.json verify-backup --snapshot $HOME/backups/bus";
    assert_has(&world.ok(&format!("terminal {verify}")), "hashing: 0%");
    assert_eq!(world.run(verify).stderr, "");
}
