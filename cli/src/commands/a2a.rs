//! The operator's side of a bus. Each command prints one line of JSON, for an error too.

mod enroll;
mod passes;
mod receipts;
mod upkeep;

use std::num::NonZeroU32;
use std::path::PathBuf;

use mailbox::identity::Capability;
use mailbox::{Access, Code, Limits, Operator, Settlement, Store};
use serde_json::json;
use spool::MessageId;

use crate::context::Context;
use crate::error::Result;
use crate::mail::{self, Failure, buses, success};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    bus: buses::Choice,
    /// The file that `configure`, or the last recovery, named
    #[arg(long, global = true, value_name = "FILE")]
    operator_capability: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// Make a bus, which starts paused
    Configure {
        /// Let threads of different roots write to each other; this cannot be changed later
        #[arg(long)]
        allow_cross_root: bool,
    },
    /// Set what a root's threads may do, and with --thread give one a capability
    Enroll(enroll::Args),
    /// Give an actor a new capability, which also lifts a revocation
    Rotate { actor_id: String },
    /// End an actor's capability
    Revoke { actor_id: String },
    /// Stop notices; mail can still be sent and read
    Pause,
    /// Let notices go out
    Resume,
    /// Print the bus's settings and actors
    Status,
    /// The same, with counts of its mail
    Doctor,
    /// Print or change the bus's limits
    Limits(LimitArgs),
    /// Resolve a notification that is uncertain or was not given, or a claim that a rotation has fenced
    Settle(SettleArgs),
    #[command(flatten)]
    Receipts(receipts::Command),
    #[command(flatten)]
    Passes(passes::Command),
    #[command(flatten)]
    Upkeep(upkeep::Command),
}

#[derive(clap::Args)]
struct LimitArgs {
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(1..=i64::from(Limits::MOST_BODY_BYTES)))]
    body_bytes: Option<u32>,
    #[arg(long, value_name = "SECONDS")]
    ttl_seconds: Option<NonZeroU32>,
    /// Replies in a row
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(..=100))]
    hops: Option<u32>,
    /// Messages that are not compacted
    #[arg(long, value_name = "COUNT")]
    retained_messages: Option<NonZeroU32>,
    #[arg(long, value_name = "COUNT")]
    open_per_recipient: Option<NonZeroU32>,
    /// For one sender
    #[arg(long, value_name = "COUNT")]
    sends_per_minute: Option<NonZeroU32>,
    #[arg(long, value_name = "BYTES")]
    store_bytes: Option<u64>,
    /// For one recipient; beyond it a notice waits
    #[arg(long, value_name = "COUNT")]
    notices_per_hour: Option<NonZeroU32>,
    /// For one recipient; beyond it none is given
    #[arg(long, value_name = "COUNT")]
    notices_per_day: Option<NonZeroU32>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("how").required(true))]
struct SettleArgs {
    id: MessageId,
    /// Tell its recipient, perhaps for a second time
    #[arg(long, group = "how")]
    renotify: bool,
    /// Leave it in the inbox with no notice
    #[arg(long, group = "how")]
    drop_notification: bool,
    /// Let its recipient claim it anew
    #[arg(long, group = "how")]
    release_claim: bool,
}

struct Bus<'a> {
    context: &'a Context,
    choice: buses::Choice,
    capability_file: Option<PathBuf>,
}

