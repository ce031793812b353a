use std::collections::HashMap;

use broker::keeper::DAEMON_PROGRAM;
use broker::starter::STARTER;
use dispatcher::headless::MINDER;
use nix::unistd::geteuid;
use policy::{Role, Side};
use procfs::process::{Status, all_processes};
use serde::Serialize;
use spool::{Holder, health};

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::Output;

const EXCEPTION: &str = "the starter and the minder are not confined: a headless Codex is the user's \
     agent, and must not inherit our sandbox. The starter takes only the numbers of two grants";

#[derive(Serialize)]
struct Report {
    /// What the kernel offers.
    landlock_abi: Option<u8>,
    processes: Vec<Row>,
    exception: &'static str,
}

/// The kernel tells all of this but Landlock, which is as the process's own daemon found it.
#[derive(Serialize)]
struct Row {
    pid: i32,
    parent_pid: i32,
    role: String,
    confined: bool,
    seccomp_filters: u32,
    no_new_privs: bool,
    capabilities: u32,
    landlock_abi: Option<u8>,
    /// The kinds of socket that it can open.
    sockets: &'static str,
}

pub fn run(context: &Context, as_json: bool) -> Result<Output> {
    let supervisor = context.places.supervisor().ok();
    let supervisor = supervisor.and_then(|it| health::read(&it, &context.places));
    let daemons = health::all(&context.places).chain(supervisor);
    let abi_of_keeper: HashMap<_, _> = daemons
        .filter(|it| it.keeper().is_running() == Some(true))
        .map(|it| (it.pid, it.landlock_abi))
        .collect();

    let statuses = all_processes()?.flatten().filter_map(|it| it.status().ok());
    let ours = statuses.filter(|it| it.euid == geteuid().as_raw() && !it.state.starts_with('Z'));
    let mut processes: Vec<_> = ours.filter_map(|it| Row::of(&it)).collect();
    if processes.is_empty() && context.holder().is_some_and(Holder::serves) {
        refuse!(
            "the daemon's processes cannot be seen from here; run this outside Codex's sandbox"
        );
    }
    let parents: HashMap<_, _> = processes.iter().map(|it| (it.pid, it.parent_pid)).collect();
    let lineage = |pid| {
        let upward = std::iter::successors(Some(pid), |it| parents.get(it).copied());
        let mut lineage = Vec::from_iter(upward.take_while(|it| parents.contains_key(it)).take(8));
        lineage.reverse();
        lineage
    };
    processes.sort_by_cached_key(|it| lineage(it.pid));
    for row in processes.iter_mut().filter(|it| it.confined) {
        row.landlock_abi = lineage(row.pid).first().and_then(|it| *abi_of_keeper.get(it)?);
    }

    let landlock_abi = policy::verify::landlock_abi();
    if as_json {
        return Ok(Output::json(&Report { landlock_abi, processes, exception: EXCEPTION }));
    }
    if processes.is_empty() {
        let hint = "start one with `codex-wake setup`; `codex-wake sandbox verify` needs none";
        return Ok(Output::default().line("No daemon is running.").noting([hint.to_owned()]));
    }
    let yes_no = |holds| if holds { "yes" } else { "no" }.to_owned();
    let cells = |it: &Row| {
        [
            it.pid.to_string(),
            format!("{}{}", "  ".repeat(lineage(it.pid).len().saturating_sub(1)), it.role),
            yes_no(it.confined),
            it.seccomp_filters.to_string(),
            yes_no(it.no_new_privs),
            it.capabilities.to_string(),
            it.landlock_abi.map_or("no".to_owned(), |abi| format!("ABI {abi}")),
            it.sockets.to_owned(),
        ]
    };
    let header = [
        "PID",
        "ROLE",
        "CONFINED",
        "FILTERS",
        "NO_NEW_PRIVS",
        "CAPABILITIES",
        "LANDLOCK",
        "SOCKETS",
    ];
    Ok(Output::table(header, processes.iter().map(cells)).noting([EXCEPTION.to_owned()]))
}

impl Row {
    /// `None` for a process that is no part of a daemon.
    fn of(status: &Status) -> Option<Self> {
        let name = match status.name.as_str() {
            DAEMON_PROGRAM => Role::Keeper.profile().name,
            other => other.strip_prefix(policy::NAME_PREFIX)?,
        };
        let role = Role::named(name);
        if role.is_none() && ![STARTER, MINDER].contains(&name) {
            return None;
        }
        let seccomp_filters = seccomp_filters(status.pid).unwrap_or(0);
        let (no_new_privs, capabilities) =
            (status.nonewprivs == Some(1), status.capprm.count_ones());
        let confined = role.filter(|_| seccomp_filters > 0 && no_new_privs && capabilities == 0);
        Some(Self {
            pid: status.pid,
            parent_pid: status.ppid,
            role: name.to_owned(),
            confined: confined.is_some(),
            seccomp_filters,
            no_new_privs,
            capabilities,
            landlock_abi: None,
            sockets: match confined.map(|it| (it.opens_sockets(), it.profile().side)) {
                None => "any",
                Some((true, Side::Local)) => "unix",
                Some((true, Side::Network)) => "network",
                Some((false, Side::Network)) => "accepts",
                Some((false, Side::Local)) => "none",
            },
        })
    }
}

/// The procfs crate does not read this line.
fn seccomp_filters(pid: i32) -> Option<u32> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|it| it.strip_prefix("Seccomp_filters:"))?.trim().parse().ok()
}
