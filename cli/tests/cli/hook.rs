//! `codex-wake-hook`, given what Codex gives it.

use insta::assert_snapshot;
use serde_json::{Value, json};
use spool::Root;
use spool::prompt::Prompt;

use crate::support::{THREAD, World, assert_has};

struct Scene {
    world: World,
    id: String,
    prompt: String,
}

impl Scene {
    /// A wake that a daemon has sent to Codex.
    fn sent() -> Self {
        Self::with(|record| {
            record["status"] = "firing".into();
            record["attempts"] = 1.into();
            record["delivery"] = json!({"phase": "sent"});
        })
    }

    fn with(change: impl FnOnce(&mut Value)) -> Self {
        let world = World::new();
        world.ok("codex-waked --once --no-dispatch");
        let id = world.arm("file done --idempotency-key hook");
        world.edit(&id, change);
        let root = Root::in_tree(&world.path("")).unwrap();
        let prompt = Prompt::new(id.parse().unwrap(), &root).text();
        Self { world, id, prompt }
    }

    /// `Null` if the hook lets the prompt through as it is.
    fn submit(&self, prompt: &str, thread: &str, turn: &str) -> Value {
        let input = json!({"prompt": prompt, "session_id": thread, "turn_id": turn, "cwd": "/"});
        self.world.write("input", input.to_string());
        match self.world.ok("codex-wake-hook <input").as_str() {
            "" => Value::Null,
            reply => serde_json::from_str(reply).unwrap(),
        }
    }

    fn acks(&self) -> String {
        self.world.ok("ls .codex/wake/acks")
    }

    #[track_caller]
    fn assert_blocks(&self, thread: &str, turn: &str, why: &str) {
        let reason = format!("codex-wake: {} {why}", self.id);
        let reply = self.submit(&self.prompt, thread, turn);
        assert_eq!(reply, json!({"decision": "block", "reason": reason}));
    }
}

fn context(reply: &Value) -> &str {
    assert_eq!(reply["hookSpecificOutput"]["hookEventName"], "UserPromptSubmit", "{reply}");
    reply["hookSpecificOutput"]["additionalContext"].as_str().unwrap()
}

#[test]
fn hands_over_the_note_once() {
    let scene = Scene::sent();
    let record = scene.world.show(&scene.id);
    assert_snapshot!(context(&scene.submit(&scene.prompt, THREAD, "turn-1")));
    let ack = scene.world.json(&format!("cat .codex/wake/acks/{}.submitted", scene.id));
    assert_eq!((&ack["session_id"], &ack["turn_id"]), (&json!(THREAD), &json!("turn-1")));

    // As when it is installed in both scopes.
    assert_eq!(scene.submit(&scene.prompt, THREAD, "turn-1"), Value::Null);
    scene.assert_blocks(THREAD, "turn-2", "has already entered another turn");
    assert_eq!(scene.world.show(&scene.id), record);
}

#[test]
fn its_ack_makes_the_wake_submitted() {
    let scene = Scene::sent();
    let _daemon = scene.world.daemon();
    scene.submit(&scene.prompt, THREAD, "turn-1");
    let record = scene.world.wait_in("submitted", &scene.id);
    assert_eq!(record["dispatch_result"]["turn_id"], "turn-1");
    scene.assert_blocks(THREAD, "turn-2", "has already entered another turn");
}

#[test]
fn blocks_our_prompt_in_another_thread() {
    let scene = Scene::sent();
    scene.assert_blocks("other", "turn-1", "belongs to another thread");
    assert_eq!(scene.acks(), "");
}

#[test]
fn blocks_a_cancelled_wake() {
    let scene = Scene::sent();
    scene.world.ok(&format!("codex-wake cancel {}", scene.id));
    scene.assert_blocks(THREAD, "turn-1", "is cancelled");
}

#[test]
fn trusts_only_a_committed_attempt() {
    for status in ["pending", "firing"] {
        let scene = Scene::with(|record| record["status"] = status.into());
        scene.assert_blocks(THREAD, "turn-1", "has not been sent");
        assert_eq!(scene.acks(), "");
    }
}

#[test]
fn trusts_only_a_monitored_root() {
    let scene = Scene::sent();
    scene.world.ok("rm -r ~/.local/state");
    assert_eq!(scene.submit(&scene.prompt, THREAD, "turn-1"), Value::Null);
    assert_eq!(scene.acks(), "");
}

#[test]
fn never_blocks_what_a_person_typed() {
    let scene = Scene::sent();
    assert_eq!(scene.submit("fix the tests", THREAD, "turn-1"), Value::Null);
    for typed in [format!("{}\nwhat is this?", scene.prompt), format!("look:\n{}", scene.prompt)] {
        let reply = scene.submit(&typed, "other", "turn-1");
        assert_has(context(&reply), "Do not resume");
        assert!(reply.get("decision").is_none() && !context(&reply).contains("carry on"));
    }
}

#[test]
fn only_input_that_is_not_json_is_an_error() {
    let world = World::new();
    assert_has(&world.refused("echo '{' | codex-wake-hook"), "not JSON");
    for input in ["{}", r#"{"prompt": 7}"#, r#"{"prompt": "hi", "session_id": "a b"}"#] {
        assert_eq!(world.ok(&format!("echo '{input}' | codex-wake-hook")), "");
    }
}

#[test]
fn racing_hooks_hand_over_one_note() {
    let scene = Scene::sent();
    let input = json!({"prompt": scene.prompt, "session_id": THREAD, "turn_id": "turn-1"});
    scene.world.write("input", input.to_string());
    let replies = scene.world.ok("for _ in $(seq 8); do codex-wake-hook <input & done; wait");
    assert_eq!(replies.lines().count(), 1, "{replies}");
    assert_has(&replies, "carry on");
}
