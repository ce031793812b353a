//! A lab whose user has a real `systemd --user`. Only root can host one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::Uid;
use tempfile::TempDir;

use crate::{Lab, Run, wait_until};

/// Whether the user's manager may make them. Some distributions deny it.
#[derive(Clone, Copy, PartialEq)]
pub enum UserNamespaces {
    Allowed,
    Denied,
}

/// A new cgroup below this process's own, so that no existing one is changed.
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    pub(crate) fn new() -> Cgroup {
        assert!(Uid::effective().is_root(), "a lab with systemd needs root");
        let mount = Command::new("findmnt").args(["-nft", "cgroup2", "-o", "TARGET"]).run();
        assert_eq!(mount.code, Some(0), "a lab with systemd needs a mounted cgroup2");
        let membership = fs::read_to_string("/proc/self/cgroup").expect("/proc");
        let own = membership.lines().find_map(|line| line.strip_prefix("0::")).expect("a cgroup");
        let parent = format!("{}{own}", mount.stdout.trim_end());
        Cgroup(TempDir::with_prefix_in("lab-", parent).expect("a new cgroup").keep())
    }

    /// The start of a command line that runs the rest in this cgroup.
    pub(crate) fn enter(&self, command: &mut Command) {
        command.args(["sh", "-ec", r#"echo $$ >"$0/cgroup.procs"; exec "$@""#]).arg(&self.0);
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The kernel may still be ending the lab's processes.
        let mut remove = Command::new("find");
        remove.arg(&self.0).args(["-depth", "-type", "d", "-exec", "rmdir", "{}", "+"]);
        wait_until("the lab's cgroup to empty", || remove.run().code == Some(0));
    }
}

/// The part of a command line that starts the manager, and runs the rest as its user.
pub(crate) fn log_in(command: &mut Command, lab_dir: &Path, namespaces: UserNamespaces) {
    let word = if namespaces == UserNamespaces::Allowed { "allowed" } else { "denied" };
    command.args(["bash", "-c", include_str!("systemd.sh"), "systemd"]).arg(lab_dir).arg(word);
}

impl Lab {
    /// The output of a `systemctl --user` that must succeed.
    #[track_caller]
    pub fn systemctl(&self, args: &[&str]) -> String {
        self.command("systemctl").arg("--user").args(args).run().success().trim_end().to_owned()
    }

    #[track_caller]
    pub fn unit_property(&self, unit: &str, name: &str) -> String {
        self.systemctl(&["show", "--value", "--property", name, unit])
    }

    pub(crate) fn journal(&self) -> String {
        self.command("journalctl").args(["--user", "-qn", "40", "-o", "cat"]).run().stdout
    }
}
