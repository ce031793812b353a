//! Runs the current program again in new network, PID and mount namespaces.
//!
//! The copy has only loopback, and the kernel ends every process it started when it ends.
//! The original waits outside and removes the lab's folder, however the copy ended.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use caps::{CapSet, Capability};
use nix::unistd::Uid;
use tempfile::TempDir;

use crate::programs;
use crate::systemd::{self, Cgroup, UserNamespaces};

const LAB_DIR_VARIABLE: &str = "CODEX_WAKE_LAB_DIR";

/// Short, because it holds sockets, and outside `/tmp`, which Codex's sandbox leaves writable.
pub(crate) fn new_lab_dir() -> TempDir {
    TempDir::with_prefix_in("lab-", "/var/tmp").expect("a folder in /var/tmp")
}

/// The current program, isolated. The caller adds its arguments.
pub(crate) fn isolated_self(lab_dir: &Path, manager: Option<&(Cgroup, UserNamespaces)>) -> Command {
    let this_program = env::current_exe().expect("the path of this program");
    let build_dir = programs::target_dir();
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]);
    match manager {
        Some((cgroup, _)) => {
            cgroup.enter(&mut command);
            command.args(["unshare", "--cgroup", "--ipc", "--uts"])
        }
        None => command.arg("unshare"),
    };
    if !Uid::effective().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command
        .args(["--net", "--pid", "--mount-proc", "--kill-child"])
        .args(["bash", "-c", include_str!("init.sh"), "lab"])
        .arg(lab_dir)
        .args([programs::product_dir(), programs::tools_dir(), build_dir.clone()])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/screens"));
    if let Some((_, namespaces)) = manager {
        systemd::log_in(&mut command, lab_dir, *namespaces);
    }
    command
        .arg(lab_dir.join("build").join(this_program.strip_prefix(build_dir).expect("a subpath")))
        .env(LAB_DIR_VARIABLE, lab_dir);
    command
}

/// The lab's folder, if this is the isolated copy.
pub(crate) fn enter() -> Option<PathBuf> {
    let lab_dir = env::var_os(LAB_DIR_VARIABLE)?;
    // An ordinary user's programs must not inherit the capabilities that set the lab up.
    caps::clear(None, CapSet::Ambient).expect("to clear ambient capabilities");
    Some(lab_dir.into())
}

/// Lets the programs that `spawn` starts have `capability` over the lab, for an ordinary user too.
pub(crate) fn with_capability<T>(capability: Capability, spawn: impl FnOnce() -> T) -> T {
    caps::raise(None, CapSet::Inheritable, capability).expect("to pass a capability on");
    caps::raise(None, CapSet::Ambient, capability).expect("to pass a capability on");
    let spawned = spawn();
    caps::clear(None, CapSet::Ambient).expect("to clear ambient capabilities");
    spawned
}
