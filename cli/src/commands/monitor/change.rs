//! `repair`, `retire` and `recover-owner`. Each looks at the monitor afresh under a lock of the
//! user's, so that what `monitor check` said earlier is only ever advice.

use std::fs::File;

use serde::Serialize;
use spool::Dir;

use crate::context::Context;
use crate::error::Result;
use crate::operate::launch::{Launch, TOKEN_VARIABLE};
use crate::operate::monitor::{self, Monitor, Reason, State};
use crate::operate::systemd;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Refuse unless the monitor is still the one that `monitor check` named
    #[arg(long, value_name = "GENERATION")]
    if_generation: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    result: &'static str,
    generation: String,
    reason_code: Reason,
    message: &'a str,
}

struct Done {
    result: &'static str,
    warning: Option<String>,
}

type Outcome = std::result::Result<Done, String>;

fn done(result: &'static str) -> Outcome {
    Ok(Done { result, warning: None })
}

/// Held by one command at a time that changes a monitor or its record.
pub fn exclusively(context: &Context) -> Result<File> {
    let folder = Dir::create(&context.places.state)?;
    let path = folder.path().join("monitor-operations.lock");
    let file = File::options()
        .append(true)
        .create(true)
        .open(&path)
        .map_err(spool::Error::io("open", path))?;
    file.lock()?;
    Ok(file)
}

fn operate(
    context: &Context,
    args: &Args,
    change: impl FnOnce(&Monitor, Launch) -> Outcome,
) -> Result<Output> {
    let guard = exclusively(context);
    let monitor = context.monitor();
    let advice = monitor.advice();
    let outcome = match (&guard, monitor.launch.clone()) {
        (Err(error), _) => Err(format!("{error}; run this outside Codex's sandbox")),
        _ if args.if_generation.as_deref().is_some_and(|it| Some(it) != monitor.generation()) => {
            Err("the monitor is no longer that generation; see `codex-wake monitor check`"
                .to_owned())
        }
        _ if monitor.state == State::Unverified => Err(format!(
            "the monitor's state cannot be proved, so it is kept; run `{}`",
            advice.next_action
        )),
        (_, None) => {
            Err("no monitor of ours is on record for this root; start one with `codex-wake setup`"
                .to_owned())
        }
        (_, Some(launch)) => change(&monitor, launch),
    };
    let (result, message) = match &outcome {
        Ok(done) => (done.result, done.warning.as_ref()),
        Err(why) => ("refused", Some(why)),
    };
    let generation = context.monitor().generation().unwrap_or_default().to_owned();
    let report = Report {
        result,
        generation,
        reason_code: advice.reason_code,
        message: message.map_or("", String::as_str),
    };
    Ok(Output::report(&report, args.json).noting(message.cloned()).exiting(if outcome.is_ok() {
        0
    } else {
        2
    }))
}

fn check_unclaimed(launch: &Launch, verb: &str) -> std::result::Result<(), String> {
    if let Some(claim) = launch.claim.as_ref().filter(|it| !it.is_token_presented()) {
        return Err(format!(
            "process {} has claimed the monitor; if that is dead, run `codex-wake monitor recover-owner`",
            claim.owner.pid
        ));
    }
    match &launch.unit {
        Some(unit) => {
            Err(format!("systemd runs the monitor; use `{}`", systemd::command_line(verb, unit)))
        }
        None => Ok(()),
    }
}

/// The spool is the only memory, so the new monitor finds all that happened meanwhile.
pub fn repair(context: &Context, args: &Args) -> Result<Output> {
    operate(context, args, |monitor, launch| {
        check_unclaimed(&launch, "restart")?;
        if monitor.state == State::Live {
            return Err(
                "the monitor is running; to replace it, run `codex-wake monitor retire` first"
                    .to_owned(),
            );
        }
        monitor.start_again(&launch, context).map_err(|it| it.to_string())?;
        // The owner that asked for the repair keeps its claim.
        let successor = context.monitor().launch.filter(|_| launch.claim.is_some());
        let saved = successor.map(|it| Launch { claim: launch.claim, ..it }.save(&context.places));
        Ok(Done {
            result: "repaired",
            warning: saved.and_then(Result::err).map(|it| format!("the claim is lost: {it}")),
        })
    })
}

pub fn retire(context: &Context, args: &Args) -> Result<Output> {
    operate(context, args, |monitor, launch| {
        check_unclaimed(&launch, "stop")?;
        if monitor.state == State::Absent {
            return Err(
                "no monitor is running; start one with `codex-wake monitor repair`".to_owned()
            );
        }
        monitor::stop(&launch.keeper, &monitor.office).map_err(|it| it.to_string())?;
        match (Launch { is_retired: true, claim: None, ..launch }).save(&context.places) {
            Ok(()) => done("retired"),
            Err(error) => Ok(Done {
                result: "retired_with_residue",
                warning: Some(format!(
                    "it has stopped, but reads as stale: {error}; run `codex-wake doctor --ops --fix-wake-locks`"
                )),
            }),
        }
    })
}

pub fn recover_owner(context: &Context, args: &Args) -> Result<Output> {
    operate(context, args, |_, launch| {
        let Some(claim) = &launch.claim else { return done("unclaimed") };
        match claim.owner.is_running() {
            Some(false) => {}
            _ if claim.is_token_presented() => {}
            Some(true) => {
                return Err(format!(
                    "its owner, process {}, is alive; put its token in {TOKEN_VARIABLE}",
                    claim.owner.pid
                ));
            }
            None => {
                return Err(format!(
                    "its owner cannot be seen from here, so the claim is kept; put its token in {TOKEN_VARIABLE}"
                ));
            }
        }
        Launch { claim: None, ..launch }.save(&context.places).map_err(|it| it.to_string())?;
        done("released")
    })
}
