use codex_wake_tests::{Openclaw, wait_until};
use serde_json::json;

use crate::{assert_has, under_systemd};

#[test]
#[ignore = "needs root and cgroup2"]
fn setup_lets_an_openclaw_agent_wake_itself_and_undo_takes_that_back() {
    under_systemd(|lab| {
        let (mut gateway, session) = (Openclaw::install(lab), "agent:main:main");
        let said = lab.sh("codex-wake setup");
        assert_has(&said, "hardening: full\n");
        assert_has(&said, "done: install the OpenClaw plugin");
        assert!(!lab.sh("codex-wake setup").contains("install the OpenClaw plugin"));

        gateway.start();
        let armed = gateway
            .call_tool(session, &json!({"when": ["after 1s"], "prompt": "Water the plants."}));
        let id = armed.split(' ').next().unwrap();
        assert_has(&gateway.chat.wait_for_tool_result(id), "Water the plants.");
        wait_until("its delivery", || lab.sh("codex-wake list --all-roots").contains("submitted"));
        gateway.drain(session);
        assert_eq!(gateway.chat.turns(id), 1);
        assert_has(&lab.sh("codex-wake product-readiness"), "openclaw_plugin_status=ready");

        gateway.kill();
        assert_has(&lab.sh("codex-wake setup --undo"), "done: uninstall the OpenClaw plugin");
        assert_eq!(
            lab.sh("find ~/.openclaw/extensions ~/.config/codex-wake -type f 2>/dev/null || true"),
            ""
        );
    });
}
