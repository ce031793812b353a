//! Counts and states, with no body and no subject.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use spool::{MessageId, ReceiptId};

use crate::identity::Pinned;
use crate::store::{MAILBOX_SCHEMA, Tx, typed};
use crate::{Limits, Operator, Result, SCHEMA_VERSION, Store};

#[derive(Serialize)]
pub struct Summary {
    schema_version: u32,
    pub bus_id: String,
    store_schema: u32,
    pub paused: bool,
    pub recovery_hold: bool,
    allow_cross_root: bool,
    enrolled_roots: i64,
    pub active_actors: usize,
    pub actors: Vec<Pinned>,
    /// The roots whose threads get notices.
    pub notify_roots: Vec<PathBuf>,
    pub limits: Limits,
    same_uid_isolation: bool,
}

#[derive(Serialize)]
pub struct Health {
    schema_version: u32,
    bus_id: String,
    /// By axis and value.
    pub states: BTreeMap<&'static str, BTreeMap<String, i64>>,
    /// Of the oldest message that waits for its notice.
    backlog_oldest_age_seconds: Option<f64>,
    /// The first few that need `a2a settle`.
    pub unsettled: Vec<MessageId>,
    retained_tombstones: i64,
    retired_key_markers: i64,
    pub capacity_records: i64,
    pub capacity_limit: u32,
    pub store_bytes: u64,
    metadata_only: bool,
}

impl Tx<'_> {
    fn summary(&self) -> Result<Summary> {
        let (settings, actors) = (&self.settings, self.actors("NOT revoked ORDER BY number", [])?);
        Ok(Summary {
            schema_version: SCHEMA_VERSION,
            bus_id: settings.bus_id.clone(),
            store_schema: MAILBOX_SCHEMA,
            paused: settings.paused,
            recovery_hold: settings.is_held(),
            allow_cross_root: settings.allow_cross_root,
            enrolled_roots: self.value("SELECT count(*) FROM roots", [])?,
            active_actors: actors.len(),
            actors: actors.iter().map(|it| it.pinned(&settings.bus_id)).collect(),
            notify_roots: self
                .rows("SELECT root FROM roots WHERE can_notify", [], |row| typed(row, "root"))?,
            limits: settings.limits,
            same_uid_isolation: false,
        })
    }

    fn health(&self) -> Result<Health> {
        let (params, mut states) = ((self.now, self.settings.legacy_through()), BTreeMap::new());
        let has_expired = "admission = 'accepted' AND expires <= ?1 AND seq > ?2";
        let sql = format!(
            "SELECT iif({has_expired}, 'expired', admission), \
             iif({has_expired} AND notification IN ('pending', 'deferred'), 'suppressed', notification), state FROM messages"
        );
        let mut statement = self.db.prepare(&sql)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            for (column, axis) in ["admission", "notification", "recipient"].into_iter().enumerate()
            {
                let counts: &mut BTreeMap<_, _> = states.entry(axis).or_default();
                *counts.entry(row.get(column)?).or_default() += 1;
            }
        }
        Ok(Health {
            schema_version: MAILBOX_SCHEMA,
            bus_id: self.settings.bus_id.clone(),
            states,
            backlog_oldest_age_seconds: self.value(
                "SELECT ?1 - min(created) FROM messages WHERE notification IN ('pending', 'deferred') AND expires > ?1 AND +seq > ?2",
                params,
            )?,
            unsettled: self.rows(
                "SELECT id FROM messages JOIN agents ON number = recipient WHERE seq > ?2 AND (notification = 'uncertain' \
                 OR notification = 'failed' AND state = 'unread' AND expires > ?1 \
                 OR state = 'accepted' AND claim_generation != generation) ORDER BY seq LIMIT 20",
                params,
                |row| typed(row, "id"),
            )?,
            retained_tombstones: self.value("SELECT count(*) FROM messages WHERE is_compacted", [])?,
            retired_key_markers: self.value("SELECT count(*) FROM retired_keys", [])?,
            capacity_records: self.value("SELECT retained FROM bus", [])?,
            capacity_limit: self.settings.limits.retained_messages,
            store_bytes: self.store_bytes()?,
            metadata_only: true,
        })
    }
}

impl Store {
    pub fn summary(&self) -> Result<Summary> {
        self.read(|tx| tx.summary())
    }

    pub fn health(&self) -> Result<Health> {
        self.read(|tx| tx.health())
    }
}

impl Operator {
    /// For a look that changes nothing else.
    pub fn audit(&self, action: &str) -> Result<ReceiptId> {
        self.store.write(|tx| tx.audit(action, json!({})))
    }
}
