//! The unit starts first, as at boot: with an empty `/tmp`, and no tmux or Codex yet.

use codex_wake_tests::{Lab, Reply, Route, Run, Sandbox, UserNamespaces, wait_until};
use serde_json::json;

use crate::{HEADLESS, SUPERVISOR, assert_has, main_process, under_systemd, wait_until_ready};

fn set_up_and_boot(lab: &Lab) -> String {
    let output = lab.sh("codex-wake setup");
    lab.sh(&format!(
        "systemctl --user stop {SUPERVISOR} codex-wake-headless.socket; rm -rf /tmp/*"
    ));
    lab.systemctl(&["start", "default.target"]);
    wait_until_ready(lab);
    output
}

#[test]
#[ignore = "needs root and cgroup2"]
fn through_the_shared_daemon_for_a_marker_in_tmp() {
    under_systemd(|lab| {
        let output = set_up_and_boot(lab);
        assert_has(&output, "hardening: full\n");
        assert_has(&output, "`loginctl enable-linger`");
        assert_has(output.lines().last().unwrap(), "/hooks");
        assert!(!lab.repo().starts_with(lab.home()));
        lab.codex().trust_hooks();
        assert_has(&lab.sh("codex-wake setup"), "nothing is left to do");

        let tui = lab.tui();
        let (thread, armed) = tui.run("codex-wake file /tmp/job/done -- check the log");
        let wake = lab.wake(&armed.success());
        lab.sh("mkdir /tmp/job; touch /tmp/job/done");

        wake.assert_arrives_once(&thread, Route::Daemon);
        assert_has(&wake.wait_for_turn().context.concat(), "check the log");
        let readiness = lab.codex_wake(&["product-readiness", "--json"]).run().json();
        assert_eq!(readiness["overall_status"], "ready", "{readiness:#}");
        wait_until("the journal to have it", || {
            lab.sh("codex-wake supervisor logs").contains(&wake.id)
        });
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn of_a_job_and_of_a_log_line_that_was_armed_over_mcp() {
    under_systemd(|lab| {
        set_up_and_boot(lab);
        lab.codex().trust_hooks();
        let thread = lab.tui().ask(&Reply::Say("hello".into()));
        let arm = |reply| lab.wake(&thread.output_of(&thread.start_turn(&reply)).stdout);
        let job = "sh -c 'until [ -e go ]; do sleep 0.05; done; echo 3 tests failed; exit 7'";
        let job = arm(Reply::Start(format!("codex-wake run -- {job}")));
        let wanted = json!({"when": ["log out.log --match ready"], "prompt": "use the server"});
        let line = arm(Reply::Tool("schedule_wake".into(), wanted));

        lab.sh("echo ready on port 8080 > out.log");
        assert_has(&line.wait_for_turn().context.concat(), "ready on port 8080");
        lab.sh(&format!("systemctl --user restart {SUPERVISOR}; touch go"));

        let context = job.wait_for_turn().context.concat();
        assert_has(&context, "exited with code 7");
        assert_has(&context, "3 tests failed");
        job.assert_arrives_once(&thread, Route::Daemon);
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn by_a_paste_and_then_past_a_draft_through_the_queue() {
    under_systemd(|lab| {
        set_up_and_boot(lab);
        lab.codex().trust_hooks();
        lab.codex().stop();
        let tui = lab.embedded_tui();
        let (thread, armed) = tui.run("codex-wake file first -- one");
        let first = lab.wake(&armed.success());
        let second = lab.wake(&tui.run("codex-wake file second -- two").1.success());

        tui.wait_for_rule("idle_composer");
        lab.sh("touch first");
        first.assert_arrives_once(&thread, Route::Pane);

        lab.codex().stop();
        tui.paste("half a thought");
        tui.wait_for_rule("composer_not_empty");
        lab.sh("touch second");
        second.assert_arrives_once(&thread, Route::Queue);
        tui.wait_for_text("half a thought");
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn in_a_worktree_that_was_made_after_setup() {
    under_systemd(|lab| {
        set_up_and_boot(lab);
        lab.sh(
            "git -c user.name=Example -c user.email=user@example.com commit --allow-empty -m Begin
                git worktree add ~/branch",
        );
        let worktree = lab.home().join("branch");
        let thread = lab.codex().new_thread_with(&worktree, Sandbox::WorkspaceWrite);

        let armed = thread.run("codex-wake file --require-monitor done -- carry on").success();
        lab.sh("touch ~/branch/done");

        let turn = lab.model().wait_for("the wake", 0, |it| it.wake_id().is_some());
        assert_eq!(turn.thread, thread.id);
        assert_has(&armed, turn.wake_id().unwrap());
        assert_has(&turn.prompt, worktree.join(".codex/wake").to_str().unwrap());
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn a_headless_turn_has_all_that_the_daemon_is_denied() {
    under_systemd(|lab| {
        let [thread] = lab.codex().closed_threads();
        // Codex calls no model if this variable is missing.
        lab.codex().set("model_providers.scripted", r#"env_key = "LAB_KEY""#);
        lab.sh(
            r#"PATH=~/"my tools%h":$PATH LAB_KEY=key-123 UNWANTED=1 codex-wake setup --env UNWANTED
                  rm ~/.config/codex-wake/credentials/UNWANTED"#,
        );
        lab.sh(&format!(
            r"cd ~/.config/systemd/user; mkdir {HEADLESS}.d
              printf '[Service]\nEnvironment=OWN=added\n' >{HEADLESS}.d/own.conf; systemctl --user daemon-reload"
        ));
        assert!(!lab.systemctl(&["show", HEADLESS, SUPERVISOR]).contains("key-123"));

        lab.model().on_wake(|_| Reply::Hold("held".into()));
        let held = lab.arm(&thread.id, &["after", "1ms"]);
        held.wait_for_turn();
        let starter = main_process(lab, HEADLESS);
        let minder = starter.task_main_thread().unwrap().children().unwrap()[0];
        let variables = lab.sh(&format!(r"tr '\0' '\n' </proc/{minder}/environ"));
        assert_has(&variables, "OWN=added\n");
        assert_has(&variables, "LAB_KEY=key-123\n");
        assert_has(&variables, &format!("PATH={}/my tools%h:", lab.home().display()));
        assert!(!variables.contains("UNWANTED"), "{variables}");

        // The turn is not the daemon's, and does not end with it.
        lab.systemctl(&["restart", SUPERVISOR]);
        lab.model().release();
        let record = held.wait_until("over", |it| it.outcome().is_some());
        assert_eq!((record.route(), record.outcome()), (Some(Route::Headless), Some("completed")));

        wait_until("the thread to be let go", || !thread.is_held());
        lab.model().on_wake(|_| Reply::Run("touch inside ../outside".into()));
        let boxed = lab.arm(&thread.id, &["after", "1ms"]);
        assert_has(&thread.output_of(&boxed.wait_for_turn()).stdout, "outside': Read-only");
        assert!(lab.repo().join("inside").exists());
        boxed.assert_arrives_once(&thread, Route::Headless);
        wait_until("its unit to end", || lab.unit_property(HEADLESS, "ActiveState") == "inactive");
    });
}

#[test]
#[ignore = "needs root and cgroup2"]
fn where_user_namespaces_are_denied() {
    Lab::test_under_systemd(UserNamespaces::Denied, |lab| {
        assert_has(&set_up_and_boot(lab), "hardening: without namespaces");
        let thread = lab.codex().new_thread();
        let wake = lab.wake(&thread.run("codex-wake after 1ms -- carry on").success());
        wake.assert_arrives_once(&thread, Route::Daemon);
    });
}
