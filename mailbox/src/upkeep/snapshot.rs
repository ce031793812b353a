//! A folder with a copy of the store, and a manifest that is written last.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spool::text::shown;
use spool::{Error, ReceiptId, json};

use super::Progress;
use crate::fault::require;
use crate::layout::{self, DATABASE};
use crate::store::{MAILBOX_SCHEMA, Settings, Tx, connect, schema_of};
use crate::{Access, Code, Result};

pub const MANIFEST: &str = "manifest.json";
const MANIFEST_BYTES: u64 = 4096;
const PAGES_PER_STEP: i32 = 4096;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format_version: u32,
    pub snapshot_id: String,
    pub bus_id: String,
    pub canonical_root: PathBuf,
    pub bus_schema: u32,
    pub mailbox_schema: u32,
    pub database_bytes: u64,
    pub database_sha256: String,
    pub request_receipt_id: ReceiptId,
}

/// One that has been verified.
pub struct Snapshot {
    pub manifest: Manifest,
    pub db: Connection,
    pub settings: Settings,
}

/// Never for a file that this process has a connection to: closing it would drop SQLite's locks.
pub fn measure(path: &Path, progress: Progress) -> Result<(u64, String)> {
    let hash = || {
        let (mut file, mut hasher, mut buffer, mut done) =
            (File::open(path)?, Sha256::new(), vec![0; 1 << 20], 0);
        let length = file.metadata()?.len();
        loop {
            progress("hashing", done, length);
            match file.read(&mut buffer)? {
                0 => return Ok::<_, std::io::Error>((done, hex::encode(hasher.finalize()))),
                count => {
                    hasher.update(&buffer[..count]);
                    done += count as u64;
                }
            }
        }
    };
    Ok(hash().map_err(Error::io("read", path))?)
}

/// By SQLite's online backup, which is one transaction of `to`.
pub fn copy(from: &Connection, to: &mut Connection, progress: Progress) -> Result<()> {
    // Without a transaction of its own, each write to the source would begin the copy anew.
    let _reading = from.is_autocommit().then(|| from.unchecked_transaction()).transpose()?;
    schema_of(from)?;
    let backup = Backup::new(from, to)?;
    loop {
        let (step, pages) = (backup.step(PAGES_PER_STEP)?, backup.progress());
        progress(
            "copying",
            (pages.pagecount - pages.remaining).unsigned_abs().into(),
            pages.pagecount.unsigned_abs().into(),
        );
        match step {
            StepResult::Done => return Ok(()),
            StepResult::More => {}
            _ => return Err(Code::BusBusy.with("another process has the store; run this again")),
        }
    }
}

/// The copy is one file, with no log beside it.
pub fn copy_to_new_file(from: &Connection, path: &Path, progress: Progress) -> Result<Connection> {
    layout::open_or_create(path)?;
    let mut to = connect(path, Access::Write)?;
    copy(from, &mut to, progress)?;
    to.pragma_update(None, "journal_mode", "DELETE")?;
    Ok(to)
}

impl Manifest {
    pub fn of(
        settings: &Settings,
        request: (&str, &ReceiptId),
        (database_bytes, database_sha256): (u64, String),
    ) -> Self {
        Self {
            format_version: 1,
            snapshot_id: request.0.to_owned(),
            bus_id: settings.bus_id.clone(),
            canonical_root: settings.canonical_root.clone(),
            bus_schema: 1 + u32::from(settings.recovery.is_some()),
            mailbox_schema: MAILBOX_SCHEMA,
            database_bytes,
            database_sha256,
            request_receipt_id: request.1.clone(),
        }
    }
}

impl Snapshot {
    /// It writes nothing. Every byte of the manifest must follow from the database.
    pub fn open(folder: &Path, bus_root: &Path, progress: Progress) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| {
            Code::BackupInvalid
                .with(format_args!("{} is no sound snapshot ({why}); use another", shown(folder)))
        };
        let snapshot = Self::check(folder, progress).map_err(|it| match it.code {
            Code::BackupInvalid | Code::StoreUnavailable => invalid(&it),
            _ => it,
        })?;
        let its_root = &snapshot.settings.canonical_root;
        require!(
            its_root == bus_root,
            BusIdentityMismatch,
            "that is a snapshot of the bus at {}",
            shown(its_root)
        );
        Ok(snapshot)
    }

    fn check(folder: &Path, progress: Progress) -> Result<Self> {
        require!(layout::check_folder(folder)?, BackupInvalid, "there is no such folder");
        let (path, manifest_path) = (folder.join(DATABASE), folder.join(MANIFEST));
        let manifest =
            layout::read_private::<Manifest>(&manifest_path, MANIFEST_BYTES, Code::BackupInvalid)?;
        let manifest = manifest.ok_or_else(|| Code::BackupInvalid.with("it was never finished"))?;
        require!(
            manifest.mailbox_schema == MAILBOX_SCHEMA,
            BackupInvalid,
            "the Python tool or another version made it"
        );
        let entries = fs::read_dir(folder).map_err(Error::io("read", folder))?.count();
        require!(
            layout::check_file(&path)? && entries == 2,
            BackupInvalid,
            "it has other files than its two"
        );
        let measured = measure(&path, progress)?;
        require!(
            measured == (manifest.database_bytes, manifest.database_sha256.clone()),
            BackupInvalid,
            "its database has changed"
        );

        progress("checking", 0, 1);
        let db = connect(&path, Access::Read)?;
        require!(schema_of(&db)? == MAILBOX_SCHEMA, BackupInvalid, "it is not a store");
        let tx = Tx::new(&db, 0.0)?;
        require!(
            tx.value::<String>("PRAGMA integrity_check(1)", [])? == "ok",
            BackupInvalid,
            "its database is damaged"
        );
        require!(
            tx.row("PRAGMA foreign_key_check", [], |_| Ok(()))?.is_none(),
            BackupInvalid,
            "its tables disagree"
        );
        let requested = tx.row(
            "SELECT 1 FROM audit WHERE id = ? AND action = 'backup_requested' AND subject ->> 'snapshot_id' = ?",
            (manifest.request_receipt_id.as_str(), &manifest.snapshot_id),
            |_| Ok(()),
        )?;
        let settings = tx.settings;
        let expected = Manifest::of(
            &settings,
            (&manifest.snapshot_id, &manifest.request_receipt_id),
            measured,
        );
        let is_exact =
            fs::read(&manifest_path).is_ok_and(|it| it == json::pretty(&expected).as_bytes());
        require!(
            requested.is_some() && settings.paused && is_exact,
            BackupInvalid,
            "its manifest has changed"
        );
        Ok(Self { manifest: expected, db, settings })
    }
}
