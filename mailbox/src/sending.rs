//! Admitting a message: once for its key, within the limits, or not at all.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use spool::{MessageId, ReceiptId, digest};

use crate::fault::require;
use crate::identity::{Actor, Identity, canonical_digest, retired_key};
use crate::message::{DAY, Envelope, HORIZON_DAYS, IS_UNFINISHED, Party};
use crate::store::{Tx, new_id};
use crate::{
    Acknowledged, Acknowledgement, Agent, Code, Delivery, Fault, Kind, Message, Notification,
    Result, SCHEMA_VERSION,
};

const TEXT_CHARS: usize = 200;
/// For the pages that a message adds besides its body.
const HEADROOM_BYTES: u64 = 64 << 10;
const AUDITED_REFUSALS_PER_MINUTE: i64 = 10;
const RAISE: &str = "an operator can raise that with `codex-wake a2a limits`";

pub struct Draft {
    pub to: Addressed,
    pub idempotency_key: String,
    pub body: String,
    pub kind: Kind,
    pub subject: Option<String>,
    pub ttl: Duration,
    pub delivery: Delivery,
}

pub enum Addressed {
    Thread {
        recipient: Identity,
        selector: String,
        correlation: Option<String>,
    },
    /// To the sender of this message, which the same transaction can acknowledge.
    Reply(MessageId, Option<Acknowledgement>),
}

#[derive(Serialize)]
pub struct Sent {
    pub message: Message,
    pub deduplicated: bool,
    pub receipt_id: ReceiptId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acknowledgement: Option<Acknowledged>,
    /// Why the recipient will not hear of it for now, though it was to be notified.
    #[serde(skip)]
    pub unheard: Option<&'static str>,
}

impl Draft {
    fn acknowledgement(&self) -> Option<&Acknowledgement> {
        match &self.to {
            Addressed::Reply(_, acknowledgement) => acknowledgement.as_ref(),
            Addressed::Thread { .. } => None,
        }
    }

    fn fingerprint(
        &self,
        recipient_key: &str,
        parent: Option<&MessageId>,
        correlation: Option<&str>,
    ) -> String {
        canonical_digest(&json!({
            "acknowledgement": self.acknowledgement(),
            "body_digest": digest(&self.body),
            "correlation": correlation,
            "delivery": self.delivery,
            "in_reply_to": parent,
            "kind": self.kind,
            "recipient": recipient_key,
            "subject": self.subject,
            "ttl": self.ttl.as_secs_f64(),
        }))
    }

    fn check(&self, tx: &Tx, correlation: Option<&str>) -> Result<()> {
        let (limits, fits) = (tx.settings.limits, |it: &str| it.chars().count() <= TEXT_CHARS);
        require!(
            !self.idempotency_key.is_empty() && fits(&self.idempotency_key),
            InvalidArgument,
            "an idempotency key has 1 to {TEXT_CHARS} characters"
        );
        require!(
            self.subject.as_deref().into_iter().chain(correlation).all(fits),
            InvalidArgument,
            "a subject or a correlation has {TEXT_CHARS} characters at most"
        );
        require!(
            !self.ttl.is_zero() && self.ttl <= Duration::from_secs(limits.ttl_seconds.into()),
            InvalidArgument,
            "a ttl is above 0 and at most {} s; {RAISE}",
            limits.ttl_seconds
        );
        require!(
            (1..=limits.body_bytes as usize).contains(&self.body.len()),
            BodyLimit,
            "a body has 1 to {} bytes; put more in a file, and name that",
            limits.body_bytes
        );
        Ok(())
    }
}

fn party(actor: &Actor) -> Party {
    Party {
        namespace: actor.namespace.clone(),
        thread_id: actor.thread_id.clone(),
        root: actor.root.clone(),
    }
}

impl Agent {
    pub fn send(&self, draft: &Draft) -> Result<Sent> {
        self.store.write(|tx| self.admit(tx, draft)).map_err(|fault| self.audited(fault))
    }

    pub(crate) fn audited(&self, fault: Fault) -> Fault {
        use Code::{BodyLimit, Capacity, LineageLimit, NotProcessable, RateLimit};
        let audit = |tx: &mut Tx| {
            let recent: i64 = tx.value(
                "SELECT count(*) FROM (SELECT * FROM audit ORDER BY seq DESC LIMIT 1000) WHERE actor = ? AND created > ?",
                (&self.actor.actor_id, tx.now - 60.0),
            )?;
            let audit = || {
                tx.audit_of(&self.actor.actor_id, "message_rejected", json!({"code": fault.code}))
            };
            (recent < AUDITED_REFUSALS_PER_MINUTE).then(audit).transpose()
        };
        match fault.code {
            Capacity | RateLimit | BodyLimit | LineageLimit | NotProcessable => {
                Fault { receipt: self.store.write(audit).ok().flatten(), ..fault }
            }
            _ => fault,
        }
    }

