//! `codex-wake sessions`, and `--thread`, which takes its selectors.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use codex_wake_tests::{
    Lab, Output, Phase, Reply, Route, Run, Sandbox, Server, Thread, wait_for, wait_until,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

fn sessions(lab: &Lab, args: &[&str]) -> Command {
    let mut command = lab.codex_wake(&["sessions"]);
    command.args(args).arg("--json");
    command
}

fn listed(lab: &Lab, args: &[&str]) -> Vec<Value> {
    let list = sessions(lab, &[&["list"], args].concat()).run().json();
    list["sessions"].as_array().unwrap().clone()
}

/// The thread's row, once it has every one of these fields.
#[track_caller]
fn wait_for_row(lab: &Lab, thread: &Thread, fields: Value) -> Value {
    let has_all = |row: &Value| fields.as_object().unwrap().iter().all(|(key, it)| row[key] == *it);
    let is_it = |row: &Value| row["thread_id"] == json!(thread.id) && has_all(row);
    wait_for(&format!("a row with {fields}"), || listed(lab, &[]).into_iter().find(is_it))
}

#[track_caller]
fn assert_attached(row: &Value, pane: &str, evidence: &str) {
    let attachments = row["attachments"].as_array().unwrap().iter();
    let found = Vec::from_iter(attachments.map(|it| (&it["pane_id"], &it["evidence"])));
    assert_eq!(json!(found), json!([[pane, evidence]]));
}

/// The error object of a command that must exit with `code`.
#[track_caller]
fn error(output: Output, code: i32) -> Value {
    let error = output.json()["error"].take();
    assert_eq!((output.code, &error["code"]), (Some(code), &json!(code)), "{output:?}");
    error
}

/// Takes a TUI through every activity but `gone`.
fn follows_activity(lab: &Lab, server: Server, evidence: &str) {
    let tui = lab.tui_from_shell(server, "");
    let thread = tui.ask(&Reply::Say("hello".into()));
    wait_until("the title", || tui.display("#{pane_title}") == "Lab task | repo");
    let named = json!({"activity": "idle", "name": "Lab task", "cwd": lab.repo()});
    assert_attached(&wait_for_row(lab, &thread, named), &tui.pane, evidence);
    assert_eq!(listed(lab, &[]).len(), 1);

    // Nothing moves on this screen, and it has no busy row.
    tui.start_turn(&Reply::Stream("so far".into()));
    tui.wait_for_text("• so far");
    wait_for_row(lab, &thread, json!({"activity": "working", "runtime_state": "active"}));
    assert_eq!(listed(lab, &["--state", "active"]).len(), 1);
    assert_eq!(listed(lab, &["--state", "idle"]).len(), 0);
    lab.model().release();
    thread.wait_until_idle();
    tui.wait_for_rule("idle_composer");

    tui.start_turn(&Reply::Escalate("true".into()));
    tui.wait_for_text("Yes, proceed");
    let waiting =
        json!({"activity": "waiting_for_approval", "active_flags": ["waitingOnApproval"]});
    assert_attached(&wait_for_row(lab, &thread, waiting), &tui.pane, evidence);
    tui.press("y");
    wait_for_row(lab, &thread, json!({"activity": "idle"}));

    tui.press("C-z");
    wait_for_row(lab, &thread, json!({"activity": "gone", "attachments": []}));
    lab.tmux(&["send-keys", "-t", &tui.pane, "fg", "Enter"]);
    wait_for_row(lab, &thread, json!({"activity": "idle"}));

    tui.wait_for_rule("idle_composer");
    tui.exit();
    let rows = listed(lab, &["--all-panes"]);
    assert!(!rows.is_empty() && rows.iter().all(|row| row["activity"] == "gone"), "{rows:?}");
}

