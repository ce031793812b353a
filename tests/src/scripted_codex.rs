//! A control socket that answers at once, so that real Codex's milliseconds do not hide ours.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tungstenite::Message;

use crate::{Lab, ThreadId};

/// An idle thread with the default sandbox, in which every turn is over at once.
struct Thread {
    id: ThreadId,
    cwd: PathBuf,
    rollout: PathBuf,
    /// Oldest first.
    turns: Vec<Value>,
}

struct Add {
    client_id: String,
    at: SystemTime,
}

pub struct ScriptedCodex {
    socket: PathBuf,
    sessions: PathBuf,
    threads: Arc<Mutex<Vec<Thread>>>,
    adds: Receiver<Add>,
}

impl ScriptedCodex {
    /// Listens where the lab's Codex would.
    pub fn start(lab: &Lab) -> ScriptedCodex {
        let socket = lab.codex().socket();
        let sessions = lab.codex().home().join("sessions/2030/01/01");
        for dir in [socket.parent().expect("a folder"), &sessions] {
            fs::create_dir_all(dir).expect("a folder in Codex's home");
        }
        let listener = UnixListener::bind(&socket).expect("Codex's socket to be free");
        let (added, adds) = channel();
        let threads = Arc::<Mutex<Vec<Thread>>>::default();
        let server = Server { threads: threads.clone(), added };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                // An error only means that the client has gone.
                thread::spawn(move || server.serve(stream).ok());
            }
        });
        ScriptedCodex { socket, sessions, threads, adds }
    }

    pub fn new_thread(&self, cwd: &Path) -> ThreadId {
        let mut threads = self.threads.lock().expect("a healthy server");
        let id = ThreadId::new(&format!("00000000-0000-7000-8000-{:012}", threads.len()));
        let rollout = self.sessions.join(format!("rollout-{id}.jsonl"));
        let line = json!({"type": "turn_context", "payload": {"cwd": cwd,
            "permission_profile": {"type": "managed", "file_system": {"type": "restricted"}}}});
        let header = json!({"type": "session_meta", "payload": {"id": id}});
        let end = json!({"type": "event_msg", "payload": {"type": "task_complete"}});
        fs::write(&rollout, format!("{header}\n{line}\n{end}\n")).expect("a rollout");
        let cwd = cwd.to_owned();
        threads.push(Thread { id: id.clone(), cwd, rollout, turns: Vec::new() });
        id
    }

    /// The client id of each turn.
    pub fn turns(&self) -> Vec<String> {
        let threads = self.threads.lock().expect("a healthy server");
        let ids =
            threads.iter().flat_map(|it| &it.turns).map(|it| it["id"].as_str().expect("an id"));
        ids.map(str::to_owned).collect()
    }

    /// When the next queue add arrived. It must be the one for `client_id`.
    pub fn wait_for_add(&self, client_id: &str) -> SystemTime {
        let (id, at) = self.next_add();
        assert_eq!(id, client_id);
        at
    }

    pub fn next_add(&self) -> (String, SystemTime) {
        let add = self.adds.recv_timeout(Duration::from_secs(30)).expect("a queue add");
        (add.client_id, add.at)
    }
}

impl Drop for ScriptedCodex {
    fn drop(&mut self) {
        fs::remove_file(&self.socket).ok();
    }
}

#[derive(Clone)]
struct Server {
    threads: Arc<Mutex<Vec<Thread>>>,
    added: Sender<Add>,
}

impl Server {
    fn serve(&self, stream: UnixStream) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let mut socket = tungstenite::accept(stream)?;
        loop {
            let Message::Text(text) = socket.read()? else {
                continue;
            };
            let at = SystemTime::now();
            for message in self.answer(&serde_json::from_str(&text)?, at) {
                socket.write(Message::text(message.to_string()))?;
            }
            socket.flush()?;
        }
    }

    fn answer(&self, call: &Value, at: SystemTime) -> Vec<Value> {
        let params = &call["params"];
        let result = |result: Value| json!({"id": call["id"], "result": result});
        let mut threads = self.threads.lock().expect("a healthy server");
        let thread = threads.iter_mut().find(|it| params["threadId"] == it.id.as_str());
        match (call["method"].as_str().expect("a method"), thread) {
            ("initialize", _) => vec![result(json!({}))],
            ("initialized", _) => Vec::new(),
            ("thread/read" | "thread/resume", Some(Thread { id, cwd, rollout, .. })) => {
                vec![result(json!({"cwd": cwd, "sandbox": {"type": "workspaceWrite"},
                    "thread": {"id": id, "cwd": cwd, "path": rollout, "status": {"type": "idle"}}}))]
            }
            ("thread/queue/add", Some(thread)) => {
                let id = &params["clientUserMessageId"];
                self.added
                    .send(Add { client_id: id.as_str().expect("a client id").to_owned(), at })
                    .ok();
                let item = json!({"type": "userMessage", "id": id, "clientId": id, "content": params["input"]});
                let turn = json!({"id": id, "status": "completed", "items": [item]});
                thread.turns.push(turn.clone());
                vec![
                    result(json!({"queuedSubmission": {"id": id, "clientUserMessageId": id}})),
                    json!({"method": "item/started", "params": {"threadId": thread.id, "turnId": id, "item": item}}),
                    json!({"method": "turn/completed", "params": {"threadId": thread.id, "turn": turn}}),
                ]
            }
            ("thread/turns/list", Some(thread)) => {
                let from = params["cursor"]
                    .as_str()
                    .map_or(thread.turns.len(), |it| it.parse().expect("a cursor"));
                let to = from.saturating_sub(params["limit"].as_u64().expect("a limit") as usize);
                let page = Vec::from_iter(thread.turns[to..from].iter().rev());
                vec![result(json!({"data": page, "nextCursor": (to > 0).then(|| to.to_string())}))]
            }
            (
                "thread/queue/list"
                | "thread/items/list"
                | "thread/backgroundTerminals/list"
                | "thread/loaded/list",
                _,
            ) => {
                vec![result(json!({"data": []}))]
            }
            ("thread/goal/get", _) => vec![result(json!({"goal": null}))],
            ("thread/unsubscribe", _) => vec![result(json!({"status": "unsubscribed"}))],
            (other, _) => panic!("the scripted Codex has no answer to {other} of {params}"),
        }
    }
}
