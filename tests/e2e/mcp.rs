//! The MCP tools, as `setup` installs them.

use std::fs;

use codex_wake_tests::{Lab, Reply, Run, Status};
use serde_json::{Value, json};

#[test]
fn two_tuis_in_different_repositories_each_act_only_for_themselves() {
    Lab::test(|lab| {
        let repos = [lab.repo(), lab.new_repo("other")];
        lab.codex().set(&format!("projects.{:?}", repos[1]), r#"trust_level = "trusted""#);
        for repo in &repos {
            lab.codex_wake(&["setup"]).current_dir(repo).run().success();
        }
        lab.codex().trust_hooks();
        let tuis = repos.each_ref().map(|repo| lab.tui_in(repo));
        let threads = tuis.each_ref().map(|tui| tui.ask(&Reply::Say("hello".into())));

        let wanted = json!({"when": ["file done", "after 1h"], "prompt": "read the report"});
        let answers = threads.each_ref().map(|it| it.call_tool("schedule_wake", wanted.clone()));

        let ids = answers.each_ref().map(|it| lab.wake(it).id.clone());
        for index in 0..2 {
            assert!(repos[index].join(format!(".codex/wake/pending/{}.json", ids[index])).exists());
            let listed = threads[index].call_tool("list_wakes", json!({}));
            assert!(listed.contains(&ids[index]) && !listed.contains(&ids[1 - index]), "{listed}");
        }
        for index in [1, 0] {
            fs::write(repos[index].join("done"), "").unwrap();
            let turn = lab.wake(&ids[index]).wait_for_turn();
            assert_eq!(turn.thread, threads[index].id);
            assert!(turn.context.concat().contains("read the report"));
        }
        assert_eq!(lab.codex_wake(&["grants", "list"]).run().success(), "No grants.\n");
    });
}

#[test]
fn a_read_only_sandbox_arms_shows_and_cancels_but_runs_nothing() {
    Lab::test(|lab| {
        lab.codex_wake(&["setup"]).run().success();
        let read_only =
            || lab.codex().new_thread_with(&lab.repo(), codex_wake_tests::Sandbox::ReadOnly);
        let [thread, neighbour] = [(); 2].map(|()| read_only());
        let schedule = |when: &str| {
            thread.call_tool("schedule_wake", json!({"when": [when], "prompt": "go on"}))
        };
        assert!(thread.run("codex-wake after 1s -- go on").stdout.contains("schedule_wake"));

        lab.wake(&schedule("after 1ms")).assert_resumes_once(&thread);

        let wake = lab.wake(&schedule("every 1h"));
        let named = json!({"id": wake.id});
        for tool in ["show_wake", "cancel_wake"] {
            assert!(neighbour.call_tool(tool, named.clone()).contains("another thread"));
        }
        assert!(thread.call_tool("show_wake", named.clone()).contains("go on"));
        assert!(thread.call_tool("cancel_wake", named).contains("cancelled"));
        assert_eq!(wake.record().status, Status::Cancelled);

        assert!(schedule("run touch escaped").contains("in your shell"));
        assert!(schedule("log /etc/passwd --match root").contains("held"));
        assert!(!lab.repo().join("escaped").exists() && !lab.repo().join(".codex-wake").exists());
    });
}

#[test]
fn codex_offers_the_skill() {
    Lab::test(|lab| {
        lab.codex_wake(&["skill", "install"]).run().success();
        lab.codex().start();
        let skills: Value =
            lab.codex().connect().call("skills/list", json!({"cwds": [lab.repo()]}));
        let mut found = skills["data"][0]["skills"].as_array().unwrap().iter();
        assert!(found.any(|it| it["name"] == "codex-wake"), "{skills:#}");
    });
}
