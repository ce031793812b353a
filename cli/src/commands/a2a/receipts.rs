use std::path::{Path, PathBuf};

use mailbox::authority::{Authority, Entry};
use mailbox::identity::Capability;
use mailbox::{Access, Code, Operator, Store};
use serde_json::json;
use spool::mail::{Awaited, ReceiptWatch};
use spool::{MessageId, Root, ThreadId};

use super::Bus;
use crate::context::is_agent;
use crate::error::Result;
use crate::mail::receipts::{self, Wanted};
use crate::mail::{buses, success};
use crate::output::Output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Let a thread arm wakes for the replies to all that it sends
    DelegateReceipts {
        #[arg(long, value_name = "ID")]
        thread: ThreadId,
        /// [default: a file of the bus's for that wake root]
        #[arg(long, value_name = "FILE")]
        sender_receipt_authority: Option<PathBuf>,
    },
    /// Let wakes of a thread wait for the receipts of one message, and print the grant's source_instance
    GrantReceipt {
        id: MessageId,
        /// Its sender or its recipient
        #[arg(long, value_name = "ID")]
        thread: ThreadId,
        /// [default: a file of the bus's for that wake root]
        #[arg(long, value_name = "FILE")]
        receipt_authority: Option<PathBuf>,
    },
    /// Wake a grant's thread on a receipt of its message
    ArmReceipt(ArmReceipt),
    /// Mark a grant's receipts as seen; pruning does not need this
    AckProjections {
        #[command(flatten)]
        grant: Named,
        #[arg(long, default_value = "100", allow_negative_numbers = true)]
        limit: i64,
    },
}

#[derive(clap::Args)]
pub struct Named {
    #[arg(long, value_name = "FILE")]
    receipt_authority: PathBuf,
    #[arg(long, value_name = "NAME")]
    source_instance: String,
}

#[derive(clap::Args)]
pub struct ArmReceipt {
    #[command(flatten)]
    grant: Named,
    /// received, reply, accepted, declined, completed, failed, cancelled, or answer: a reply or an end
    #[arg(long, default_value = "reply", value_name = "RECEIPT")]
    condition: Awaited,
    #[arg(long, value_name = "KEY")]
    idempotency_key: String,
    /// When the wake expires, with no turn
    #[arg(long, value_name = "TIMESTAMP")]
    expires_at: String,
    /// The note that the agent gets
    #[arg(long, value_name = "TEXT")]
    prompt: String,
    /// No effect: the thread is the target
    #[arg(long = "tmux-pane", alias = "tmux-socket", hide = true, action = clap::ArgAction::Append)]
    unused: Vec<String>,
}

/// Returns the entry, its file and its wake root.
pub(super) fn write_grant(
    bus: &Bus,
    operator: &Operator,
    thread: &ThreadId,
    message: Option<&MessageId>,
    file: Option<&Path>,
) -> Result<(Entry, PathBuf, Root)> {
    let (entry, _) = operator.grant(thread, message, &bus.capability_file()?)?;
    let root = buses::wake_root(bus.context, &entry.actor.root)?;
    let kind = if message.is_some() { "grants" } else { "senders" };
    let usual = || Ok(entry.bus_root.join(format!("authority/{}-{kind}.json", root.key())));
    let file = file.map_or_else(usual, buses::absolute)?;
    Authority::add(&file, root.path(), entry.clone(), operator)?;
    receipts::grant(&Authority::read(&file)?, &file, &bus.context.places)?;
    Ok((entry, file, root))
}

impl Named {
    fn read(&self, bus: &Bus) -> Result<(Authority, PathBuf)> {
        let file = buses::absolute(&self.receipt_authority)?;
        let authority = Authority::read(&file)?;
        if bus.context.root_flag {
            authority.check_root(bus.context.root.path())?;
        }
        Ok((authority, file))
    }
}

impl Command {
    pub(super) fn run(self, bus: &Bus) -> Result<Output> {
        match self {
            Self::DelegateReceipts { thread, sender_receipt_authority } => {
                let (entry, file, root) = write_grant(
                    bus,
                    &bus.operator()?,
                    &thread,
                    None,
                    sender_receipt_authority.as_deref(),
                )?;
                let delegation = json!({
                    "actor_id": entry.actor.actor_id, "thread_id": thread, "wake_root": root.path(), "sender_receipt_authority": file,
                });
                success(json!({"delegation": delegation}))
            }
            Self::GrantReceipt { id, thread, receipt_authority } => {
                let (entry, file, root) = write_grant(
                    bus,
                    &bus.operator()?,
                    &thread,
                    Some(&id),
                    receipt_authority.as_deref(),
                )?;
                success(
                    json!({"source_instance": entry.source_instance, "wake_root": root.path(), "receipt_authority": file}),
                )
            }
            Self::ArmReceipt(args) => args.run(bus),
            Self::AckProjections { grant, limit } => {
                let (operator, (authority, _)) = (bus.operator()?, grant.read(bus)?);
                let (entry, id) = authority.instance(&grant.source_instance)?;
                if entry.bus_root != operator.store().root() {
                    return Err(Code::ReceiptAuthorityUnavailable
                        .with("that grant is for another bus; correct --bus-root")
                        .into());
                }
                success(json!({"projection": operator.mark_projected(entry, id, limit)?}))
            }
        }
    }
}

impl ArmReceipt {
    fn run(self, bus: &Bus) -> Result<Output> {
        let (authority, file) = self.grant.read(bus)?;
        let (entry, id) = authority.instance(&self.grant.source_instance)?;
        let check = || {
            let store = Store::open(&entry.bus_root, Some(&entry.bus_id), Access::Read)?;
            let operator = store.operator(Capability::read(&entry.operator_capability)?)?;
            operator.store().awaited_receipt(
                &[&authority],
                &entry.actor.thread_id,
                id,
                self.condition,
            )
        };
        if let Some(why) = check().err().filter(|it| it.code != Code::PauseRequired) {
            return Err(Code::ReceiptAuthorityUnavailable.with(why).into());
        }
        if self.prompt.trim().is_empty() {
            return Err(Code::InvalidArgument.with("--prompt is empty").into());
        }
        let wanted = Wanted {
            watch: ReceiptWatch {
                bus_root: entry.bus_root.clone(),
                message_id: id.clone(),
                condition: self.condition,
            },
            actor: entry.actor.clone(),
            idempotency_key: self.idempotency_key,
            expiry: receipts::expiry(&self.expires_at)?,
            prompt: self.prompt,
            origin: None,
        };
        let context = receipts::monitored(bus.context, &authority.wake_root, &entry.actor.root)?;
        if !is_agent()? {
            receipts::grant(&authority, &file, &context.places)?;
        }
        let registered = wanted.arm(&context)?;
        let mut result = json!(registered);
        result["source_instance"] = self.grant.source_instance.into();
        Ok(success(result)?.noting(registered.warnings))
    }
}
