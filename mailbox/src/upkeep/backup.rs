//! Making a snapshot, and restoring one that has the same mail as the store.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde::Serialize;
use serde_json::json;
use spool::text::shown;
use spool::{Dir, Error, ReceiptId};

use super::Progress;
use super::snapshot::{MANIFEST, Manifest, Snapshot, copy, copy_to_new_file, measure};
use crate::fault::require;
use crate::layout::{self, DATABASE};
use crate::store::{Tx, empty_log, new_id};
use crate::{Code, Fault, Operator, Result};

/// All but what looking adds: the audit, and an operator's inspections.
const STATE: [&str; 7] = [
    "bus",
    "roots ORDER BY root",
    "agents ORDER BY number",
    "messages ORDER BY seq",
    "receipts WHERE kind != 'operator_inspected' ORDER BY seq",
    "notices ORDER BY recipient, id",
    "retired_keys ORDER BY digest",
];

#[derive(Serialize)]
pub struct Verified {
    verified: bool,
    activation_qualified: bool,
    snapshot_id: String,
    bus_id: String,
    mailbox_schema: u32,
    pub database_sha256: String,
    database_bytes: u64,
    counts: BTreeMap<&'static str, i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt_id: Option<ReceiptId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_receipt_id: Option<ReceiptId>,
}

#[derive(Serialize)]
pub struct Restored {
    restored: bool,
    bus_id: String,
    paused: bool,
    receipt_id: ReceiptId,
    request_receipt_id: ReceiptId,
    state_equivalent: bool,
    stage_file: PathBuf,
}

fn check_paused(tx: &Tx) -> Result<()> {
    require!(tx.settings.paused, PauseRequired, "first run `codex-wake a2a pause`");
    Ok(())
}

fn has_same_state(ours: &Connection, theirs: &Connection, progress: Progress) -> Result<bool> {
    for (done, rows) in (0..).zip(STATE) {
        progress("comparing", done, STATE.len() as u64);
        let sql = format!("SELECT * FROM {rows}");
        let (mut ours, mut theirs) = (ours.prepare(&sql)?, theirs.prepare(&sql)?);
        let columns = 0..ours.column_count();
        let (mut ours, mut theirs) = (ours.query([])?, theirs.query([])?);
        loop {
            match (ours.next()?, theirs.next()?) {
                (None, None) => break,
                (Some(a), Some(b))
                    if columns.clone().all(|it| a.get_ref(it).ok() == b.get_ref(it).ok()) => {}
                _ => return Ok(false),
            }
        }
    }
    Ok(true)
}

impl Operator {
    fn snapshot(&self, folder: &Path, progress: Progress) -> Result<Snapshot> {
        let snapshot = Snapshot::open(folder, &self.store.root, progress)?;
        let its = &snapshot.settings;
        require!(
            its.bus_id == self.store.bus_id,
            BusIdentityMismatch,
            "that is a snapshot of the bus {}",
            its.bus_id
        );
        self.capability.check_operator(&its.bus_id, &its.operator_digest).map_err(|_| {
            Code::AuthorizationDenied
                .with("that snapshot is from before this operator capability; make a new one")
        })?;
        Ok(snapshot)
    }

