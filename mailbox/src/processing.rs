//! What becomes of a message: it is read, claimed, finished or cancelled.

use serde::Serialize;
use serde_json::json;
use spool::{MessageId, ReceiptId};

use crate::fault::require;
use crate::store::Tx;
use crate::{Admission, Agent, Code, Message, Notification, Outcome, Result, State};

const EVIDENCE_CHARS: usize = 2048;
/// A message that its recipient has dealt with needs no notice, and settles one that is uncertain.
const UNANNOUNCE: &str = "notification = iif(notification IN ('pending', 'deferred', 'uncertain'), 'suppressed', notification)";

#[derive(Clone, Serialize)]
pub struct Acknowledgement {
    pub outcome: Outcome,
    pub evidence: Option<String>,
}

#[derive(Serialize)]
pub struct Acknowledged {
    pub receipt_id: ReceiptId,
    /// Only the caller that gets this may do the work.
    pub claimed: bool,
    pub deduplicated: bool,
}

#[derive(Serialize)]
pub struct Reading {
    pub message: Message,
    pub body: String,
    peer_content_trust: &'static str,
    /// `None` for the sender.
    pub receipt_id: Option<ReceiptId>,
}

#[derive(Serialize)]
pub struct Cancelled {
    pub message: Message,
    pub deduplicated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt_id: Option<ReceiptId>,
}

impl Agent {
    pub fn read(&self, id: &MessageId) -> Result<Reading> {
        let look = |tx: &mut Tx| {
            let message = self.own(tx, id)?;
            let body = tx
                .body(&message)?
                .ok_or_else(|| Code::BodyUnavailable.with("its body has been pruned"))?;
            let receipt_id =
                message.received_receipt_id.clone().filter(|_| self.is_recipient(&message));
            Ok(Reading { message, body, peer_content_trust: "untrusted", receipt_id })
        };
        let is_first = |it: &Reading| self.is_recipient(&it.message) && it.receipt_id.is_none();
        let reading = self.store.read(look)?;
        if !is_first(&reading) {
            return Ok(reading);
        }
        self.store.write(|tx| {
            if is_first(&look(tx)?) {
                self.check_may_receive(tx)?;
                let seq = reading.message.stored.seq;
                tx.add_receipt(seq, "received", &self.actor.key(), json!({}))?;
                let state = "state = iif(state = 'unread', 'received', state)";
                tx.execute(
                    &format!("UPDATE messages SET {state}, {UNANNOUNCE} WHERE seq = ?"),
                    [seq],
                )?;
            }
            look(tx)
        })
    }

    fn is_recipient(&self, message: &Message) -> bool {
        message.stored.recipient == self.actor.number
    }

    fn check_may_receive(&self, tx: &Tx) -> Result<()> {
        require!(
            self.me(tx)?.can_receive,
            AuthorizationDenied,
            "this root may not receive; see `codex-wake a2a enroll`"
        );
        Ok(())
    }

    pub fn acknowledge(
        &self,
        id: &MessageId,
        wanted: &Acknowledgement,
    ) -> Result<(Message, Acknowledged)> {
        let acknowledge = |tx: &mut Tx| {
            let acknowledged = self.acknowledge_in(tx, &self.own(tx, id)?, wanted, false)?;
            Ok((tx.message(id)?, acknowledged))
        };
        self.store.write(acknowledge).map_err(|fault| self.audited(fault))
    }