#[test]
fn a_tui_with_its_own_server_is_proved_by_its_lock_and_followed() {
    Lab::test(|lab| {
        follows_activity(lab, Server::Own, "writer_lock");
        assert!(!lab.codex().socket().exists(), "looking started the shared daemon");
    });
}

#[test]
fn a_tui_of_the_shared_daemon_is_matched_by_its_title_and_followed() {
    Lab::test(|lab| follows_activity(lab, Server::Shared, "metadata_matched"));
}

#[test]
fn like_titles_are_ambiguous_and_only_an_id_is_proof() {
    Lab::test(|lab| {
        let first = lab.tui();
        let thread = first.ask(&Reply::Say("one".into()));
        let pane = format!("pane:{}", first.pane);
        wait_for_row(lab, &thread, json!({"binding_status": "metadata_matched"}));
        sessions(lab, &["resolve", &pane]).run().success();
        error(sessions(lab, &["resolve", &pane, "--require-attested"]).run(), 5);

        lab.codex().set("tui", r#"terminal_title = ["thread-id"]"#);
        let second = lab.tui();
        let proved = second.ask(&Reply::Say("two".into()));
        let fields = json!({"binding_status": "proven", "name": "Lab task"});
        assert_attached(&wait_for_row(lab, &proved, fields), &second.pane, "title_thread_id");
        let attested = ["resolve", &format!("pane:{}", second.pane), "--require-attested"];
        sessions(lab, &attested).run().success();

        let ambiguous = error(sessions(lab, &["resolve", &pane]).run(), 4);
        assert_eq!(ambiguous["candidates"].as_array().unwrap().len(), 2);
        let refused = lab.codex_wake(&["after", "1h", "--thread", &pane, "--", "go on"]).run();
        assert!(refused.code != Some(0) && refused.stderr.contains("several"), "{refused:?}");
        assert_eq!(lab.codex_wake(&["list"]).run().success(), "No wakes.\n");
    });
}

#[test]
fn every_selector_resolves_or_exits_as_documented() {
    Lab::test(|lab| {
        let down = sessions(lab, &["list"]).run();
        assert_eq!((down.code, &down.json()["complete"]), (Some(5), &json!(false)));
        error(sessions(lab, &["resolve", "pane:%0"]).run(), 5);

        let tui = lab.embedded_tui();
        let thread = tui.ask(&Reply::Say("hello".into()));
        lab.tmux(&["rename-window", "-t", &tui.pane, "review"]);
        let shell = lab.tmux(&["new-window", "-dP", "-F#{pane_id}", "-n7", "bash", "--norc"]);
        let resolve = |args: &[&str]| sessions(lab, &[&["resolve"], args].concat()).run();
        let assert_resolves = |args: &[&str]| {
            let found = resolve(args);
            assert_eq!(found.json()["session"]["thread_id"], json!(thread.id), "{found:?}");
        };
        let by_id = format!("thread:{}", thread.id);
        for selector in [&by_id, thread.id.as_str(), "pane:%0", "window:@0", "tab:review"] {
            assert_resolves(&[selector]);
        }
        for selector in ["review", "0", "0:review", "0.0", "0:review.0"] {
            assert_resolves(&[selector]);
        }
        for (selector, code) in
            [("pane:0", 2), ("", 2), (&by_id[..30], 3), ("0:other", 3), ("7", 3), ("tab:7", 6)]
        {
            assert_eq!(error(resolve(&[selector]), code)["selector"], selector);
        }
        let shown = sessions(lab, &["show", "tab:7"]).run().json();
        assert_eq!(shown["session"]["binding_status"], "not_codex");
        assert_attached(&shown["session"], &shell, "no_unique_codex_client");
        assert_eq!(
            lab.codex_wake(&["sessions", "list", "--cwd"]).arg(lab.repo()).run().success(),
            format!(
                "TAB\tTHREAD\tSTATE\tBINDING\tNAME\tCWD\tACTIVITY\n\
                 0:review.0\t{}\tidle\tproven\tLab task\t{}\tidle\n",
                thread.id,
                lab.repo().display()
            )
        );
        let cut = sessions(lab, &["list", "--all-panes", "--limit", "1"]).run().json();
        assert_eq!(cut["truncated"], true);

        error(sessions(lab, &["current"]).run(), 6);
        let current = |pane: &str| {
            let mut command = sessions(lab, &["current"]);
            command.env("CODEX_THREAD_ID", &thread.id).env("TMUX_PANE", pane).run()
        };
        current(&tui.pane).success();
        error(current(&shell), 6);

        lab.tmux(&["split-window", "-d", "-t", &tui.pane, "bash", "--norc"]);
        let panes = json!(["0:review.0", "0:review.1"]);
        assert_eq!(error(resolve(&["review"]), 4)["candidates"], panes);
        lab.new_pane(&["bash", "--norc"]);
        assert_eq!(error(resolve(&["0.0"]), 4)["candidates"], json!([["$0", "0"], ["$1", "1"]]));
        assert_resolves(&["0.0", "--tmux-session", "$0"]);
        error(resolve(&["0.0", "--tmux-socket", "/tmp/none"]), 5);
        error(resolve(&["0.0", "--app-server", "unix:///tmp/none"]), 5);
    });
}

#[test]
fn watch_prints_each_change_and_a_summary_when_interrupted() {
    Lab::test(|lab| {
        let tui = lab.tui();
        let thread = tui.ask(&Reply::Say("hello".into()));
        wait_for_row(lab, &thread, json!({"binding_status": "metadata_matched"}));
        let mut watch = sessions(lab, &["watch", "pane:%0", "--interval", "1", "--duration", "90"]);
        let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
        let mut next = |kind: &str| {
            let event: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
            assert_eq!(event["event"], kind, "{event}");
            event
        };
        assert_eq!(next("initial")["sessions"][0]["thread_id"], json!(thread.id));

        tui.start_turn(&Reply::Hold("slowly".into()));
        assert_eq!(next("status_changed")["session"]["activity"], "working");
        lab.tmux(&["rename-window", "-t", &tui.pane, "renamed"]);
        assert_eq!(next("attachment_changed")["identity"], json!(thread.id));
        lab.tmux(&["kill-server"]);
        assert_eq!(next("source_unavailable")["source"], "tmux");

        kill(Pid::from_raw(watch.id().cast_signed()), Signal::SIGINT).unwrap();
        assert_eq!(next("summary")["pinned_thread_id"], json!(thread.id));
        assert_eq!(watch.wait().unwrap().code(), Some(5));
    });
}

#[test]
fn a_person_arms_a_wake_for_an_agent_by_its_window_or_its_id() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let embedded = tui.ask(&Reply::Say("hello".into()));
        lab.tmux(&["rename-window", "-t", &tui.pane, "review"]);
        tui.wait_for_rule("idle_composer");
        let arm = |trigger: &[&str], selector: &str| {
            let mut command = lab.codex_wake(trigger);
            lab.wake(&command.args(["--thread", selector, "--", "go on"]).run().success())
        };

        arm(&["after", "1ms"], "review").assert_arrives_once(&embedded, Route::Pane);

        // It is busy, and in another repository, for which a person's arming is the grant.
        let busy = lab.codex().new_thread_with(&lab.new_repo("elsewhere"), Sandbox::WorkspaceWrite);
        busy.start_turn(&Reply::Hold("slowly".into()));
        let wake = arm(&["file", "."], busy.id.as_str());
        wake.wait_until("queued", |record| record.phase() == Some(Phase::Sent));
        lab.model().release();
        wake.assert_resumes_once(&busy);

        for trigger in [["at", "2999-01-01T00:00:00Z"], ["changed", "log"], ["pid", "1"]] {
            assert_eq!(arm(&trigger, "review").show().json()["target"]["pane"], tui.pane);
        }
    });
}
