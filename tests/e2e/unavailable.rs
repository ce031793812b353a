//! The thread is not loaded, or Codex is not running, when the wake fires.

use std::fs;

use codex_wake_tests::{Lab, Phase, Reply, Status, ThreadStatus};

#[test]
fn a_thread_that_is_not_loaded_is_resumed_in_its_sandbox() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let wake = lab.wake(&thread.run("codex-wake file done -- go on").success());
        lab.codex().unload_threads();
        assert_eq!(thread.status(), ThreadStatus::NotLoaded);
        let leave_sandbox = |_: &_| Reply::Run("touch ../outside".into());
        lab.model().on_wake(leave_sandbox);

        fs::write(lab.repo().join("done"), "").unwrap();

        let turn = wake.assert_resumes_once(&thread);
        assert!(thread.output_of(&turn).stdout.contains("Read-only"));
    });
}

#[test]
fn with_no_codex_to_start_a_wake_waits_for_the_shared_daemon_and_says_so() {
    Lab::test(|lab| {
        let _daemon = lab.daemon_without_codex();
        let thread = lab.codex().new_thread();
        let wake = lab.wake(&thread.run("codex-wake file done -- go on").success());
        lab.codex().stop();

        fs::write(lab.repo().join("done"), "").unwrap();
        let record = wake.wait_until("waiting, with a reason", |record| {
            record.phase() == Some(Phase::Waiting) && record.note().is_some()
        });
        assert_eq!(record.status, Status::Firing);
        assert!(record.note().unwrap().contains("codex"), "{record:?}");

        lab.codex().start();
        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn a_wake_that_fires_as_codex_starts_is_delivered_once() {
    Lab::test(|lab| {
        let thread = lab.codex().new_thread();
        lab.codex().stop();
        let _daemon = lab.daemon();
        let wake = lab.arm(&thread.id, &["after", "1ms"]);
        // From here, the shared daemon and a headless Codex race for the thread.
        wake.wait_until("due", |record| record.status != Status::Pending);

        lab.codex().start();

        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn a_queued_wake_outlives_a_restart_of_codex() {
    Lab::test(|lab| {
        let _daemon = lab.daemon_with(&["--ack-timeout", "1"]);
        let thread = lab.codex().new_thread();
        thread.start_turn(&Reply::Hold("never sent".into()));
        let wake = lab.arm(&thread.id, &["after", "1ms"]);
        wake.wait_until("queued", |record| record.phase() == Some(Phase::Sent));

        lab.codex().crash();
        lab.codex().start();

        wake.assert_resumes_once(&thread);
    });
}
