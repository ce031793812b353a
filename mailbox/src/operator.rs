//! What only the holder of the operator's capability may do. Each deed is audited.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;
use spool::text::shown;
use spool::{Dir, MessageId, ReceiptId, ThreadId, json};

use crate::fault::require;
use crate::identity::{Actor, Capability, Identity};
use crate::layout::{self, BELL, DATABASE, OPERATOR};
use crate::store::{SCHEMA, Settings, Tx, connect, empty_log, new_id, schema_of, wall_clock};
use crate::{Access, Code, Limits, Message, Notification, Result, State, Store};

pub struct Operator {
    pub(crate) store: Store,
    pub(crate) capability: Capability,
}

/// What is `None` stays as it is. A root that is new, or may do neither, may then send and receive.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Permissions {
    pub send: Option<bool>,
    pub receive: Option<bool>,
    pub notify: Option<bool>,
}

pub struct Issued {
    pub actor: Actor,
    pub capability_file: PathBuf,
    pub receipt_id: ReceiptId,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    Renotify,
    DropNotification,
    /// So that the recipient's present capability can claim it anew.
    ReleaseClaim,
}

impl Store {
    /// Makes a paused bus. Returns the operator's capability file.
    pub fn configure(
        root: &Path,
        bus_id: &str,
        allow_cross_root: bool,
    ) -> Result<(PathBuf, ReceiptId)> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        require!(
            (1..=64).contains(&bus_id.len()) && bus_id.chars().all(is_plain),
            InvalidArgument,
            "a bus id has 1 to 64 letters, digits, `_` and `-`"
        );
        layout::check_no_links(root)?;
        let folder = Dir::create(root)?;
        layout::check_folder(root)?;
        let (_lock, path) = (layout::lock(root, true)?, root.join(DATABASE));
        crate::upkeep::recovery::check_none_under_way(root)?;
        // A store is made under another name, so one that has this name is whole.
        require!(
            !layout::check_file(&path)? && folder.stat(layout::CAPABILITIES).is_none(),
            AlreadyConfigured,
            "{} is a bus already; see `codex-wake a2a status`",
            shown(root)
        );
        let capability = Capability::new(bus_id, None)?;
        layout::write_private(&root.join(OPERATOR), &capability)?;
        layout::open_or_create(&root.join(BELL))?;
        let settings = Settings {
            bus_id: bus_id.to_owned(),
            canonical_root: root.to_owned(),
            operator_digest: capability.digest(),
            allow_cross_root,
            paused: true,
            limits: Limits::default(),
            recovery: None,
        };
        let draft = root.join(format!(".{}", new_id::<String>("draft")?));
        layout::open_or_create(&draft)?;
        let db = connect(&draft, Access::Write)?;
        db.execute_batch(&format!("BEGIN; {SCHEMA}"))?;
        db.execute("INSERT INTO bus VALUES (?, 0)", [json::line(&settings)])?;
        let receipt = Tx::new(&db, wall_clock())?
            .audit("configure", json!({"allow_cross_root": allow_cross_root}))?;
        db.execute_batch("COMMIT")?;
        drop(db);
        std::fs::rename(&draft, &path).map_err(spool::Error::io("create", &path))?;
        folder.sync()?;
        start_log(root)?;
        Ok((root.join(OPERATOR), receipt))
    }

    pub fn operator(self, capability: Capability) -> Result<Operator> {
        let digest = self.read(|tx| Ok(tx.settings.operator_digest.clone()))?;
        crate::upkeep::recovery::check_authority(&self.root, &digest)?;
        capability.check_operator(&self.bus_id, &digest)?;
        Ok(Operator { store: self, capability })
    }
}

/// For a store that has just been put in place. It also wakes whoever waits.
pub(crate) fn start_log(root: &Path) -> Result<()> {
    let db = connect(&root.join(DATABASE), Access::Write)?;
    db.pragma_update(None, "journal_mode", "WAL")?;
    schema_of(&db)?;
    empty_log(&db)?;
    layout::open_or_create(&root.join(BELL))?;
    Ok(Dir::open(root)?.sync()?)
}

impl Operator {
    pub fn store(&self) -> &Store {
        &self.store
    }

    fn change<T>(&self, act: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        self.store.write(|tx| tx.settings.check_not_held().and_then(|()| act(tx)))
    }

    /// Also returns whether the root now gets notices.
    pub fn enroll(&self, root: &str, permissions: Permissions) -> Result<(ReceiptId, bool)> {
        self.change(|tx| {
            let notifies = tx.value(
                "INSERT INTO roots VALUES (?1, ifnull(?2, 1), ifnull(?3, 1), ifnull(?4, 0)) ON CONFLICT DO UPDATE SET \
                 can_send = ifnull(?2, can_send OR NOT can_receive), can_receive = ifnull(?3, can_receive OR NOT can_send), \
                 can_notify = ifnull(?4, can_notify) \
                 RETURNING can_notify",
                (root, permissions.send, permissions.receive, permissions.notify),
            )?;
            Ok((tx.audit("enroll", json!({"root": root, "permissions": permissions}))?, notifies))
        })
    }