    fn admit(&self, tx: &Tx, draft: &Draft) -> Result<Sent> {
        let me = self.me(tx)?;
        require!(
            me.can_send,
            AuthorizationDenied,
            "this root may not send; see `codex-wake a2a enroll`"
        );
        let (parent, recipient, recipient_key, correlation) = match &draft.to {
            Addressed::Thread { recipient, correlation, .. } => {
                let key = crate::identity::actor_key(&recipient.namespace(), &recipient.thread_id);
                let actor =
                    tx.actor_of(recipient)?.filter(|it| recipient.cwd.starts_with(&it.root));
                (None, actor, key, correlation.clone())
            }
            Addressed::Reply(id, _) => {
                let parent = self.own(tx, id)?;
                require!(
                    parent.stored.recipient == me.number,
                    AuthorizationDenied,
                    "only its recipient can reply to {id}"
                );
                parent.check_not_legacy()?;
                let (sender, correlation) =
                    (tx.actor(parent.stored.sender)?, parent.envelope.correlation.clone());
                let key = sender.key();
                (Some(parent), Some(sender), key, correlation)
            }
        };
        draft.check(tx, correlation.as_deref())?;
        let fingerprint = draft.fingerprint(
            &recipient_key,
            parent.as_ref().map(Message::id),
            correlation.as_deref(),
        );
        let earlier = earlier(tx, &me, &draft.idempotency_key, &fingerprint)?;
        let deduplicated = earlier.is_some();
        let id = match (earlier, &recipient) {
            (Some(id), _) => id,
            (None, recipient) => {
                let recipient = check_route(tx, &me, recipient.as_ref(), parent.as_ref())?;
                let envelope = envelope(tx, draft, [&me, recipient], parent.as_ref(), correlation)?;
                check_limits(tx, &me, recipient, &envelope, draft.body.len())?;
                insert(tx, [&me, recipient], &envelope, &fingerprint, &draft.body)?;
                envelope.message_id
            }
        };
        let acknowledge = |(parent, it)| self.acknowledge_in(tx, parent, it, deduplicated);
        let acknowledgement =
            parent.as_ref().zip(draft.acknowledgement()).map(acknowledge).transpose()?;
        let message = tx.message(&id)?;
        let unheard = match recipient
            .filter(|_| message.state.notification == Notification::Pending)
        {
            Some(it) if !it.can_notify => Some(
                "its root gets no notices; an operator can run `codex-wake a2a enroll --notify`",
            ),
            Some(_) if tx.settings.paused => {
                Some("the bus is paused; an operator can run `codex-wake a2a resume`")
            }
            Some(it)
                if tx.notices_of_the_day(&it)?.len()
                    >= tx.settings.limits.notices_per_day as usize =>
            {
                Some(
                    "it has had its notices for the day; an operator can raise that with `codex-wake a2a limits`",
                )
            }
            _ => None,
        };
        let admitted = message.receipts.first().ok_or(rusqlite::Error::QueryReturnedNoRows)?;
        Ok(Sent {
            receipt_id: admitted.receipt_id.clone(),
            message,
            deduplicated,
            acknowledgement,
            unheard,
        })
    }
}

/// The message that this key has admitted, if it was for the same intent.
fn earlier(tx: &Tx, me: &Actor, key: &str, fingerprint: &str) -> Result<Option<MessageId>> {
    let earlier = tx.messages("sender = ? AND key = ?", (me.number, key))?.pop();
    let is_too_old = match &earlier {
        Some(it) => tx.now - it.envelope.created_at > f64::from(HORIZON_DAYS) * DAY,
        None => tx.value(
            "SELECT count(*) FROM retired_keys WHERE digest = ?",
            [retired_key(&me.key(), key)],
        )?,
    };
    require!(
        !is_too_old,
        IdempotencyHorizon,
        "that key was used over {HORIZON_DAYS} days ago; use a new one"
    );
    let Some(earlier) = earlier else { return Ok(None) };
    require!(
        earlier.stored.fingerprint == fingerprint,
        IdempotencyConflict,
        "that key belongs to {}, which says something else; use a new one",
        earlier.id()
    );
    Ok(Some(earlier.envelope.message_id))
}

fn check_route<'a>(
    tx: &Tx,
    me: &Actor,
    recipient: Option<&'a Actor>,
    parent: Option<&Message>,
) -> Result<&'a Actor> {
    require!(
        parent.is_none_or(|it| !it.envelope.compacted),
        MessageCompacted,
        "that message has been compacted; send a new one"
    );
    let recipient = recipient.filter(|it| !it.is_revoked && it.can_receive).ok_or_else(|| {
        Code::AuthorizationDenied
            .with("that thread may not receive mail here; an operator can run `codex-wake a2a enroll ROOT --thread ID`")
    })?;
    require!(
        recipient.number != me.number,
        SelfSendDenied,
        "that is this thread; to remind yourself, arm a wake"
    );
    require!(
        recipient.root == me.root || tx.settings.allow_cross_root,
        CrossRootDenied,
        "that thread is of another root, which takes a bus made with `a2a configure --allow-cross-root`"
    );
    Ok(recipient)
}

