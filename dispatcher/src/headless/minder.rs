use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, setsid};
use spool::ThreadId;

use super::Server;
use crate::Result;
use crate::codex::Client;
use crate::codex::protocol::Status;

/// By default a thread stays loaded, and so closed to its user, for a minute after its turn. With
/// no delay at all, Codex unloads it between two queued turns, and cuts off the second.
const UNLOAD_DELAY: &str = "thread_unload_delay_secs=1";
/// How often to look while no turn runs.
const LINGER: Duration = Duration::from_millis(250);
/// Long enough for whoever asked for us to take a lease of their own.
const HANDOVER: Duration = Duration::from_secs(1);
/// A job whose end wakes nobody makes no news.
const WHILE_JOBS_RUN: Duration = Duration::from_secs(5);
const CALL_PATIENCE: Duration = Duration::from_secs(600);

/// The minder's `main`.
pub fn mind(server: &Server, codex: &Path) -> Result<()> {
    // Out of reach of the terminal and the process group that started us.
    let _ = setsid();
    let lease = server.lease()?;
    let instance = server.lock_file("minder")?;
    if instance.try_lock().is_err() {
        sleep(HANDOVER);
        return Ok(());
    }
    let mut log = File::create(server.log())?;
    let outcome = start(server, codex, &log).and_then(|mut child| {
        let outcome = watch(server, lease);
        // Codex lets a running turn finish first. npm's launcher passes the signal on.
        let _ = kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM);
        child.wait()?;
        // Whoever waits for a lease must find no minder once they have it.
        drop(instance);
        outcome.map(drop)
    });
    if let Err(error) = &outcome {
        writeln!(log, "codex-wake: {error}")?;
    }
    outcome
}

fn start(server: &Server, codex: &Path, log: &File) -> Result<Child> {
    let mut command = Command::new(codex);
    command.args(["app-server", "-c", UNLOAD_DELAY, "--listen"]);
    command.arg(format!("unix://{}", server.socket().display()));
    Ok(command.stdout(Stdio::null()).stderr(log.try_clone()?).spawn()?)
}

/// Returns, once nobody needs the server, the lock that keeps new leases out.
fn watch(server: &Server, first_lease: super::Lease) -> Result<File> {
    let mut client = Client::open(server.connect_when_up()?, CALL_PATIENCE)?.declining_approvals();
    drop(first_lease);
    let leases = server.lock_file("lease")?;
    let mut subscribed = BTreeSet::<ThreadId>::new();
    let (mut is_all_active, mut has_jobs) = (false, false);
    loop {
        if is_all_active {
            client.wait_for_news(
                std::mem::take(&mut has_jobs).then(|| Instant::now() + WHILE_JOBS_RUN),
            )?;
        }
        client.idle_for(if is_all_active { Duration::ZERO } else { LINGER })?;
        let loaded = client.run(async |rpc| rpc.loaded().await)??;
        subscribed.retain(|thread| loaded.contains(thread));
        is_all_active = !loaded.is_empty();
        for thread in &loaded {
            let status = client.run(async |rpc| rpc.read(thread).await)?.map(|it| it.status);
            let is_active = matches!(status, Ok(Status::Active { .. }));
            // Unloading a thread would kill its job.
            let has_job =
                !is_active && client.run(async |rpc| rpc.has_job(thread).await)?.unwrap_or(false);
            has_jobs |= has_job;
            if !is_active && !has_job {
                is_all_active = false;
                if subscribed.remove(thread) {
                    let _ = client.run(async |rpc| rpc.unsubscribe(thread).await)?;
                }
            } else if subscribed.insert(thread.clone()) {
                // A subscriber is sent the approvals that are waiting already, too.
                let _ = client.run(async |rpc| rpc.resume(thread, None).await)?;
            }
        }
        if loaded.is_empty() && leases.try_lock().is_ok() {
            return Ok(leases);
        }
    }
}
