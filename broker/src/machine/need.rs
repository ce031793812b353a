use std::path::{Path, PathBuf};

use ipc::files::FileWatch;
use spool::limits::PATH_BYTES;
use spool::{FileState, Phase, Predicate, ProcessIdentity, Record, Status, Time};

/// What must be under way for a wake.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Nothing,
    /// A grant, or a change to the record.
    Release,
    Alarm(Time),
    File(FileWatch),
    Process(ProcessIdentity),
    /// Codex does not have the text. [`super::Event::Attempt`] must be durable before it is sent.
    Attempt,
    /// Codex may have the text, so it must be found, not sent.
    FollowUp,
    Withdrawal,
    /// How the woken turn ends.
    Outcome,
}

pub fn need(record: &Record, now: Time) -> Need {
    let is_in_flight = record.phase().is_in_flight();
    let gate = record.next_attempt_at;
    match record.status {
        _ if record.is_foreign() => Need::Nothing,
        Status::Pending | Status::Firing if !record.holds.is_empty() => Need::Release,
        Status::Pending => match condition(record) {
            Ok(due @ Need::Alarm(_)) => due,
            // At creation the gate is open, even if the clock has been set back since.
            Ok(_) if gate > now && gate.seconds() > record.created_at.seconds() => {
                Need::Alarm(gate)
            }
            Ok(need) => need,
            Err(_) => Need::Alarm(now),
        },
        Status::Firing if is_in_flight => Need::FollowUp,
        Status::Firing if record.attempts > 0 && gate > now => Need::Alarm(gate),
        Status::Firing => Need::Attempt,
        Status::Cancelled if is_in_flight => Need::Withdrawal,
        Status::Submitted if awaits_outcome(record) => Need::Outcome,
        _ => Need::Nothing,
    }
}

pub(super) fn awaits_outcome(record: &Record) -> bool {
    (record.delivery.as_ref()).is_some_and(|it| it.phase == Phase::Entered && it.outcome.is_none())
}

/// How to observe the wake's condition, or why nothing could.
pub(super) fn condition(record: &Record) -> Result<Need, &str> {
    let file = |path: &Path, unlike| {
        let path = watched_path(&record.cwd, path)?;
        Ok(Need::File(FileWatch { path, unlike }))
    };
    match record.predicate.get()? {
        Predicate::NotBefore { due_at, due_at_ms } => {
            Ok(Need::Alarm(due_at.refined(*due_at_ms).max(record.next_attempt_at)))
        }
        Predicate::FileExists { path }
        | Predicate::FileChanged { path, registered_exists: false, .. } => file(path, None),
        &Predicate::FileChanged {
            ref path,
            registered_mtime_ns: Some(mtime_ns),
            registered_size: Some(size),
            ..
        } => file(path, Some(FileState { mtime_ns, size })),
        Predicate::FileChanged { .. } => Err("the file's earlier time or size is missing"),
        Predicate::ProcessDone { pid: ..=0, .. } => Err("the pid is not above 0"),
        Predicate::ProcessDone { registered_boot_id: Some(id), .. } if id.len() > 64 => {
            Err("the boot id is too long")
        }
        Predicate::ProcessDone {
            pid,
            registered_start_time_ticks,
            registered_boot_id,
            registered_pid_namespace,
        } => Ok(Need::Process(ProcessIdentity {
            pid: *pid,
            start_ticks: *registered_start_time_ticks,
            boot_id: registered_boot_id.clone(),
            pid_namespace: *registered_pid_namespace,
        })),
    }
}

fn watched_path(cwd: &Path, path: &Path) -> Result<PathBuf, &'static str> {
    let joined = cwd.join(path);
    let bytes = joined.as_os_str().as_encoded_bytes();
    if path.as_os_str().is_empty() || bytes.contains(&0) {
        Err("the path is empty or holds a NUL")
    } else if bytes.len() > PATH_BYTES {
        Err("the path is too long")
    } else if joined.is_relative() {
        Err("neither the path nor the cwd is absolute")
    } else {
        Ok(joined)
    }
}
