use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use spool::{Status, Time};

use crate::context::Context;
use crate::error::Result;
use crate::listing;
use crate::output::Output;
use crate::sources::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
}

type Counts = BTreeMap<String, usize>;

#[derive(Serialize)]
struct Summary<'a> {
    wake_root: &'a Path,
    total: usize,
    active_total: usize,
    terminal_total: usize,
    archived_total: usize,
    counts_by_status: Counts,
    counts_by_predicate: Counts,
    counts_by_target_transport: Counts,
    counts_by_visibility_classification: Counts,
    earliest_next_attempt_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    signal_readiness: Option<&'a Signals>,
}

struct Wake {
    status: Status,
    predicate: String,
    transport: String,
    visibility: Option<String>,
    next_attempt_at: Time,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let listing = listing::all(context, true, |record, _| Wake {
        status: record.status,
        predicate: record.predicate.label("type").to_owned(),
        transport: record.target.label("transport").to_owned(),
        visibility: (record.other.get("visibility_result"))
            .and_then(|it| Some(it["classification"].as_str()?.to_owned())),
        next_attempt_at: record.next_attempt_at,
    })?;
    let wakes = &listing.items;
    let with =
        |wanted: &dyn Fn(Status) -> bool| wakes.iter().filter(|wake| wanted(wake.status)).count();
    let by = |label: fn(&Wake) -> Option<&String>| {
        wakes.iter().filter_map(label).fold(Counts::new(), |mut counts, label| {
            *counts.entry(label.clone()).or_default() += 1;
            counts
        })
    };
    let earliest =
        wakes.iter().filter(|wake| wake.status.is_active()).map(|wake| wake.next_attempt_at).min();
    let signals = Signals::of_root(context);
    let summary = Summary {
        signal_readiness: args.json.then_some(&signals),
        wake_root: context.root.path(),
        total: wakes.len(),
        active_total: with(&Status::is_active),
        terminal_total: with(&Status::is_terminal),
        archived_total: with(&|status| status == Status::Archived),
        counts_by_status: Status::ALL
            .map(|status| (status.to_string(), with(&|its| its == status)))
            .into(),
        counts_by_predicate: by(|wake| Some(&wake.predicate)),
        counts_by_target_transport: by(|wake| Some(&wake.transport)),
        counts_by_visibility_classification: by(|wake| wake.visibility.as_ref()),
        earliest_next_attempt_at: earliest.map(|time| time.to_string()).unwrap_or_default(),
    };
    let mut output = Output::report(&summary, args.json).noting(listing.problems);
    if !args.json {
        let sources = Vec::from_iter(
            signals.sources.iter().map(|it| format!("{}:{}", it.source_instance, it.status)),
        );
        output = output
            .field("signal_readiness", signals.status)
            .field("signal_sources", sources.join(","));
    }
    Ok(output)
}
