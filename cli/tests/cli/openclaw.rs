//! OpenClaw's commands, where no gateway is needed.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{World, assert_has};

#[test]
fn refuses_what_could_never_arrive() {
    let world = World::new();
    assert_snapshot!(world.transcript(
        "codex-wake openclaw after 1h --agent main --session-key agent:main:noop-smoke-test -- go
        codex-wake openclaw after 1h --agent main --session-key agent:other:main -- go
        codex-wake openclaw after 1h --session-key main -- go
        codex-wake openclaw after 1h --session-key agent:main:main --channel Placeholder -- go
        codex-wake openclaw after 1h --session-key agent:main:main --token-env sk-typed-by-mistake -- go
        codex-wake openclaw after 1h --session-key agent:main:main --gateway-url wss://me:secret@claw.example -- go
        codex-wake openclaw after 1h --session-key agent:main:main --gateway-url https://claw.example -- go
        codex-wake openclaw after 1h --session-key agent:main:main --pause-goal -- go
        codex-wake openclaw when limit-reset --session-key agent:main:main -- go
        person codex-wake openclaw after 1h --session-key agent:main:main --token-env UNSET -- go
        codex-wake openclaw-plugin install
        person codex-wake openclaw-plugin install --tag v0.0.9
        codex-wake list"
    ));
}

#[test]
fn takes_the_python_tools_flags() {
    let world = World::new();
    let armed = world.json(
        "codex-wake openclaw after --json --agent main --session-key agent:main:slack:channel:c1 --workspace default \\
         --channel C1 --thread-ts 1.2 --openclaw-path /opt/openclaw --model big --deliver --timeout 5 45m -- go",
    );
    assert_has(&armed["warnings"].to_string(), "--model has no effect");
    let channel = json!({"provider": "slack", "workspace": "default", "channel_id": "C1", "thread_ts": "1.2"});
    assert_eq!(
        world.json(&format!("codex-wake show {}", armed["id"]))["target"],
        json!({
            "transport": "openclaw_gateway", "gateway": {},
            "openclaw": {"agent_id": "main", "session_key": "agent:main:slack:channel:c1", "channel": channel},
            "dispatch": {"deliver": true, "timeout_seconds": 5, "gateway_timeout_ms": 180_000},
        })
    );
}

#[test]
fn a_sandboxed_session_waits_only_for_a_time() {
    let world = World::new();
    let call = |when: &str, require_monitor| {
        let request = json!({
            "session": {"agent_id": "main", "session_key": "agent:main:main"}, "sandboxed": true,
            "require_monitor": require_monitor,
            "call": {"action": "schedule", "wanted": {"when": [when], "prompt": "go"}},
        });
        world.run(&format!("echo '{request}' | person codex-wake openclaw tool"))
    };
    assert_has(&call("file /etc/shadow", false).stderr, "only for a time");
    assert_has(&call("after 1h", true).stderr, "no monitor serves");
    assert_has(&call("after 1h", false).stdout, "held: it is for OpenClaw's agent main");
    assert_eq!(world.ok("codex-wake grants list"), "No grants.\n");
}
