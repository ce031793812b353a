//! Threads by id: `app after`, `app status` and `app candidates`.

use codex_wake_tests::{Lab, Phase, Reply, Route, Run, Sandbox, Status, Thread, Wake, wait_until};
use serde_json::{Value, json};

fn arm<'lab>(lab: &'lab Lab, command: &[&str]) -> Wake<'lab> {
    lab.wake(&lab.codex_wake(command).args(["--", "go on"]).run().success())
}

fn app(lab: &Lab, args: &[&str]) -> Value {
    let mut command = lab.codex_wake(&["app"]);
    serde_json::from_str(&command.args(args).arg("--json").run().success()).unwrap()
}

/// For a thread that is in a turn, which the model holds.
fn assert_fails_or_retries(lab: &Lab, thread: &Thread) {
    let id = thread.id.as_str();
    let failing = [
        arm(lab, &["app", "after", id, "1ms"]),
        arm(lab, &["file", ".", "--app-server-thread-id", id]),
    ];
    for wake in &failing {
        wake.wait_until("failed", |record| record.status == Status::Failed);
        assert!(wake.listed().contains("--retry-active-writer"));
    }
    let retrying = arm(lab, &["app", "after", id, "1ms", "--retry-active-writer"]);
    let record = retrying.wait_until("put off", |record| {
        record.note().is_some_and(|note| note.contains("active writer"))
    });
    assert_eq!(record.status, Status::Firing);
    assert_eq!((record.phase(), record.attempts), (Some(Phase::Waiting), 1));
    lab.codex().start();
    assert_eq!(thread.queue(), [""; 0]);
}

#[test]
fn an_explicit_target_is_woken_when_idle_and_fails_or_retries_when_busy() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        arm(lab, &["app", "at", thread.id.as_str(), "2020-01-01T00:00:00Z"])
            .assert_arrives_once(&thread, Route::Daemon);

        thread.start_turn(&Reply::Hold("slowly".into()));
        assert_fails_or_retries(lab, &thread);

        let unknown = arm(lab, &["app", "after", "019e7a10-4c2b-7d31-9a55-3f0c6e81b204", "1ms"]);
        unknown.wait_until("failed", |record| record.status == Status::Failed);
        assert!(unknown.listed().contains("cannot open its thread"));
    });
}

#[test]
fn a_turn_in_another_process_is_an_active_writer_too() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, _) = tui.start_turn(&Reply::Hold("slowly".into()));

        assert_fails_or_retries(lab, &thread);

        assert_eq!(app(lab, &["read", thread.id.as_str()])["activity"], "working");
        let sent = app(lab, &["send", thread.id.as_str(), "later"]);
        assert_eq!(sent["queued_because"], "other_owner");
        for verb in ["interrupt", "archive"] {
            let refused = lab.codex_wake(&["app", verb, thread.id.as_str()]).run();
            assert_eq!(refused.code, Some(2), "{refused:?}");
        }
    });
}

#[test]
fn status_and_candidates_start_no_turn_and_keep_no_thread() {
    Lab::test(|lab| {
        assert_eq!(app(lab, &["candidates"]), json!([]));
        let elsewhere = lab.new_repo("elsewhere");
        let busy = lab.codex().new_thread_with(&elsewhere, Sandbox::WorkspaceWrite);
        busy.start_turn(&Reply::Hold("slowly".into()));
        assert_eq!(app(lab, &["status", busy.id.as_str()])["status_type"], "active");
        lab.model().release();
        busy.wait_until_idle();
        let [idle, queued] = lab.codex().closed_threads();
        lab.codex().start();
        queued.enqueue("users", "not yet");
        lab.codex().stop();
        let requests = lab.model().requests().len();

        let status = app(lab, &["status", idle.id.as_str()]);
        assert_eq!(status["status"], json!({"type": "notLoaded"}));
        assert_eq!(status["cwd"], json!(lab.repo()));
        let text = lab.codex_wake(&["app", "status", idle.id.as_str(), "--resume"]).run().success();
        assert!(text.contains("status_type=idle\nsource=thread/resume\n"), "{text}");
        let unknown = lab.codex_wake(&["app", "status", "no-such-thread"]).run();
        assert!(
            unknown.code == Some(2) && unknown.stderr.contains("app candidates"),
            "{unknown:?}"
        );

        let candidates = |args: &[&str]| {
            let found = app(lab, &[&["candidates"], args].concat());
            let found = found.as_array().unwrap().iter();
            let mut found =
                Vec::from_iter(found.map(|it| json!([it["thread_id"], it["validation"]])));
            found.sort_by_key(Value::to_string);
            json!(found)
        };
        assert_eq!(candidates(&["--cwd", "../elsewhere"]), json!([[busy.id, "unchecked"]]));
        assert_eq!(candidates(&["--limit", "2"]).as_array().unwrap().len(), 2);
        assert_eq!(
            candidates(&["--cwd", ".", "--validate"]),
            json!([[idle.id, "resume_ok"], [queued.id, "resume_failed"]])
        );
        assert_eq!(
            candidates(&["--validate", "--only-idle"]),
            json!([[busy.id, "resume_ok"], [idle.id, "resume_ok"]])
        );

        wait_until("the threads to be released", || !idle.is_held() && !busy.is_held());
        assert_eq!(lab.model().requests().len(), requests);
    });
}
