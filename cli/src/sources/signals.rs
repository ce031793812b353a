//! The health of a root's sources, which says nothing of whether a wake could be delivered.

use std::collections::BTreeMap;

use serde::Serialize;
use spool::source::{Cause, Kind, Source, SourceHealth};
use spool::{Holder, SourceName, Status, Time};

use super::{Defined, secrets};
use crate::context::Context;
use crate::error::Result;
use crate::listing;
use crate::operate::diagnosis::Level;
use crate::output::Output;

#[derive(Serialize)]
pub struct Signals {
    pub status: Level,
    pub sources: Vec<Signal>,
    dispatch_readiness: Apart,
}

#[derive(Serialize)]
struct Apart {
    included: bool,
    message: &'static str,
}

#[derive(Serialize)]
pub struct Signal {
    pub source: Kind,
    pub source_instance: SourceName,
    pub status: Level,
    pub code: Code,
    pub message: String,
    pub active_arms: usize,
    observed_at: Option<Time>,
    retry_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_delivery_at: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    Ready,
    /// Nothing is read while nothing waits.
    Idle,
    Disabled,
    NotObserved,
    #[serde(untagged)]
    Trouble(Cause),
}

/// How many wakes still wait for each source.
fn waiting(context: &Context) -> Result<BTreeMap<(Kind, SourceName), usize>> {
    let listing = listing::all(context, false, |record, _| {
        let open = record.open_parts().filter(|_| record.status == Status::Pending);
        Vec::from_iter(open.filter_map(|it| it.1.source()).map(|(kind, name)| (kind, name.clone())))
    })?;
    let mut counts = BTreeMap::new();
    listing.items.into_iter().flatten().for_each(|source| *counts.entry(source).or_default() += 1);
    Ok(counts)
}

/// `None` unless the running daemon has an observer for the source as it is now defined.
pub fn observed(context: &Context, source: &Source) -> Option<SourceHealth> {
    let daemon = context.health().filter(|_| context.holder().is_some_and(Holder::serves))?;
    let health = SourceHealth::read(source.id(), &context.places)?;
    (daemon.generation.as_ref() == Some(&health.generation)
        && health.configured_at_ms == source.configured_at_ms)
        .then_some(health)
}

impl Signals {
    pub fn read(defined: &Defined) -> Self {
        let defined_here = defined.sources();
        // The check of the wakes reports a spool that cannot be read.
        let counts = (!defined_here.is_empty())
            .then(|| waiting(defined.context).ok())
            .flatten()
            .unwrap_or_default();
        let sources = Vec::from_iter(defined_here.into_iter().map(|source| {
            let waiting = counts.get(&(source.kind(), source.name.clone())).copied().unwrap_or(0);
            Signal::new(defined.context, source, waiting)
        }));
        Self {
            status: sources.iter().map(|it| it.status).max().unwrap_or(Level::NotNeeded),
            sources,
            dispatch_readiness: Apart {
                included: false,
                message: "see `codex-wake monitor check`",
            },
        }
    }

    pub fn of_root(context: &Context) -> Self {
        Self::read(&Defined::of(context, context.root.clone()))
    }

    pub fn lines(&self) -> Output {
        let head = Output::default()
            .field("signal_capability_status", self.status)
            .field("signal_source_count", self.sources.len());
        self.sources.iter().fold(head, |output, it| {
            output.field(
                "signal_source",
                format_args!(
                    "{}:{} status={} message={}",
                    it.source, it.source_instance, it.status, it.message
                ),
            )
        })
    }

    pub fn of(&self, source: &Source) -> Option<&Signal> {
        self.sources
            .iter()
            .find(|it| (it.source, &it.source_instance) == (source.kind(), &source.name))
    }
}

impl Signal {
    pub fn new(context: &Context, source: &Source, active_arms: usize) -> Self {
        let (health, name) = (observed(context, source), &source.name);
        let trouble = health.as_ref().and_then(|it| it.trouble.as_ref());
        let is_needed = active_arms > 0 || source.should_listen();
        let lacking = secrets::missing(source, &context.places);
        let configure = source.configure_command();
        let (status, code, message) = match (trouble, lacking.first()) {
            _ if !source.enabled => (
                if is_needed { Level::Blocked } else { Level::NotNeeded },
                Code::Disabled,
                source.why_disabled(),
            ),
            (Some(it), _) => (
                if is_needed && !it.cause.passes_by_itself() {
                    Level::Blocked
                } else {
                    Level::Warning
                },
                Code::Trouble(it.cause),
                source.explain(it),
            ),
            (None, Some(secret)) => (
                Level::Warning,
                Code::Trouble(Cause::AuthUnavailable),
                format!(
                    "source {name} lacks its secret; a person can export {secret} and run `{configure}`"
                ),
            ),
            _ if health.is_some() => {
                (Level::Ready, Code::Ready, format!("source {name} is being observed"))
            }
            _ if is_needed => (
                Level::Warning,
                Code::NotObserved,
                format!(
                    "source {name} is not being observed; see `codex-wake list` and `codex-wake monitor check`"
                ),
            ),
            _ if source.kind() == Kind::GithubWebhook => (
                Level::NotNeeded,
                Code::Idle,
                format!(
                    "source {name} does not listen; a person can run `codex-wake github-webhook service start --source {name}`"
                ),
            ),
            _ => (Level::Ready, Code::Idle, format!("no wake waits for source {name}")),
        };
        Self {
            source: source.kind(),
            source_instance: name.clone(),
            status,
            code,
            message,
            active_arms,
            observed_at: health.as_ref().map(|it| it.observed_at),
            retry_at: trouble.and_then(|it| it.retry_at()),
            last_delivery_at: health.as_ref().and_then(|it| it.last_delivery_at),
        }
    }
}
