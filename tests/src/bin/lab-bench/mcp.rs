//! A client of `codex-wake mcp`.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use codex_wake_tests::{Lab, ThreadId};
use serde_json::{Value, json};

pub struct Mcp {
    server: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Mcp {
    pub fn start(lab: &Lab) -> Self {
        let mut command = lab.codex_wake(&["mcp"]);
        let mut server =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("a server");
        let answers = BufReader::new(server.stdout.take().expect("a pipe")).lines();
        let (mut it, client) = (Self { server, answers }, json!({"name": "bench", "version": "1"}));
        it.call(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        it
    }

    pub fn tool(&mut self, caller: &ThreadId, name: &str, arguments: Value) -> Duration {
        self.call(
            "tools/call",
            json!({"name": name, "arguments": arguments, "_meta": {"threadId": caller}}),
        )
    }

    fn call(&mut self, method: &str, params: Value) -> Duration {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let (request, started) = (format!("{request}\n"), Instant::now());
        let input = self.server.stdin.as_mut().expect("a pipe");
        input.write_all(request.as_bytes()).expect("a listening server");
        let answer = self.answers.next().expect("an answer").expect("text");
        let elapsed = started.elapsed();
        assert!(answer.contains("\"result\"") && !answer.contains("\"isError\":true"), "{answer}");
        elapsed
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        self.server.wait().ok();
    }
}
