//! Opening a bus, and its transactions.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Params, Row, Transaction, TransactionBehavior,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spool::text::shown;
use spool::{ReceiptId, json, random_hex};

use crate::fault::require;
use crate::layout::{self, BELL, DATABASE, STORE_FILES};
use crate::upkeep::recovery::{self, Recovery};
use crate::{Code, Limits, Result};

pub(crate) const SCHEMA: &str = include_str!("schema.sql");
pub(crate) const MAILBOX_SCHEMA: u32 = 100;
const APPLICATION_ID: u32 = 0x6377_6d62;
/// A connection that finds no other reads the whole log, so that is kept short.
const MOST_LOG_BYTES: u64 = 512 << 10;
const MOST_BUSY_MILLIS: i32 = 30_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// No other connection is open meanwhile.
    Alone,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub bus_id: String,
    pub canonical_root: PathBuf,
    pub operator_digest: String,
    pub allow_cross_root: bool,
    pub paused: bool,
    pub limits: Limits,
    pub recovery: Option<Recovery>,
}

pub struct Store {
    pub(crate) db: Connection,
    pub(crate) root: PathBuf,
    pub(crate) bus_id: String,
    time: Option<f64>,
    inodes: Inodes,
    /// After `db`, so that it is released last.
    _lock: File,
}

/// A connection between two operations. It holds no lock, so it keeps no restore or recovery out.
pub struct Idle {
    db: Connection,
    /// Of the files that it has open.
    inodes: Inodes,
}

type Inodes = [Option<(u64, u64)>; STORE_FILES.len()];

pub(crate) struct Tx<'a> {
    pub db: &'a Connection,
    pub settings: Settings,
    /// In Unix seconds.
    pub now: f64,
}

pub(crate) fn new_id<T: TryFrom<String>>(prefix: &str) -> Result<T> {
    let id = format!("{prefix}_{}", random_hex::<16>()?);
    id.try_into().map_err(|_| Code::InvalidArgument.with("an id cannot have that prefix"))
}

pub(crate) fn wall_clock() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// The file must exist: SQLite would make it readable by all, and gives its mode to the log.
pub(crate) fn connect(path: &Path, access: Access) -> Result<Connection> {
    let mode = match access {
        Access::Read => OpenFlags::SQLITE_OPEN_READ_ONLY,
        Access::Write | Access::Alone => OpenFlags::SQLITE_OPEN_READ_WRITE,
    };
    let flags = mode | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    let mut db = Connection::open_with_flags(path, flags)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    db.busy_handler(Some(wait_for_writer))?;
    // A send has about twenty.
    db.set_prepared_statement_cache_capacity(64);
    if access != Access::Read {
        db.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA wal_autocheckpoint = 0",
        )?;
    }
    Ok(db)
}

/// SQLite's own handler sleeps ever longer, which starves whoever has waited longest.
fn wait_for_writer(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    tries < MOST_BUSY_MILLIS
}

/// 0 for a store that is not ours.
pub(crate) fn schema_of(db: &Connection) -> Result<u32> {
    let number = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    Ok(if number("application_id")? == APPLICATION_ID { number("user_version")? } else { 0 })
}

impl Store {
    /// Without a `bus_id`, it may have any.
    pub fn open(root: &Path, bus_id: Option<&str>, access: Access) -> Result<Self> {
        Self::reopen(root, bus_id, access, None)
    }

    /// With all the same checks. The connection, which must have had that access, is used if its
    /// files are still the store's.
    pub fn reopen(
        root: &Path,
        bus_id: Option<&str>,
        access: Access,
        idle: Option<Idle>,
    ) -> Result<Self> {
        const NOT_MIGRATED: &str = "the Python tool wrote this bus, or its bell is gone; \
            stop that tool's workers and run `codex-wake a2a migrate`";
        layout::require_bus(root)?;
        recovery::check_none_under_way(root)?;
        layout::require_store(root)?;
        require!(layout::check_file(&root.join(BELL))?, UnsupportedMailboxSchema, "{NOT_MIGRATED}");
        let lock = layout::lock(root, access == Access::Alone)?;
        recovery::check_none_under_way(root)?;
        let mut inodes = Inodes::default();
        for (inode, name) in inodes.iter_mut().zip(STORE_FILES) {
            *inode = layout::checked(&root.join(name), false)?.map(|it| (it.dev(), it.ino()));
        }
        let idle = idle.filter(|it| it.inodes == inodes && !inodes.contains(&None));
        let db = match idle {
            Some(idle) => idle.db,
            None => {
                let db = connect(&root.join(DATABASE), access)?;
                // Past 64 KiB a statement would want a scratch file, which no worker may make.
                db.execute_batch("PRAGMA temp_store = MEMORY")?;
                db
            }
        };
        let schema = schema_of(&db)?;
        require!(schema != 0, UnsupportedMailboxSchema, "{NOT_MIGRATED}");
        require!(
            schema == MAILBOX_SCHEMA,
            UnsupportedSchema,
            "another version wrote this bus; upgrade codex-wake"
        );
        let settings = Tx::new(&db, 0.0)?.settings;
        settings.check_identity(root, bus_id)?;
        Ok(Self {
            db,
            root: root.to_owned(),
            bus_id: settings.bus_id,
            time: None,
            inodes,
            _lock: lock,
        })
    }

