//! The plugin's scenes, in the real gateway.

use codex_wake_tests::{GATEWAY_TOKEN, Lab, Openclaw, wait_until};
use serde_json::json;

use crate::real::assert_arrives_once;
use crate::{SESSION, assert_has, run};

const OURS: &str = "codex-wake --wake-root .codex/wake openclaw-plugin";

#[track_caller]
fn wait_for_readiness(lab: &Lab, words: &str) {
    wait_until(words, || {
        lab.sh("codex-wake product-readiness | grep ^openclaw_plugin").contains(words)
    });
}

pub fn install_and_wake(lab: &Lab, gateway: &Openclaw) {
    lab.sh("ln -s $LAB/bin/codex-wake ~/.local/bin/");
    assert_has(
        &lab.sh(&format!("{OURS} install --tag v0.1.0")),
        "gateway_url=ws://127.0.0.1:18789",
    );
    wait_for_readiness(lab, "status=ready");
    // This notes what the plugin starts it with.
    lab.sh(r#"rm ~/.local/bin/codex-wake
        printf '#!/bin/sh\n(env; echo "$@") >> %s/tmp/seen\nexec %s/bin/codex-wake "$@"\n' $LAB $LAB > ~/.local/bin/codex-wake
        chmod +x ~/.local/bin/codex-wake"#);

    let grants = lab.sh("codex-wake grants list");
    let prompt = "Post $(id) & 'the report'";
    let said =
        gateway.call_tool(SESSION, &json!({"when": ["file done"], "prompt": prompt, "ttl": ""}));
    assert_has(&said, "you may end your turn");
    let wake = lab.wake(&said);
    assert_eq!(
        wake.show().json()["target"]["openclaw"],
        json!({"agent_id": "main", "session_key": SESSION})
    );
    assert_has(&gateway.call_tool(SESSION, &json!({"action": "list"})), &wake.id);
    let theft = json!({"action": "cancel", "id": wake.id});
    assert_has(&gateway.call_tool("agent:main:other", &theft), "belongs to another session");
    let job = json!({"when": ["run -- id"], "prompt": "go"});
    assert_has(&gateway.call_tool(SESSION, &job), "with your own permissions");

    lab.sh("mkdir -p ~/.openclaw/workspace; touch ~/.openclaw/workspace/done");
    let marker = format!("WAKE_TRIGGER_ID={}", wake.id);
    assert_has(&gateway.chat.wait_for_tool_result(&marker), prompt);
    assert_arrives_once(&wake, gateway);
    let seen = lab.sh(
        "rm ~/.local/bin/codex-wake; ln -s $LAB/bin/codex-wake ~/.local/bin/; cat $LAB/tmp/seen",
    );
    assert!(
        seen.contains("openclaw tool") && !seen.contains(GATEWAY_TOKEN) && !seen.contains("report")
    );
    assert_eq!(lab.sh("codex-wake grants list"), grants);
}

pub fn update_and_roll_back(lab: &Lab, gateway: &Openclaw) {
    let edit = |change: &str| {
        let script = format!(
            "const f = process.argv[1], it = JSON.parse(fs.readFileSync(f)); {change}; fs.writeFileSync(f, JSON.stringify(it))"
        );
        lab.sh(&format!("node -e '{script}' ~/.openclaw/openclaw.json"));
    };
    edit(r#"it.tools = {profile: "coding"}"#);
    wait_for_readiness(lab, "tool policy hides codex_wake_schedule");

    lab.sh(&format!(
        r#"mkdir ~/other; tar -xzf "$({OURS} pack --output-dir ~/dist | sed -n s/^tarball=//p)" -C ~
        cp ~/package/* ~/other; sed -i s/codex.wake/other/g ~/other/*
        echo '// older' >> ~/.openclaw/extensions/codex-wake/index.js"#
    ));
    wait_until("a warning", || run(lab, "codex-wake doctor").stderr.contains("of another version"));
    edit(
        r#"it.tools.alsoAllow = ["codex_wake_schedule"]; it.plugins.load = {paths: ["~/package", "~/other"]}"#,
    );
    assert_has(&run(lab, &format!("{OURS} update")).stderr, "add --prune-linked-path");
    let updated = run(lab, &format!("{OURS} update --prune-linked-path --json")).json();
    assert_has(&lab.sh(&format!("cat {}", updated["config_backup"])), "~/package");
    let config = lab.sh("cat ~/.openclaw/openclaw.json");
    assert!(config.contains("/other") && !config.contains("/package"), "{config}");

    lab.sh("openclaw plugins uninstall codex-wake --force");
    lab.sh(&format!("{OURS} install --tag 0.1.0"));
    wait_for_readiness(lab, "status=ready");
    assert_eq!(gateway.call_tool(SESSION, &json!({"action": "list"})), "No wakes.\n");
}
