//! A file to attach to a bug report. It is built from ids, counts, times and words of our own, so
//! no prompt, path, message or secret can be in it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use spool::text::shown;
use spool::{
    Lack, Outcome, Phase, Predicate, Record, Route, Status, Target, Time, WakeId, digest, json,
};

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::listing;
use crate::operate::diagnosis::{Diagnosis, HOOK_PROGRAM};
use crate::operate::supervisor::{self, Supervisor};
use crate::operate::units::Unit;
use crate::operate::write_file;
use crate::output::Output;
use crate::sources::signals::Signals;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Write the state of this root's wakes, with no prompts, paths or secrets
    Export {
        /// Where to write it, outside the wake root
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
        #[arg(long, default_value = "50", value_parser = clap::value_parser!(u32).range(0..=100))]
        max_wakes: u32,
        #[arg(long, default_value = "262144", value_parser = clap::value_parser!(u32).range(1024..=1_048_576))]
        max_bytes: u32,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Serialize)]
struct Wake {
    wake_id: WakeId,
    status: Status,
    schema_version: u64,
    record_revision: u64,
    kind: &'static str,
    transport: &'static str,
    from_sandbox: bool,
    created_at: Time,
    updated_at: Time,
    attempts: u32,
    held_for: Vec<Lack>,
    phase: Phase,
    route: Option<Route>,
    outcome: Option<Outcome>,
    has_obstacle: bool,
}

impl Wake {
    fn new(record: &Record) -> Self {
        let known = |names: &[&'static str], label: &str| {
            names.iter().find(|it| **it == label).copied().unwrap_or("other")
        };
        Self {
            wake_id: record.id.clone(),
            status: record.status,
            schema_version: record.schema_version,
            record_revision: record.revision,
            kind: known(&Predicate::TYPES, record.predicate.label("type")),
            transport: known(&Target::TRANSPORTS, record.target.label("transport")),
            from_sandbox: record.origin.is_some(),
            created_at: record.created_at,
            updated_at: record.updated_at,
            attempts: record.attempts,
            held_for: record.holds.iter().take(8).map(|it| it.needs).collect(),
            phase: record.phase(),
            route: record.route(),
            outcome: record.delivery.as_ref().and_then(|it| it.outcome),
            has_obstacle: record.obstacle().is_some(),
        }
    }
}

#[derive(Serialize)]
struct Report {
    path: PathBuf,
    size_bytes: usize,
    sha256: String,
    included_wakes: usize,
    omitted_wakes: usize,
}

pub fn run(context: &Context, command: &Command) -> Result<Output> {
    let Command::Export { output, max_wakes, max_bytes, json: as_json } = command;
    let path = spool::resolve(output)?;
    if path.starts_with(context.root.path()) {
        refuse!("{} is inside the wake root; choose another --output", shown(&path));
    }
    let listing = listing::all(context, true, |record, _| Wake::new(&record))?;
    let (mut wakes, unusable_files) = (listing.items, listing.problems.len());
    let total = wakes.len();
    // What is stuck or recent matters most, should not all fit.
    wakes.sort_by_key(|it| {
        std::cmp::Reverse((it.has_obstacle, it.status.is_active(), it.updated_at))
    });
    wakes.truncate(*max_wakes as usize);

    let service = Unit::named(
        &format!("codex-wake-{}", supervisor::root_id(&context.root)),
        &context.places,
    )?;
    let diagnosis =
        Diagnosis::new(context, HOOK_PROGRAM, service, Supervisor::usual(context)?.unit);
    let checked = diagnosis.checks();
    let checks = BTreeMap::from_iter(checked.iter().map(|(name, check)| (name, check.status)));
    let mut buses = checked
        .iter()
        .find(|it| it.0 == "mail")
        .and_then(|it| it.1.details["buses"].as_array().cloned())
        .unwrap_or_default();
    // A source's name is the operator's text, so only its kind is given.
    let mut sources = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for signal in Signals::of_root(context).sources {
        let code = json!(signal.code).as_str().unwrap_or_default().to_owned();
        *sources.entry(signal.source).or_default().entry(code).or_default() += 1;
    }
    let text = loop {
        let by_id = BTreeMap::from_iter(wakes.iter().map(|it| (&it.wake_id, it)));
        let text = json::pretty(&json!({
            "schema_version": 1,
            "version": broker::VERSION,
            "landlock_abi": diagnosis.monitor.health.as_ref().and_then(|it| it.landlock_abi),
            "monitor_state": diagnosis.monitor.state,
            "checks": checks,
            "signal_readiness": sources,
            "buses": buses,
            "wakes": Vec::from_iter(by_id.into_values()),
            "included_wakes": wakes.len(),
            "omitted_wakes": total - wakes.len(),
            "bounds": {"max_wakes": max_wakes, "max_bytes": max_bytes},
            "input": {"wakes": total, "unusable_files": unusable_files},
        }));
        if text.len() <= *max_bytes as usize
            || wakes.pop().is_none() && sources.pop_last().is_none() && buses.pop().is_none()
        {
            break text;
        }
    };
    write_file(&path, text.as_bytes())?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    let report = Report {
        path,
        size_bytes: text.len(),
        sha256: digest(&text),
        included_wakes: wakes.len(),
        omitted_wakes: total - wakes.len(),
    };
    Ok(Output::report(&report, *as_json))
}
