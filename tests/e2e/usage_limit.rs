//! The model's server refuses as it does at the usage limit.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use codex_wake_tests::{Lab, Reply, Run, Thread, TurnStatus, wait_until};

/// Returns when the limit resets.
fn stop_at_limit(thread: &Thread, seconds: u64) -> SystemTime {
    let resets_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + seconds;
    let earlier = thread.turns().len();
    thread.start_turn(&Reply::Limit(resets_at));
    wait_until("the turn to fail", || thread.turns().get(earlier) == Some(&TurnStatus::Failed));
    UNIX_EPOCH + Duration::from_secs(resets_at)
}

#[test]
fn a_person_has_a_stopped_thread_resumed_at_the_reset() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let arm = || lab.codex_wake(&["limit-reset", "--thread", thread.id.as_str()]).run();
        assert!(arm().stderr.contains("recorded no reset time"));
        let reset = stop_at_limit(&thread, 3);

        let wake = lab.wake(&arm().success());

        assert!(wake.assert_resumes_once(&thread).at >= reset);
        assert_eq!(
            lab.codex_wake(&["list"]).run().success().lines().count(),
            2,
            "nothing automatic"
        );
    });
}

#[test]
fn the_setting_resumes_a_thread_unasked_and_only_so_often() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        lab.codex_wake(&["limits", "--resumes-after-limit", "1"]).run().success();
        let thread = lab.codex().new_thread();
        let day = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap().as_secs() / 86_400;
        let reset = stop_at_limit(&thread, 2);

        let turn = lab.model().wait_for("a wake", 0, |it| it.wake_id().is_some());
        assert!(turn.at >= reset && turn.thread == thread.id);
        thread.wait_until_idle();

        // The allowance is for a day, which may just have ended.
        if day(stop_at_limit(&thread, 2)) == day(reset) {
            wait_until("the bound", || lab.daemon_log().contains("no automatic resume left"));
            assert_eq!(lab.codex_wake(&["list"]).run().success().lines().count(), 2);
        }
    });
}
