//! A script runs a thread with `app create`, `send`, `read`, `interrupt` and `archive`.

use std::fs;

use codex_wake_tests::{Lab, Reply, Run, Server, Thread, ThreadId, wait_for, wait_until};
use serde_json::{Value, json};

struct Task<'lab> {
    lab: &'lab Lab,
    thread: Thread<'lab>,
}

impl<'lab> Task<'lab> {
    fn create(lab: &'lab Lab, flags: &[&str], reply: &Reply) -> Self {
        let mut create = lab.codex_wake(&["app", "create", "--json"]);
        let created = create.args(flags).args(["--", &reply.prompt()]).run();
        assert_eq!(created.code, Some(0), "{created:?}");
        assert_eq!(created.json()["delivery"], "started");
        let id = ThreadId::new(created.json()["thread_id"].as_str().unwrap());
        Task { lab, thread: lab.thread(Server::Own, id) }
    }

    #[track_caller]
    fn call(&self, verb: &str, args: &[&str]) -> Value {
        let mut command = self.lab.codex_wake(&["app", verb, self.thread.id.as_str(), "--json"]);
        serde_json::from_str(&command.args(args).run().success()).unwrap()
    }

    #[track_caller]
    fn send(&self, reply: &Reply) -> Value {
        self.call("send", &["--", &reply.prompt()])
    }

    #[track_caller]
    fn read_when(&self, activity: &str, args: &[&str]) -> Value {
        wait_for(activity, || Some(self.call("read", args)).filter(|it| it["activity"] == activity))
    }
}

fn texts(read: &Value) -> Vec<&str> {
    read["items"].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap()).collect()
}

fn cursor(read: &Value) -> [&str; 2] {
    ["--cursor", read["cursor"].as_str().unwrap()]
}

/// `unload` returns once no Codex has the thread.
fn walk_the_lifecycle(lab: &Lab, unload: impl Fn(&Thread)) {
    let (cwd, state) = (lab.new_repo("worktree"), lab.path("state"));
    fs::create_dir(&state).unwrap();
    let report = |line: &str| Reply::Run(format!("echo {line} >>../state/task.status"));
    let status = || fs::read_to_string(state.join("task.status")).unwrap_or_default();

    // A durable id, and a status file outside the thread's folder.
    let flags = ["--name", "review", "--cwd", "../worktree", "--writable", "../state"];
    let task = Task::create(lab, &flags, &report("working"));
    let first = task.read_when("idle", &[]);
    assert_eq!((status().as_str(), &first["name"]), ("working\n", &json!("review")));
    assert_eq!(first["last_turn"]["outcome"], "completed");
    unload(&task.thread);

    // Later messages, and live state.
    let sent = task.send(&Reply::Hold("slowly".into()));
    assert_eq!((&sent["delivery"], &sent["cwd"]), (&json!("started"), &json!(cwd)));
    let live = task.read_when("working", &cursor(&first));
    assert_eq!(texts(&live), ["HOLD: slowly"]);
    assert_eq!(live["items"][0]["client_id"], sent["message_id"]);
    let queued = task.send(&report("done"));
    assert_eq!((&queued["queued"], &queued["queued_because"]), (&json!(true), &json!("busy")));
    lab.model().wait_for("the held turn", 0, |request| request.prompt == "HOLD: slowly");
    lab.model().release();
    wait_until("the second status line", || status() == "working\ndone\n");
    task.read_when("idle", &[]);
    let page =
        task.call("read", &[&cursor(&live)[..], &["--limit", "1", "--max-chars", "4"]].concat());
    assert_eq!((texts(&page), &page["more"]), (vec!["slow"], &json!(true)));
    assert_eq!(page["items"][0]["truncated"], true);
    let rest = task.call("read", &cursor(&page));
    assert_eq!((texts(&rest).len(), &rest["more"]), (3, &json!(false)), "{rest}");
    assert_eq!(texts(&task.call("read", &cursor(&rest))), [""; 0]);

    // Nothing else is writable.
    task.send(&Reply::Run("touch ../outside".into()));
    assert_eq!(texts(&task.read_when("idle", &["--limit", "1"])), ["ok"]);
    let refusal = lab.model().requests().pop().unwrap().tool_output.unwrap();
    assert!(refusal.contains("Read-only"), "{refusal}");

    // Stopping. An interrupt pauses the queue, which must not hold up the next message.
    assert_eq!(task.call("interrupt", &[])["interrupted"], false);
    let held = task.send(&Reply::Hold("never".into()));
    assert_eq!(task.call("interrupt", &[])["turn_id"], held["turn_id"]);
    assert_eq!(task.read_when("idle", &[])["last_turn"]["outcome"], "interrupted");
    assert_eq!(task.send(&Reply::Hold("nor this".into()))["delivery"], "started");
    for _ in 0..2 {
        assert_eq!(task.call("archive", &[])["archived"], true);
    }
    wait_until("the thread to be released", || !task.thread.is_held());
    let archived = task.call("read", &["--limit", "1000"]);
    assert_eq!(archived["status_type"], "notLoaded");
    assert_eq!(texts(&archived)[0], report("working").prompt());
    let late = lab.codex_wake(&["app", "send", task.thread.id.as_str(), "more"]).run();
    assert!(late.code == Some(2) && late.stderr.contains("archived"), "{late:?}");
}

#[test]
fn a_script_runs_a_thread_in_the_shared_daemon() {
    Lab::test(|lab| {
        lab.codex().start();
        walk_the_lifecycle(lab, |_| lab.codex().unload_threads());
    });
}

#[test]
fn a_script_runs_a_thread_with_no_shared_daemon() {
    Lab::test(|lab| {
        walk_the_lifecycle(lab, |thread| wait_until("its release", || !thread.is_held()));
        assert!(!lab.codex().socket().exists());
    });
}

#[test]
fn a_cursor_misses_nothing_of_a_command_that_was_still_running() {
    Lab::test(|lab| {
        lab.codex().start();
        let command = "touch begun; until [ -e go ]; do sleep .05; done; printf 'the \\033[2Jend'";
        let task = Task::create(lab, &[], &Reply::Run(command.into()));
        wait_until("the command", || lab.repo().join("begun").exists());
        let during = task.call("read", &[]);

        fs::write(lab.repo().join("go"), "").unwrap();

        let after = task.read_when("idle", &cursor(&during));
        assert_eq!(after["items"][0]["output"], "the \x1b[2Jend", "{during} {after}");
        task.send(&Reply::Say("one\n\x1b[2Jcursor=two".into()));
        task.read_when("idle", &[]);
        let text = lab.codex_wake(&["app", "read", task.thread.id.as_str()]).run().success();
        assert!(text.contains("two") && !text.contains('\x1b'), "{text:?}");
    });
}

#[test]
fn a_sandboxed_caller_is_told_what_it_needs() {
    Lab::test(|lab| {
        let thread = lab.codex().new_thread();
        for command in ["app create -- hello", "app read $CODEX_THREAD_ID", "sessions list"] {
            let refused = thread.run(&format!("codex-wake {command}"));
            assert!(refused.code != Some(0) && refused.stdout.contains("sandbox"), "{refused:?}");
        }
    });
}
