//! A scripted stand-in for the Responses API, on loopback.
//!
//! A prompt made by [`Reply::prompt`] gets that reply. A wake gets what [`Model::on_wake`] set.
//! Anything else, a tool's result included, is answered "ok".

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::SystemTime;

use caps::Capability;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wait::PATIENCE;
use crate::{Lab, Run, ThreadId, isolation};

/// One call of the model by Codex.
#[derive(Clone, Debug)]
pub struct Request {
    pub at: SystemTime,
    pub thread: ThreadId,
    /// The newest user message.
    pub prompt: String,
    /// The developer messages after it, which is where hooks add theirs.
    pub context: Vec<String>,
    /// `None` in the request that opens a turn.
    pub tool_output: Option<String>,
}

impl Request {
    /// The wake that the prompt announces.
    pub fn wake_id(&self) -> Option<&str> {
        self.prompt.lines().next()?.strip_prefix("WAKE_TRIGGER_ID=")
    }

    /// The TUI asks once per thread for a title.
    fn wants_title(&self) -> bool {
        self.prompt.starts_with("Generate a concise")
    }
}

#[derive(Clone, Debug)]
pub enum Reply {
    Say(String),
    /// Say this once [`Model::release`] is called, which keeps the turn busy until then.
    Hold(String),
    /// Send these words as the start of an answer, and end it once [`Model::release`] is called.
    Stream(String),
    /// Refuse with this HTTP status.
    Fail(u16),
    /// Run a shell command in the sandbox.
    Run(String),
    /// The same, but go on after a moment and leave it running.
    Start(String),
    /// Call one of the product's MCP tools.
    Tool(String, Value),
    /// Refuse as the server does at a usage limit that resets at this Unix time.
    Limit(u64),
    /// Ask the user's approval to run a shell command outside the sandbox.
    Escalate(String),
}

impl Reply {
    /// The prompt that gets this reply.
    pub fn prompt(&self) -> String {
        match self {
            Reply::Say(text) => format!("SAY: {text}"),
            Reply::Hold(text) => format!("HOLD: {text}"),
            Reply::Stream(text) => format!("STREAM: {text}"),
            Reply::Fail(status) => format!("FAIL: {status}"),
            Reply::Run(command) => format!("RUN: {command}"),
            Reply::Start(command) => format!("START: {command}"),
            Reply::Tool(name, arguments) => format!("TOOL: {name} {arguments}"),
            Reply::Limit(resets_at) => format!("LIMIT: {resets_at}"),
            Reply::Escalate(command) => format!("ESCALATE: {command}"),
        }
    }

    fn asked_by(prompt: &str) -> Option<Reply> {
        let (verb, text) = prompt.split_once(": ")?;
        let reply = match verb {
            "SAY" => Reply::Say,
            "HOLD" => Reply::Hold,
            "STREAM" => Reply::Stream,
            "FAIL" => return text.parse().ok().map(Reply::Fail),
            "RUN" => Reply::Run,
            "START" => Reply::Start,
            "TOOL" => {
                let (name, arguments) = text.split_once(' ')?;
                return Some(Reply::Tool(name.to_owned(), arguments.parse().ok()?));
            }
            "LIMIT" => return text.parse().ok().map(Reply::Limit),
            "ESCALATE" => Reply::Escalate,
            _ => return None,
        };
        Some(reply(text.to_owned()))
    }
}

fn message(serial: usize, text: &str) -> Value {
    json!({"type": "message", "role": "assistant", "id": format!("msg_{serial}"),
        "content": [{"type": "output_text", "text": text}]})
}

fn shell_call(serial: usize, arguments: &Value) -> Value {
    json!({"type": "function_call", "name": "exec_command",
        "call_id": format!("call_{serial}"), "arguments": arguments.to_string()})
}

fn events(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

type WakeScript = Box<dyn Fn(&Request) -> Reply + Send>;

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    /// Held replies to the first this many requests may go.
    released: usize,
    on_wake: Option<WakeScript>,
    next: Option<Reply>,
}

#[derive(Clone)]
pub struct Model {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    changed: Arc<Condvar>,
}

impl Lab {
    /// Makes the model unreachable during `body`, as it is just after a suspend.
    pub fn while_offline<T>(&self, body: impl FnOnce() -> T) -> T {
        let change_address = |verb: &str| {
            let script = format!("PATH=$PATH:/usr/sbin:/sbin ip address {verb} 127.0.0.1/8 dev lo");
            let mut ip = self.command("sh");
            ip.args(["-c", &script]);
            isolation::with_capability(Capability::CAP_NET_ADMIN, || ip.run()).success();
        };
        change_address("delete");
        let result = body();
        change_address("add");
        result
    }
}

