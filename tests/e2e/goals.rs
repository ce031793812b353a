//! `--pause-goal`. Under an active goal, Codex starts a new turn as soon as one ends.

use std::thread::sleep;
use std::time::Duration;

use codex_wake_tests::{Lab, Reply, Run, Thread, Wake, wait_until};
use serde_json::json;

use crate::jobs::{FAILING_JOB, let_job_end};

/// Gives the thread a goal, in whose first turn the agent runs `command`.
fn arm_under_goal<'lab>(lab: &'lab Lab, thread: &Thread, command: &str) -> Wake<'lab> {
    let earlier = lab.model().requests().len();
    lab.model().next(Reply::Start(command.into()));
    thread.set_goal(json!({"objective": "make the tests pass"}));
    let output = thread.output_of(&lab.model().wait_for("the goal's turn", earlier, |_| true));
    assert!(output.stdout.contains("goal is paused"), "{output:?}");
    assert_eq!(thread.goal_status(), "paused");
    lab.wake(&output.stdout)
}

fn wait_until_goal_is(wake: &Wake, state: &str) {
    wait_until(state, || wake.show().json()["goal"]["state"] == state);
}

const FOR_A_FILE: &str = "codex-wake file go --pause-goal -- go on";

#[test]
fn a_job_is_waited_for_with_no_request_and_the_goal_then_goes_on() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let wake =
            arm_under_goal(lab, &thread, &format!("codex-wake run --pause-goal -- {FAILING_JOB}"));
        let earlier = lab.model().requests().len();

        let_job_end(lab);

        wake.wait_for_turn();
        assert_eq!(
            lab.model().requests()[earlier].wake_id(),
            Some(&*wake.id),
            "a request in between"
        );
        wait_until_goal_is(&wake, "restored");
        lab.model().wait_for("the goal's next turn", earlier + 1, |it| it.wake_id().is_none());
    });
}

#[test]
fn a_cancel_or_an_expiry_restores_the_goal_even_across_a_crash() {
    Lab::test(|lab| {
        let daemon = lab.daemon();
        let [cancelled, expired] = [(); 2].map(|()| lab.codex().new_thread());
        let first = arm_under_goal(lab, &cancelled, FOR_A_FILE);
        let second = arm_under_goal(
            lab,
            &expired,
            "codex-wake file go --pause-goal --ttl 8s --on-expiry drop -- go on",
        );
        daemon.crash();
        first.cancel().success();
        assert!(first.listed().contains("goal is still paused"));

        let _daemon = lab.daemon();

        for (wake, thread) in [(first, cancelled), (second, expired)] {
            wait_until_goal_is(&wake, "restored");
            assert_eq!(thread.goal_status(), "active");
            thread.set_goal(json!({"status": "complete"}));
        }
    });
}

#[test]
fn a_goal_is_restored_however_long_ago_its_wake_ended() {
    Lab::test(|lab| {
        let (daemon, thread) = (lab.daemon(), lab.codex().new_thread());
        let wake = arm_under_goal(
            lab,
            &thread,
            "codex-wake file go --pause-goal --ttl 3s --on-expiry drop -- go on",
        );
        daemon.stop();
        wait_until("the deadline", || {
            lab.sh("codex-waked --once --no-dispatch; ls .codex/wake/expired").contains(&wake.id)
        });
        lab.sh("touch -d '30 days ago' .codex/wake/expired/*");
        assert_eq!(thread.goal_status(), "paused");

        let _daemon = lab.daemon();
        wait_until_goal_is(&wake, "restored");
        assert_eq!(thread.goal_status(), "active");
        thread.set_goal(json!({"status": "complete"}));
        assert_eq!(lab.sh("ls .codex/wake/locks"), "owner.lock\n");
    });
}

#[test]
fn a_goal_that_the_user_changed_meanwhile_is_left_alone() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let edits = [
            vec![json!({"objective": "another"})],
            vec![json!({"status": "active"}), json!({"status": "paused"})],
        ];
        for edits in edits {
            let thread = lab.codex().new_thread();
            let wake = arm_under_goal(lab, &thread, FOR_A_FILE);
            // Codex dates a change to the second.
            sleep(Duration::from_millis(1100));
            edits.into_iter().for_each(|edit| thread.set_goal(edit));
            thread.wait_until_idle();

            wake.cancel().success();

            wait_until_goal_is(&wake, "left_alone");
            assert_eq!(thread.goal_status(), "paused");
        }
    });
}

#[test]
fn the_turn_that_goes_on_after_the_pause_is_no_change_by_the_user() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let earlier = lab.model().requests().len();
        lab.model().next(Reply::Run(format!("{FOR_A_FILE}; sleep 2")));
        thread.set_goal(json!({"objective": "make the tests pass"}));
        let output = thread.output_of(&lab.model().wait_for("the goal's turn", earlier, |_| true));
        let wake = lab.wake(&output.stdout);

        wake.cancel().success();

        wait_until_goal_is(&wake, "restored");
    });
}

#[test]
fn without_the_shared_daemon_the_goal_of_an_embedded_tui_is_paused_and_restored() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let thread = tui.ask(&Reply::Say("hello".into()));
        let earlier = lab.model().requests().len();
        lab.model().next(Reply::Run(FOR_A_FILE.into()));
        tui.command("/goal make the tests pass");
        let output = thread.output_of(&lab.model().wait_for("the goal's turn", earlier, |_| true));
        assert!(output.stdout.contains("goal is paused"), "{output:?}");
        let wake = lab.wake(&output.stdout);

        let_job_end(lab);

        wake.wait_for_turn();
        wait_until_goal_is(&wake, "restored");
    });
}

#[test]
fn with_no_active_goal_nothing_is_changed() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        thread.set_goal(json!({"objective": "later", "status": "paused"}));
        let wake = lab.wake(&thread.run(FOR_A_FILE).success());
        let_job_end(lab);
        wake.assert_resumes_once(&thread);
        assert_eq!(thread.goal_status(), "paused");
        lab.codex_wake(&["archive", &wake.id]).run().success();
    });
}
