//! An agent's mail. Each command prints one line of JSON, for an error too.

mod observing;
mod sending;

use std::env;
use std::path::PathBuf;

use mailbox::identity::{Capability, Identity};
use mailbox::{Access, Acknowledgement, Agent, Code, Folder, Message, Notification, Outcome};
use serde_json::{Value, json};
use spool::mail::{Awaited, ReceiptWatch};
use spool::{MessageId, Root};

use crate::context::Context;
use crate::error::Result;
use crate::mail::receipts::{self, Wanted};
use crate::mail::{self, Failure, buses, success, threads};
use crate::output::Output;
use crate::sessions::Sources;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    bus: buses::Choice,
    /// This thread's, as `a2a enroll` named it [default: $CODEX_WAKE_A2A_CAPABILITY]
    #[arg(long, global = true, value_name = "FILE")]
    capability: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Send a message to another thread
    Send(sending::Send),
    /// Answer a message, and with --outcome acknowledge it too
    Reply(sending::Reply),
    /// List what this thread has been sent, oldest first, with no bodies
    Inbox(Listing),
    /// List what it has sent
    Outbox(Listing),
    /// Print a message's state and receipts
    Show(Inspection),
    /// Print its body too; its recipient's first read is recorded
    Read(Inspection),
    /// Claim a message, decline it, or say how the work ended
    Ack {
        id: MessageId,
        /// accepted, declined, completed or failed
        #[arg(long)]
        outcome: Outcome,
        #[arg(long, value_name = "TEXT")]
        evidence: Option<String>,
        #[command(flatten)]
        unused: Unused,
    },
    /// Take back a message of which its recipient knows nothing yet
    Cancel {
        id: MessageId,
        #[command(flatten)]
        unused: Unused,
    },
    /// Wait for a receipt or a reply, for five minutes at most
    Wait(observing::Wait),
    /// Print a message, or the first page of the inbox, whenever it changes
    Watch(observing::Watch),
    /// Say whether anything about a message is uncertain
    Reconcile(Inspection),
    /// Be woken by the reply to a message that this thread has sent
    ArmReply(ArmReply),
}

#[derive(clap::Args)]
struct Unused {
    /// No effect: a thread is known by its rollout
    #[arg(long, hide = true)]
    app_server: Option<String>,
}

#[derive(clap::Args)]
struct Listing {
    #[arg(long, default_value = "0", allow_negative_numbers = true)]
    cursor: i64,
    #[arg(long, default_value = "100", allow_negative_numbers = true)]
    limit: i64,
    /// Of that page, only those in this state
    #[arg(long, value_parser = ["unread", "received", "accepted", "declined", "completed", "failed", "cancelled", "expired"])]
    state: Option<String>,
    #[command(flatten)]
    unused: Unused,
}

#[derive(clap::Args)]
struct Inspection {
    id: MessageId,
    /// Look as the operator, which is audited and counts as no receipt
    #[arg(long, requires = "operator_capability")]
    as_operator: bool,
    #[arg(long, value_name = "FILE", requires = "as_operator")]
    operator_capability: Option<PathBuf>,
    #[command(flatten)]
    unused: Unused,
}

#[derive(clap::Args)]
struct ArmReply {
    id: MessageId,
    #[arg(long, value_name = "KEY")]
    idempotency_key: String,
    /// When the wake expires, with no turn
    #[arg(long, value_name = "TIMESTAMP")]
    expires_at: String,
    /// The note that you get when you are woken
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// [default: $CODEX_WAKE_SENDER_RECEIPT_AUTHORITY, or whichever delegates this thread]
    #[arg(long, value_name = "FILE")]
    sender_receipt_authority: Option<PathBuf>,
    #[command(flatten)]
    unused: Unused,
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|it| !it.is_empty()).map(Into::into)
}

struct Caller<'a> {
    context: &'a Context,
    bus: buses::Choice,
    capability: Option<PathBuf>,
}

