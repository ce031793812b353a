//! A TUI with its own server is woken by a paste if its pane is proved and safe, and else through
//! the queue, which it looks at about every ten seconds.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use codex_wake_tests::TurnStatus::Completed;
use codex_wake_tests::{
    Lab, Phase, Record, Reply, Route, Run, Server, Thread, Tui, Wake, wait_until,
};

/// Has the agent arm a wake that [`fire`] fires, and waits until the pane is safe again.
pub fn arm<'lab>(lab: &'lab Lab, tui: &Tui<'lab>) -> (Thread<'lab>, Wake<'lab>) {
    let (thread, armed) = tui.run("codex-wake file done -- check the log");
    let wake = lab.wake(&armed.success());
    tui.wait_for_rule("idle_composer");
    (thread, wake)
}

pub fn fire(lab: &Lab) {
    fs::write(lab.repo().join("done"), "").unwrap();
}

/// Fires the wake, and checks that it takes the queue because of `reason`, at no cost in attempts.
#[track_caller]
pub fn fire_into_queue(lab: &Lab, wake: &Wake, reason: &str) -> Record {
    fire(lab);
    let is_queued = |it: &Record| matches!(it.phase(), Some(Phase::Sent | Phase::Entered));
    let record = wake.wait_until("queued", is_queued);
    assert_eq!((record.route(), record.attempts), (Some(Route::Queue), 1));
    let why = record.route_selection.as_ref().unwrap().tmux_resolution_error.as_ref().unwrap();
    assert!(why.contains(reason), "{why}");
    assert!(record.visibility_result.is_none());
    record
}

#[test]
fn an_idle_tui_is_woken_by_a_paste_and_no_screen_text_is_stored() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        tui.ask(&Reply::Say("a private remark".into()));
        let (thread, wake) = arm(lab, &tui);

        fire(lab);

        let record = wake.assert_arrives_once(&thread, Route::Pane);
        let selection = record.route_selection.unwrap();
        assert_eq!(selection.outcome, "original_pane");
        assert_eq!(selection.selected_pane.as_ref(), Some(&tui.pane));
        assert!(record.visibility_result.is_some());
        assert_eq!(record.attempts, 1);
        tui.wait_for_rule("idle_composer");
        assert_eq!(lab.tmux(&["list-buffers"]), "");
        let stored = wake.show().success() + &lab.daemon_log();
        assert!(!stored.contains("private remark") && !stored.contains("Ask Codex"), "{stored}");
    });
}

#[test]
fn a_paste_goes_past_the_shared_daemon_and_the_hook_adds_the_prompt() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);

        fire(lab);

        assert!(wake.wait_for_turn().context.concat().contains("check the log"));
        wake.assert_arrives_once(&thread, Route::Pane);
    });
}

#[test]
fn wakes_that_fire_together_do_not_share_a_paste() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, first) = arm(lab, &tui);
        let (_, second) = arm(lab, &tui);

        fire(lab);

        for wake in [&first, &second] {
            let record = wake.wait_until("over", |record| record.outcome().is_some());
            wake.assert_arrives_once(&thread, record.route().unwrap());
            assert_eq!(wake.wait_for_turn().prompt.matches("WAKE_TRIGGER_ID").count(), 1);
        }
        assert_eq!(thread.turns(), [Completed; 4]);
    });
}

#[test]
fn a_pane_that_changes_just_before_the_paste_is_looked_at_again() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        // The first paste finds the pane in copy mode, which ends at the next look.
        let enter = "copy-mode -t %0 ; set-hook -gu after-set-buffer";
        lab.tmux(&["set-hook", "-g", "after-set-buffer", enter]);
        let leave = "if -F -t %0 '#{pane_in_mode}' 'send -X -t %0 cancel ; set -g @left yes'";
        lab.tmux(&["set-hook", "-g", "after-capture-pane", leave]);

        fire(lab);

        wake.assert_arrives_once(&thread, Route::Pane);
        assert_eq!(tui.display("#{@left}"), "yes");
    });
}

