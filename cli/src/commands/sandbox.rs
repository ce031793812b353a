//! What is enforced on the daemon's processes: as they run now, and by trying.

mod status;

use std::env;
use std::process::Command as Process;

use nix::sys::prctl;
use nix::sys::wait::{WaitPidFlag, waitpid};
use policy::Role;
use policy::verify::{self, Finding, PROBES, Probe, Trial};
use serde::Serialize;

use crate::context::Context;
use crate::error::Result;
use crate::output::Output;
use crate::parallel;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show each live process with its role, and what this kernel enforces on it
    Status {
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Try forbidden operations in every role, on scratch targets; exit 1 if one succeeds
    Verify {
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// One of `verify`'s attempts, in an empty current folder
    #[command(hide = true)]
    Attempt { probe: Probe, role: Option<Role> },
}

pub fn run(context: &Context, command: &Command) -> Result<Output> {
    match *command {
        Command::Status { json } => status::run(context, json),
        Command::Verify { json } => verify(json),
        Command::Attempt { probe, role } => match verify::attempt(role, probe, &context.cwd)? {},
    }
}

#[derive(Serialize)]
struct Report<'a> {
    landlock_abi: Option<u8>,
    refused: usize,
    allowed: usize,
    untested: usize,
    breaches: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    trials: Option<&'a [Trial]>,
}

fn verify(as_json: bool) -> Result<Output> {
    let (program, landlock_abi) = (env::current_exe()?, verify::landlock_abi());
    // An attempt's bystander outlives it, and a container may have no init to reap that.
    prctl::set_child_subreaper(true)?;
    let rows = parallel::map(PROBES, 1, |probe| {
        verify::in_every_role(*probe, landlock_abi, |role| {
            let mut child = Process::new(&program);
            child.args(["sandbox", "attempt", &probe.to_string()]);
            child.args(role.map(|it| it.to_string()));
            child
        })
    });
    while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|it| it.pid().is_some()) {}
    let rows = rows.into_iter().collect::<Result<Vec<_>>>().map_err(|error| {
        format!("an attempt could not be made: {error}; run this outside Codex's sandbox")
    })?;
    let trials = rows.as_flattened();
    let count = |finding| trials.iter().filter(|it| it.finding == finding).count();
    let report = Report {
        landlock_abi,
        refused: count(Finding::Refused),
        allowed: count(Finding::Allowed),
        untested: count(Finding::Untested),
        breaches: count(Finding::Breach),
        trials: as_json.then_some(trials),
    };
    let output = if as_json { Output::default() } else { matrix(&rows) };
    let notes = [
        (report.untested > 0).then_some("what is untested fails on this machine even unconfined"),
        (report.breaches > 0).then_some(match landlock_abi {
            None => "this kernel has no Landlock, so files are not confined; boot Linux 5.13 or later with `lsm=landlock`",
            Some(_) => "a forbidden operation succeeded; stop the daemon with `codex-wake supervisor stop`, and report this",
        }),
    ];
    Ok(output
        .then(Output::report(&report, as_json))
        .answering(report.breaches == 0)
        .noting(notes.into_iter().flatten().map(str::to_owned)))
}

fn matrix(rows: &[[Trial; Role::ALL.len()]]) -> Output {
    const COLUMNS: usize = Role::ALL.len() + 1;
    let header: [_; COLUMNS] = std::array::from_fn(|column| {
        column.checked_sub(1).map_or("OPERATION", |role| Role::ALL[role].profile().name)
    });
    let cells = |row: &[Trial; Role::ALL.len()]| {
        std::array::from_fn(|column| match column.checked_sub(1).map(|role| row[role].finding) {
            None => row[0].probe.to_string(),
            Some(Finding::Refused) => "refused".to_owned(),
            Some(Finding::Allowed) => "allowed".to_owned(),
            Some(Finding::Breach) => "BREACH".to_owned(),
            Some(Finding::Untested) => "untested".to_owned(),
        })
    };
    Output::table(header, rows.iter().map(cells))
}
