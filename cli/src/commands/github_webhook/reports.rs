//! The commands that only look: `readiness`, `support`, `health` and `rotation`.

use serde_json::json;
use spool::Time;
use spool::source::{Kind, Source};

use super::binding::Binding;
use super::provider::{Inventory, Provider};
use super::{KIND, OfSource, listener_of};
use crate::error::{Result, refuse};
use crate::operate::diagnosis::Level;
use crate::output::Output;
use crate::sources::signals::{Code, Signal};
use crate::sources::{Defined, report};

#[derive(clap::Subcommand)]
pub enum Rotation {
    /// Show the phase, and the next command
    Status(OfSource),
    /// Show the commands of the next rotation
    Preview {
        #[command(flatten)]
        of: OfSource,
        /// [default: the next]
        #[arg(long, value_name = "NUMBER")]
        target_generation: Option<u32>,
        /// How long both secrets are accepted
        #[arg(long, default_value = "3600", value_name = "SECONDS")]
        overlap_seconds: u32,
    },
}

/// The listener's health, and that of the source which does the reading.
fn signals<'a>(defined: &'a Defined, of: &OfSource) -> Result<(&'a Source, Signal, Signal)> {
    let (listener, polled) =
        (defined.get(KIND, &of.source)?, defined.get(Kind::GithubCi, &of.source)?);
    Ok((
        listener,
        Signal::new(defined.context, listener, 0),
        Signal::new(defined.context, polled, 0),
    ))
}

fn delivery(listening: &Signal) -> &'static str {
    listening.last_delivery_at.map_or("UNOBSERVED", |_| "OBSERVED")
}

pub fn readiness(defined: &Defined, of: &OfSource, is_for_support: bool) -> Result<Output> {
    let (listener, listening, polling) = signals(defined, of)?;
    let is_active = listening.code == Code::Ready;
    let obstacle =
        (!is_active).then_some(&listening).or((polling.code == Code::Disabled).then_some(&polling));
    let status = obstacle.map_or("ready", |_| "blocked");
    let mut result = json!({
        "source_instance": of.source,
        "status": status,
        "code": obstacle.unwrap_or(&listening).code,
        "active": is_active,
        "enabled": listener.should_listen(),
        "provider_delivery": delivery(&listening),
    });
    if is_for_support {
        result = json!({"webhook_listener": result});
    } else {
        result["message"] = obstacle.unwrap_or(&listening).message.as_str().into();
    }
    let output =
        if of.json { report(&result, true) } else { Output::default().field("status", status) };
    Ok(output.answering(obstacle.is_none()).noting(obstacle.map(|it| it.message.clone())))
}

pub fn health(defined: &Defined, of: &OfSource) -> Result<Output> {
    let (listener, listening, polling) = signals(defined, of)?;
    let mut problems =
        Vec::from_iter((listening.code != Code::Ready).then(|| listening.message.clone()));
    problems.extend((polling.status != Level::Ready).then(|| polling.message.clone()));
    let stock = Binding::load(defined, listener)?
        .map(|_| Provider::open(defined, &of.source)?.take_stock());
    let (object, last_status) = match stock {
        None => (json!("UNMANAGED"), None),
        Some(Err(error)) => {
            problems.push(error.to_string());
            (json!("UNAVAILABLE"), None)
        }
        Some(Ok(stock)) => {
            problems.extend(Inventory::advice(stock.inventory, &of.source));
            (json!(stock.inventory), stock.ours.and_then(|it| it.last_status))
        }
    };
    let refusal = last_status.filter(|it| !(200..300).contains(it));
    problems.extend(refusal.map(|it| format!("GitHub's latest delivery got status {it}; check the way from the callback URL to the listener")));
    let result = json!({
        "source_instance": of.source,
        "local_listener": listening.code,
        "provider_object": object,
        "provider_delivery": refusal.map_or(delivery(&listening), |_| "FAILING"),
        "last_delivery_at": listening.last_delivery_at,
        "polling_fallback": polling.code,
        "aggregate": match polling.status {
            _ if problems.is_empty() => "HEALTHY",
            Level::Ready => "DEGRADED",
            _ => "BLOCKED",
        },
    });
    Ok(report(&result, of.json).answering(problems.is_empty()).noting(problems))
}

pub fn rotation(defined: &Defined, command: &Rotation) -> Result<Output> {
    let (Rotation::Status(of) | Rotation::Preview { of, .. }) = command;
    let (source, name) = (defined.get(KIND, &of.source)?, &of.source);
    let (listener, configure) = (listener_of(source)?, source.configure_command());
    let (generation, secret) = (listener.secret_generation, &listener.secret_ref);
    let at_provider = Binding::load(defined, source)?
        .filter(|it| it.provider_hook_id.is_some())
        .map(|it| it.secret_generation);
    let reconcile = format!("codex-wake github-webhook binding reconcile {name} --apply");
    let (phase, next_action) = match &listener.previous_secret_ref {
        _ if at_provider.is_some_and(|it| it != generation) => {
            ("PROVIDER_PENDING", reconcile.clone())
        }
        Some(_) => ("OVERLAP", format!("{configure} --secret-ref {secret}")),
        None => ("STEADY", String::new()),
    };
    let mut result = json!({
        "source_instance": name,
        "phase": phase,
        "next_action": next_action,
        "secret_generation": generation,
        "provider_secret_generation": at_provider,
        "deadline": listener.previous_until.and_then(|it| Time::from_millis(it.checked_mul(1000)?)),
        "deadline_state": listener.previous_until.map_or("NONE", |it| if it > Time::now().seconds() { "OPEN" } else { "PASSED" }),
    });
    if let Rotation::Preview { target_generation, overlap_seconds, .. } = command {
        let target = generation.saturating_add(1);
        if target_generation.is_some_and(|it| it != target) {
            refuse!("the next generation is {target}; leave out --target-generation");
        } else if phase != "STEADY" {
            refuse!("a rotation is under way; go on with `{next_action}`");
        }
        let new = format!("WEBHOOK_SECRET_{target}");
        result["target_generation"] = target.into();
        result["steps"] = json!({
            "1": format!("export {new}=$(openssl rand -hex 32)"),
            "2": format!("{configure} --secret-ref {new} --previous-secret-ref {secret} --overlap-seconds {overlap_seconds}"),
            "3": at_provider.map_or(format!("give the hook ${new} in the repository's settings"), |_| reconcile),
            "4": format!("{configure} --secret-ref {new}"),
        });
    }
    Ok(report(&result, of.json))
}