fn envelope(
    tx: &Tx,
    draft: &Draft,
    [sender, recipient]: [&Actor; 2],
    parent: Option<&Message>,
    correlation: Option<String>,
) -> Result<Envelope> {
    let parent = parent.map(|it| &it.envelope);
    let lineage = Vec::from_iter(
        parent.iter().flat_map(|it| it.lineage.iter().chain([&it.message_id])).cloned(),
    );
    let observation: Value = match &draft.to {
        Addressed::Thread { selector, recipient, .. } => {
            json!({"selector": selector, "identity": recipient.thread_id})
        }
        Addressed::Reply(id, _) => json!({"reply_to": id}),
    };
    Ok(Envelope {
        schema_version: SCHEMA_VERSION,
        bus_id: tx.settings.bus_id.clone(),
        message_id: new_id("msg")?,
        conversation_id: parent
            .map_or_else(|| new_id("conversation"), |it| Ok(it.conversation_id.clone()))?,
        sender: party(sender),
        recipient: party(recipient),
        kind: draft.kind,
        subject: draft.subject.clone(),
        body_digest: digest(&draft.body),
        created_at: tx.now,
        expires_at: tx.now + draft.ttl.as_secs_f64(),
        idempotency_key: draft.idempotency_key.clone(),
        in_reply_to: parent.map(|it| it.message_id.clone()),
        correlation,
        hop_count: parent.map_or(0, |it| it.hop_count.saturating_add(1)),
        lineage,
        delivery: draft.delivery,
        selector_observation: Some(observation),
        compacted: false,
        compacted_at: None,
    })
}

fn check_limits(
    tx: &Tx,
    me: &Actor,
    recipient: &Actor,
    envelope: &Envelope,
    body_bytes: usize,
) -> Result<()> {
    let limits = tx.settings.limits;
    require!(
        envelope.hop_count <= limits.hops,
        LineageLimit,
        "a conversation has {} replies in a row at most; {RAISE}",
        limits.hops
    );
    require!(
        tx.value::<i64>("SELECT retained FROM bus", [])? < limits.retained_messages.into(),
        Capacity,
        "the bus holds {} messages, which is its limit; an operator can run `codex-wake a2a compact`",
        limits.retained_messages
    );
    let open: u32 = tx.value(
        &format!("SELECT count(*) FROM messages WHERE recipient = ? AND {IS_UNFINISHED} AND expires > ? AND +seq > ?"),
        (recipient.number, tx.now, tx.settings.legacy_through()),
    )?;
    require!(
        open < limits.open_per_recipient,
        Capacity,
        "that thread has {open} open messages; wait for it to finish some"
    );
    let oldest_counted: Option<f64> = tx.row(
        "SELECT created FROM messages WHERE seq = (SELECT seq FROM messages WHERE sender = ? ORDER BY seq DESC LIMIT 1 OFFSET ?)",
        (me.number, limits.sends_per_minute.saturating_sub(1)),
        |row| row.get(0),
    )?;
    // A clock that has been set back holds up nobody for long.
    require!(
        oldest_counted.is_none_or(|at| (tx.now - at).abs() >= 60.0),
        RateLimit,
        "a thread sends {} messages a minute at most; wait, or {RAISE}",
        limits.sends_per_minute
    );
    require!(
        tx.store_bytes()? + body_bytes as u64 + HEADROOM_BYTES <= limits.store_bytes,
        Capacity,
        "the store has reached its size; an operator can run `codex-wake a2a retention`"
    );
    Ok(())
}

fn insert(
    tx: &Tx,
    [sender, recipient]: [&Actor; 2],
    envelope: &Envelope,
    fingerprint: &str,
    body: &str,
) -> Result<()> {
    let sequence: i64 = tx.value(
        "UPDATE agents SET last_sequence = last_sequence + 1 WHERE number = ? RETURNING last_sequence",
        [recipient.number],
    )?;
    let notification = match envelope.delivery {
        Delivery::Notify => Notification::Pending,
        Delivery::Inbox => Notification::Suppressed,
    };
    tx.execute(
        "INSERT INTO messages (id, conversation, parent, sender, recipient, recipient_seq, key, fingerprint, created, \
         expires, notification, envelope, body, admission, state) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'accepted', 'unread')",
        (
            envelope.message_id.as_str(),
            &envelope.conversation_id,
            envelope.in_reply_to.as_ref().map(MessageId::as_str),
            sender.number,
            recipient.number,
            sequence,
            &envelope.idempotency_key,
            fingerprint,
            envelope.created_at,
            envelope.expires_at,
            notification.word(),
            json!(envelope).to_string(),
            body,
        ),
    )?;
    tx.add_receipt(tx.db.last_insert_rowid(), "admitted", &sender.key(), json!({}))?;
    tx.execute("UPDATE bus SET retained = retained + 1", []).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_the_python_tools() {
        let draft = Draft {
            to: Addressed::Reply("unused".parse().unwrap(), None),
            idempotency_key: "k".into(),
            body: "hi".into(),
            kind: Kind::Request,
            subject: None,
            ttl: Duration::from_secs(86_400),
            delivery: Delivery::Inbox,
        };
        assert_eq!(
            draft.fingerprint(r#"["n","t2"]"#, None, None),
            "abe468a177c8bf9f90e9a7ca17f55dc749edc4a6fc97e310a87d0f4d08a09754"
        );
    }
}
