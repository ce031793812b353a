//! A message, and how it is seen at a given time. No type here has its body.

use std::path::PathBuf;

use rusqlite::Row;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spool::mail::{Awaited, SeenReceipt};
use spool::{MessageId, ReceiptId, ThreadId, json, words};

use crate::store::{Tx, new_id, parsed, typed};
use crate::{Code, Result};

const MOST_RECEIPTS: usize = 100;
pub(crate) const DAY: f64 = 86_400.0;
/// From then on a key is neither repeated nor used anew.
pub(crate) const HORIZON_DAYS: u32 = 90;
/// As the index `unfinished` has it.
pub(crate) const IS_UNFINISHED: &str =
    "admission = 'accepted' AND state IN ('unread', 'received', 'accepted')";

words! { Kind { Notice = "notice", Request = "request", Result = "result", } }
words! { Delivery { Inbox = "inbox", Notify = "notify", } }
words! { Admission { Accepted = "accepted", Cancelled = "cancelled", Expired = "expired", } }
words! {
    Notification {
        Pending = "pending",
        /// The recipient has had its notices for the hour.
        Deferred = "deferred",
        Dispatching = "dispatching",
        Submitted = "submitted",
        Suppressed = "suppressed",
        Failed = "failed",
        Uncertain = "uncertain",
    }
}
words! {
    /// The recipient's.
    State {
        Unread = "unread",
        Received = "received",
        Accepted = "accepted",
        Declined = "declined",
        Completed = "completed",
        Failed = "failed",
    }
}
words! { Outcome { Accepted = "accepted", Declined = "declined", Completed = "completed", Failed = "failed", } }

impl State {
    pub fn is_final(self) -> bool {
        self > Self::Accepted
    }
}

impl From<Outcome> for State {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Accepted => Self::Accepted,
            Outcome::Declined => Self::Declined,
            Outcome::Completed => Self::Completed,
            Outcome::Failed => Self::Failed,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Party {
    pub namespace: String,
    pub thread_id: ThreadId,
    pub root: PathBuf,
}

/// It never changes, but that compaction drops its subject and its selector.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub schema_version: u32,
    pub bus_id: String,
    pub message_id: MessageId,
    pub conversation_id: String,
    pub sender: Party,
    pub recipient: Party,
    pub kind: Kind,
    pub subject: Option<String>,
    pub body_digest: String,
    pub created_at: f64,
    pub expires_at: f64,
    pub idempotency_key: String,
    pub in_reply_to: Option<MessageId>,
    pub correlation: Option<String>,
    pub lineage: Vec<MessageId>,
    pub hop_count: u32,
    pub delivery: Delivery,
    pub selector_observation: Option<Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compacted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compacted_at: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct States {
    pub admission: Admission,
    pub notification: Notification,
    pub recipient: State,
}

#[derive(Clone, Debug, Serialize)]
pub struct Receipt {
    pub receipt_id: ReceiptId,
    pub kind: String,
    pub actor_key: String,
    pub created_at: f64,
    pub details: Value,
}

#[derive(Clone, Debug, Serialize)]
pub struct Legacy {
    epoch: String,
    legacy: bool,
    disposition: Option<&'static str>,
    gap_unknown: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    #[serde(flatten)]
    pub envelope: Envelope,
    pub recipient_sequence: i64,
    pub state: States,
    pub received_receipt_id: Option<ReceiptId>,
    pub claim_receipt_id: Option<ReceiptId>,
    pub terminal_receipt_id: Option<ReceiptId>,
    pub body_retained: bool,
    pub receipts: Vec<Receipt>,
    pub receipts_truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Legacy>,
    #[serde(skip)]
    pub(crate) stored: Stored,
}

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub seq: i64,
    pub sender: i64,
    pub recipient: i64,
    pub fingerprint: String,
    pub claim_generation: Option<u32>,
}

impl Message {
    pub fn id(&self) -> &MessageId {
        &self.envelope.message_id
    }

    pub(crate) fn check_not_legacy(&self) -> Result<()> {
        crate::fault::require!(
            self.recovery.is_none(),
            RecoveryLegacyHeld,
            "it is from before a recovery, so what became of it is unknown; send a new message"
        );
        Ok(())
    }

    fn from_row(row: &Row, tx: &Tx) -> rusqlite::Result<Self> {
        let (seq, envelope): (_, Envelope) = (row.get("seq")?, parsed(row, "envelope")?);
        let recovery = tx.settings.recovery.as_ref().filter(|it| seq <= it.legacy_through_sequence);
        let mut state = States {
            admission: typed(row, "admission")?,
            notification: typed(row, "notification")?,
            recipient: typed(row, "state")?,
        };
        if state.admission == Admission::Accepted
            && envelope.expires_at <= tx.now
            && recovery.is_none()
        {
            state.admission = Admission::Expired;
            if state.notification <= Notification::Deferred {
                state.notification = Notification::Suppressed;
            }
        }
        Ok(Self {
            envelope,
            recipient_sequence: row.get("recipient_seq")?,
            state,
            received_receipt_id: None,
            claim_receipt_id: None,
            terminal_receipt_id: None,
            body_retained: row.get("has_body")?,
            receipts: Vec::new(),
            receipts_truncated: false,
            recovery: recovery.map(|it| Legacy {
                epoch: it.epoch.clone(),
                legacy: true,
                disposition: it.disposition(),
                gap_unknown: true,
            }),
            stored: Stored {
                seq,
                sender: row.get("sender")?,
                recipient: row.get("recipient")?,
                fingerprint: row.get("fingerprint")?,
                claim_generation: row.get("claim_generation")?,
            },
        })
    }
}