impl Caller<'_> {
    fn agent(&self, access: Access) -> Result<Agent> {
        let store = self.bus.open(&self.context.places, access)?;
        let missing = || {
            Code::AuthorizationDenied
                .with("give --capability, or use the codex-wake MCP tools, which find it")
        };
        let capability = Capability::read(self.capability.as_deref().ok_or_else(missing)?)?;
        let identity =
            threads::caller(&self.context.places, env::var("CODEX_THREAD_ID").ok().as_deref())?;
        Ok(store.agent(&capability, &identity, &self.context.cwd)?)
    }

    fn select(&self, sources: &Sources, selector: &str) -> Result<Identity> {
        threads::selected(self.context, sources, selector)
    }

    fn list(&self, folder: Folder, args: &Listing) -> Result<Output> {
        let mut page = self.agent(Access::Read)?.list(folder, args.cursor, args.limit)?;
        let has = |it: &Message, word: &str| match word {
            "cancelled" | "expired" => it.state.admission.word() == word,
            _ => it.state.recipient.word() == word,
        };
        page.messages.retain(|it| args.state.as_ref().is_none_or(|word| has(it, word)));
        success(page)
    }

    /// The message, and for an operator the other keys of the result.
    fn inspect(&self, args: &Inspection, with_body: bool) -> Result<(Message, Value)> {
        let Some(file) = &args.operator_capability else {
            return Ok((self.agent(Access::Read)?.show(&args.id)?, json!({})));
        };
        let operator = self
            .bus
            .open(&self.context.places, Access::Write)?
            .operator(Capability::read(file)?)?;
        let (message, body, receipt_id) = operator.inspect(&args.id, with_body)?;
        let mut more = json!({"receipt_id": receipt_id});
        if with_body {
            (more["body"], more["peer_content_trust"]) = (body.into(), "untrusted".into());
        }
        Ok((message, more))
    }

    fn show(
        &self,
        args: &Inspection,
        with_body: bool,
        add: impl FnOnce(&Message, &mut Value),
    ) -> Result<Output> {
        let (message, mut result) = self.inspect(args, with_body)?;
        add(&message, &mut result);
        result["message"] = json!(message);
        success(result)
    }

    fn arm_reply(&self, args: ArmReply) -> Result<Output> {
        let agent = self.agent(Access::Read)?;
        let message = agent.show(&args.id)?;
        if message.envelope.sender.thread_id != agent.actor.thread_id {
            return Err(Code::AuthorizationDenied
                .with("only its sender can wait for its reply")
                .into());
        }
        let named = variable("CODEX_WAKE_WAKE_ROOT").filter(|_| !self.context.root_flag);
        let named = named.map(|it| Root::at(&it)).transpose()?.map(|it| self.context.at(it));
        let file =
            args.sender_receipt_authority.or(variable("CODEX_WAKE_SENDER_RECEIPT_AUTHORITY"));
        let file = file.map(|it| buses::absolute(&it)).transpose()?;
        let context =
            receipts::delegated(&agent, named.as_ref().unwrap_or(self.context), file.as_deref())?;
        let wanted = Wanted {
            watch: ReceiptWatch {
                bus_root: agent.store().root().into(),
                message_id: args.id,
                condition: Awaited::Reply,
            },
            actor: agent.actor.pinned(agent.store().bus_id()),
            idempotency_key: args.idempotency_key,
            expiry: receipts::expiry(&args.expires_at)?,
            prompt: args.prompt.unwrap_or_default(),
            origin: None,
        };
        let registered = wanted.arm(&context)?;
        Ok(success(&registered)?.noting(registered.warnings))
    }

    fn execute(&self, command: Command, key: &mut Option<String>) -> Result<Output> {
        match command {
            Command::Send(args) => args.run(self, key),
            Command::Reply(args) => args.run(self, key),
            Command::Inbox(args) => self.list(Folder::Inbox, &args),
            Command::Outbox(args) => self.list(Folder::Outbox, &args),
            Command::Show(args) => self.show(&args, false, |_, _| ()),
            Command::Read(args) if args.as_operator => self.show(&args, true, |_, _| ()),
            Command::Read(args) => success(self.agent(Access::Write)?.read(&args.id)?),
            Command::Reconcile(args) => self.show(&args, false, |message, result| {
                let is_uncertain = message.state.notification == Notification::Uncertain;
                result["reconciliation"] =
                    if is_uncertain { "held_for_exact_evidence" } else { "no_uncertain_effect" }
                        .into();
            }),
            Command::Ack { id, outcome, evidence, .. } => {
                let (message, acknowledged) = self
                    .agent(Access::Write)?
                    .acknowledge(&id, &Acknowledgement { outcome, evidence })?;
                let mut result = json!(acknowledged);
                result["message"] = json!(message);
                success(result)
            }
            Command::Cancel { id, .. } => success(self.agent(Access::Write)?.cancel(&id)?),
            Command::Wait(args) => args.run(self),
            Command::Watch(args) => args.run(self),
            Command::ArmReply(args) => self.arm_reply(args),
        }
    }
}

pub fn run(context: &Context, Args { mut bus, capability, command }: Args) -> Output {
    bus.bus_root = bus.bus_root.or_else(|| variable("CODEX_WAKE_A2A_BUS_ROOT"));
    let (capability, mut key) =
        (capability.or_else(|| variable("CODEX_WAKE_A2A_CAPABILITY")), None);
    Caller { context, bus, capability }.execute(command, &mut key).unwrap_or_else(|error| {
        let failure = Failure::of(error, Code::OperationUnavailable);
        let (mut error, code) = (failure.error(), failure.fault().map(|it| it.code));
        let audit = failure.fault().and_then(|it| it.receipt.as_ref());
        error["details"] = audit.map_or(json!({}), |it| json!({"rejection_receipt_id": it}));
        let is_uncertain = code == Some(Code::EffectUncertain);
        let fields = json!({"error": error, "idempotency_key": key, "reconciliation_required": is_uncertain});
        Output::verbatim(mail::line(false, fields)).exiting(match code {
            Some(Code::IdempotencyConflict | Code::ReceiptConflict) => 9,
            Some(Code::EffectUncertain) => 11,
            _ => failure.exit_code(),
        })
    })
}
