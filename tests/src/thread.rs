//! A Codex thread, as seen and driven through the control socket.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fmt, fs};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::control::Page;
use crate::{Lab, Output, Reply, Request, Run, wait_until};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ThreadId(String);

impl ThreadId {
    pub fn new(uuid: &str) -> ThreadId {
        ThreadId(uuid.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<OsStr> for ThreadId {
    fn as_ref(&self) -> &OsStr {
        self.0.as_ref()
    }
}

impl fmt::Display for ThreadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ThreadStatus {
    NotLoaded,
    Idle,
    /// Idle, after a turn that failed.
    SystemError,
    Active {
        #[serde(rename = "activeFlags")]
        flags: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum TurnStatus {
    InProgress,
    Completed,
    Interrupted,
    Failed,
}

/// The app-server that runs a thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    /// Codex's shared daemon.
    Shared,
    /// One that the lab cannot ask: a TUI's own, or a headless one.
    Own,
}

#[derive(Clone)]
pub struct Thread<'lab> {
    lab: &'lab Lab,
    server: Server,
    pub id: ThreadId,
}

impl Lab {
    pub fn thread(&self, server: Server, id: ThreadId) -> Thread<'_> {
        Thread { lab: self, server, id }
    }
}

impl<'lab> Thread<'lab> {
    /// A connection of its own each time, so that the lab never keeps a thread loaded.
    #[track_caller]
    fn call<T: DeserializeOwned>(&self, method: &str, mut params: Value) -> T {
        params["threadId"] = json!(self.id);
        self.lab.codex().connect().call(method, params)
    }

    pub fn status(&self) -> ThreadStatus {
        #[derive(Deserialize)]
        struct Read {
            thread: Described,
        }
        #[derive(Deserialize)]
        struct Described {
            status: ThreadStatus,
        }
        self.call::<Read>("thread/read", json!({})).thread.status
    }

    pub fn awaits_approval(&self) -> bool {
        matches!(self.status(), ThreadStatus::Active { flags } if flags == ["waitingOnApproval"])
    }

    #[track_caller]
    pub fn wait_until_idle(&self) {
        wait_until("the turn to end", || match self.server {
            Server::Shared => self.status() == ThreadStatus::Idle,
            Server::Own => !self.is_recorded_mid_turn(),
        });
    }

    fn is_recorded_mid_turn(&self) -> bool {
        let rollout = fs::read_to_string(self.rollout()).expect("a rollout");
        let last = |event: &str| rollout.rfind(&format!(r#""type":"{event}""#));
        last("task_started") > last("task_complete").max(last("turn_aborted"))
    }

    fn rollout(&self) -> PathBuf {
        let mut find = self.lab.command("find");
        find.arg(self.lab.codex().home()).args(["-name", &format!("rollout-*{}.jsonl", self.id)]);
        find.run().success().trim_end().into()
    }

    /// Whether any Codex process has the thread, and so keeps the others from it.
    pub fn is_held(&self) -> bool {
        let lock = self.lab.codex().home().join(format!("thread-writer-locks/{}.lock", self.id));
        let locks = procfs::locks().expect("/proc/locks");
        lock.metadata().is_ok_and(|file| locks.iter().any(|lock| lock.inode == file.ino()))
    }

    /// How each turn went, oldest first.
    pub fn turns(&self) -> Vec<TurnStatus> {
        #[derive(Deserialize)]
        struct Turn {
            status: TurnStatus,
        }
        let turns: Page<Turn> = self.call("thread/turns/list", json!({"sortDirection": "asc"}));
        turns.data.iter().map(|turn| turn.status).collect()
    }

    /// The client ids of the queued messages. A wake's is its id.
    pub fn queue(&self) -> Vec<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Queued {
            client_user_message_id: String,
        }
        let queue: Page<Queued> = self.call("thread/queue/list", json!({}));
        let ids = queue.data.into_iter();
        ids.map(|queued| queued.client_user_message_id).collect()
    }

    pub fn enqueue(&self, client_id: &str, text: &str) {
        let input = json!([{"type": "text", "text": text}]);
        let params = json!({"clientUserMessageId": client_id, "input": input});
        self.call::<Value>("thread/queue/add", params);
    }

    /// As its user does.
    pub fn set_goal(&self, mut change: Value) {
        change["origin"] = "user".into();
        self.call::<Value>("thread/goal/set", change);
    }

    pub fn goal_status(&self) -> Value {
        self.call::<Value>("thread/goal/get", json!({}))["goal"]["status"].take()
    }

    /// Lifts the thread's sandbox, as its user can at any time.
    pub fn give_full_access(&self) {
        let params = json!({"sandboxPolicy": {"type": "dangerFullAccess"}});
        self.call::<Value>("thread/settings/update", params);
    }

    /// Queues a prompt that gets `reply`, and waits until the model has it.
    #[track_caller]
    pub fn start_turn(&self, reply: &Reply) -> Request {
        let model = self.lab.model();
        let (earlier, prompt) = (model.requests().len(), reply.prompt());
        self.enqueue("lab", &prompt);
        model.wait_for(&prompt, earlier, |request| {
            request.thread == self.id && request.prompt == prompt
        })
    }

    /// A whole turn.
    #[track_caller]
    pub fn ask(&self, reply: &Reply) {
        self.start_turn(reply);
        self.wait_until_idle();
    }

    /// Lets everything that is queued run. What has not had a turn by then was never queued.
    #[track_caller]
    pub fn drain(&self) {
        let resume = json!({"threadId": self.id, "excludeTurns": true});
        // It is refused for as long as a headless Codex has the thread.
        wait_until("the shared daemon to have the thread", || {
            self.lab.codex().connect().try_call("thread/resume", resume.clone()).is_ok()
        });
        self.ask(&Reply::Say("drained".into()));
    }

    /// Has the agent run a shell command in a turn of its own.
    #[track_caller]
    pub fn run(&self, command: &str) -> Output {
        self.output_of(&self.start_turn(&Reply::Run(command.into())))
    }

    /// The result of the command run in the turn that `opening` opened, once that turn is over.
    /// Codex merges the two streams, so all of the text is in `stdout`.
    #[track_caller]
    pub fn output_of(&self, opening: &Request) -> Output {
        let request = self.lab.model().wait_for("a command's result", 0, |later| {
            later.at > opening.at && later.thread == self.id && later.tool_output.is_some()
        });
        self.wait_until_idle();
        let report = request.tool_output.unwrap_or_default();
        let (header, text) = report.split_once("Output:\n").unwrap_or(("", &report));
        let code = header
            .lines()
            .find_map(|line| line.strip_prefix("Process exited with code ")?.parse().ok());
        Output { code, stdout: text.to_owned(), stderr: String::new() }
    }
}
