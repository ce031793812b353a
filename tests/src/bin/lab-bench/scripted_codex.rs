//! A control socket that answers at once, so that real Codex's milliseconds do not hide ours.

use std::fs;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use codex_wake_tests::{Lab, ThreadId};
use serde_json::{Value, json};
use tungstenite::Message;

/// An idle thread with the default sandbox.
#[derive(Clone)]
struct Thread {
    id: ThreadId,
    cwd: PathBuf,
    rollout: PathBuf,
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
        let sessions = lab.codex().home().join("sessions");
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
        fs::write(&rollout, format!("{line}\n")).expect("a rollout");
        let cwd = cwd.to_owned();
        threads.push(Thread { id: id.clone(), cwd, rollout });
        id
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
        match call["method"].as_str().expect("a method") {
            "initialize" => vec![result(json!({}))],
            "initialized" => Vec::new(),
            "thread/read" | "thread/resume" => {
                let Thread { id, cwd, rollout } = self.thread(&params["threadId"]);
                vec![result(json!({"cwd": cwd, "sandbox": {"type": "workspaceWrite"},
                    "thread": {"id": id, "cwd": cwd, "path": rollout, "status": {"type": "idle"}}}))]
            }
            "thread/queue/add" => {
                let (thread, id) = (&params["threadId"], &params["clientUserMessageId"]);
                let client_id = id.as_str().expect("a client id").to_owned();
                self.added.send(Add { client_id, at }).ok();
                vec![
                    result(json!({"queuedSubmission": {"id": id, "clientUserMessageId": id}})),
                    json!({"method": "item/started", "params": {"threadId": thread, "turnId": id,
                        "item": {"type": "userMessage", "id": id, "clientId": id,
                            "content": params["input"]}}}),
                    json!({"method": "turn/completed", "params": {"threadId": thread,
                        "turn": {"id": id, "status": "completed", "items": []}}}),
                ]
            }
            "thread/unsubscribe" => vec![result(json!({"status": "unsubscribed"}))],
            other => panic!("the scripted Codex has no answer to {other}"),
        }
    }

    fn thread(&self, id: &Value) -> Thread {
        let threads = self.threads.lock().expect("a healthy server");
        let thread = threads.iter().find(|thread| *id == thread.id.to_string());
        thread.expect("a thread of the benchmark").clone()
    }
}