    pub fn issue(&self, root: &str, identity: &Identity) -> Result<Issued> {
        self.change(|tx| {
            let (thread, cwd) = (&identity.thread_id, shown(&identity.cwd));
            require!(identity.cwd.starts_with(root), AuthorizationDenied, "{thread} works in {cwd}; enroll a root that has that");
            if let Some(Actor { actor_id, .. }) = tx.actor_of(identity)? {
                return Err(Code::AlreadyAuthorized
                    .with(format_args!("{thread} is enrolled; for a new capability, run `codex-wake a2a rotate {actor_id}`")));
            }
            let number = tx.value(
                "INSERT INTO agents (actor_id, namespace, thread_id, root, codex_home, secret_digest, generation, revoked) \
                 VALUES (?, ?, ?, ?, ?, '', 0, 0) RETURNING number",
                (new_id::<String>("actor")?, identity.namespace(), thread.as_str(), root, identity.codex_home.to_str()),
            )?;
            self.next_capability(tx, number, "issue")
        })
    }

    /// It also lifts a revocation.
    pub fn rotate(&self, actor_id: &str) -> Result<Issued> {
        self.change(|tx| self.next_capability(tx, named(tx, actor_id)?.number, "rotate"))
    }

    /// The file is there before the store believes in it.
    fn next_capability(&self, tx: &Tx, number: i64, action: &str) -> Result<Issued> {
        let capability = Capability::new(&self.store.bus_id, Some(&tx.actor(number)?.actor_id))?;
        tx.execute(
            "UPDATE agents SET secret_digest = ?, generation = generation + 1, revoked = 0 WHERE number = ?",
            (capability.digest(), number),
        )?;
        let actor = tx.actor(number)?;
        let capability_file = actor.capability_file(&self.store.root);
        layout::write_private(&capability_file, &capability)?;
        let receipt_id = tx.audit(action, actor.pinned(&self.store.bus_id))?;
        Ok(Issued { actor, capability_file, receipt_id })
    }

    pub fn revoke(&self, actor_id: &str) -> Result<ReceiptId> {
        self.change(|tx| {
            let actor = named(tx, actor_id)?;
            require!(!actor.is_revoked, NotFound, "{actor_id} is revoked already");
            tx.execute(
                "UPDATE agents SET generation = generation + 1, revoked = 1 WHERE number = ?",
                [actor.number],
            )?;
            tx.audit("revoke", json!({"actor_id": actor_id}))
        })
    }

    pub fn set_paused(&self, paused: bool) -> Result<ReceiptId> {
        self.store.write(|tx| {
            if !paused {
                tx.settings.check_not_held()?;
            }
            tx.settings.paused = paused;
            tx.save_settings()?;
            tx.audit(if paused { "pause" } else { "resume" }, json!({}))
        })
    }

    pub fn set_limits(&self, change: impl FnOnce(&mut Limits)) -> Result<(Limits, ReceiptId)> {
        self.store.write(|tx| {
            change(&mut tx.settings.limits);
            tx.save_settings()?;
            Ok((tx.settings.limits, tx.audit("limits", tx.settings.limits)?))
        })
    }

    /// The thread's one actor that is not revoked.
    pub fn actor_of(&self, thread: &ThreadId) -> Result<Actor> {
        let mut actors =
            self.store.read(|tx| tx.actors("thread_id = ? AND NOT revoked", [thread.as_str()]))?;
        require!(
            actors.len() == 1,
            AuthorizationDenied,
            "{thread} has no one active actor here; see `codex-wake a2a enroll`"
        );
        Ok(actors.remove(0))
    }

    /// Also returns the body, if that is asked for and retained. The recipient's state stays as it is.
    pub fn inspect(
        &self,
        id: &MessageId,
        with_body: bool,
    ) -> Result<(Message, Option<String>, ReceiptId)> {
        self.store.write(|tx| {
            let (message, details) = (tx.message(id)?, json!({"body_requested": with_body}));
            let receipt =
                tx.add_receipt(message.stored.seq, "operator_inspected", "operator", details)?;
            let body = with_body.then(|| tx.body(&message)).transpose()?.flatten();
            Ok((tx.message(id)?, body, receipt))
        })
    }

    pub fn settle(&self, id: &MessageId, settlement: Settlement) -> Result<(Message, ReceiptId)> {
        self.change(|tx| {
            let message = tx.message(id)?;
            message.check_not_legacy()?;
            let (notification, state) = (message.state.notification, message.state.recipient);
            let is_unheard = notification > Notification::Submitted && state == State::Unread;
            let (applies, change) = match settlement {
                Settlement::Renotify => (
                    is_unheard && message.state.admission == crate::Admission::Accepted,
                    "notification = 'pending'",
                ),
                Settlement::DropNotification => (
                    is_unheard || notification <= Notification::Deferred,
                    "notification = 'suppressed'",
                ),
                Settlement::ReleaseClaim => {
                    (state == State::Accepted, "state = 'received', claim_generation = NULL")
                }
            };
            require!(
                applies,
                NotProcessable,
                "it is {state} and its notification is {notification}, so that does not apply"
            );
            tx.execute(
                &format!("UPDATE messages SET {change} WHERE seq = ?"),
                [message.stored.seq],
            )?;
            tx.add_receipt(
                message.stored.seq,
                "settled",
                "operator",
                json!({"settlement": settlement}),
            )?;
            Ok((
                tx.message(id)?,
                tx.audit("settle", json!({"message_id": id, "settlement": settlement}))?,
            ))
        })
    }
}

fn named(tx: &Tx, actor_id: &str) -> Result<Actor> {
    let missing = || Code::NotFound.with("there is no such actor; see `codex-wake a2a status`");
    tx.actors("actor_id = ?", [actor_id])?.pop().ok_or_else(missing)
}
