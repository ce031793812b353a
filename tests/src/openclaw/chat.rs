//! The gateway's model. It calls our tool when told to, and to read its note when it is woken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::{Answer, Web, WebRequest, wait_for};

/// Begins a message that OpenClaw adds after the user's.
const INTERNAL: &str = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>";

pub struct Chat {
    pub web: Web,
    is_released: Arc<AtomicBool>,
    is_failing: Arc<AtomicBool>,
}

/// The newest prompt, and the result of the tool that was called since.
fn newest_turn(request: &WebRequest) -> (String, Option<String>) {
    let body: Value = serde_json::from_slice(&request.body).expect("JSON");
    let mut result = None;
    for message in body["messages"].as_array().expect("messages").iter().rev() {
        let parts = message["content"].as_array().into_iter().flatten().map(|it| &it["text"]);
        let text = String::from_iter(parts.chain([&message["content"]]).filter_map(Value::as_str));
        if message["role"] == "tool" {
            result.get_or_insert(text);
        } else if message["role"] == "user" && !text.starts_with(INTERNAL) {
            return (text, result);
        }
    }
    panic!("no prompt in {body}")
}

fn tool_arguments(prompt: &str) -> Option<String> {
    let after = |marker: &str| Some(prompt.split_once(marker)?.1.lines().next()?.to_owned());
    let show = || {
        let (id, root) = (after("WAKE_TRIGGER_ID=")?, after("WAKE_TRIGGER_ROOT=")?);
        Some(json!({"action": "show", "id": id, "wakeRoot": root}).to_string())
    };
    after(" CALL ").or_else(show)
}

impl Chat {
    pub(super) fn start() -> Self {
        let (is_released, is_failing) = <(Arc<AtomicBool>, Arc<AtomicBool>)>::default();
        let (web, gate, fails) =
            (Web::start(Answer::Stall), is_released.clone(), is_failing.clone());
        web.handle(move |request| {
            let (prompt, result) = newest_turn(request);
            let (delta, finish) = match tool_arguments(&prompt).filter(|_| result.is_none()) {
                Some(arguments) => {
                    let function = json!({"name": "codex_wake_schedule", "arguments": arguments});
                    let id = format!("call_{}", request.body.len());
                    let call = json!({"index": 0, "id": id, "type": "function", "function": function});
                    (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
                }
                None => (json!({"role": "assistant", "content": "done"}), "stop"),
            };
            let chunk = json!({"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
            let answer = Answer::text(200, "text/event-stream", &format!("data: {chunk}\n\ndata: [DONE]\n\n"));
            match prompt.ends_with("HOLD") {
                _ if fails.load(Ordering::SeqCst) => Answer::json(400, &json!({"error": {"message": "no"}})),
                true => Answer::Held(gate.clone(), answer.into()),
                false => answer,
            }
        });
        Self { web, is_released, is_failing }
    }

    pub(super) fn hold(&self) {
        self.is_released.store(false, Ordering::SeqCst);
    }

    pub fn release(&self) {
        self.is_released.store(true, Ordering::SeqCst);
    }

    pub fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Ordering::SeqCst);
    }

    fn with(&self, words: &str) -> impl Iterator<Item = Option<String>> {
        let turns = self.web.requests().into_iter().map(|it| newest_turn(&it));
        turns.filter(move |it| it.0.contains(words)).map(|it| it.1)
    }

    /// How many turns have begun with a prompt that has these words.
    pub fn turns(&self, words: &str) -> usize {
        self.with(words).filter(Option::is_none).count()
    }

    #[track_caller]
    pub fn wait_for_tool_result(&self, words: &str) -> String {
        wait_for("a tool's result", || self.with(words).flatten().next())
    }
}
