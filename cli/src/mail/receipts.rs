//! Arming a wake for a receipt, and the grants that let a daemon observe one.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use mailbox::authority::Authority;
use mailbox::identity::Pinned;
use mailbox::{Agent, Code, Message};
use policy::grants::{Allowance, Grant, Grants};
use policy::programs::Writable;
use serde::Serialize;
use spool::mail::{Awaited, ReceiptWatch};
use spool::{
    Deadline, Holder, OnExpiry, Origin, Places, Predicate, Root, ThreadTarget, Time, Transport,
    WakeId,
};

use crate::addressee::Addressee;
use crate::arming::{self, Author, Condition, Flags, KeyTaken, Order};
use crate::context::Context;
use crate::error::Result;
use crate::timestamp;

pub struct Wanted {
    pub watch: ReceiptWatch,
    pub actor: Pinned,
    pub idempotency_key: String,
    pub expiry: (Time, OnExpiry),
    /// If empty, the agent is told to read the reply.
    pub prompt: String,
    /// Of a caller in a sandbox.
    pub origin: Option<Origin>,
}

#[derive(Serialize)]
pub struct Registered {
    pub wake_id: WakeId,
    arm_id: String,
    status: &'static str,
    dispatch_qualified: bool,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

pub fn expiry(text: &str) -> Result<(Time, OnExpiry)> {
    let unusable = |_| {
        Code::InvalidArgument
            .with("--expires-at is an ISO 8601 time with a zone, such as 2030-05-18T17:30:00Z")
    };
    Ok((timestamp::parse(text, Time::now(), TimeZone::system).map_err(unusable)?, OnExpiry::Drop))
}

/// Puts a file in force for its wake root.
pub fn grant(authority: &Authority, file: &Path, places: &Places) -> Result<()> {
    let trees = authority.entries().map(|it| it.actor.root.clone());
    let writable =
        Writable::known(places, trees.chain([Root::at(&authority.wake_root)?.tree().to_owned()]));
    for bus_root in
        indexmap::IndexSet::<_>::from_iter(authority.entries().map(|it| it.bus_root.clone()))
    {
        let allows = Allowance::Receipts { bus_root, authority: file.to_owned() };
        let grant = Grant { wake_root: authority.wake_root.clone(), allows };
        grant.check(&writable).map_err(|why| Code::ReceiptAuthorityUnavailable.with(why))?;
        if Grants::load(places).find(&grant).is_none() {
            grant.add(places)?;
        }
    }
    Ok(())
}

/// In the wake root that the operator has let this sender's wakes use, with its daemon running.
pub fn delegated(agent: &Agent, context: &Context, file: Option<&Path>) -> Result<Context> {
    let (store, grants) = (agent.store(), Grants::load(&context.places));
    let names_it = |[root, bus, path]: &[&Path; 3]| {
        let is_chosen = file.is_none_or(|it| it == *path)
            && (!context.root_flag || *root == context.root.path());
        let has_it = |it: Authority| {
            it.entries()
                .any(|it| it.message_id.is_none() && it.actor == agent.actor.pinned(store.bus_id()))
        };
        is_chosen && *bus == store.root() && Authority::read(path).is_ok_and(has_it)
    };
    let Some([root, ..]) = grants.receipts().find(names_it) else {
        let thread = &agent.actor.thread_id;
        return Err(Code::ReceiptAuthorityUnavailable
            .with(format_args!("this thread may not wait for receipts; an operator can run `codex-wake a2a delegate-receipts --thread {thread}`"))
            .into());
    };
    monitored(context, root, &agent.actor.root)
}

pub fn monitored(context: &Context, wake_root: &Path, cwd: &Path) -> Result<Context> {
    let context =
        Context::in_folder(PathBuf::from(cwd), Some(wake_root), None, context.places.clone())?;
    context.activate(&context.root);
    match context.why_unmonitored().filter(|_| !context.holder().is_some_and(Holder::serves)) {
        Some(why) => Err(Code::NoMonitor.with(why).into()),
        None => Ok(context),
    }
}

impl Wanted {
    /// For a message that has just been sent. Its sender is also woken if it ends or expires with no reply.
    pub fn reply_to(
        message: &Message,
        agent: &Agent,
        prompt: String,
        origin: Option<Origin>,
    ) -> Self {
        let (store, message_id) = (agent.store(), message.id().clone());
        let expires = Time::from_millis((message.envelope.expires_at * 1000.0) as i64);
        Self {
            idempotency_key: format!("reply to {message_id}"),
            watch: ReceiptWatch {
                bus_root: store.root().into(),
                message_id,
                condition: Awaited::Answer,
            },
            actor: agent.actor.pinned(store.bus_id()),
            expiry: (expires.unwrap_or_else(Time::now), OnExpiry::Wake),
            prompt,
            origin,
        }
    }

    pub fn arm(self, context: &Context) -> Result<Registered> {
        let Self { watch, actor, idempotency_key, expiry: (at, on_expiry), prompt, origin } = self;
        let intent = spool::json::line(&(&watch, at.millis(), on_expiry));
        let condition = Condition {
            usual_prompt: "You waited for the answer to a message. If the finding is a reply, read its message_id with read_mail. Then go on.".into(),
            deadline: Some(Deadline { at_ms: at.millis(), on_expiry, other: Default::default() }),
            ..Condition::new(Predicate::MailReceipt(watch.into()), intent, 0)
        };
        let codex_home = Some(context.places.codex_home.clone());
        let target =
            ThreadTarget { codex_home, ..ThreadTarget::new(Transport::queue(), actor.thread_id) }
                .into();
        let flags = Flags { idempotency_key: Some(idempotency_key), ..Flags::default() };
        let order = Order {
            condition,
            prompt,
            addressee: Addressee { target, cwd: None },
            flags,
            author: Author::Tool(origin),
        };
        let (armed, _) = arming::arm(context, order, Time::now()).map_err(|error| {
            match error.downcast_ref() {
                Some(KeyTaken::ForAnother(_)) => Code::WakeConflict.with(error),
                Some(KeyTaken::ByEnded(..)) => Code::WakeRetired.with(error),
                None if error.is::<spool::Error>() => Code::StoreUnavailable.with(error),
                None => Code::InvalidArgument.with(error),
            }
        })?;
        let arm_id = format!("arm_{}", armed.id);
        Ok(Registered {
            wake_id: armed.id,
            arm_id,
            status: "registered",
            dispatch_qualified: true,
            warnings: armed.warnings,
        })
    }

    /// The message stands whatever becomes of this, and an error says so.
    pub fn arm_after_sending(self, context: &Context) -> Result<Option<Registered>> {
        let id = self.watch.message_id.clone();
        match self.arm(context).map_err(|it| super::Failure::of(it, Code::StoreUnavailable)) {
            Ok(registered) => Ok(Some(registered)),
            Err(super::Failure::Fault(fault)) if fault.code != Code::WakeRetired => Err(fault
                .code
                .with(format_args!(
                    "{id} is sent, but no wake is armed ({fault}); send it again with the same key"
                ))
                .into()),
            // This is a repeat, and the first wake has come already.
            Err(_) => Ok(None),
        }
    }
}
