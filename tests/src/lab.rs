//! One isolated machine: a scratch HOME, a git repository and a scripted model.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use crate::systemd::{Cgroup, UserNamespaces};
use crate::{Codex, Model, Run, ThreadId, Tui, Wake, isolation, programs};

/// Ends a test that hangs somewhere other than in `wait_for`.
const TEST_TIME_LIMIT: Duration = Duration::from_secs(300);
const SESSION_VARIABLES: [&str; 2] = ["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];

pub struct Lab {
    dir: PathBuf,
    search_path: OsString,
    model: Model,
    pub has_systemd: bool,
}

impl Lab {
    /// Runs `body`, which is the whole of the calling `#[test]`, in a lab of its own.
    pub fn test(body: impl FnOnce(&Lab)) {
        Lab::test_with(None, body);
    }

    /// The same, as an ordinary user who has a service manager.
    pub fn test_under_systemd(namespaces: UserNamespaces, body: impl FnOnce(&Lab)) {
        Lab::test_with(Some(namespaces), body);
    }

    fn test_with(systemd: Option<UserNamespaces>, body: impl FnOnce(&Lab)) {
        if let Some(dir) = isolation::enter() {
            thread::spawn(|| {
                thread::sleep(TEST_TIME_LIMIT);
                eprintln!("the test still ran after {TEST_TIME_LIMIT:?}");
                process::exit(1);
            });
            body(&Lab::new(dir.clone(), systemd.is_some()));
            return fs::write(dir.join("passed"), "").expect("to record the result");
        }
        let dir = isolation::new_lab_dir();
        // The test harness names each thread after its test.
        let this_thread = thread::current();
        let test = this_thread.name().expect("the test's name");
        let manager = systemd.map(|namespaces| (Cgroup::new(), namespaces));
        let output = isolation::isolated_self(dir.path(), manager.as_ref())
            .args([test, "--exact", "--include-ignored", "--nocapture"])
            .run();
        print!("{}", output.stderr);
        assert!(dir.path().join("passed").exists(), "it failed in its lab");
    }

    /// Runs `body`, which is the whole of `main`, in a lab.
    pub fn main(body: impl FnOnce(&Lab)) -> ExitCode {
        Lab::main_with(None, body)
    }

    /// The same, as an ordinary user who has a service manager.
    pub fn main_under_systemd(body: impl FnOnce(&Lab)) -> ExitCode {
        Lab::main_with(Some(UserNamespaces::Allowed), body)
    }

    fn main_with(systemd: Option<UserNamespaces>, body: impl FnOnce(&Lab)) -> ExitCode {
        if let Some(dir) = isolation::enter() {
            body(&Lab::new(dir, systemd.is_some()));
            return ExitCode::SUCCESS;
        }
        let dir = isolation::new_lab_dir();
        let manager = systemd.map(|namespaces| (Cgroup::new(), namespaces));
        let status = isolation::isolated_self(dir.path(), manager.as_ref())
            .args(env::args_os().skip(1))
            .status()
            .expect("setpriv, from util-linux");
        ExitCode::from(u8::from(!status.success()))
    }

    fn new(dir: PathBuf, has_systemd: bool) -> Lab {
        let inherited = env::var_os("PATH").expect("PATH");
        let tools = [programs::CODEX_LAUNCHER_DIR, programs::PUEUE_DIR, programs::GH_DIR];
        let folders = [dir.join("home/.local/bin"), dir.join("bin")]
            .into_iter()
            .chain(tools.map(|it| dir.join("tools").join(it)));
        let search_path = env::join_paths(folders.chain(env::split_paths(&inherited)));
        let lab = Lab {
            dir,
            search_path: search_path.expect("folders that fit in PATH"),
            model: Model::start(),
            has_systemd,
        };
        lab.new_repo("repo");
        lab.codex().configure();
        // The agent's shell is a login shell, and /etc/profile resets PATH.
        let search_path = lab.search_path.to_string_lossy();
        let quoted = shlex::try_quote(&search_path).expect("PATH without NUL");
        fs::write(lab.home().join(".profile"), format!("PATH={quoted}\n")).expect("a profile");
        lab
    }

    /// A path beside the repository, which a sandboxed command cannot write.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    pub fn repo(&self) -> PathBuf {
        self.path("repo")
    }

    pub fn wake_root(&self) -> PathBuf {
        self.repo().join(".codex/wake")
    }

    pub fn new_repo(&self, name: &str) -> PathBuf {
        let repo = self.path(name);
        fs::create_dir(&repo).expect("a new folder");
        let mut git = self.command("git");
        git.arg("init").current_dir(&repo).run().success();
        repo
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn codex(&self) -> Codex<'_> {
        Codex::new(self)
    }

    /// A program as the lab's user would run it in the repository, outside any sandbox.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.repo())
            .stdin(Stdio::null())
            .env_clear()
            .env("HOME", self.home())
            .env("PATH", &self.search_path)
            .env("SHELL", "/bin/bash")
            .env("LANG", "C.UTF-8")
            .env("TERM", "xterm-256color");
        if self.has_systemd {
            command.envs(env::vars().filter(|(name, _)| SESSION_VARIABLES.contains(&&**name)));
        }
        command
    }

    /// The output of a shell script that must succeed. `$LAB` is the lab's folder.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command("bash").args(["-ec", script]).env("LAB", &self.dir).run().success()
    }

    /// The full path of a program on the lab's `PATH`.
    #[track_caller]
    pub fn which(&self, program: &str) -> PathBuf {
        env::split_paths(&self.search_path)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
            .unwrap_or_else(|| panic!("{program} is not on PATH"))
    }

    pub fn codex_wake(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.which("codex-wake"));
        command.args(args);
        command
    }

    /// Arms a wake as an unsandboxed agent would. `trigger` is, say, `["after", "1s"]`.
    #[track_caller]
    pub fn arm(&self, thread: &ThreadId, trigger: &[&str]) -> Wake<'_> {
        let mut command = self.codex_wake(trigger);
        command.args(["--", "carry on"]);
        self.wake(&command.env("CODEX_THREAD_ID", thread).run().success())
    }

    /// The wake that an arming command's output names.
    #[track_caller]
    pub fn wake(&self, output: &str) -> Wake<'_> {
        let line = output.lines().find(|line| line.starts_with("wake_"));
        match line.and_then(|line| line.split(' ').next()) {
            Some(id) => Wake::new(self, id),
            None => panic!("no wake id in {output:?}"),
        }
    }

    /// Starts Codex's TUI in the repository.
    pub fn tui(&self) -> Tui<'_> {
        self.tui_in(&self.repo())
    }

    pub fn tui_in(&self, cwd: &Path) -> Tui<'_> {
        Tui::start(self, cwd)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = if self.has_systemd { self.journal() } else { self.daemon_log() };
            eprintln!("--- codex-waked\n{log}--- model requests");
            for request in self.model.requests().iter().rev().take(8).rev() {
                eprintln!("{request:?}");
            }
        }
    }
}
