//! The user's terminal is theirs: drafts, running turns, paused queues and dialogs are left alone.

use codex_wake_tests::TurnStatus::{Completed, Interrupted};
use codex_wake_tests::{Lab, Phase, Reply, Status, Thread, Tui, Wake, wait_until};

const AT_ONCE: &[&str] = &["after", "1ms"];

fn hold_turn<'lab>(tui: &Tui<'lab>) -> Thread<'lab> {
    let (thread, _) = tui.start_turn(&Reply::Hold("a long answer".into()));
    tui.wait_for_text("esc to interrupt");
    thread
}

fn interrupt(tui: &Tui, thread: &Thread) {
    tui.press("Escape");
    wait_until("the interrupt", || thread.turns() == [Interrupted]);
    thread.wait_until_idle();
}

fn wait_until_queued(wake: &Wake) {
    let record = wake.wait_until("queued", |record| record.phase() == Some(Phase::Sent));
    assert_eq!(record.status, Status::Firing);
}

#[test]
fn a_draft_is_left_intact() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.tui();
        let (thread, _) = tui.run("true");
        tui.paste("half of a thought");
        tui.wait_for_text("half of a thought");

        let wake = lab.arm(&thread.id, AT_ONCE);
        let turn = wake.assert_resumes_once(&thread);
        assert!(!turn.prompt.contains("half of a thought"));
        tui.wait_for_text(&wake.id);

        tui.press("Enter");
        lab.model()
            .wait_for("the draft, unchanged", 0, |request| request.prompt == "half of a thought");
    });
}

#[test]
fn a_busy_turn_is_not_cut_off() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.tui();
        let thread = hold_turn(&tui);

        let wake = lab.arm(&thread.id, AT_ONCE);
        wait_until_queued(&wake);
        assert_eq!(thread.queue(), [wake.id.as_str()]);
        assert!(wake.turns().is_empty());

        lab.model().release();
        wake.assert_resumes_once(&thread);
        assert_eq!(thread.turns(), [Completed; 3], "held, woken and drained");
        tui.wait_for_text("• a long answer");
    });
}

#[test]
fn a_wake_that_fires_after_esc_is_delivered() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.tui();
        let thread = hold_turn(&tui);
        interrupt(&tui, &thread);

        lab.arm(&thread.id, AT_ONCE).assert_resumes_once(&thread);
    });
}

#[test]
fn a_wake_queued_before_esc_is_delivered() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.tui();
        let thread = hold_turn(&tui);
        let wake = lab.arm(&thread.id, AT_ONCE);
        wait_until_queued(&wake);

        tui.press("Escape");

        wake.assert_resumes_once(&thread);
        assert_eq!(thread.turns(), [Interrupted, Completed, Completed]);
    });
}

#[test]
fn a_paused_queue_that_holds_the_users_message_is_not_started() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.tui();
        let thread = hold_turn(&tui);
        thread.enqueue("users", "something I had second thoughts about");
        interrupt(&tui, &thread);

        let wake = lab.arm(&thread.id, AT_ONCE);
        wake.wait_until("waiting for the user", |record| {
            record.note().is_some_and(|note| note.contains("paused"))
        });
        assert_eq!(thread.queue(), ["users", &wake.id]);
        assert_eq!(thread.turns(), [Interrupted]);

        // The user's next prompt sets the queue going again.
        tui.start_turn(&Reply::Say("back".into()));
        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn an_open_approval_dialog_is_not_answered() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.tui();
        let (thread, _) = tui.start_turn(&Reply::Escalate("touch ../approved".into()));
        tui.wait_for_text("Yes, proceed");

        let wake = lab.arm(&thread.id, AT_ONCE);
        wait_until_queued(&wake);
        assert!(thread.awaits_approval());
        assert!(!lab.path("approved").exists());

        // Had we declined it, the user's yes would come too late.
        tui.press("y");
        wake.assert_resumes_once(&thread);
        assert!(lab.path("approved").exists());
    });
}

#[test]
fn an_approval_that_the_woken_turn_asks_for_is_left_to_the_user() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.tui();
        let (thread, _) = tui.run("true");
        let escalate = |_: &_| Reply::Escalate("touch ../approved".into());
        lab.model().on_wake(escalate);

        let wake = lab.arm(&thread.id, AT_ONCE);
        tui.wait_for_text("Yes, proceed");
        // A second delivery shows that the dispatcher has read past the approval request.
        let second = lab.arm(&thread.id, AT_ONCE);
        wait_until_queued(&second);
        second.cancel().success();
        assert!(thread.awaits_approval());
        assert!(!lab.path("approved").exists());

        tui.press("y");
        wake.assert_resumes_once(&thread);
        assert!(lab.path("approved").exists());
    });
}

#[test]
fn eight_wakes_wait_in_a_queue_and_the_rest_behind_them() {
    Lab::test(|lab| {
        let (thread, daemon) = (lab.codex().new_thread(), lab.daemon());
        thread.start_turn(&Reply::Hold("busy".into()));
        let wakes = [(); 10].map(|()| lab.arm(&thread.id, &["after", "1ms"]));
        codex_wake_tests::wait_until("a full queue", || thread.queue().len() >= 8);
        daemon.wait_until_quiet();
        assert_eq!(thread.queue().len(), 8);

        lab.model().release();

        wakes.iter().for_each(|it| drop(it.wait_for_turn()));
        thread.drain();
        assert!(wakes.iter().all(|it| it.turns().len() == 1));
    });
}
