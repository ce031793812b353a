//! The operator's files that say whose receipts a wake root may wait for, and the one check of them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use spool::mail::{Awaited, PAUSED, SeenReceipt};
use spool::text::shown;
use spool::{MessageId, ReceiptId, ThreadId};

use crate::fault::require;
use crate::identity::{Actor, Pinned, actor_key, source_instance};
use crate::store::{Tx, typed};
use crate::{Code, Operator, Result, SCHEMA_VERSION, Store, layout};

const MOST_BYTES: u64 = 64 << 10;
const MOST_ENTRIES: usize = 100;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Authority {
    schema_version: u32,
    pub wake_root: PathBuf,
    /// Each for one message.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    grants: Vec<Entry>,
    /// Each for every message that its actor sends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    senders: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_instance: Option<String>,
    pub bus_root: PathBuf,
    pub bus_id: String,
    /// Only a person's command reads that file.
    pub operator_capability: PathBuf,
    pub actor: Pinned,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_id: Option<MessageId>,
}

impl Entry {
    fn derived_instance(&self) -> Option<String> {
        let key = actor_key(&self.actor.namespace, &self.actor.thread_id);
        Some(source_instance(&self.bus_root, &self.bus_id, &key, self.message_id.as_ref()?))
    }

    fn is_for_the_same(&self, other: &Self) -> bool {
        (&self.bus_root, &self.actor.thread_id, &self.message_id)
            == (&other.bus_root, &other.actor.thread_id, &other.message_id)
    }
}

impl Authority {
    pub fn read(path: &Path) -> Result<Self> {
        let unavailable = |why: &dyn std::fmt::Display| Code::ReceiptAuthorityUnavailable.with(why);
        let read = layout::check_no_links(path).and_then(|()| {
            layout::read_private::<Self>(path, MOST_BYTES, Code::ReceiptAuthorityUnavailable)
        });
        let missing = || unavailable(&format_args!("there is no {}", shown(path)));
        let authority = read.map_err(|it| unavailable(&it))?.ok_or_else(missing)?;
        authority
            .check()
            .map_err(|why| unavailable(&format_args!("{} is unusable: {why}", shown(path))))?;
        Ok(authority)
    }

    pub fn check(&self) -> Result<(), &'static str> {
        let instances = BTreeSet::from_iter(self.grants.iter().filter_map(Entry::derived_instance));
        let is_absolute = |it: &Entry| {
            [&it.bus_root, &it.operator_capability, &it.actor.root]
                .iter()
                .all(|it| it.is_absolute())
        };
        if self.schema_version != SCHEMA_VERSION {
            Err("it is of another version")
        } else if self.entries().count() > MOST_ENTRIES {
            Err(
                "it has over 100 entries; `codex-wake a2a revoke` an actor that is gone, or delete entries",
            )
        } else if !self.entries().all(is_absolute) {
            Err("a path in it is not absolute")
        } else if instances.len() != self.grants.len()
            || self.senders.iter().any(|it| it.message_id.is_some())
        {
            Err("each grant needs a message_id of its own, and no sender has one")
        } else if self.entries().any(|it| it.source_instance != it.derived_instance()) {
            Err("a source_instance is wrong; `codex-wake a2a grant-receipt` writes the right one")
        } else {
            Ok(())
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.grants.iter().chain(&self.senders)
    }

    pub fn check_root(&self, wake_root: &Path) -> Result<()> {
        let own = shown(&self.wake_root);
        require!(
            self.wake_root == wake_root,
            ReceiptAuthorityUnavailable,
            "that file is for the wake root {own}; give that --wake-root"
        );
        Ok(())
    }

    pub fn instance(&self, name: &str) -> Result<(&Entry, &MessageId)> {
        let entry = self.grants.iter().find(|it| it.source_instance.as_deref() == Some(name));
        entry.and_then(|it| Some((it, it.message_id.as_ref()?))).ok_or_else(|| {
            Code::ReceiptAuthorityUnavailable
                .with("that file has no such grant; write one with `codex-wake a2a grant-receipt`")
        })
    }

    /// Adds the entry to a file, in the place of any for the same actor and message, and of those of
    /// revoked actors.
    pub fn add(path: &Path, wake_root: &Path, entry: Entry, operator: &Operator) -> Result<()> {
        let mut it = match path.symlink_metadata() {
            Ok(_) => Self::read(path)?,
            Err(_) => Self {
                schema_version: SCHEMA_VERSION,
                wake_root: wake_root.into(),
                grants: Vec::new(),
                senders: Vec::new(),
            },
        };
        it.check_root(wake_root)?;
        let entries = if entry.message_id.is_some() { &mut it.grants } else { &mut it.senders };
        let revoked = operator.store.read(|tx| tx.actors("revoked", []))?;
        let revoked = BTreeSet::from_iter(revoked.into_iter().map(|it| it.actor_id));
        entries.retain(|it| !it.is_for_the_same(&entry) && !revoked.contains(&it.actor.actor_id));
        entries.push(entry);
        it.check().map_err(|why| Code::Capacity.with(format_args!("{}: {why}", shown(path))))?;
        require!(
            spool::json::pretty(&it).len() as u64 <= MOST_BYTES,
            Capacity,
            "{} is full; use another file",
            shown(path)
        );
        layout::write_private(path, &it)
    }
}

