//! A real OpenClaw gateway, with a scripted model.

mod chat;

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tungstenite::Message;

pub use self::chat::Chat;
use crate::{Lab, exchange, wait_until};

pub const GATEWAY_TOKEN: &str = "the-token-of-the-labs-gateway";
const PORT: u16 = 18789;
/// It needs ten seconds of a core, and shares the machine with other tests.
const START: Duration = Duration::from_secs(150);

pub struct Openclaw<'lab> {
    lab: &'lab Lab,
    pub chat: Chat,
    process: Option<Child>,
}

impl<'lab> Openclaw<'lab> {
    /// Puts `openclaw` on the lab's `PATH`, with a config as a person would write it.
    pub fn install(lab: &'lab Lab) -> Self {
        let (chat, tools) = (Chat::start(), lab.path("tools"));
        let wrapper = format!(
            "#!/bin/sh\nexport OPENCLAW_NO_RESPAWN=1 OPENCLAW_NO_AUTO_UPDATE=1 npm_config_offline=true PATH={0}/node/bin:$PATH\n\
             exec node {0}/openclaw/node_modules/openclaw/openclaw.mjs \"$@\"\n",
            tools.display()
        );
        let config = format!(
            r#"// Nothing here reaches for the network.
            {{
              gateway: {{ mode: "local", bind: "loopback", auth: {{ mode: "token", token: "${{OPENCLAW_GATEWAY_TOKEN}}" }} }},
              models: {{
                catalogRefresh: {{ enabled: false }},
                providers: {{ mock: {{
                  baseUrl: '{}', apiKey: "unused", api: "openai-completions",
                  models: [{{ id: "mock", name: "mock", contextWindow: 200000, maxTokens: 4096 }}],
                }} }},
              }},
              agents: {{ defaults: {{ model: {{ primary: "mock/mock" }}, heartbeat: {{ every: "0m" }}, skipBootstrap: true }} }},
              plugins: {{ slots: {{ memory: "none" }} }},
              cron: {{ enabled: false }},
              update: {{ checkOnStart: false }},
              telemetry: {{ enabled: false }},
              discovery: {{ mdns: {{ mode: "off" }} }},
            }}"#,
            chat.web.url("/v1")
        );
        lab.sh("mkdir -p ~/.local/bin ~/.openclaw");
        let variables = format!("OPENCLAW_GATEWAY_TOKEN={GATEWAY_TOKEN}\n");
        for (name, text) in [
            (".local/bin/openclaw", wrapper),
            (".openclaw/openclaw.json", config),
            (".openclaw/.env", variables),
        ] {
            fs::write(lab.home().join(name), text).expect("a file");
            fs::set_permissions(lab.home().join(name), fs::Permissions::from_mode(0o700))
                .expect("its mode");
        }
        Self { lab, chat, process: None }
    }

    pub fn start(&mut self) {
        let log = || {
            File::options()
                .create(true)
                .append(true)
                .open(self.lab.path("gateway.log"))
                .expect("a log")
        };
        let mut command = self.lab.command("openclaw");
        command.args(["gateway", "run"]).current_dir(self.lab.home()).stdout(log()).stderr(log());
        let process = self.process.insert(command.spawn().expect("to start the gateway"));
        let (started, probe) = (Instant::now(), b"GET /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n");
        while TcpStream::connect(("127.0.0.1", PORT)).is_err()
            || !exchange(PORT, probe).contains(" 200 ")
        {
            assert!(started.elapsed() < START && process.try_wait().is_ok_and(|it| it.is_none()));
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn kill(&mut self) {
        let mut process = self.process.take().expect("a running gateway");
        process.kill().and_then(|()| process.wait()).expect("its end");
    }

    /// The payload of the first answer, as another operator's client would get it.
    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Value {
        let (mut socket, _) =
            tungstenite::connect(format!("ws://127.0.0.1:{PORT}")).expect("the gateway");
        socket.read().expect("its challenge");
        let mut ask = |method: &str, params| {
            let request = json!({"type": "req", "id": method, "method": method, "params": params});
            socket.send(Message::text(request.to_string())).expect("to ask");
            let frames = std::iter::from_fn(|| {
                serde_json::from_slice(&socket.read().ok()?.into_data()).ok()
            });
            let mut answer: Value =
                { frames }.find(|it: &Value| it["id"] == method).expect("an answer");
            assert_eq!(answer["ok"], true, "{answer}");
            answer["payload"].take()
        };
        let client = json!({"id": "cli", "mode": "cli", "version": "0", "platform": "linux"});
        ask(
            "connect",
            json!({
                "minProtocol": 4, "maxProtocol": 4, "role": "operator", "scopes": ["operator.write"],
                "client": client, "auth": {"token": GATEWAY_TOKEN},
            }),
        );
        ask(method, params)
    }

    /// Begins a turn, and with it the session if that is new.
    pub fn say(&self, session: &str, message: &str) {
        let key = jiff::Timestamp::now().to_string();
        self.call(
            "agent",
            json!({"message": message, "sessionKey": session, "idempotencyKey": key}),
        );
    }

    /// Returns once the session's turn waits for the model, which it does until [`Chat::release`].
    pub fn occupy(&self, session: &str) {
        let before = self.chat.turns("HOLD");
        self.chat.hold();
        self.say(session, "HOLD");
        wait_until("the session to be busy", || self.chat.turns("HOLD") > before);
    }

    /// Has the model call our tool, and returns what that said.
    #[track_caller]
    pub fn call_tool(&self, session: &str, arguments: &Value) -> String {
        let prompt = format!("{} CALL {arguments}", self.chat.web.requests().len());
        self.say(session, &prompt);
        self.chat.wait_for_tool_result(&prompt)
    }

    /// Returns once every turn that the session had queued is over.
    pub fn drain(&self, session: &str) {
        let prompt = format!("drain {}.", self.chat.web.requests().len());
        self.say(session, &prompt);
        wait_until("the last turn", || self.chat.turns(&prompt) == 1);
    }
}

impl Drop for Openclaw<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- openclaw\n{}", self.lab.sh("tail -n 25 $LAB/gateway.log || true"));
        }
    }
}
