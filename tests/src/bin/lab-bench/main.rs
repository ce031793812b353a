//! The product beside its peers, measured in turns within one run. Run it with `tests/bench`.

mod bare_client;
mod commands;
mod idle;
mod latency;
mod load;
mod mail;
mod mcp;
mod measure;
mod openclaw;
mod others;
mod pueue;
mod repo;
mod routes;
mod scale;
mod sources;
mod trigger;
mod waiting;

use std::env;
use std::process::ExitCode;

use codex_wake_tests::{Lab, Run};

use measure::Report;

type Row = fn(&Lab, &mut Report);

const ROWS: &[(&str, Row)] = &[
    ("From the event to our queue add", latency::to_queue_add),
    ("From the event to real Codex's model request", latency::to_model_request),
    ("Arming a wake", commands::arm),
    ("Listing, showing and cancelling", commands::manage),
    ("The hook on an ordinary prompt", commands::hook),
    ("Idle with 100 timer and file wakes", idle::idle),
    ("100,000 waiting wakes over 100 roots", scale::many_roots),
    ("From the event to the model request, by the other routes", routes::to_model_request),
    ("Listing sessions in 50 panes, 10 of them Codex's", routes::sessions),
    ("The thread bridge", routes::bridge),
    ("From a log line, a job's end, a tick or a deadline to our queue add", waiting::to_queue_add),
    ("Scanning a long log", waiting::long_log),
    ("Running a job", waiting::job_output),
    ("Arming over MCP", waiting::mcp),
    ("From a webhook delivery to our queue add", sources::webhook),
    ("Many HTTP sources at once", sources::many_jobs),
    ("From a due time to a real OpenClaw gateway's acceptance", openclaw::to_accepted),
    ("Mail", mail::sending),
    ("The upkeep of a bus", mail::upkeep),
    ("10,000 wakes due in one second", load::burst),
    ("The other commands", others::commands),
    ("The floors, inotifywait and at", others::floors),
];
/// The one row that needs a service manager, and so root, has a lab of its own.
const UNIT_ROW: &str = "unit";

/// The rows wake one thread far more often than the default cap allows.
fn lift_cap(lab: &Lab) {
    lab.codex_wake(&["limits", "--wakes-per-hour", "100000"]).run().success();
}

fn main() -> ExitCode {
    if env::args().nth(1).as_deref() == Some(UNIT_ROW) {
        return Lab::main_under_systemd(|lab| {
            println!("\nFrom a unit's transition to our queue add");
            sources::unit(lab, &mut Report::default());
        });
    }
    if env::args().nth(1).as_deref() == Some("soak") {
        return Lab::main(|lab| {
            lift_cap(lab);
            load::soak(lab, &mut Report::default());
        });
    }
    let all = 1..=ROWS.len();
    let chosen: Option<Vec<usize>> =
        env::args().skip(1).map(|arg| arg.parse().ok().filter(|row| all.contains(row))).collect();
    let Some(chosen) = chosen else {
        eprintln!(
            "usage: tests/bench [ROW...], with rows from 1 to {}, or tests/bench {UNIT_ROW}|soak",
            ROWS.len()
        );
        return ExitCode::from(2);
    };
    Lab::main(|lab| {
        measure::print_machine();
        lift_cap(lab);
        let mut report = Report::default();
        for (number, (title, row)) in all.zip(ROWS) {
            if chosen.is_empty() || chosen.contains(&number) {
                println!("\n{number}. {title}");
                row(lab, &mut report);
                // The next row's Codex does not know these threads.
                lab.sh("rm -rf .codex/wake .codex-wake");
            }
        }
        report.print_summary();
    })
}
