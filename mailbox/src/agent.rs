//! A thread that has shown its capability, and what it can look at.

use std::path::{Path, PathBuf};

use serde::Serialize;
use spool::mail::Awaited;
use spool::text::shown;
use spool::{MessageId, ReceiptId, ThreadId};

use crate::fault::require;
use crate::identity::{Actor, Capability, Identity};
use crate::message::IS_UNFINISHED;
use crate::store::Tx;
use crate::upkeep::recovery::check_authority;
use crate::{Code, Message, Result, Store};

const MOST_LISTED: i64 = 100;

pub struct Agent {
    pub(crate) store: Store,
    pub actor: Actor,
}

#[derive(Clone, Copy)]
pub enum Folder {
    Inbox,
    Outbox,
    /// The part of the inbox that is neither finished, cancelled nor expired.
    Open,
}

#[derive(Serialize)]
pub struct Page {
    pub messages: Vec<Message>,
    pub next_cursor: Option<i64>,
}

/// What has met a condition.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    Receipt { receipt_id: ReceiptId, kind: Awaited, created: f64 },
    Replies(Vec<Message>),
}

pub(crate) fn check_page(cursor: i64, limit: i64) -> Result<()> {
    require!(
        cursor >= 0 && (1..=MOST_LISTED).contains(&limit),
        InvalidArgument,
        "--limit is from 1 to {MOST_LISTED}, and --cursor is 0 or a next_cursor"
    );
    Ok(())
}

impl Store {
    /// Also one that is revoked.
    pub fn actor_of(&self, identity: &Identity) -> Result<Option<Actor>> {
        self.read(|tx| tx.actor_of(identity))
    }

    /// `cwd` is the calling process's.
    pub fn agent(self, capability: &Capability, identity: &Identity, cwd: &Path) -> Result<Agent> {
        let actor = self.read(|tx| {
            check_authority(&self.root, &tx.settings.operator_digest)?;
            tx.settings.check_not_held()?;
            tx.actor_of(identity)
        })?;
        let is_its = |it: &Actor| {
            capability.bus_id == self.bus_id
                && capability.actor_id.as_ref() == Some(&it.actor_id)
                && capability.digest() == it.secret_digest
        };
        let actor = actor.filter(|it| is_its(it) && !it.is_revoked).ok_or_else(|| {
            Code::AuthorizationDenied.with(
                "that is not this thread's present capability on this bus; \
                 an operator can issue one with `codex-wake a2a enroll` or `rotate`",
            )
        })?;
        require!(
            identity.cwd.starts_with(&actor.root) && cwd.starts_with(&actor.root),
            AuthorizationDenied,
            "this capability holds only in {}; work there",
            shown(&actor.root)
        );
        Ok(Agent { store: self, actor })
    }
}

impl Agent {
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn into_store(self) -> Store {
        self.store
    }

    /// As it is within this transaction, so that a rotation or a revocation has no gap.
    pub(crate) fn me(&self, tx: &Tx) -> Result<Actor> {
        let me = tx.actor(self.actor.number)?;
        require!(
            me.generation == self.actor.generation && (me.can_send || me.can_receive),
            AuthorizationDenied,
            "this thread has lost its capability or its permissions; see `codex-wake a2a enroll`"
        );
        Ok(me)
    }

    pub(crate) fn own(&self, tx: &Tx, id: &MessageId) -> Result<Message> {
        let (me, message) = (self.me(tx)?.number, tx.message(id)?);
        let is_party = [message.stored.sender, message.stored.recipient].contains(&me);
        require!(is_party, AuthorizationDenied, "{id} is between two other threads");
        Ok(message)
    }

    pub fn show(&self, id: &MessageId) -> Result<Message> {
        self.store.read(|tx| self.own(tx, id))
    }

    /// The threads that it can write to, each with its root.
    pub fn peers(&self) -> Result<Vec<(ThreadId, PathBuf)>> {
        self.store.read(|tx| {
            let me = self.me(tx)?;
            let peers =
                tx.actors("number != ? AND NOT revoked AND can_receive", [me.number])?.into_iter();
            let is_reached = |it: &Actor| tx.settings.allow_cross_root || it.root == me.root;
            Ok(peers.filter(is_reached).map(|it| (it.thread_id, it.root)).collect())
        })
    }

    /// Oldest first.
    pub fn list(&self, folder: Folder, cursor: i64, limit: i64) -> Result<Page> {
        check_page(cursor, limit)?;
        self.store.read(|tx| {
            let which = match folder {
                Folder::Inbox => "recipient = ?1 AND seq > ?2".to_owned(),
                Folder::Outbox => "sender = ?1 AND seq > ?2".to_owned(),
                // The plus keeps the planner from walking the whole inbox in order.
                Folder::Open => format!(
                    "seq IN (SELECT seq FROM messages WHERE recipient = ?1 AND {IS_UNFINISHED} AND expires > {} AND +seq > max(?2, {}))",
                    tx.now,
                    tx.settings.legacy_through()
                ),
            };
            let params = (self.me(tx)?.number, cursor, limit + 1);
            let mut messages = tx.messages(&format!("{which} ORDER BY seq LIMIT ?3"), params)?;
            let has_more = messages.len() as i64 > limit;
            messages.truncate(limit as usize);
            let next_cursor = messages.last().filter(|_| has_more).map(|it| it.stored.seq);
            Ok(Page { messages, next_cursor })
        })
    }

    /// Receipts from the past count.
    pub fn observe(
        &self,
        id: &MessageId,
        condition: Awaited,
    ) -> Result<(Message, Option<Observation>)> {
        self.store.read(|tx| {
            let message = self.own(tx, id)?;
            let observation = match tx.first_receipt(message.stored.seq, id, condition)? {
                Some((seen, _)) if seen.receipt_kind == Awaited::Reply => {
                    let replies =
                        tx.messages("parent = ? ORDER BY seq LIMIT ?", (id.as_str(), MOST_LISTED))?;
                    Some(Observation::Replies(replies))
                }
                receipt => receipt.map(|(it, created)| Observation::Receipt {
                    receipt_id: it.receipt_id,
                    kind: it.receipt_kind,
                    created,
                }),
            };
            Ok((message, observation))
        })
    }
}