impl Bus<'_> {
    fn root(&self) -> Result<PathBuf> {
        self.choice.root(&self.context.places)
    }

    fn capability_file(&self) -> Result<PathBuf> {
        let usual = self.root()?.join(mailbox::layout::OPERATOR);
        let missing = || {
            Code::AuthorizationDenied.with(format_args!(
                "give --operator-capability; `configure` wrote {}",
                usual.display()
            ))
        };
        buses::absolute(self.capability_file.as_deref().ok_or_else(missing)?)
    }

    fn capability(&self) -> Result<Capability> {
        Ok(Capability::read(&self.capability_file()?)?)
    }

    fn operator_with(&self, access: Access) -> Result<Operator> {
        let capability = self.capability()?;
        Ok(self.choice.open(&self.context.places, access)?.operator(capability)?)
    }

    fn operator(&self) -> Result<Operator> {
        self.operator_with(Access::Write)
    }

    /// For a deed whose result has the bus's id.
    fn act(&self, deed: impl FnOnce(&Operator) -> Result<serde_json::Value>) -> Result<Output> {
        let operator = self.operator()?;
        let mut result = deed(&operator)?;
        result["bus_id"] = operator.store().bus_id().into();
        success(result)
    }

    fn execute(&self, command: Command) -> Result<Output> {
        match command {
            Command::Configure { allow_cross_root } => {
                let (root, places) = (self.root()?, &self.context.places);
                let (file, receipt) = Store::configure(&root, self.choice.id(), allow_cross_root)?;
                buses::remember(&root, places)?;
                let bus = self.choice.open(places, Access::Read)?.summary()?;
                success(json!({"bus": bus, "operator_capability_file": file, "receipt_id": receipt}))
            }
            Command::Enroll(args) => args.run(self),
            Command::Rotate { actor_id } => self.act(|it| {
                let issued = it.rotate(actor_id.trim())?;
                Ok(json!({"actor_capability_file": issued.capability_file, "receipt_id": issued.receipt_id}))
            }),
            Command::Revoke { actor_id } => self.act(|it| Ok(json!({"receipt_id": it.revoke(actor_id.trim())?}))),
            Command::Pause | Command::Resume => {
                let paused = matches!(command, Command::Pause);
                self.act(|it| Ok(json!({"receipt_id": it.set_paused(paused)?, "paused": paused})))
            }
            Command::Status => self.act(|it| Ok(json!({"bus": it.store().summary()?, "receipt_id": it.audit("status")?}))),
            Command::Doctor => self.act(|it| {
                let mut mailbox = json!(it.store().health()?);
                mailbox["receipt_id"] = json!(it.audit("doctor")?);
                Ok(json!({"bus": it.store().summary()?, "mailbox": mailbox}))
            }),
            Command::Limits(args) => self.act(|it| {
                let (limits, receipt) = it.set_limits(|it| args.apply(it))?;
                Ok(json!({"limits": limits, "receipt_id": receipt}))
            }),
            Command::Settle(args) => self.act(|it| {
                let settlement = match (args.renotify, args.release_claim) {
                    (true, _) => Settlement::Renotify,
                    (_, true) => Settlement::ReleaseClaim,
                    _ => Settlement::DropNotification,
                };
                let (message, receipt) = it.settle(&args.id, settlement)?;
                Ok(json!({"message": message, "receipt_id": receipt}))
            }),
            Command::Receipts(command) => command.run(self),
            Command::Passes(command) => command.run(self),
            Command::Upkeep(command) => command.run(self),
        }
    }
}

impl LimitArgs {
    fn apply(&self, it: &mut Limits) {
        let above_zero = |chosen: Option<NonZeroU32>| chosen.map(NonZeroU32::get);
        it.store_bytes = self.store_bytes.unwrap_or(it.store_bytes);
        for (limit, chosen) in [
            (&mut it.body_bytes, self.body_bytes),
            (&mut it.ttl_seconds, above_zero(self.ttl_seconds)),
            (&mut it.hops, self.hops),
            (&mut it.retained_messages, above_zero(self.retained_messages)),
            (&mut it.open_per_recipient, above_zero(self.open_per_recipient)),
            (&mut it.sends_per_minute, above_zero(self.sends_per_minute)),
            (&mut it.notices_per_hour, above_zero(self.notices_per_hour)),
            (&mut it.notices_per_day, above_zero(self.notices_per_day)),
        ] {
            *limit = chosen.unwrap_or(*limit);
        }
    }
}

pub fn run(context: &Context, Args { bus, operator_capability, command }: Args) -> Output {
    Bus { context, choice: bus, capability_file: operator_capability }
        .execute(command)
        .unwrap_or_else(|error| {
            let failure = Failure::of(error, Code::StoreUnavailable);
            let receipt = failure.fault().and_then(|it| it.receipt.as_ref());
            let is_incomplete =
                failure.fault().is_some_and(|it| it.code == Code::RecoveryIncomplete);
            let fields = json!({
                "error": failure.error(),
                "partial_receipt_ids": Vec::from_iter(receipt),
                "reconciliation_pointer": receipt.map_or(json!({}), |it| json!({"receipt_id": it})),
                "reconciliation_required": receipt.is_some() || is_incomplete,
            });
            Output::verbatim(mail::line(false, fields)).exiting(failure.exit_code())
        })
}