#[test]
fn a_key_pressed_between_the_paste_and_its_enter_is_not_submitted() {
    Lab::test(|lab| {
        let _daemon = lab.daemon_with(&["--ack-timeout", "1"]);
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        let keyboard = lab.new_pane(&["env", "-u", "TMUX", "tmux", "attach", "-t", &tui.pane]);
        wait_until("a person who is only watching", || {
            let last_key = Duration::from_secs(tui.display("#{session_activity}").parse().unwrap());
            let is_old = UNIX_EPOCH.elapsed().unwrap() > last_key + Duration::from_secs(3);
            is_old && tui.display("#{session_attached}") == "1"
        });
        // The paste returns only once tmux has had the keys, which Codex may not have drawn yet.
        let before = tui.display("#{session_activity}");
        let wait = format!(
            "while [ $(tmux display -pt %0 \"#{{session_activity}}\") = {before} ]; do :; done"
        );
        fs::write(lab.path("wait"), wait).unwrap();
        let types = format!(
            "send-keys -t {keyboard} -l ' half a thought' ; run 'sh {}'",
            lab.path("wait").display()
        );
        lab.tmux(&["set-hook", "-g", "after-paste-buffer", &types]);

        fire(lab);

        wake.assert_arrives_once(&thread, Route::Queue);
        assert!(!wake.wait_for_turn().prompt.contains("half a thought"));
        assert_eq!(tui.screen().matches("half a thought").count(), 1);
    });
}

#[test]
fn text_that_an_earlier_attempt_left_in_the_composer_gets_only_its_enter() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        let (id, root) = (&wake.id, lab.wake_root().display().to_string());
        let text = format!(
            "WAKE_TRIGGER_ID={id}\nWAKE_TRIGGER_ROOT={root}\nResume the scheduled wake task.\n\
             If its note is not shown here, read it with `codex-wake --wake-root {root} show {id}`."
        );
        tui.paste(&text);
        tui.wait_for_text("If its note");

        fire(lab);

        wake.assert_arrives_once(&thread, Route::Pane);
        assert_eq!(wake.wait_for_turn().prompt, text);
    });
}

#[test]
fn a_wake_that_is_queued_when_its_tui_is_killed_still_arrives() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        tui.start_turn(&Reply::Hold("never sent".into()));
        fire_into_queue(lab, &wake, "a turn is running");

        lab.tmux(&["kill-server"]);

        wake.assert_arrives_once(&thread, Route::Queue);
    });
}

#[test]
fn a_turn_that_died_with_its_tui_does_not_make_the_resumed_thread_busy() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let first = lab.embedded_tui();
        let (thread, wake) = arm(lab, &first);
        first.start_turn(&Reply::Hold("never sent".into()));
        let row = || lab.codex_wake(&["sessions", "show", thread.id.as_str()]).run().json();
        let pid = row()["session"]["owner"]["pid"].to_string();
        lab.command("kill").args(["-KILL", &pid]).run().success();
        wait_until("Codex to end", || !thread.is_held());
        let resumed = lab.tui_from_shell(Server::Own, &format!("resume {}", thread.id));
        wait_until("the thread to be open again", || thread.is_held());
        resumed.wait_for_rule("idle_composer");

        assert_eq!(row()["session"]["activity"], "idle");
        fire(lab);

        wake.assert_arrives_once(&thread, Route::Pane);
    });
}

#[test]
fn an_approval_dialog_is_not_answered() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        tui.start_turn(&Reply::Escalate("touch ../approved".into()));
        tui.wait_for_text("Yes, proceed");
        assert_eq!(tui.rule(), "no_composer");

        fire_into_queue(lab, &wake, "a turn is running");

        assert!(tui.screen().contains("Yes, proceed"));
        assert!(!lab.path("approved").exists() && wake.turns().is_empty());
        // Had we declined it, the user's yes would come too late.
        tui.press("y");
        wake.assert_arrives_once(&thread, Route::Queue);
        assert!(lab.path("approved").exists());
    });
}