    /// A reply that `is_repeated` has been committed with its outcome, whatever has happened since.
    pub(crate) fn acknowledge_in(
        &self,
        tx: &Tx,
        message: &Message,
        Acknowledgement { outcome, evidence }: &Acknowledgement,
        is_repeated: bool,
    ) -> Result<Acknowledged> {
        let (state, wanted, seq) =
            (message.state.recipient, State::from(*outcome), message.stored.seq);
        let (claim, generation) = (message.stored.claim_generation, self.actor.generation);
        let check_claim = || {
            require!(
                is_repeated || claim.is_none_or(|it| it == generation),
                ClaimFenced,
                "it was claimed under an earlier capability; an operator can run `codex-wake a2a settle --release-claim`"
            );
            Ok(())
        };
        require!(
            self.is_recipient(message),
            AuthorizationDenied,
            "only its recipient can acknowledge it"
        );
        self.check_may_receive(tx)?;
        message.check_not_legacy()?;
        require!(
            evidence.iter().all(|it| it.chars().count() <= EVIDENCE_CHARS),
            InvalidArgument,
            "evidence has {EVIDENCE_CHARS} characters at most"
        );
        if is_repeated || wanted == state || wanted == State::Accepted && claim.is_some() {
            check_claim()?;
            let earlier = tx.receipts(seq)?.into_iter().rfind(|it| it.kind == outcome.word());
            let earlier =
                earlier.filter(|it| it.details["evidence"].as_str() == evidence.as_deref());
            let conflict = || {
                Code::ReceiptConflict
                    .with(format_args!("it is {outcome} already, with other evidence"))
            };
            let receipt_id = earlier.ok_or_else(conflict)?.receipt_id;
            return Ok(Acknowledged { receipt_id, claimed: false, deduplicated: true });
        }
        require!(!message.envelope.compacted, MessageCompacted, "it has been compacted");
        require!(!state.is_final(), TerminalConflict, "it is {state}, which is final");
        let admission = message.state.admission;
        require!(
            wanted != State::Accepted || admission == Admission::Accepted,
            NotProcessable,
            "it is {admission}; do not work on it"
        );
        require!(
            wanted <= State::Declined || claim.is_some(),
            ClaimRequired,
            "it has not been claimed; acknowledge it as accepted first"
        );
        check_claim()?;
        let claimed = wanted == State::Accepted;
        let details = json!({"evidence": evidence, "generation": generation});
        let receipt_id = tx.add_receipt(seq, outcome.word(), &self.actor.key(), details)?;
        tx.execute(
            &format!("UPDATE messages SET state = ?, claim_generation = ?, terminal_at = ?, {UNANNOUNCE} WHERE seq = ?"),
            (wanted.word(), claim.or(claimed.then_some(generation)), (!claimed).then_some(tx.now), seq),
        )?;
        Ok(Acknowledged { receipt_id, claimed, deduplicated: false })
    }

    pub fn cancel(&self, id: &MessageId) -> Result<Cancelled> {
        let cancel = |tx: &mut Tx| {
            let message = self.own(tx, id)?;
            let (state, seq) = (message.state, message.stored.seq);
            require!(
                !self.is_recipient(&message),
                AuthorizationDenied,
                "only its sender can cancel it"
            );
            message.check_not_legacy()?;
            if state.admission == Admission::Cancelled {
                return Ok(Cancelled { message, deduplicated: true, receipt_id: None });
            }
            require!(
                state.notification != Notification::Uncertain,
                EffectUncertain,
                "its recipient may have been notified; an operator can run `codex-wake a2a settle {id}`"
            );
            let is_announced =
                matches!(state.notification, Notification::Dispatching | Notification::Submitted);
            require!(
                !is_announced && state.recipient == State::Unread,
                TooLate,
                "its recipient has it, or its notice is on its way; send another message instead"
            );
            require!(state.admission == Admission::Accepted, NotProcessable, "it has expired");
            let receipt_id =
                Some(tx.add_receipt(seq, "cancelled", &self.actor.key(), json!({}))?);
            tx.execute(
                "UPDATE messages SET admission = 'cancelled', notification = 'suppressed', terminal_at = ? WHERE seq = ?",
                (tx.now, seq),
            )?;
            Ok(Cancelled { message: tx.message(id)?, deduplicated: false, receipt_id })
        };
        self.store.write(cancel).map_err(|fault| self.audited(fault))
    }
}
