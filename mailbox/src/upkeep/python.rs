//! Taking over a bus that the Python tool wrote, in one transaction.

use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use spool::{Dir, ReceiptId};

use super::Progress;
use super::recovery::{Recovery, check_authority, check_none_under_way};
use super::snapshot::copy_to_new_file;
use crate::fault::require;
use crate::identity::Capability;
use crate::layout::{self, DATABASE, STORE_FILES};
use crate::operator::start_log;
use crate::store::{
    MAILBOX_SCHEMA, SCHEMA, Settings, Tx, connect, new_id, parsed, schema_of, wall_clock,
};
use crate::{Access, Code, Limits, Result};

pub struct Migrated {
    pub receipt_id: ReceiptId,
    /// The store as the Python tool left it.
    pub snapshot: PathBuf,
}

fn has_table(db: &Connection, name: &str) -> Result<bool> {
    Ok(db.table_exists(None, name)?)
}

fn meta<T: DeserializeOwned>(db: &Connection, key: &str) -> Result<Option<T>> {
    let mut statement = db.prepare("SELECT value FROM meta WHERE key = ?")?;
    Ok(statement.query_map([key], |row| parsed(row, "value"))?.next().transpose()?)
}

fn settings(db: &Connection, root: &Path) -> Result<Settings> {
    let unknown =
        || Code::UnsupportedSchema.with("this store is of no version that can be migrated");
    if !has_table(db, "meta")? || !matches!(meta(db, "schema_version")?, Some(1..=3u8)) {
        return Err(unknown());
    }
    require!(
        meta::<u8>(db, "mailbox_schema")? <= Some(3),
        UnsupportedMailboxSchema,
        "{}",
        unknown()
    );
    let is_set = |key| {
        Ok::<_, crate::Fault>(meta::<Value>(db, key)?.is_some_and(|it| it == true || it == 1))
    };
    let recovered = |epoch: String| {
        let hold = is_set("recovery_hold")?;
        let legacy_through_sequence = match meta::<Value>(db, "recovery_disposition")? {
            Some(it) if !hold => it["legacy_through_sequence"].as_i64().ok_or_else(unknown)?,
            _ => {
                db.query_row("SELECT ifnull(max(global_seq), 0) FROM mail_metadata", [], |row| {
                    row.get(0)
                })?
            }
        };
        let receipt = layout::read_private::<Value>(
            &root.join(&epoch).join("receipt.json"),
            1 << 16,
            Code::UnsupportedSchema,
        )?;
        let snapshot_sha256 =
            receipt.and_then(|it| Some(it["snapshot_sha256"].as_str()?.to_owned()));
        let snapshot_sha256 = snapshot_sha256.unwrap_or("0".repeat(64));
        Ok::<_, crate::Fault>(Recovery {
            epoch,
            snapshot_sha256,
            hold,
            legacy_through_sequence,
            disposal: None,
            release: None,
        })
    };
    let recovery = meta(db, "recovery_epoch")?.map(recovered).transpose()?;
    Ok(Settings {
        bus_id: meta(db, "bus_id")?.ok_or_else(unknown)?,
        canonical_root: meta(db, "canonical_root")?.ok_or_else(unknown)?,
        operator_digest: meta(db, "operator_digest")?.ok_or_else(unknown)?,
        allow_cross_root: is_set("allow_cross_root")?,
        paused: is_set("paused")?,
        limits: Limits::default(),
        recovery,
    })
}

/// `None` if the bus is ours already.
pub fn migrate(
    root: &Path,
    bus_id: Option<&str>,
    capability: &Capability,
    progress: Progress,
) -> Result<Option<Migrated>> {
    layout::require_bus(root)?;
    check_none_under_way(root)?;
    layout::require_store(root)?;
    STORE_FILES.iter().try_for_each(|it| layout::check_file(&root.join(it)).map(drop))?;
    let _lock = layout::lock(root, true)?;
    let db = connect(&root.join(DATABASE), Access::Write)?;
    let schema = schema_of(&db)?;
    require!(
        [0, MAILBOX_SCHEMA].contains(&schema),
        UnsupportedSchema,
        "another version wrote this bus; upgrade codex-wake"
    );
    let settings = if schema == 0 { settings(&db, root)? } else { Tx::new(&db, 0.0)?.settings };
    settings.check_identity(root, bus_id)?;
    check_authority(root, &settings.operator_digest)?;
    capability.check_operator(&settings.bus_id, &settings.operator_digest)?;
    let migrated = (schema == 0).then(|| convert(&db, root, &settings, progress)).transpose()?;
    drop(db);
    start_log(root)?;
    Ok(migrated)
}

fn convert(
    db: &Connection,
    root: &Path,
    settings: &Settings,
    progress: Progress,
) -> Result<Migrated> {
    let snapshot = root.join(format!("{}.sqlite", new_id::<String>("python")?));
    let copied =
        copy_to_new_file(db, &snapshot, progress).and_then(|_| Ok(Dir::open(root)?.sync()?));
    copied.inspect_err(|_| drop(std::fs::remove_file(&snapshot)))?;

    let tables: Vec<(String, String)> = db
        .prepare("SELECT type, name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%' ORDER BY type DESC")?
        .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<Result<_, _>>()?;
    db.execute_batch(&format!("PRAGMA foreign_keys = OFF; BEGIN IMMEDIATE; {SCHEMA}"))?;
    db.execute("INSERT INTO bus VALUES (?, 0)", [spool::json::line(settings)])?;
    progress("converting", 0, 2);
    db.execute_batch(include_str!("python_actors.sql"))?;
    if has_table(db, "mail_envelopes")? {
        // Its first version had neither of these.
        db.execute_batch(
            "CREATE TEMP TABLE IF NOT EXISTS no_retired_keys (key_digest, retired_at);
             CREATE TEMP VIEW no_tombstones AS SELECT * FROM mail_envelopes WHERE 0",
        )?;
        let mut sql = include_str!("python_mail.sql").to_owned();
        for name in ["tombstones", "retired_keys"] {
            if !has_table(db, &format!("mail_{name}"))? {
                sql = sql.replace(&format!("mail_{name}"), &format!("no_{name}"));
            }
        }
        db.execute_batch(&sql)?;
        let is_whole = "SELECT (SELECT count(*) FROM mail_state) = (SELECT count(*) FROM messages) \
                        AND (SELECT count(*) FROM mail_receipts) = (SELECT count(*) FROM receipts)";
        require!(
            db.query_row(is_whole, [], |row| row.get(0))?,
            StoreUnavailable,
            "its tables disagree, so it is left as it is"
        );
    }
    progress("checking", 1, 2);
    let tx = Tx::new(db, wall_clock())?;
    // Reading each proves that it will open.
    let mut cursor = 0;
    while let Some(last) = tx.messages("seq > ? ORDER BY seq LIMIT 500", [cursor])?.pop() {
        cursor = last.stored.seq;
    }
    tx.actors("1", [])?;
    for (kind, name) in tables {
        db.execute_batch(&format!(r#"DROP {kind} "{}""#, name.replace('"', r#""""#)))?;
    }
    let receipt_id = tx.audit("migrate", json!({"snapshot": snapshot}))?;
    db.execute_batch("COMMIT")?;
    Ok(Migrated { receipt_id, snapshot })
}