#[test]
fn a_shell_draft_is_neither_run_nor_changed() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        tui.press("!");
        tui.paste("touch ran");
        tui.wait_for_text("touch ran");

        fire_into_queue(lab, &wake, "not taking a prompt");

        wake.assert_arrives_once(&thread, Route::Queue);
        assert!(!lab.repo().join("ran").exists());
        tui.press("Enter");
        wait_until("the draft to run", || lab.repo().join("ran").exists());
        assert!(!tui.screen().contains("not found"));
    });
}

#[test]
fn a_pane_in_copy_mode_stays_in_it() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        lab.tmux(&["copy-mode", "-t", &tui.pane]);

        fire_into_queue(lab, &wake, "copy mode");

        wake.assert_arrives_once(&thread, Route::Queue);
        assert_eq!(tui.rule(), "pane_in_mode");
        tui.press("q");
        tui.wait_for_rule("idle_composer");
    });
}

#[test]
fn a_streaming_answer_is_not_cut_off() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        tui.start_turn(&Reply::Stream("so far so good".into()));
        tui.wait_for_text("• so far so good");
        assert_eq!(tui.rule(), "turn_running");
        // Scrolled up, the screen has no sign of the turn.
        lab.tmux(&["resize-window", "-t", &tui.pane, "-y", "12"]);
        wait_until("the transcript to scroll", || {
            tui.press("PageUp");
            tui.screen().contains("enter/esc latest")
        });
        assert_eq!(tui.rule(), "turn_running");

        fire_into_queue(lab, &wake, "a turn is running");

        assert!(wake.turns().is_empty());
        lab.model().release();
        wake.assert_arrives_once(&thread, Route::Queue);
        assert_eq!(thread.turns(), [Completed; 3], "arming, streamed and woken");
    });
}

#[test]
fn after_slash_new_the_old_thread_is_woken_and_not_the_one_on_screen() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        tui.slash_new();
        tui.wait_for_rule("idle_composer");

        let record = fire_into_queue(lab, &wake, "several threads");

        assert_eq!(record.route_selection.unwrap().outcome, "ambiguous_match");
        wake.assert_arrives_once(&thread, Route::Queue);
        assert!(!tui.screen().contains("WAKE_TRIGGER_ID"));
    });
}

#[test]
fn after_slash_new_an_id_in_the_title_proves_the_new_thread() {
    Lab::test(|lab| {
        lab.codex().set("tui", r#"terminal_title = ["thread-id"]"#);
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let old = tui.ask(&Reply::Say("old".into()));
        tui.slash_new();
        let (new, wake) = arm(lab, &tui);
        assert!(old.id != new.id && old.is_held());

        fire(lab);

        wake.assert_arrives_once(&new, Route::Pane);
    });
}

#[test]
fn a_side_chat_does_not_get_the_main_threads_wake() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        // This narrow, the side chat fills the pane and has the main thread's footer.
        lab.tmux(&["resize-window", "-t", &tui.pane, "-x", "45"]);
        tui.command("/side");
        tui.wait_for_text("Ask a follow-up question");
        assert_eq!(tui.rule(), "composer_inactive");

        fire(lab);

        wake.assert_arrives_once(&thread, Route::Queue);
    });
}

#[test]
fn after_exit_the_shell_gets_no_keys() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        tui.exit();
        assert_eq!(tui.rule(), "no_codex");

        fire(lab);

        wake.assert_arrives_once(&thread, Route::Headless);
        assert!(!tui.screen().contains("WAKE_TRIGGER"));
    });
}

#[test]
fn the_shell_above_a_suspended_tui_gets_no_keys() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        tui.press("C-z");
        tui.wait_for_text("Stopped");

        fire_into_queue(lab, &wake, "foreground");

        assert!(!tui.screen().contains("WAKE_TRIGGER"));
        lab.tmux(&["send-keys", "-t", &tui.pane, "fg", "Enter"]);
        wake.assert_arrives_once(&thread, Route::Queue);
    });
}