impl Tx<'_> {
    /// `clauses` follows `WHERE`.
    pub fn messages(&self, clauses: &str, params: impl rusqlite::Params) -> Result<Vec<Message>> {
        let sql = format!(
            "SELECT seq, sender, recipient, recipient_seq, fingerprint, admission, notification, state, \
             claim_generation, envelope, body IS NOT NULL AS has_body FROM messages WHERE {clauses}"
        );
        let mut messages = self.rows(&sql, params, |row| Message::from_row(row, self))?;
        for message in &mut messages {
            let mut receipts = self.receipts(message.stored.seq)?;
            let latest = |kinds: &[&str]| {
                receipts
                    .iter()
                    .rfind(|it| kinds.contains(&&*it.kind))
                    .map(|it| it.receipt_id.clone())
            };
            message.received_receipt_id = latest(&["received"]);
            message.claim_receipt_id = message.stored.claim_generation.and(latest(&["accepted"]));
            message.terminal_receipt_id = latest(&["declined", "completed", "failed"]);
            message.receipts_truncated = receipts.len() > MOST_RECEIPTS;
            receipts.truncate(MOST_RECEIPTS);
            message.receipts = receipts;
        }
        Ok(messages)
    }

    pub fn message(&self, id: &MessageId) -> Result<Message> {
        let missing = || {
            Code::NotFound
                .with(format_args!("there is no message {id}; see `codex-wake messages inbox`"))
        };
        self.messages("id = ?", [id.as_str()])?.pop().ok_or_else(missing)
    }

    pub fn receipts(&self, message: i64) -> Result<Vec<Receipt>> {
        self.rows("SELECT * FROM receipts WHERE message = ? ORDER BY seq", [message], |row| {
            Ok(Receipt {
                receipt_id: typed(row, "id")?,
                kind: row.get("kind")?,
                actor_key: row.get("actor_key")?,
                created_at: row.get("created")?,
                details: parsed(row, "details")?,
            })
        })
    }

    /// The first that meets the condition, with its time. A reply's is its admission.
    pub fn first_receipt(
        &self,
        seq: i64,
        id: &MessageId,
        condition: Awaited,
    ) -> Result<Option<(SeenReceipt, f64)>> {
        let sql = "SELECT receipts.id AS receipt, receipts.seq AS sequence, receipts.created, messages.id AS message_id, \
                   iif(message = ?1, kind, 'reply') AS met FROM receipts JOIN messages ON messages.seq = message \
                   WHERE message IN (SELECT ?1 UNION SELECT min(seq) FROM messages WHERE parent = ?2 AND admission != 'cancelled') \
                   AND (message = ?1) != (kind = 'admitted') ORDER BY sequence";
        let receipts = self.rows(sql, (seq, id.as_str()), |row| {
            let Ok(receipt_kind) = typed(row, "met") else { return Ok(None) };
            let (receipt_id, message_id) = (typed(row, "receipt")?, typed(row, "message_id")?);
            let seen = SeenReceipt {
                receipt_kind,
                receipt_id,
                message_id,
                sequence: row.get("sequence")?,
            };
            Ok(Some((seen, row.get("created")?)))
        })?;
        Ok(receipts.into_iter().flatten().find(|it| condition.is_met_by(it.0.receipt_kind)))
    }

    pub fn add_receipt(
        &self,
        message: i64,
        kind: &str,
        actor_key: &str,
        details: Value,
    ) -> Result<ReceiptId> {
        let id: ReceiptId = new_id("receipt")?;
        self.execute(
            "INSERT INTO receipts (id, message, kind, actor_key, created, details) VALUES (?, ?, ?, ?, ?, ?)",
            (id.as_str(), message, kind, actor_key, self.now, json::line(&details)),
        )?;
        Ok(id)
    }

    /// `None` once it has been pruned.
    pub fn body(&self, message: &Message) -> Result<Option<String>> {
        let body: Option<String> =
            self.value("SELECT body FROM messages WHERE seq = ?", [message.stored.seq])?;
        crate::fault::require!(
            body.as_ref().is_none_or(|it| spool::digest(it) == message.envelope.body_digest),
            StoreUnavailable,
            "its body is damaged; see `codex-wake a2a recover-backup --help`"
        );
        Ok(body)
    }
}