impl Tx<'_> {
    /// Returns the message's number.
    fn check_entry(&self, entry: &Entry, id: &MessageId) -> Result<i64> {
        let actor = self.actors("actor_id = ? AND NOT revoked", [&entry.actor.actor_id])?.pop();
        let is_current = |it: &Actor| {
            it.pinned(&self.settings.bus_id) == entry.actor && entry.bus_id == self.settings.bus_id
        };
        let Some(actor) = actor.filter(|it| is_current(it) && (it.can_send || it.can_receive))
        else {
            return Err(Code::ReceiptAuthorityUnavailable.with(format_args!(
                "its actor has been rotated or revoked; an operator can run `codex-wake a2a delegate-receipts --thread {}`",
                entry.actor.thread_id
            )));
        };
        let message = self.message(id)?.stored;
        let is_party = message.sender == actor.number
            || entry.message_id.is_some() && message.recipient == actor.number;
        require!(is_party, ReceiptAuthorityUnavailable, "that thread did not send {id}");
        Ok(message.seq)
    }
}

/// Where a reader has got to.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Mark {
    receipt: i64,
    audit: i64,
}

impl Store {
    /// The receipt that the thread waits for, if there is one by now and these files let it know.
    pub fn awaited_receipt(
        &self,
        authorities: &[&Authority],
        thread: &ThreadId,
        id: &MessageId,
        condition: Awaited,
    ) -> Result<Option<SeenReceipt>> {
        let fits = |it: &&Entry| {
            it.bus_root == self.root
                && it.actor.thread_id == *thread
                && it.message_id.as_ref().is_none_or(|it| it == id)
        };
        self.read(|tx| {
            tx.settings.check_not_held()?;
            let ungranted = Code::ReceiptAuthorityUnavailable.with(format_args!(
                "no grant covers it; an operator can run `codex-wake a2a delegate-receipts --thread {thread}`"
            ));
            let entries = authorities.iter().flat_map(|it| it.entries()).filter(fits);
            let seq = entries.map(|it| tx.check_entry(it, id)).reduce(Result::or).unwrap_or(Err(ungranted))?;
            let seen = tx.first_receipt(seq, id, condition)?;
            require!(seen.is_none() || !tx.settings.paused, PauseRequired, "{PAUSED}");
            Ok(seen.map(|it| it.0))
        })
    }

    /// The messages that have had a receipt or a reply since `mark`. `None` if any may be concerned,
    /// as after an operator's deed.
    pub fn concerned_since(&self, mark: &mut Option<Mark>) -> Result<Option<Vec<MessageId>>> {
        self.read(|tx| {
            let last = |table| tx.value(&format!("SELECT ifnull(max(seq), 0) FROM {table}"), []);
            let now = Mark { receipt: last("receipts")?, audit: last("audit")? };
            let Some(earlier) = mark.replace(now).filter(|it| it.audit == now.audit && now.receipt - it.receipt < 10_000) else {
                return Ok(None);
            };
            let sql = "SELECT iif(kind = 'admitted', ifnull(parent, messages.id), messages.id) AS concerned \
                       FROM receipts JOIN messages ON messages.seq = message WHERE receipts.seq > ?";
            tx.rows(sql, [earlier.receipt], |row| typed(row, "concerned")).map(Some)
        })
    }
}

#[derive(Serialize)]
pub struct Projection {
    acknowledged: usize,
    scanned: usize,
    receipt_id: ReceiptId,
    source_instance: Option<String>,
}

impl Operator {
    /// Without a message, for all that the thread sends.
    pub fn grant(
        &self,
        thread: &ThreadId,
        message: Option<&MessageId>,
        capability_file: &Path,
    ) -> Result<(Entry, ReceiptId)> {
        let (actor, bus_id) = (self.actor_of(thread)?, &self.store.bus_id);
        require!(
            message.is_some() || actor.can_send && actor.can_notify,
            AuthorizationDenied,
            "its root must be able to send, and to be notified; run `codex-wake a2a enroll --send --notify`"
        );
        let mut entry = Entry {
            source_instance: None,
            bus_root: self.store.root.clone(),
            bus_id: bus_id.clone(),
            operator_capability: capability_file.to_owned(),
            actor: actor.pinned(bus_id),
            message_id: message.cloned(),
        };
        entry.source_instance = entry.derived_instance();
        self.store.write(|tx| {
            message.map(|id| tx.check_entry(&entry, id)).transpose()?;
            let receipt = tx.audit(
                "grant_receipts",
                json!({"actor_id": actor.actor_id, "message_id": message}),
            )?;
            Ok((entry, receipt))
        })
    }

    /// A mark on the receipts of a message and of its direct replies. Nothing depends on it.
    pub fn mark_projected(&self, entry: &Entry, id: &MessageId, limit: i64) -> Result<Projection> {
        crate::agent::check_page(0, limit)?;
        self.store.write(|tx| {
            let acknowledged = tx.execute(
                "UPDATE receipts SET is_projected = 1 WHERE seq IN (SELECT seq FROM receipts WHERE message IN \
                 (SELECT ?1 UNION SELECT seq FROM messages WHERE parent = ?2) AND kind != 'operator_inspected' \
                 AND NOT is_projected ORDER BY seq LIMIT ?3)",
                (tx.check_entry(entry, id)?, id.as_str(), limit),
            )?;
            let receipt_id = tx.audit("ack_projections", json!({"message_id": id, "acknowledged": acknowledged}))?;
            Ok(Projection { acknowledged, scanned: acknowledged, receipt_id, source_instance: entry.source_instance.clone() })
        })
    }
}