impl Model {
    pub(crate) fn start() -> Model {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let model = Model {
            address: listener.local_addr().expect("a loopback port"),
            state: Arc::default(),
            changed: Arc::default(),
        };
        let server = model.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                // An error only means that Codex hung up, as it does on an interrupt.
                thread::spawn(move || server.serve(stream).ok());
            }
        });
        model
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Every request so far but those for a title, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.state().requests.clone()
    }

    /// The first request after the first `skip` that `matches`, once it has come.
    #[track_caller]
    pub fn wait_for(&self, what: &str, skip: usize, matches: impl Fn(&Request) -> bool) -> Request {
        let find = |state: &State| state.requests[skip..].iter().find(|r| matches(r)).cloned();
        let waited =
            self.changed.wait_timeout_while(self.state(), PATIENCE, |state| find(state).is_none());
        let found = find(&waited.expect("a healthy model").0);
        match found {
            Some(request) => request,
            None => panic!("timed out waiting for the model to get {what}"),
        }
    }

    pub fn on_wake(&self, script: impl Fn(&Request) -> Reply + Send + 'static) {
        self.state().on_wake = Some(Box::new(script));
    }

    /// For the next turn, whatever its prompt.
    pub fn next(&self, reply: Reply) {
        self.state().next = Some(reply);
    }

    /// Sends the replies now held.
    pub fn release(&self) {
        let mut state = self.state();
        state.released = state.requests.len();
        self.changed.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a healthy model")
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let request = read_request(&stream)?;
        let (serial, reply) = if request.wants_title() {
            (0, Reply::Say(json!({"title": "Lab task"}).to_string()))
        } else {
            self.answer(request)
        };
        let response = json!({"id": format!("resp_{serial}"),
            "usage": {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}});
        let mut text = String::from(
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n",
        );
        text += &events(&[json!({"type": "response.created", "response": response})]);
        let item = match reply {
            Reply::Say(words) => message(serial, &words),
            Reply::Hold(words) => {
                self.wait_for_release(serial);
                message(serial, &words)
            }
            Reply::Stream(words) => {
                // Codex draws an answer line by line.
                let words = format!("{words}\n\n");
                text += &events(&[
                    json!({"type": "response.output_item.added", "item": message(serial, "")}),
                    json!({"type": "response.output_text.delta", "delta": words}),
                ]);
                stream.write_all(std::mem::take(&mut text).as_bytes())?;
                self.wait_for_release(serial);
                message(serial, &words)
            }
            Reply::Fail(status) => {
                return write!(stream, "HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n");
            }
            Reply::Run(command) => {
                shell_call(serial, &json!({"cmd": command, "yield_time_ms": 30_000}))
            }
            Reply::Start(command) => {
                shell_call(serial, &json!({"cmd": command, "yield_time_ms": 2500}))
            }
            Reply::Tool(name, arguments) => {
                json!({"type": "function_call", "namespace": "mcp__codex_wake",
                "name": name, "call_id": format!("call_{serial}"), "arguments": arguments.to_string()})
            }
            Reply::Limit(resets_at) => return stream.write_all(usage_limit(resets_at).as_bytes()),
            Reply::Escalate(command) => shell_call(
                serial,
                &json!({"cmd": command, "sandbox_permissions": "require_escalated",
                    "justification": "May I run this?"}),
            ),
        };
        text += &events(&[
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": response}),
        ]);
        stream.write_all(text.as_bytes())
    }

    fn wait_for_release(&self, serial: usize) {
        drop(self.changed.wait_while(self.state(), |state| state.released < serial));
    }

    fn answer(&self, request: Request) -> (usize, Reply) {
        let mut state = self.state();
        let next = state.next.take_if(|_| request.tool_output.is_none());
        let reply = match &state.on_wake {
            _ if request.tool_output.is_some() => None,
            _ if next.is_some() => next,
            Some(script) if request.wake_id().is_some() => Some(script(&request)),
            _ => Reply::asked_by(&request.prompt),
        };
        let reply = reply.unwrap_or_else(|| Reply::Say("ok".into()));
        state.requests.push(request);
        let serial = state.requests.len();
        self.changed.notify_all();
        (serial, reply)
    }
}

/// With a weekly window that is not used up, and resets much later.
fn usage_limit(resets_at: u64) -> String {
    let body = json!({"error": {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets_at}}).to_string();
    let window = |name, percent, minutes, at: u64| {
        format!(
            "x-codex-{name}-used-percent: {percent}\r\nx-codex-{name}-window-minutes: {minutes}\r\n\
             x-codex-{name}-reset-at: {at}\r\n"
        )
    };
    let windows = window("primary", 100, 300, resets_at)
        + &window("secondary", 40, 10_080, resets_at + 400_000);
    format!("HTTP/1.1 429 No\r\n{windows}Content-Length: {}\r\n\r\n{body}", body.len())
}

#[derive(Deserialize)]
struct Body {
    input: Vec<InputItem>,
}

#[derive(Deserialize)]
struct InputItem {
    role: Option<String>,
    #[serde(default)]
    content: Vec<Part>,
    output: Option<ToolOutput>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ToolOutput {
    Text(String),
    Parts(Vec<Part>),
}

impl ToolOutput {
    fn text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Parts(parts) => Vec::from_iter(parts.into_iter().map(|it| it.text)).join("\n"),
        }
    }
}

#[derive(Deserialize)]
struct Part {
    text: String,
}

fn read_request(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let headers = read_headers(&mut reader)?;
    let at = SystemTime::now();
    let mut body = vec![0; headers["content-length"].parse().expect("a length")];
    reader.read_exact(&mut body)?;
    let body: Body = serde_json::from_slice(&body).expect("a Responses API request");

    let mut request = Request {
        at,
        thread: ThreadId::new(&headers["thread-id"]),
        prompt: String::new(),
        context: Vec::new(),
        tool_output: None,
    };
    let is_prompt = |item: &InputItem| item.role.as_deref() == Some("user");
    let newest_prompt = body.input.iter().rposition(is_prompt).expect("a prompt");
    for item in body.input.into_iter().skip(newest_prompt) {
        let text: String = item.content.into_iter().map(|part| part.text).collect();
        match item.role.as_deref() {
            Some("user") => request.prompt = text,
            Some("developer") => request.context.push(text),
            _ => request.tool_output = item.output.map(ToolOutput::text).or(request.tool_output),
        }
    }
    Ok(request)
}

fn read_headers(reader: &mut impl BufRead) -> io::Result<HashMap<String, String>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).expect("an HTTP request");
    let entry = |header: &httparse::Header| {
        let value = String::from_utf8_lossy(header.value).into_owned();
        (header.name.to_ascii_lowercase(), value)
    };
    Ok(request.headers.iter().map(entry).collect())
}