    pub fn idle(self) -> Idle {
        Idle { db: self.db, inodes: self.inodes }
    }

    /// Acts as if it were that time, in Unix seconds.
    pub fn at(self, time: f64) -> Self {
        Self { time: Some(time), ..self }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn bus_id(&self) -> &str {
        &self.bus_id
    }

    fn run<T>(
        &self,
        behavior: TransactionBehavior,
        act: impl FnOnce(&mut Tx) -> Result<T>,
    ) -> Result<T> {
        let transaction = Transaction::new_unchecked(&self.db, behavior)?;
        let result = act(&mut Tx::new(&self.db, self.time.unwrap_or_else(wall_clock))?)?;
        transaction.commit()?;
        Ok(result)
    }

    pub(crate) fn read<T>(&self, act: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        self.run(TransactionBehavior::Deferred, act)
    }

    pub(crate) fn write<T>(&self, act: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        let bell = layout::open_or_create(&self.root.join(BELL))?;
        let result = self.run(TransactionBehavior::Immediate, act);
        drop(bell);
        let log = self.root.join(STORE_FILES[1]);
        if log.metadata().is_ok_and(|it| it.len() > MOST_LOG_BYTES) {
            // What is committed stands. If a reader is in the way, the next writer tries again.
            let _ = self.empty_log_unless_busy();
        }
        result
    }

    fn empty_log_unless_busy(&self) -> Result<()> {
        let mut impatient = connect(&self.root.join(DATABASE), Access::Write)?;
        impatient.busy_handler(Some(|tries| tries < 3 && wait_for_writer(tries)))?;
        empty_log(&impatient)
    }
}

pub(crate) fn empty_log(db: &Connection) -> Result<()> {
    let is_blocked: bool = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    require!(!is_blocked, BusBusy, "a reader keeps the store's log in use; run this again");
    Ok(())
}

impl Settings {
    pub fn check_identity(&self, root: &Path, bus_id: Option<&str>) -> Result<()> {
        require!(
            self.canonical_root == root,
            BusIdentityMismatch,
            "this is a copy of the bus at {}; use that one, or move this one there",
            shown(&self.canonical_root)
        );
        let own = &self.bus_id;
        require!(
            bus_id.is_none_or(|it| it == own),
            BusIdentityMismatch,
            "this bus has the id {own}; correct --bus-id"
        );
        Ok(())
    }

    pub fn is_held(&self) -> bool {
        self.recovery.as_ref().is_some_and(|it| it.hold)
    }

    pub fn check_not_held(&self) -> Result<()> {
        require!(
            !self.is_held(),
            RecoveryHold,
            "the bus is held since its recovery; see `codex-wake a2a recovery-status`"
        );
        Ok(())
    }

    /// Messages up to this one are from before a recovery.
    pub fn legacy_through(&self) -> i64 {
        self.recovery.as_ref().map_or(0, |it| it.legacy_through_sequence)
    }
}

/// For a column that holds JSON, or one word of it.
pub(crate) fn parsed<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    json::parse(row.get_ref(column)?.as_bytes()?).map_err(|why| unreadable(why.into()))
}

pub(crate) fn typed<T: std::str::FromStr<Err: ToString>>(
    row: &Row,
    column: &str,
) -> rusqlite::Result<T> {
    row.get_ref(column)?.as_str()?.parse().map_err(|why: T::Err| unreadable(why.to_string().into()))
}

fn unreadable(why: Box<dyn std::error::Error + Send + Sync>) -> rusqlite::Error {
    rusqlite::types::FromSqlError::Other(why).into()
}

impl<'a> Tx<'a> {
    pub fn new(db: &'a Connection, now: f64) -> Result<Self> {
        let settings = db
            .prepare_cached("SELECT settings FROM bus")?
            .query_row([], |row| parsed(row, "settings"))?;
        Ok(Self { db, settings, now })
    }

    /// Returns the number of rows that it changed.
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    pub fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<T> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, |row| row.get(0))?)
    }

    pub fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    pub fn save_settings(&self) -> Result<()> {
        self.execute("UPDATE bus SET settings = ?", [json::line(&self.settings)]).map(drop)
    }

    pub fn audit(&self, action: &str, subject: impl Serialize) -> Result<ReceiptId> {
        self.audit_of("operator", action, subject)
    }

    pub fn audit_of(
        &self,
        actor: &str,
        action: &str,
        subject: impl Serialize,
    ) -> Result<ReceiptId> {
        let id: ReceiptId = new_id("receipt")?;
        self.execute(
            "INSERT INTO audit (id, created, actor, action, subject) VALUES (?, ?, ?, ?, ?)",
            (id.as_str(), self.now, actor, action, json::line(&subject)),
        )?;
        Ok(id)
    }

    pub fn store_bytes(&self) -> Result<u64> {
        let number = |name| {
            self.db.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).map(u64::from)
        };
        Ok((number("page_count")? - number("freelist_count")?) * number("page_size")?)
    }
}
