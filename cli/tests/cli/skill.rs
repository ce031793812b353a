//! The skill, and the MCP entry that `setup` installs beside it.

use regex_lite::Regex;

use crate::support::{World, assert_has};

#[test]
fn every_example_runs_from_a_sandbox() {
    let world = World::new();
    let _daemon = world.daemon_by("codex-waked");
    let other = "019e7a10-4c2b-7d31-9a55-000000000000";
    world.write(
        world.top().join(format!("home/.codex/sessions/2030/01/01/rollout-x-{other}.jsonl")),
        "",
    );
    world.ok("printf '#!/bin/sh\n' > make; chmod +x make");
    world.ok("new_repo .; git update-ref refs/remotes/origin/main HEAD
        person codex-wake systemd-unit source configure --source build --unit build.service
        person codex-wake http-json source configure --source deploy --url http://localhost/ --state-pointer /s --terminal-value x
        person codex-wake github-ci source configure --repository example/app --repository-id 1 --api-url http://localhost");
    let id = world.armed_by("sandboxed codex-wake after 1h -- go");
    let page = world.ok("codex-wake skill show");
    let examples = Regex::new("`(codex-wake [^`]+)`").unwrap();
    let examples =
        Vec::from_iter(examples.captures_iter(&page).map(|it| it[1].replace(r"\|", "|")));
    assert!(examples.len() > 10);
    for example in examples {
        let outcome = world
            .run(&format!("ID={id} OTHER_THREAD={other} PATH=$REPO:$PATH; sandboxed {example}"));
        // Nothing answers for these sources here.
        let is_fault = |line: &str| line.contains("warning") && !line.contains("for now: source ");
        assert!(
            outcome.code == 0 && !outcome.stderr.lines().any(is_fault),
            "{example}\n{outcome:#?}"
        );
    }
}

#[test]
fn installing_keeps_a_page_that_was_there() {
    let world = World::new();
    world.ok(
        "mkdir -p ~/.agents/skills/codex-wake; echo mine > ~/.agents/skills/codex-wake/SKILL.md",
    );
    assert_has(&world.run("codex-wake doctor").stderr, "run `codex-wake skill install`");
    world.ok("codex-wake skill install; codex-wake skill install");
    assert_eq!(world.ok("cat ~/.agents/skills/codex-wake/SKILL.md.old"), "mine\n");
    assert_eq!(
        world.ok("cat ~/.agents/skills/codex-wake/SKILL.md"),
        world.ok("codex-wake skill show")
    );
}

#[test]
fn the_mcp_entry_comes_and_goes_and_the_rest_of_the_config_stays() {
    for config in [
        "# mine\nmodel = 'x'  # aligned\n\n[mcp_servers.other]\ncommand = \"o\"\n",
        "model = 'x'\r\n\r\n[tui]\r\nanimations = false\r\n",
        "mcp_servers = { other = { command = 'o' } }\n",
    ] {
        let world = World::with_git();
        let path = world.top().join("home/.codex/config.toml");
        world.write(&path, config);
        world.ok("person codex-wake setup");
        assert_eq!(
            world.json("codex-wake product-readiness --json")["checks"]["mcp"]["status"],
            "ready"
        );
        // As Codex does when the hook is trusted.
        let later = "[hooks]\n".replace('\n', if config.contains('\r') { "\r\n" } else { "\n" });
        world.write(&path, world.read(&path) + &later);
        world.ok("person codex-wake setup --undo");
        assert_eq!(
            world.read(&path).replace(' ', ""),
            (config.to_owned() + &later).replace(' ', "")
        );
    }
}

#[test]
fn the_server_takes_its_caller_only_from_the_requests_metadata() {
    let world = World::new();
    let call = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"list_wakes","arguments":{}}}"#;
    let hello = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"0"}}}"#;
    let answers = world.ok(&format!("printf '%s\n' '{hello}' '{call}' | codex-wake mcp"));
    assert_has(&answers, "does not say which thread calls");
}
