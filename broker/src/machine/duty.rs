//! What workers must be doing for a wake, apart from its delivery.

use std::path::{Path, PathBuf};

use ipc::chore::Work;
use ipc::content::Sought;
use ipc::files::{FileWatch, Until};
use ipc::process::ProcessWatch;
use ipc::source;
use ipc::turns::TurnWatch;
use spool::limits::{NAME_BYTES, PARTS, PATH_BYTES, PATTERN_BYTES};
use spool::mail::ReceiptWatch;
use spool::source::{Conclusion, RunScope};
use spool::{FileState, GoalState, Predicate, ProcessIdentity, Record, Status, ThreadId, Time};

use super::condition::is_settled;
use super::need::is_gated;

/// A wake has at most one duty in each, and that duty never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Part(u8),
    /// Only an app-server tells of approvals, so a part that waits for a thread has two duties.
    Approval(u8),
    Receipt,
    KeepLoaded,
    FindGoal,
    PauseGoal,
    RestoreGoal,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Duty {
    File(FileWatch),
    Process(ProcessWatch),
    Source(source::Sought),
    Content(PathBuf, Sought),
    Turns(TurnWatch),
    Receipt(ReceiptWatch),
    Chore(ThreadId, Work),
}

pub fn duties(record: &Record, now: Time) -> Vec<(Slot, Duty)> {
    if record.is_foreign() || !record.holds.is_empty() {
        return Vec::new();
    }
    let chore = |slot, work| Some((slot, Duty::Chore(record.thread_id()?.clone(), work)));
    let mut duties = Vec::from_iter(goal_work(record).and_then(|(slot, work)| chore(slot, work)));
    if record.status != Status::Pending || is_gated(record, now) {
        return duties;
    }
    if is_settled(record) {
        duties.extend(receipt_watch(record).map(|it| (Slot::Receipt, Duty::Turns(it))));
        return duties;
    }
    let mut has_job = false;
    for (part, predicate) in record.open_parts() {
        let mut duty = watch(record, predicate).ok().flatten();
        if let Some(Duty::Source(source::Sought::Unit(_, baseline))) = &mut duty {
            *baseline =
                record.baselines.get(&part).filter(|it| it.state.len() <= NAME_BYTES).cloned();
        }
        duties.extend(duty.map(|it| (Slot::Part(part), it)));
        match predicate {
            Predicate::ThreadIdle { thread_id, .. } => {
                duties.push((
                    Slot::Approval(part),
                    Duty::Chore(thread_id.clone(), Work::AwaitApproval),
                ));
            }
            Predicate::JobDone { registered_rollout_size: Some(_), .. } => has_job = true,
            _ => {}
        }
    }
    duties.extend(has_job.then(|| chore(Slot::KeepLoaded, Work::KeepLoaded)).flatten());
    duties
}

fn goal_work(record: &Record) -> Option<(Slot, Work)> {
    let goal = record.goal.as_ref()?;
    let identity = || goal.identity.clone().filter(|it| it.len() <= 64);
    Some(match (record.status, goal.state) {
        (Status::Pending, GoalState::Wanted) => (Slot::FindGoal, Work::FindGoal),
        (Status::Pending, GoalState::Pausing) => {
            (Slot::PauseGoal, Work::PauseGoal { identity: identity()? })
        }
        (status, state) if status.is_terminal() && state.is_owed_back() => {
            let (identity, paused_at) = (identity().unwrap_or_default(), goal.paused_at);
            (Slot::RestoreGoal, Work::RestoreGoal { identity, paused_at })
        }
        _ => return None,
    })
}

/// If every job of the wake has ended, their runner has printed its receipt, and the agent may
/// be reading that just now.
pub(super) fn receipt_watch(record: &Record) -> Option<TurnWatch> {
    let has_result = |part| record.findings.iter().any(|it| it.part == part && it.job.is_some());
    let mut from = None;
    for (part, predicate) in (0..=u8::MAX).zip(record.predicate.get().ok()?.parts()) {
        if let Predicate::JobDone { registered_rollout_size, .. } = predicate {
            from = Some(registered_rollout_size.filter(|_| has_result(part))?);
        }
    }
    // With `all`, a later part may have been the last.
    record.findings.last()?.job.as_ref()?;
    let thread = record.thread_id()?.clone();
    Some(TurnWatch { thread, from: from?, receipt_of: Some(record.id.clone()) })
}

/// Why nothing could ever observe the wake's condition.
pub(super) fn check(record: &Record) -> Result<(), &str> {
    match record.predicate.get()? {
        Predicate::Schedule(schedule) => schedule.check(),
        predicate if !(1..=PARTS).contains(&predicate.parts().len()) => {
            Err("it has no parts, or too many")
        }
        predicate => predicate.parts().iter().try_for_each(|it| watch(record, it).map(drop)),
    }
}

