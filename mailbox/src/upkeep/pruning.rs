//! Old mail loses its body, then its subject, and at last all but a mark on its key.

use std::collections::HashMap;
use std::time::Instant;

use serde::Serialize;
use serde_json::json;
use spool::{MessageId, ReceiptId};

use crate::agent::check_page;
use crate::fault::require;
use crate::identity::{actor_key, canonical_digest, retired_key};
use crate::layout::STORE_FILES;
use crate::message::{DAY, HORIZON_DAYS, IS_UNFINISHED};
use crate::store::{Tx, empty_log};
use crate::{Code, Message, Notification, Operator, Result, SCHEMA_VERSION};

const RETENTION_DAYS: u32 = 30;
/// Expiry ends a message that nobody has claimed.
const TERMINAL_AT: &str = "ifnull(terminal_at, iif(state = 'accepted', NULL, expires))";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pruning {
    Retention,
    Compact,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Prune,
    Compact,
    Retire,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Pin {
    UncertainNotification,
    ActiveConversation,
    RetainedReply,
    RecoveryEvidence,
}

#[derive(Serialize)]
pub struct Candidate {
    message_id: MessageId,
    action: Action,
    terminal_at: f64,
    body_digest: String,
    /// Of all that a listing shows of it.
    row_digest: String,
    receipts_count: usize,
    pins: Vec<Pin>,
    #[serde(skip)]
    message: Message,
}

#[derive(Serialize)]
pub struct Preview {
    schema_version: u32,
    bus_id: String,
    cursor: i64,
    limit: i64,
    pub candidates: Vec<Candidate>,
    pub eligible: Vec<MessageId>,
    pub next_cursor: Option<i64>,
    retention_days: u32,
    dedup_horizon_days: u32,
    pub fingerprint: String,
    applied: bool,
    #[serde(flatten)]
    pub counts: Counts,
    receipt_id: Option<ReceiptId>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Counts {
    pub pruned: u64,
    pub compacted: u64,
    pub retired: u64,
}

#[derive(Serialize)]
pub struct Reclaimed {
    request_receipt_id: ReceiptId,
    receipt_id: ReceiptId,
    before_bytes: u64,
    after_bytes: u64,
    reclaimed_bytes: u64,
    logical_data_unchanged: bool,
    elapsed_seconds: f64,
}

impl Preview {
    fn of(tx: &Tx, pruning: Pruning, cursor: i64, limit: i64) -> Result<Self> {
        check_page(cursor, limit)?;
        let has_more_to_lose = match pruning {
            Pruning::Retention => "body IS NOT NULL AND ?3 IS NOT NULL",
            Pruning::Compact => "(NOT is_compacted OR created < ?3)",
        };
        let days_ago = |days| tx.now - f64::from(days) * DAY;
        let mut messages = tx.messages(
            &format!(
                "seq > ?1 AND {TERMINAL_AT} <= ?2 AND {has_more_to_lose} ORDER BY seq LIMIT ?4"
            ),
            (cursor, days_ago(RETENTION_DAYS), days_ago(HORIZON_DAYS), limit + 1),
        )?;
        let next_cursor = messages
            .get(limit as usize)
            .and(messages.get(limit as usize - 1))
            .map(|it| it.stored.seq);
        messages.truncate(limit as usize);
        let mut active = HashMap::new();
        let candidates: Vec<_> = messages
            .into_iter()
            .map(|it| Candidate::of(tx, pruning, it, &mut active))
            .collect::<Result<_>>()?;
        let eligible =
            candidates.iter().filter(|it| it.pins.is_empty()).map(|it| it.message_id.clone());
        Ok(Self {
            schema_version: SCHEMA_VERSION,
            fingerprint: canonical_digest(&json!([
                tx.settings.bus_id,
                pruning,
                cursor,
                limit,
                candidates
            ])),
            bus_id: tx.settings.bus_id.clone(),
            cursor,
            limit,
            eligible: eligible.collect(),
            candidates,
            next_cursor,
            retention_days: RETENTION_DAYS,
            dedup_horizon_days: HORIZON_DAYS,
            applied: false,
            counts: Counts::default(),
            receipt_id: None,
        })
    }

    fn apply(&mut self, tx: &Tx, pruning: Pruning) -> Result<()> {
        for candidate in self.candidates.iter().filter(|it| it.pins.is_empty()) {
            candidate.apply(tx, &mut self.counts)?;
        }
        let subject =
            json!({"pruning": pruning, "fingerprint": self.fingerprint, "counts": self.counts});
        (self.applied, self.receipt_id) = (true, Some(tx.audit("prune", subject)?));
        Ok(())
    }
}

impl Candidate {
    fn of(
        tx: &Tx,
        pruning: Pruning,
        message: Message,
        active: &mut HashMap<String, bool>,
    ) -> Result<Self> {
        let (envelope, state) = (&message.envelope, message.state);
        if !active.contains_key(&envelope.conversation_id) {
            let sql = format!(
                "SELECT EXISTS (SELECT 1 FROM messages WHERE conversation = ? AND \
                 (state = 'accepted' OR notification IN ('dispatching', 'uncertain') OR {IS_UNFINISHED} AND expires > ?))"
            );
            active.insert(
                envelope.conversation_id.clone(),
                tx.value(&sql, (&envelope.conversation_id, tx.now))?,
            );
        }
        let has_reply = pruning == Pruning::Compact
            && tx.value(
                "SELECT EXISTS (SELECT 1 FROM messages WHERE parent = ?)",
                [message.id().as_str()],
            )?;
        let pins = [
            (
                Pin::UncertainNotification,
                matches!(state.notification, Notification::Dispatching | Notification::Uncertain),
            ),
            (Pin::ActiveConversation, active.get(&envelope.conversation_id) == Some(&true)),
            (Pin::RetainedReply, has_reply),
            (Pin::RecoveryEvidence, message.recovery.is_some()),
        ];
        Ok(Self {
            message_id: message.id().clone(),
            action: match pruning {
                Pruning::Retention => Action::Prune,
                Pruning::Compact if envelope.compacted => Action::Retire,
                Pruning::Compact => Action::Compact,
            },
            terminal_at: tx.value(
                &format!("SELECT {TERMINAL_AT} FROM messages WHERE seq = ?"),
                [message.stored.seq],
            )?,
            body_digest: envelope.body_digest.clone(),
            row_digest: canonical_digest(&json!(message)),
            receipts_count: message.receipts.len(),
            pins: pins.into_iter().filter(|it| it.1).map(|it| it.0).collect(),
            message,
        })
    }

    fn apply(&self, tx: &Tx, counts: &mut Counts) -> Result<()> {
        let (seq, mut envelope) = (self.message.stored.seq, self.message.envelope.clone());
        match self.action {
            Action::Prune => {
                tx.execute("UPDATE messages SET body = NULL WHERE seq = ?", [seq])?;
                counts.pruned += 1;
            }
            Action::Compact => {
                (envelope.subject, envelope.selector_observation) = (None, None);
                (envelope.compacted, envelope.compacted_at) = (true, Some(tx.now));
                let sql =
                    "UPDATE messages SET body = NULL, is_compacted = 1, envelope = ? WHERE seq = ?";
                tx.execute(sql, (json!(envelope).to_string(), seq))?;
                tx.execute("UPDATE bus SET retained = retained - 1", [])?;
                counts.compacted += 1;
            }
            Action::Retire => {
                let sender = actor_key(&envelope.sender.namespace, &envelope.sender.thread_id);
                let digest = retired_key(&sender, &envelope.idempotency_key);
                tx.execute("INSERT OR IGNORE INTO retired_keys VALUES (?, ?)", (digest, tx.now))?;
                tx.execute("DELETE FROM messages WHERE seq = ?", [seq])?;
                counts.retired += 1;
            }
        }
        Ok(())
    }
}

impl Operator {
    /// With a `fingerprint`, it does what the preview that had it showed.
    pub fn prune(
        &self,
        pruning: Pruning,
        cursor: i64,
        limit: i64,
        fingerprint: Option<&str>,
    ) -> Result<Preview> {
        let Some(fingerprint) = fingerprint else {
            return self.store.read(|tx| Preview::of(tx, pruning, cursor, limit));
        };
        self.store.write(|tx| {
            let mut preview = Preview::of(tx, pruning, cursor, limit)?;
            require!(
                preview.fingerprint.eq_ignore_ascii_case(fingerprint.trim()),
                RetentionPreviewStale,
                "that is not the fingerprint of what would go now; preview it again, with the same --cursor and --limit"
            );
            preview.apply(tx, pruning).map(|()| preview)
        })
    }

    /// Page by page, so that agents' writes get in between. A reply that goes unpins its parent.
    pub fn prune_all(&self, pruning: Pruning, progress: super::Progress) -> Result<Counts> {
        let last: i64 =
            self.store.read(|tx| tx.value("SELECT ifnull(max(seq), 0) FROM messages", []))?;
        let mut total = Counts::default();
        loop {
            let (before, mut cursor) = (total, Some(0_i64));
            while let Some(at) = cursor {
                progress("pruning", at.unsigned_abs(), last.unsigned_abs());
                let page = self.store.write(|tx| {
                    let mut preview = Preview::of(tx, pruning, at, 100)?;
                    if !preview.eligible.is_empty() {
                        preview.apply(tx, pruning)?;
                    }
                    Ok(preview)
                })?;
                total.pruned += page.counts.pruned;
                total.compacted += page.counts.compacted;
                total.retired += page.counts.retired;
                cursor = page.next_cursor;
            }
            if total == before || pruning == Pruning::Retention {
                return Ok(total);
            }
        }
    }

    pub fn reclaim_space(&self, progress: super::Progress) -> Result<Reclaimed> {
        let (started, store) = (Instant::now(), &self.store);
        let bytes = || {
            STORE_FILES
                .iter()
                .filter_map(|it| store.root.join(it).metadata().ok())
                .map(|it| it.len())
                .sum()
        };
        let before_bytes: u64 = bytes();
        let request = store.write(|tx| {
            require!(
                tx.settings.paused,
                MaintenanceRequiresPause,
                "first run `codex-wake a2a pause`"
            );
            tx.audit("reclaim_requested", json!({"before_bytes": before_bytes}))
        })?;
        let reclaim = || {
            progress("rewriting the store", 0, 2);
            // Its copy is as large as the store.
            store.db.execute_batch("PRAGMA temp_store = FILE; VACUUM")?;
            progress("emptying its log", 1, 2);
            empty_log(&store.db)?;
            let after_bytes = bytes();
            Ok(Reclaimed {
                receipt_id: store
                    .write(|tx| tx.audit("reclaim_completed", json!({"request": request})))?,
                request_receipt_id: request.clone(),
                before_bytes,
                after_bytes,
                reclaimed_bytes: before_bytes.saturating_sub(after_bytes),
                logical_data_unchanged: true,
                elapsed_seconds: started.elapsed().as_secs_f64(),
            })
        };
        reclaim().map_err(|why: crate::Fault| {
            Code::MaintenanceIncomplete
                .with(format_args!("no mail has changed, but {why}"))
                .after(&request)
        })
    }
}
