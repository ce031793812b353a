//! A repository and a home folder, in namespaces of their own, with no network. So every test has a
//! private `/tmp`, may mount and set limits, and runs alike for root and for an ordinary user.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use spool::Time;
use tempfile::TempDir;

use super::{Process, wait_until};

pub const THREAD: &str = "019e7a10-4c2b-7d31-9a55-3f0c6e81b204";
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/records");

pub struct World {
    namespaces: Child,
    folder: TempDir,
    pub began: Time,
}

#[derive(Debug)]
pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    pub code: i32,
}

impl World {
    pub fn new() -> Self {
        // Not in /tmp, where a root has only a drop folder's authority.
        let parent = Path::new("/var/tmp").canonicalize().unwrap();
        let folder = tempfile::Builder::new().prefix("codex-wake-").tempdir_in(parent).unwrap();
        for name in ["bin", "home", "src/repo", "tmp"] {
            fs::create_dir_all(folder.path().join(name)).unwrap();
        }
        let mut namespaces = Command::new("unshare")
            .args(["--user", "--map-root-user", "--mount", "--net", "sh", "-ec"])
            .arg(r#"mount --bind "$0" bin; mount --bind tmp /tmp; echo ready; exec cat"#)
            .arg(Path::new(env!("CARGO_BIN_EXE_codex-wake")).parent().unwrap())
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("unshare is missing; run `apt-get install util-linux`");
        let greeting = BufReader::new(namespaces.stdout.take().unwrap()).lines().next();
        assert!(greeting.is_some(), "these tests need unprivileged user namespaces");
        Self { namespaces, folder, began: Time::now() }
    }

    /// With ten records as the Python tool writes them.
    pub fn with_fixtures() -> Self {
        let world = Self::new();
        for (path, text) in Self::fixtures() {
            world.write(Path::new(".codex/wake").join(path), text);
        }
        world
    }

    /// Each with its path in the root.
    pub fn fixtures() -> Vec<(PathBuf, String)> {
        let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let read = |path: PathBuf| {
            (path.strip_prefix(FIXTURES).unwrap().into(), fs::read_to_string(path).unwrap())
        };
        entries(FIXTURES.into()).flat_map(entries).map(read).collect()
    }

    pub fn require(&self, program: &str, package: &str) {
        let is_found = self.run(&format!("command -v {program}")).code == 0;
        assert!(is_found, "{program} is missing; run `apt-get install {package}`");
    }

    pub fn top(&self) -> &Path {
        self.folder.path()
    }

    /// Relative to the repository, as in commands.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.top().join("src/repo").join(path)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// A shell in the repository, as an agent with full access has one.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--user", "--mount", "--net", "--preserve-credentials", "--target"])
            .arg(self.namespaces.id().to_string())
            .args(["sh", "-ec"])
            .arg(format!("{}\ncd \"$REPO\"\n{script}", include_str!("prelude.sh")))
            .env_clear()
            .env("PATH", format!("{}/bin:{SYSTEM_PATH}", self.top().display()))
            .env("TOP", self.top())
            .env("HOME", self.top().join("home"))
            .env("REPO", self.top().join("src/repo"))
            // So that no daemon starts a Codex that happens to be installed.
            .env("CODEX_WAKE_CODEX_CMD", self.top().join("no-codex"))
            .env("TZ", "<+02>-2")
            .env("CODEX_THREAD_ID", THREAD)
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, script: &str) -> Outcome {
        let output = self.shell(script).output().unwrap();
        Outcome {
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
            code: output.status.code().unwrap_or(-1),
        }
    }

    /// Returns standard output.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let outcome = self.run(script);
        assert_eq!(outcome.code, 0, "{script}\n{outcome:#?}");
        outcome.stdout
    }

    /// Returns the one line that a refusal prints.
    #[track_caller]
    pub fn refused(&self, script: &str) -> String {
        let Outcome { stdout, stderr, code } = self.run(script);
        assert_eq!((code, &*stdout, stderr.lines().count()), (2, "", 1), "{script}\n{stderr}");
        stderr
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(script)).unwrap()
    }

    pub fn spawn(&self, command: &str) -> Process {
        Process::started(self.shell(command).spawn().unwrap())
    }

    /// Runs an arming command, and returns the id.
    #[track_caller]
    pub fn armed_by(&self, script: &str) -> String {
        self.ok(script).split(' ').next().unwrap().to_owned()
    }

    #[track_caller]
    pub fn arm(&self, condition: &str) -> String {
        self.armed_by(&format!("codex-wake {condition} -- carry on"))
    }

    #[track_caller]
    pub fn show(&self, id: &str) -> Value {
        self.json(&format!("codex-wake show {id}"))
    }

    /// Rewrites a pending record by hand, in the folder of the status that it then has.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Value)) {
        let path = self.record_path("pending", id);
        let mut record = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        change(&mut record);
        fs::remove_file(path).unwrap();
        let folder = record["status"].as_str().unwrap();
        fs::write(self.record_path(folder, id), record.to_string()).unwrap();
    }

    /// Through the namespace, so that its mounts are seen.
    pub fn record_path(&self, folder: &str, id: &str) -> PathBuf {
        let root = self.path(".codex/wake");
        format!("/proc/{}/root{}/{folder}/{id}.json", self.namespaces.id(), root.display()).into()
    }

    #[track_caller]
    pub fn wait_in(&self, folder: &str, id: &str) -> Value {
        wait_until(&format!("{id} is in {folder}/"), || self.record_path(folder, id).exists());
        self.show(id)
    }

    /// Returns what was observed.
    #[track_caller]
    pub fn wait_fired(&self, id: &str) -> String {
        let record = self.wait_in("firing", id);
        let events = record["events"].as_array().unwrap().iter();
        let matches: Vec<_> = events.filter(|event| event["type"] == "predicate_matched").collect();
        assert_eq!(matches.len(), 1, "{record:#}");
        matches[0]["message"].as_str().unwrap().to_owned()
    }

    /// Sends a wake through the broker and the file observer, behind all that has happened so far.
    #[track_caller]
    pub fn settle(&self) {
        self.wait_fired(&self.arm("file /"));
    }

    #[track_caller]
    pub fn assert_waiting(&self, id: &str) {
        self.settle();
        assert_eq!(self.show(id)["status"], "pending");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.end_detached_daemons(self.namespaces.id());
        // Waiting closes its input, which ends it.
        let _ = self.namespaces.wait();
    }
}
