//! A gateway with one idle session, in which every run is over at once.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use tungstenite::Message;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Agent {
    #[default]
    Runs,
    /// The request is lost on its way.
    Ignores,
    /// The answers are.
    RunsSilently,
    FailsWithOk,
}

#[derive(Default)]
pub struct State {
    /// The error that `connect` gets.
    pub refusal: Option<Value>,
    /// Of the latest `connect`.
    pub auth: Value,
    /// For the next `agent` call only.
    pub agent: Agent,
    /// Of each `agent` call.
    pub keys: Vec<String>,
    /// Oldest first.
    pub transcript: Vec<Value>,
}

pub struct ScriptedGateway {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

pub fn entry(key: &str, at: i64) -> Value {
    json!({"idempotencyKey": format!("{key}:user"), "__openclaw": {"recordTimestampMs": at}})
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl ScriptedGateway {
    pub fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state =
            Arc::new(Mutex::new(State { transcript: vec![entry("first", 1)], ..State::default() }));
        let it = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (state, tls) = (state.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &state)
                    }
                    None => serve(stream, &state),
                });
            }
        });
        it
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The wake of each run.
    pub fn turns(&self) -> Vec<String> {
        let wake = |it: &Value| {
            Some(
                it["idempotencyKey"]
                    .as_str()?
                    .strip_prefix("codex-wake:")?
                    .split_once('@')?
                    .0
                    .to_owned(),
            )
        };
        self.state().transcript.iter().filter_map(wake).collect()
    }

    pub fn flag(&self) -> String {
        format!("--gateway-url ws://127.0.0.1:{}", self.port)
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> Option<()> {
    let mut socket = tungstenite::accept(stream).ok()?;
    let challenge = json!({"type": "event", "event": "connect.challenge", "payload": {"nonce": "n", "ts": now()}});
    socket.send(Message::text(challenge.to_string())).ok()?;
    loop {
        let request: Value = serde_json::from_slice(&socket.read().ok()?.into_data()).ok()?;
        let mut state = state.lock().unwrap();
        let answers = match &state.refusal {
            Some(error) => {
                vec![json!({"type": "res", "id": request["id"], "ok": false, "error": error})]
            }
            None => Vec::from_iter(
                (state.answer(request["method"].as_str()?, &request["params"]).into_iter()).map(
                    |it| json!({"type": "res", "id": request["id"], "ok": true, "payload": it}),
                ),
            ),
        };
        answers.iter().try_for_each(|it| socket.send(Message::text(it.to_string())).ok())?;
    }
}

impl State {
    fn answer(&mut self, method: &str, params: &Value) -> Vec<Value> {
        vec![match method {
            "connect" => {
                assert_eq!(params["scopes"], json!(["operator.write"]));
                self.auth = params["auth"].clone();
                json!({"server": {"version": "scripted"}})
            }
            "agent" => return self.run(params["idempotencyKey"].as_str().unwrap()),
            "chat.history" => {
                let number = |name: &str| params[name].as_u64().unwrap_or(0) as usize;
                let end = self.transcript.len() - number("offset");
                let start = end.saturating_sub(number("limit"));
                let next = (start > 0).then_some(self.transcript.len() - start);
                json!({"messages": self.transcript[start..end], "nextOffset": next})
            }
            "agent.wait" => json!({"status": "timeout"}),
            "tools.catalog" => json!({"groups": []}),
            _ => json!({"ok": true, "sessions": []}),
        }]
    }

    fn run(&mut self, key: &str) -> Vec<Value> {
        let agent = std::mem::take(&mut self.agent);
        self.keys.push(key.into());
        let is_repeated = self
            .transcript
            .iter()
            .any(|it| it["idempotencyKey"] == entry(key, 0)["idempotencyKey"]);
        self.transcript
            .extend((agent != Agent::Ignores && !is_repeated).then(|| entry(key, now())));
        let statuses: &[&str] = match agent {
            Agent::Runs => &["accepted", "ok"],
            Agent::FailsWithOk => &["accepted", "error"],
            Agent::Ignores | Agent::RunsSilently => &[],
        };
        statuses
            .iter()
            .map(|it| json!({"runId": key, "status": it, "summary": "as scripted"}))
            .collect()
    }
}