/// `None` for a part that no observer is needed for.
fn watch(record: &Record, part: &Predicate) -> Result<Option<Duty>, &'static str> {
    let file = |path: &Path, until| {
        Ok(Duty::File(FileWatch { path: watched_path(&record.cwd, path)?, until }))
    };
    let content = |path: &Path, sought| match path.is_absolute() {
        true => Ok(Duty::Content(watched_path(&record.cwd, path)?, sought)),
        false => Err("the path of a log or a job is not absolute"),
    };
    let duty = match part {
        Predicate::NotBefore { .. } => return Ok(None),
        Predicate::MailNotice { .. } if record.notice_bus().is_some() => return Ok(None),
        Predicate::MailNotice { .. } => Err("a notice cannot be a part"),
        Predicate::MailReceipt(_) if record.thread().is_none() => {
            Err("only a Codex thread has mail")
        }
        Predicate::MailReceipt(it) => Ok(Duty::Receipt((**it).clone())),
        Predicate::FileExists { path }
        | Predicate::FileChanged { path, registered_exists: false, .. } => {
            file(path, Until::Unlike(None))
        }
        &Predicate::FileChanged {
            ref path,
            registered_mtime_ns: Some(mtime_ns),
            registered_size: Some(size),
            ..
        } => file(path, Until::Unlike(Some(FileState { mtime_ns, size }))),
        Predicate::Filesystem { path, event, registered } => {
            file(path, Until::Event(*event, registered.map(Box::new)))
        }
        Predicate::FileChanged { .. } => Err("the file's earlier time or size is missing"),
        Predicate::ProcessExit(identity) => process(identity.clone(), true),
        Predicate::ProcessDone {
            pid,
            registered_start_time_ticks,
            registered_boot_id,
            registered_pid_namespace,
        } => process(
            ProcessIdentity {
                pid: *pid,
                start_ticks: *registered_start_time_ticks,
                boot_id: registered_boot_id.clone(),
                pid_namespace: *registered_pid_namespace,
            },
            false,
        ),
        Predicate::UnitState(it) => {
            check_names(&[&it.unit, &it.registered_boot_id])?;
            Ok(Duty::Source(source::Sought::Unit((**it).clone(), None)))
        }
        Predicate::HttpJob { .. } => Ok(Duty::Source(source::Sought::Job)),
        Predicate::GithubRuns(it) if it.conclusions.len() > Conclusion::WORDS.len() => {
            Err("it has too many conclusions")
        }
        Predicate::GithubRuns(it) => {
            let (RunScope::Commit { sha: name, .. } | RunScope::Branch { name }) = &it.scope;
            check_names(&[&it.repository, name])?;
            Ok(Duty::Source(source::Sought::Runs((**it).clone())))
        }
        Predicate::LogMatch { pattern, registered, .. }
            if pattern.len() > PATTERN_BYTES || registered.mark.len() > 64 =>
        {
            Err("the pattern or the mark is too long")
        }
        Predicate::LogMatch { path, pattern, registered } => {
            content(path, Sought::Line { pattern: pattern.clone(), after: registered.clone() })
        }
        Predicate::JobDone { path, .. } => content(path, Sought::JobResult),
        Predicate::ThreadIdle { thread_id, registered_rollout_size } => {
            let (thread, from) = (thread_id.clone(), *registered_rollout_size);
            Ok(Duty::Turns(TurnWatch { thread, from, receipt_of: None }))
        }
        Predicate::Schedule(_) | Predicate::Any { .. } | Predicate::All { .. } => {
            Err("a schedule, `any` or `all` cannot be a part")
        }
    };
    duty.map(Some)
}

fn process(identity: ProcessIdentity, is_exact: bool) -> Result<Duty, &'static str> {
    match (identity.pid, &identity.boot_id, identity.start_ticks) {
        (..=0, ..) => Err("the pid is not above 0"),
        (_, Some(id), _) if id.len() > 64 => Err("the boot id is too long"),
        (_, None, _) | (.., None) if is_exact => {
            Err("the process's boot id or start time is missing")
        }
        _ => Ok(Duty::Process(ProcessWatch { identity, is_exact })),
    }
}

fn check_names(names: &[&str]) -> Result<(), &'static str> {
    let is_usable = names.iter().all(|it| (1..=NAME_BYTES).contains(&it.len()));
    is_usable.then_some(()).ok_or("a name in it is empty or too long")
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
