//! Takes our hook out of service, in two steps, so that what is done is what was shown.

use serde_json::json;
use spool::{digest, json};

use super::OfSource;
use super::binding::{Lifecycle, Operation, Proof};
use super::provider::{Inventory, Provider};
use crate::error::{Result, refuse};
use crate::output::Output;
use crate::sources::{Defined, report};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say what would be done, and give its intent's id
    Preview(Args),
    /// Do it
    Apply {
        #[command(flatten)]
        args: Args,
        /// The `intent_id` of a preview
        #[arg(long, value_name = "ID")]
        expected_intent: String,
    },
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    of: OfSource,
    #[arg(long)]
    action: Operation,
}

pub fn run(defined: &Defined, command: &Command) -> Result<Output> {
    let (Args { of, action }, expected) = match command {
        Command::Preview(args) => (args, None),
        Command::Apply { args, expected_intent } => (args, Some(expected_intent.trim())),
    };
    let mut provider = Provider::open(defined, &of.source)?;
    let (stock, binding) = (provider.take_stock()?, &provider.binding);
    let is_as_we_left_it = binding.lifecycle == Lifecycle::Disabled
        && stock.ours.is_some_and(|it| it.has_our_url && it.is_set_up && !it.is_active);
    let is_eligible =
        stock.inventory == Inventory::Exact || is_as_we_left_it && *action == Operation::Delete;
    let mut intent = json!({
        "action": action,
        "repository": binding.repository,
        "hook_id": binding.provider_hook_id,
        "generation": binding.generation,
        "inventory": stock.inventory,
    });
    let id = digest(json::line(&intent))[..16].to_owned();
    intent["intent_id"] = id.clone().into();
    let mut result =
        json!({"source_instance": of.source, "eligible": is_eligible, "intent": intent});
    let (is_well, note) = match expected {
        _ if !is_eligible => (
            false,
            Some(format!(
                "only a hook that is as we left it is changed; see `codex-wake github-webhook binding status {}`",
                of.source
            )),
        ),
        None => (
            true,
            Some(format!(
                "nothing was written; do that with `cleanup apply` and --expected-intent {id}"
            )),
        ),
        Some(expected) if expected != id => {
            refuse!(
                "that is not the intent of a present preview; run `codex-wake github-webhook cleanup preview` again"
            )
        }
        Some(_) => {
            let (receipt, why) = provider.write(*action)?;
            let state = match (receipt.state, action) {
                (Proof::Proven, Operation::Delete) => "DELETED_PROVEN",
                (Proof::Proven, _) => "DISABLED_PROVEN",
                (Proof::Refused, _) => "REFUSED",
                (Proof::Unknown, _) => "UNKNOWN",
            };
            result["tombstone"] = json!({"state": state, "hook_id": receipt.hook_id});
            (receipt.state == Proof::Proven, why)
        }
    };
    Ok(report(&result, of.json).answering(is_well).noting(note))
}
