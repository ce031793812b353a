//! `doctor --ops`. Our own locks end with their holder, so what can be stale is the record of a
//! dead monitor, and the pid files that the Python tool kept as locks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Serialize;
use spool::{Dir, ProcessIdentity, Spool, Status, Time, health};

use crate::commands::monitor::change::exclusively;
use crate::context::Context;
use crate::error::Result;
use crate::listing;
use crate::operate::monitor::{Advice, Reason, State};
use crate::output::Output;

#[derive(Serialize)]
struct Report<'a> {
    wake_root: &'a Path,
    backlog: Backlog,
    monitor_state: State,
    #[serde(flatten)]
    advice: Advice,
    #[serde(skip_serializing_if = "Option::is_none")]
    locks: Option<&'a [Lock]>,
}

#[derive(Serialize)]
struct Backlog {
    pending: usize,
    firing: usize,
    held: usize,
    set_aside: usize,
    /// When the longest-waiting wake that is due became so.
    oldest_due_at: String,
}

#[derive(Serialize)]
struct Lock {
    path: PathBuf,
    state: State,
    removed: bool,
}

pub fn run(context: &Context, fixes: bool, as_json: bool) -> Result<Output> {
    let _guard = fixes.then(|| exclusively(context)).transpose()?;
    let monitor = context.monitor();
    let mut locks = Vec::new();
    if monitor.health.is_some() || monitor.state == State::Unverified {
        let reason = monitor.advice().reason_code;
        let is_claimed = matches!(reason, Reason::OwnerClaimed | Reason::OwnerUnknown);
        let is_stale = monitor.state == State::Stale
            || monitor.state == State::Absent && reason == Reason::BinaryDirGone;
        let launch = monitor.launch.as_ref().filter(|_| fixes && is_stale && !is_claimed);
        let removed = launch.map(|it| it.forget(&context.places)).transpose()? == Some(true);
        locks.push(Lock {
            path: health::path(&monitor.office, &context.places),
            state: monitor.state,
            removed,
        });
    }
    if let Some(folder) = Spool::open(&context.root)?.and_then(|spool| spool.locks().ok()) {
        let mut names = folder.names()?;
        names.retain(|name| {
            name != "owner.lock" && Path::new(name).extension().is_some_and(|it| it == "lock")
        });
        names.sort_unstable();
        for name in names {
            let state = pid_file_state(&folder, &name);
            let removed = fixes && state == State::Stale && folder.remove(&name)?;
            locks.push(Lock { path: folder.path().join(name), state, removed });
        }
    }

    let monitor = context.monitor();
    let report = Report {
        wake_root: context.root.path(),
        backlog: backlog(context)?,
        monitor_state: monitor.state,
        advice: monitor.advice(),
        locks: as_json.then_some(&locks),
    };
    let is_fixable = locks
        .iter()
        .skip(usize::from(monitor.health.is_some()))
        .any(|it| it.state == State::Stale && !it.removed);
    let hint = is_fixable.then(|| {
        "remove the stale locks with `codex-wake doctor --ops --fix-wake-locks`".to_owned()
    });
    let way_out = (monitor.state == State::Unverified).then(|| {
        "the monitor's record proves nothing, so it is kept; if `codex-wake sandbox status` shows no daemon, run `codex-wake setup`".to_owned()
    });
    let line = |output: Output, it: &Lock| {
        output.line(format_args!(
            "lock={} state={} removed={}",
            it.path.display(),
            serde_json::json!(it.state).as_str().unwrap_or_default(),
            it.removed
        ))
    };
    Ok(locks
        .iter()
        .filter(|_| !as_json)
        .fold(Output::report(&report, as_json), line)
        .noting(hint)
        .noting(way_out))
}

/// A pid alone cannot prove that its holder lives, and means nothing in another PID namespace.
fn pid_file_state(folder: &Dir, name: &OsString) -> State {
    let pid = folder
        .read(name)
        .ok()
        .flatten()
        .and_then(|bytes| String::from_utf8(bytes).ok()?.trim().parse().ok());
    match pid.filter(|pid| *pid > 0).map(ProcessIdentity::of) {
        Some(Ok(None)) if !crate::context::is_read_only(folder.path()) => State::Stale,
        _ => State::Unverified,
    }
}

fn backlog(context: &Context) -> Result<Backlog> {
    let now = Time::now();
    let listing = listing::all(context, false, |record, _| {
        let due_at = match record.status {
            Status::Firing => Some(record.updated_at),
            Status::Pending => {
                record.predicate.get().ok().and_then(|it| it.due_at()).filter(|it| *it <= now)
            }
            _ => None,
        };
        (record.status, !record.holds.is_empty(), due_at)
    })?;
    let wakes = listing.items.iter();
    Ok(Backlog {
        pending: wakes.clone().filter(|it| it.0 == Status::Pending).count(),
        firing: wakes.clone().filter(|it| it.0 == Status::Firing).count(),
        held: wakes.clone().filter(|it| it.1).count(),
        set_aside: listing.problems.len(),
        oldest_due_at: wakes
            .filter_map(|it| it.2)
            .min()
            .map(|it| it.to_string())
            .unwrap_or_default(),
    })
}
