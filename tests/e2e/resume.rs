//! The main job: an agent arms a wake, ends its turn, and is resumed once.

use std::fs;

use codex_wake_tests::{Lab, Record, Reply, Status};

const ARM: &str = r#"codex-wake after 2s -- "check the log""#;

#[test]
fn the_hook_hands_the_resumed_agent_its_prompt() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let _daemon = lab.daemon();
        let tui = lab.tui();
        lab.model().on_wake(|_| Reply::Say("The log is clean".into()));

        let (thread, armed) = tui.run(ARM);
        let wake = lab.wake(&armed.success());
        let turn = wake.assert_resumes_once(&thread);

        let fixed_text = format!(
            "WAKE_TRIGGER_ID={}\nWAKE_TRIGGER_ROOT={}\nResume the scheduled wake task.\n",
            wake.id,
            lab.wake_root().display()
        );
        assert!(turn.prompt.starts_with(&fixed_text), "{turn:?}");
        assert!(!turn.prompt.contains("check the log"), "{turn:?}");
        assert!(turn.context.concat().contains("check the log"), "{turn:?}");
        tui.wait_for_text("The log is clean");

        let record = wake.wait_until("over", |record| record.outcome().is_some());
        assert_eq!(record.outcome(), Some("completed"));
        assert!(record.origin.is_some(), "it came through a drop folder");
        let due = record.predicate.due();
        assert!(turn.at >= due, "it came early");
    });
}

#[test]
fn without_the_hook_the_last_line_names_a_command_that_shows_the_prompt() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.tui();
        lab.model().on_wake(|request| {
            let last_line = request.prompt.lines().last().unwrap();
            Reply::Run(last_line.split('`').nth(1).unwrap().into())
        });

        let (thread, armed) = tui.run(ARM);
        let wake = lab.wake(&armed.success());
        let turn = wake.assert_resumes_once(&thread);

        assert!(!turn.context.concat().contains("check the log"), "{turn:?}");
        let shown: Record = serde_json::from_str(&thread.output_of(&turn).success()).unwrap();
        assert_eq!(shown.id, wake.id);
        assert_eq!(shown.prompt, "check the log");
    });
}

#[test]
fn two_tuis_on_one_daemon_are_each_woken_only_by_their_own_wake() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let _daemon = lab.daemon();
        let (first_tui, second_tui) = (lab.tui(), lab.tui());
        let (first, armed) = first_tui.run("codex-wake file first -- one");
        let first_wake = lab.wake(&armed.success());
        let (second, armed) = second_tui.run("codex-wake file second -- two");
        let second_wake = lab.wake(&armed.success());
        assert_ne!(first.id, second.id);

        // The second goes first: its commands inherit the first TUI's TMUX_PANE.
        fs::write(lab.repo().join("second"), "").unwrap();
        second_wake.assert_resumes_once(&second);
        assert_eq!(first_wake.record().status, Status::Pending);
        assert_eq!(first.turns().len(), 1);

        fs::write(lab.repo().join("first"), "").unwrap();
        first_wake.assert_resumes_once(&first);

        first_tui.wait_for_text(&first_wake.id);
        second_tui.wait_for_text(&second_wake.id);
        assert!(!first_tui.screen().contains(&second_wake.id));
        assert!(!second_tui.screen().contains(&first_wake.id));
    });
}

#[test]
fn wakes_that_fire_together_get_a_turn_each() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let wakes = [(); 4].map(|()| lab.arm(&thread.id, &["file", "done"]));

        fs::write(lab.repo().join("done"), "").unwrap();

        for wake in &wakes {
            wake.assert_resumes_once(&thread);
        }
    });
}
