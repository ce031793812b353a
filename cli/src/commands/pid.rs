//! `pid` and `process-exit`.

use nix::unistd::{AccessFlags, access, geteuid};
use spool::{Holder, Predicate, ProcessIdentity, Time};

use crate::arming::{Condition, Words};
use crate::context::Context;
use crate::error::{Result, refuse};

/// The inode number that Linux gives its first PID namespace.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub fn condition(context: &Context, words: &Words, _: Time) -> Result<Condition> {
    let process = running(context, words)?;
    let intent = format!("pid {}", process.pid);
    Ok(Condition::new(Predicate::done(process), intent, 1))
}

pub fn exact(context: &Context, words: &Words, _: Time) -> Result<Condition> {
    let process = running(context, words)?;
    let pid = process.pid;
    let status = procfs::process::Process::new(pid).and_then(|it| it.status());
    if status.is_ok_and(|it| it.euid != geteuid().as_raw()) {
        refuse!(
            "process {pid} is another user's; wait for it with `codex-wake pid {pid} -- PROMPT`"
        );
    }
    Ok(Condition::new(Predicate::ProcessExit(process), format!("process-exit {pid}"), 1))
}

fn running(context: &Context, words: &Words) -> Result<ProcessIdentity> {
    let typed = words.single("a pid")?;
    let Some(pid) = typed.trim().parse().ok().filter(|pid: &i32| *pid > 0) else {
        refuse!("`{typed}` is not a pid, which is a number above 0");
    };
    if is_apart_from_daemon(context)? {
        refuse!(
            "this command runs in another PID namespace than the daemon, as all in Codex's sandbox do, \
             so the daemon cannot tell which process {pid} is; start the job with `codex-wake run -- CMD`"
        );
    }
    let Some(process) = ProcessIdentity::of(pid)
        .map_err(|error| format!("cannot examine process {pid}: {error}"))?
    else {
        refuse!("no process {pid} is running, so there is nothing to wait for");
    };
    Ok(process)
}

pub fn is_apart_from_daemon(context: &Context) -> Result<bool> {
    let ours = spool::pid_namespace()?;
    let running = context.health().filter(|_| context.holder().is_some_and(Holder::serves));
    if let Some(theirs) = running.and_then(|health| health.pid_namespace) {
        return Ok(ours != theirs);
    }
    // With no daemon to ask: one could not run from here, where the root cannot be written.
    let nearest = context.root.path().ancestors().find(|dir| dir.exists());
    let is_sandboxed = nearest.is_some_and(|dir| access(dir, AccessFlags::W_OK).is_err());
    Ok(is_sandboxed && ours != FIRST_PID_NAMESPACE)
}