    pub fn verify_backup(&self, folder: &Path, progress: Progress) -> Result<Verified> {
        let Snapshot { manifest, db, .. } = self.snapshot(folder, progress)?;
        let count = |(name, table)| {
            Ok((
                name,
                db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))?,
            ))
        };
        let tables = [
            ("actors", "agents"),
            ("events", "audit"),
            ("mail_identities", "messages"),
            ("mail_receipts", "receipts"),
        ];
        Ok(Verified {
            verified: true,
            activation_qualified: false,
            counts: tables.into_iter().map(count).collect::<Result<_>>()?,
            snapshot_id: manifest.snapshot_id,
            bus_id: manifest.bus_id,
            mailbox_schema: manifest.mailbox_schema,
            database_sha256: manifest.database_sha256,
            database_bytes: manifest.database_bytes,
            receipt_id: None,
            request_receipt_id: None,
        })
    }

    pub fn backup(&self, folder: &Path, progress: Progress) -> Result<Verified> {
        let (store, parent) = (&self.store, folder.parent().unwrap_or(folder));
        layout::check_no_links(folder).map_err(|it| Code::InvalidArgument.with(it))?;
        require!(
            !folder.starts_with(&store.root),
            InvalidArgument,
            "a snapshot belongs outside the bus; choose another folder"
        );
        require!(
            layout::check_folder(parent)?,
            InvalidArgument,
            "first run `mkdir -m 700 {}`",
            shown(parent)
        );
        let id: String = new_id("snapshot")?;
        let request = store.write(|tx| {
            check_paused(tx)?;
            tx.audit("backup_requested", json!({"snapshot_id": id, "snapshot": folder}))
        })?;
        let make = || {
            DirBuilder::new().mode(0o700).create(folder).map_err(Error::io("create", folder))?;
            let copy = copy_to_new_file(&store.db, &folder.join(DATABASE), progress)?;
            let settings = Tx::new(&copy, 0.0)?.settings;
            drop(copy);
            layout::write_private(
                &folder.join(MANIFEST),
                &Manifest::of(
                    &settings,
                    (&id, &request),
                    measure(&folder.join(DATABASE), progress)?,
                ),
            )?;
            Dir::open(parent)?.sync()?;
            let verified = self.verify_backup(folder, progress)?;
            let subject = json!({"snapshot_id": id, "database_sha256": verified.database_sha256});
            let receipt_id = Some(store.write(|tx| tx.audit("backup_completed", subject))?);
            Ok(Verified { receipt_id, request_receipt_id: Some(request.clone()), ..verified })
        };
        make().map_err(|why: Fault| {
            Code::BackupIncomplete
                .with(format_args!("{why}; the bus is unchanged, so back it up to a new folder"))
                .after(&request)
        })
    }

    /// The store must have been opened alone. It mends pages, and never takes back a deed.
    pub fn restore(&mut self, folder: &Path, progress: Progress) -> Result<Restored> {
        self.store.read(|tx| check_paused(tx))?;
        let snapshot = self.snapshot(folder, progress)?;
        require!(
            has_same_state(&self.store.db, &snapshot.db, progress)?,
            RestoreRefused,
            "the bus has changed since that snapshot; only `codex-wake a2a recover-backup` goes back to one"
        );
        let subject = json!({"snapshot_id": snapshot.manifest.snapshot_id});
        let request = self.store.write(|tx| tx.audit("restore_requested", &subject))?;
        let stage_file = self.store.root.join(format!("{}.sqlite", new_id::<String>("restore")?));
        let mut restore = || {
            let stage = copy_to_new_file(&snapshot.db, &stage_file, progress)?;
            stage
                .execute("ATTACH ? AS live", [self.store.root.join(DATABASE).to_string_lossy()])?;
            stage.execute_batch(
                "INSERT INTO main.audit SELECT * FROM live.audit WHERE seq > (SELECT max(seq) FROM main.audit);
                 INSERT OR IGNORE INTO main.receipts SELECT * FROM live.receipts WHERE kind = 'operator_inspected';
                 DETACH live",
            )?;
            copy(&stage, &mut self.store.db, progress)?;
            empty_log(&self.store.db)?;
            self.store.write(|tx| tx.audit("restore_completed", &subject))
        };
        let receipt_id = restore().map_err(|why: Fault| {
            Code::RestoreIncomplete
                .with(format_args!("no mail has changed, but {why}"))
                .after(&request)
        })?;
        Ok(Restored {
            restored: true,
            bus_id: self.store.bus_id.clone(),
            paused: true,
            receipt_id,
            request_receipt_id: request,
            state_equivalent: true,
            stage_file,
        })
    }
}
