//! A woken turn that goes wrong shows in `list`, with the command that opens its thread.

use codex_wake_tests::{Lab, Reply, Run, Status, Thread, Wake, wait_until};

const AT_ONCE: &[&str] = &["after", "1ms"];

/// Codex would first try again by itself, for half a minute.
fn fail_at_once(lab: &Lab) {
    for setting in ["request_max_retries = 0", "stream_max_retries = 0"] {
        lab.codex().set("model_providers.scripted", setting);
    }
}

#[track_caller]
fn wait_until_listed(wake: &Wake, thread: &Thread, words: &str) {
    wait_until(&format!("`list` to say {words:?}"), || wake.listed().contains(words));
    let row = wake.listed();
    assert!(row.contains(&format!("codex resume {}", thread.id)), "{row}");
}

#[test]
fn a_passing_failure_gets_a_follow_up_unless_the_thread_has_gone_on() {
    Lab::test(|lab| {
        fail_at_once(lab);
        let _daemon = lab.daemon();
        let [left, continued] = [(); 2].map(|()| lab.codex().new_thread());
        lab.model().on_wake(|_| Reply::Fail(503));

        let [of_left, of_continued] = [&left, &continued].map(|thread| {
            let wake = lab.arm(&thread.id, AT_ONCE);
            wait_until_listed(&wake, thread, &format!("{}.1 tries again", wake.id));
            assert_eq!(wake.record().outcome(), Some("failed"));
            lab.wake(&format!("{}.1", wake.id))
        });
        lab.model().on_wake(|_| Reply::Say("better".into()));
        continued.ask(&Reply::Say("the user came back".into()));

        assert_eq!(of_left.record().prompt, "carry on");
        of_left.assert_resumes_once(&left);
        of_continued.wait_until("expired", |record| record.status == Status::Expired);
        assert!(of_continued.turns().is_empty());
    });
}

#[test]
fn a_failed_login_of_a_headless_turn_gets_no_follow_up() {
    Lab::test(|lab| {
        fail_at_once(lab);
        let [thread] = lab.codex().closed_threads();
        let _daemon = lab.daemon();
        lab.model().on_wake(|_| Reply::Fail(401));

        let wake = lab.arm(&thread.id, AT_ONCE);

        wait_until_listed(&wake, &thread, "the woken turn failed");
        assert!(wake.listed().contains("401"));
        let list = lab.codex_wake(&["list"]).run().success();
        assert_eq!(list.matches("wake_").count(), 1, "{list}");
        wait_until("the thread to be released", || !thread.is_held());
    });
}

#[test]
fn a_failed_turn_in_a_pane_gets_a_follow_up_too() {
    Lab::test(|lab| {
        fail_at_once(lab);
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let thread = tui.ask(&Reply::Say("hello".into()));
        tui.wait_for_rule("idle_composer");
        lab.model().on_wake(|_| Reply::Fail(503));

        let wake = lab.arm(&thread.id, AT_ONCE);
        wait_until_listed(&wake, &thread, "tries again");
        lab.model().on_wake(|_| Reply::Say("better".into()));

        assert_eq!(lab.wake(&format!("{}.1", wake.id)).wait_for_turn().thread, thread.id);
    });
}

#[test]
fn a_turn_with_no_network_says_so_and_goes_on_when_that_is_back() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();

        let wake = lab.while_offline(|| {
            let wake = lab.arm(&thread.id, AT_ONCE);
            wait_until_listed(&wake, &thread, "held up");
            wake
        });

        wake.assert_resumes_once(&thread);
        let record = wake.wait_until("over", |record| record.outcome().is_some());
        assert_eq!((record.outcome(), record.note()), (Some("completed"), None));
    });
}

#[test]
fn an_approval_that_nobody_sees_is_listed_and_left_for_codex_resume() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        lab.model().on_wake(|_| Reply::Escalate("touch ../approved".into()));

        let wake = lab.arm(&thread.id, AT_ONCE);
        wait_until_listed(&wake, &thread, "waits for an answer");
        assert!(!lab.path("approved").exists());

        let pane = lab.new_pane(&["env", "codex", "resume", thread.id.as_str()]);
        let screen = || lab.tmux(&["capture-pane", "-p", "-t", &pane]);
        wait_until("the dialog", || screen().contains("Yes, proceed"));
        // Codex discards the keys that come just after it draws a dialog at its start.
        wait_until("the dialog takes the answer", || {
            lab.tmux(&["send-keys", "-t", &pane, "y"]);
            !screen().contains("Yes, proceed")
        });
        let record = wake.wait_until("over", |record| record.outcome().is_some());
        assert_eq!((record.outcome(), record.note()), (Some("completed"), None));
        assert!(lab.path("approved").exists());
    });
}
