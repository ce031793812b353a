//! The lab's Codex: its configuration, its shared daemon and its hooks.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::control::Page;
use crate::{Control, Lab, Reply, Run, Server, Thread, ThreadId, programs, wait_until};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sandbox {
    ReadOnly,
    /// Codex's default in a trusted repository.
    WorkspaceWrite,
    DangerFullAccess,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    key: String,
    current_hash: String,
    pub trust_status: Trust,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    Trusted,
    Untrusted,
    Modified,
}

#[derive(Clone, Copy)]
pub struct Codex<'lab> {
    lab: &'lab Lab,
}

impl<'lab> Codex<'lab> {
    pub(crate) fn new(lab: &'lab Lab) -> Self {
        Codex { lab }
    }

    pub(crate) fn configure(self) {
        let config = include_str!("codex-config.toml")
            .replace("{model_address}", &self.lab.model().address().to_string())
            .replace("{repo}", &self.lab.repo().to_string_lossy());
        let settings = self.private_dir("app-server-daemon").join("settings.json");
        let no_updater = json!({"updater": {"autoUpdateEnabled": false}});
        fs::write(settings, no_updater.to_string()).expect("the daemon's settings");
        fs::write(self.home().join("config.toml"), config).expect("Codex's configuration");
        // Finding no package here, the daemon would first make a 400 MB copy of this very one.
        let package = self.private_dir("packages/app-server-daemon");
        let installed = self.lab.path("tools").join(programs::codex_package_dir());
        symlink(installed, package.join("current")).expect("a package link");
    }

    /// Adds a line to a table of the configuration, or with `""` above them all.
    pub fn set(self, table: &str, line: &str) {
        let path = self.home().join("config.toml");
        let config = fs::read_to_string(&path).expect("Codex's configuration");
        let header = format!("[{table}]\n");
        let config = match table {
            "" => format!("{line}\n{config}"),
            _ if config.contains(&header) => config.replace(&header, &format!("{header}{line}\n")),
            _ => format!("{config}{header}{line}\n"),
        };
        fs::write(path, config).expect("Codex's configuration");
    }

    fn private_dir(self, name: &str) -> PathBuf {
        let dir = self.home().join(name);
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        created.expect("a folder in Codex's home");
        dir
    }

    pub fn home(self) -> PathBuf {
        self.lab.home().join(".codex")
    }

    pub fn socket(self) -> PathBuf {
        self.home().join("app-server-control/app-server-control.sock")
    }

    /// Starts the shared daemon unless it runs, as the first TUI would.
    pub fn start(self) {
        self.daemon_command("start");
    }

    pub fn stop(self) {
        self.daemon_command("stop");
    }

    /// Kills the shared daemon, running turns and all.
    pub fn crash(self) {
        let pid = self.pid();
        kill(pid, Signal::SIGKILL).expect("to signal Codex");
        wait_until("Codex to end", || kill(pid, None).is_err());
    }

    /// Keeps the shared daemon from answering during `body`, as a loaded machine might.
    pub fn while_frozen<T>(self, body: impl FnOnce() -> T) -> T {
        kill(self.pid(), Signal::SIGSTOP).expect("to signal Codex");
        let result = body();
        kill(self.pid(), Signal::SIGCONT).expect("to signal Codex");
        result
    }

    fn pid(self) -> Pid {
        #[derive(Deserialize)]
        struct PidFile {
            pid: i32,
        }
        let text = fs::read_to_string(self.home().join("app-server-daemon/daemon.pid"));
        let file: PidFile = serde_json::from_str(&text.expect("a pid file")).expect("a pid");
        Pid::from_raw(file.pid)
    }

    /// Restarts the shared daemon, rather than wait the minute after which it unloads a thread.
    pub fn unload_threads(self) {
        self.stop();
        self.start();
    }

    fn daemon_command(self, action: &str) {
        let mut codex = self.lab.command("codex");
        codex.args(["app-server", "daemon", action]).run().success();
    }

    pub fn connect(self) -> Control {
        Control::connect(&self.socket())
    }

    /// A thread of the repository with default settings, with one turn behind it and no TUI.
    pub fn new_thread(self) -> Thread<'lab> {
        self.start_thread(json!({"cwd": self.lab.repo()}))
    }

    pub fn new_thread_with(self, cwd: &Path, sandbox: Sandbox) -> Thread<'lab> {
        self.start_thread(json!({"cwd": cwd, "sandbox": sandbox}))
    }

    /// Threads that nobody has open. It stops the shared daemon.
    pub fn closed_threads<const N: usize>(self) -> [Thread<'lab>; N] {
        let threads = [(); N].map(|()| self.lab.thread(Server::Own, self.new_thread().id));
        self.stop();
        threads
    }

    fn start_thread(self, params: Value) -> Thread<'lab> {
        #[derive(Deserialize)]
        struct Started {
            thread: Identified,
        }
        #[derive(Deserialize)]
        struct Identified {
            id: ThreadId,
        }
        self.start();
        let started: Started = self.connect().call("thread/start", params);
        let thread = self.lab.thread(Server::Shared, started.thread.id);
        // Codex stores a thread only from its first turn on.
        thread.ask(&Reply::Say("hello".into()));
        thread
    }

    /// The hooks that apply in the repository, as Codex sees them.
    pub fn hooks(self) -> Vec<Hook> {
        #[derive(Deserialize)]
        struct Folder {
            hooks: Vec<Hook>,
        }
        let params = json!({"cwds": [self.lab.repo()]});
        let folders: Page<Folder> = self.connect().call("hooks/list", params);
        folders.data.into_iter().flat_map(|f| f.hooks).collect()
    }

    /// Trusts every installed hook, as "trust all" does in the TUI.
    pub fn trust_hooks(self) {
        self.start();
        for hook in self.hooks() {
            let edit = json!({"keyPath": "hooks.state", "mergeStrategy": "upsert",
                "value": {hook.key: {"trusted_hash": hook.current_hash}}});
            let params = json!({"edits": [edit], "reloadUserConfig": true});
            self.connect().call::<Value>("config/batchWrite", params);
        }
    }

    /// Installs and trusts the product's hook in the repository.
    pub fn install_hook(self) {
        self.lab.codex_wake(&["hook", "install"]).run().success();
        self.trust_hooks();
    }
}
