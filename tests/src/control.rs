//! A client for the control socket of Codex's shared daemon: JSON-RPC over WebSocket.

use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

use crate::wait::PATIENCE;

pub struct Control {
    socket: WebSocket<UnixStream>,
    last_id: u64,
}

/// The result of a method that lists things.
#[derive(Deserialize)]
pub(crate) struct Page<T> {
    pub data: Vec<T>,
}

impl Control {
    pub(crate) fn connect(path: &Path) -> Control {
        let stream = UnixStream::connect(path).expect("Codex's daemon to be running");
        stream.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        let (socket, _) = tungstenite::client("ws://localhost/", stream).expect("a WebSocket");
        let mut control = Control { socket, last_id: 0 };
        control.call::<Value>(
            "initialize",
            json!({"clientInfo": {"name": "lab", "version": "0"},
                "capabilities": {"experimentalApi": true}}),
        );
        control.send(&json!({"method": "initialized"}));
        control
    }

    /// Calls a method that must succeed.
    #[track_caller]
    pub fn call<T: DeserializeOwned>(&mut self, method: &str, params: Value) -> T {
        match self.try_call(method, params) {
            Ok(result) => match T::deserialize(&result) {
                Ok(result) => result,
                Err(error) => panic!("{method}: {error} in {result}"),
            },
            Err(error) => panic!("{method} failed: {error}"),
        }
    }

    /// The result or the error. Notifications and the server's own requests are ignored.
    pub fn try_call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.last_id += 1;
        self.send(&json!({"id": self.last_id, "method": method, "params": params}));
        loop {
            let Message::Text(text) = self.socket.read().expect("a message from Codex") else {
                continue;
            };
            let mut message: Value = serde_json::from_str(&text).expect("JSON from Codex");
            if message["id"] == self.last_id && message.get("method").is_none() {
                let result = message.get_mut("result").map(Value::take);
                return result.ok_or_else(|| message["error"].take());
            }
        }
    }

    fn send(&mut self, message: &Value) {
        let message = Message::text(message.to_string());
        self.socket.send(message).expect("to write to Codex");
    }
}