#[test]
fn a_pane_is_followed_to_another_session_and_its_synchronised_neighbour_gets_nothing() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let tui = lab.embedded_tui();
        let (thread, wake) = arm(lab, &tui);
        let neighbour = lab.new_pane(&["sh", "-c", "stty raw; : >listening; exec cat >typed"]);
        lab.tmux(&["resize-window", "-t", &neighbour, "-x", "241"]);
        lab.tmux(&["join-pane", "-h", "-s", &tui.pane, "-t", &neighbour]);
        lab.tmux(&["set", "-w", "-t", &neighbour, "synchronize-panes", "on"]);
        wait_until("the neighbour", || lab.repo().join("listening").exists());
        tui.wait_for_rule("idle_composer");

        fire(lab);

        wake.assert_arrives_once(&thread, Route::Pane);
        // This key reaches both panes, after whatever else did.
        tui.press("x");
        let typed = || fs::read_to_string(lab.repo().join("typed")).unwrap();
        wait_until("the key", || typed().ends_with('x'));
        assert_eq!(typed(), "x");
    });
}

#[test]
fn a_restarted_tmux_gives_the_pane_id_to_another_codex_which_gets_nothing() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let first = lab.embedded_tui();
        let (thread, wake) = arm(lab, &first);
        lab.tmux(&["kill-server"]);
        wait_until("Codex to end with tmux", || !thread.is_held());
        wait_until("tmux to end", || {
            lab.command("tmux").arg("ls").run().stderr.contains("no server")
        });
        let stranger = lab.embedded_tui();
        assert_eq!(stranger.pane, first.pane);
        stranger.ask(&Reply::Say("other work".into()));
        let resumed = lab.tui_from_shell(Server::Own, &format!("resume {}", thread.id));
        wait_until("the thread to be open again", || thread.is_held());
        resumed.wait_for_rule("idle_composer");

        fire(lab);

        let selection = wake.assert_arrives_once(&thread, Route::Pane).route_selection.unwrap();
        assert_eq!(selection.outcome, "relocated_pane");
        assert_eq!(selection.captured_pane.as_ref(), Some(&stranger.pane));
        assert_eq!(selection.selected_pane.as_ref(), Some(&resumed.pane));
        assert!(!stranger.screen().contains("WAKE_TRIGGER"));
    });
}

#[test]
fn the_dispatchers_are_refused_nothing_that_they_need() {
    Lab::test(|lab| {
        let tui = lab.embedded_tui();
        let thread = tui.ask(&Reply::Say("hello".into()));
        let daemon = lab.daemon();

        let failed = daemon.failed_calls(lab, || {
            tui.wait_for_rule("idle_composer");
            let pasted = lab.arm(&thread.id, &["after", "1ms"]);
            pasted.assert_arrives_once(&thread, Route::Pane);
            let served = lab.codex().new_thread();
            lab.arm(&served.id, &["after", "1ms"]).assert_arrives_once(&served, Route::Daemon);
        });

        let of = |name: &'static str| failed.lines().filter(move |line| line.contains(name));
        // libc tries clone3 first, whose arguments no filter can read, and then clone.
        let is_refusal = |line: &&str| {
            ["ENOSYS", "EACCES", "EPERM"].iter().any(|it| line.contains(it))
                && !line.contains("clone3")
        };
        for name in ["<cw-codex>", "<cw-pane>"] {
            assert!(of(name).count() > 0, "{name} was not traced");
            assert_eq!(Vec::from_iter(of(name).filter(is_refusal)), [""; 0]);
        }
        // A tmux client asks for much that it does without, such as the user database.
        let endings = Vec::from_iter(of("<tmux> +++"));
        assert!(!endings.is_empty() && endings.iter().all(|it| it.contains("exited with 0")));
    });
}
