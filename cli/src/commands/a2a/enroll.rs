use std::path::PathBuf;

use mailbox::{Code, Permissions};
use serde_json::json;
use spool::text::shown;

use super::Bus;
use super::receipts::write_grant;
use crate::error::Result;
use crate::mail::{buses, success, threads};
use crate::output::Output;
use crate::sessions::Sources;

/// A permission that is not named stays as it is. A root that is new, or may do neither, may then send and receive.
#[derive(clap::Args)]
pub struct Args {
    /// The folder that its threads work in
    root: PathBuf,
    /// A thread, as `sessions resolve` takes it
    #[arg(long, value_name = "REF")]
    thread: Option<String>,
    /// Give its threads a turn when they have mail
    #[arg(long, conflicts_with = "no_notify")]
    notify: bool,
    #[arg(long)]
    no_notify: bool,
    #[arg(long, conflicts_with = "no_send")]
    send: bool,
    #[arg(long)]
    no_send: bool,
    #[arg(long, conflicts_with = "no_receive")]
    receive: bool,
    #[arg(long)]
    no_receive: bool,
    /// Also let that thread arm wakes for its replies, as `delegate-receipts` does
    #[arg(long, requires = "thread")]
    delegate_receipts: bool,
    #[command(flatten)]
    sources: Sources,
}

impl Args {
    pub(super) fn run(&self, bus: &Bus) -> Result<Output> {
        let (operator, context) = (bus.operator()?, bus.context);
        let real = self.root.canonicalize().ok().filter(|it| it.is_dir());
        let root = real.as_ref().and_then(|it| it.to_str()).ok_or_else(|| {
            Code::InvalidArgument
                .with(format_args!("{} is not a folder with a UTF-8 path", shown(&self.root)))
        })?;
        let identity = self
            .thread
            .as_ref()
            .map(|it| threads::selected(context, &self.sources, it))
            .transpose()?;
        let named = |yes: bool, no: bool| (yes || no).then_some(yes);
        let permissions = Permissions {
            send: named(self.send, self.no_send),
            receive: named(self.receive, self.no_receive),
            notify: named(self.notify, self.no_notify),
        };
        let (store, (receipt, notifies)) = (operator.store(), operator.enroll(root, permissions)?);
        buses::remember(store.root(), &context.places)?;
        let unmonitored = notifies
            .then(|| buses::grant_notices(context, store.root(), root.as_ref()))
            .transpose()
            .map_err(|why| {
                Code::AuthorizationDenied
                    .with(format_args!("it gets no notices: {why}"))
                    .after(&receipt)
            })?;
        let mut result =
            json!({"bus_id": store.bus_id(), "receipt_id": receipt, "actor_capability_file": null});
        if let Some(identity) = identity {
            let issued = operator.issue(root, &identity).map_err(|it| it.after(&receipt))?;
            result["actor_capability_file"] = json!(issued.capability_file);
            result["actor_receipt_id"] = json!(issued.receipt_id);
            (result["actor_id"], result["namespace"]) =
                (issued.actor.actor_id.into(), issued.actor.namespace.into());
            result["thread_id"] = json!(identity.thread_id);
            if self.delegate_receipts {
                let incomplete = |why| {
                    Code::ReceiptAuthorityUnavailable
                        .with(format_args!("it is enrolled, but {why}"))
                        .after(&issued.receipt_id)
                };
                write_grant(bus, &operator, &identity.thread_id, None, None).map_err(incomplete)?;
            }
        }
        let paused = (notifies && store.summary()?.paused)
            .then(|| "the bus is paused; let notices out with `codex-wake a2a resume`".to_owned());
        Ok(success(result)?.noting(unmonitored.flatten()).noting(paused))
    }
}
