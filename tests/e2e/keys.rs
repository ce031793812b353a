//! What can get between a paste and its Enter.

use codex_wake_tests::{Lab, Route};

use crate::pane::{arm, fire, fire_into_queue};

#[test]
fn an_enter_that_does_not_get_through_is_repeated_without_its_text() {
    Lab::test(|lab| {
        let (_daemon, tui) = (lab.daemon(), lab.embedded_tui());
        let (thread, wake) = arm(lab, &tui);
        // The first Enter finds the pane in copy mode, which ends at the next look.
        let enter = "set-hook -g after-set-buffer 'copy-mode -t %0 ; set-hook -gu after-set-buffer' ; set-hook -gu after-paste-buffer";
        lab.tmux(&["set-hook", "-g", "after-paste-buffer", enter]);
        let leave = "if -F -t %0 '#{pane_in_mode}' 'send -X -t %0 cancel ; set -g @left yes'";
        lab.tmux(&["set-hook", "-g", "after-capture-pane", leave]);

        fire(lab);

        assert_eq!(wake.assert_arrives_once(&thread, Route::Pane).attempts, 1);
        assert_eq!(wake.wait_for_turn().prompt.matches("WAKE_TRIGGER_ID").count(), 1);
        assert_eq!(tui.display("#{@left}"), "yes");
    });
}

#[test]
fn a_view_that_opens_between_the_paste_and_its_enter_gets_no_key() {
    Lab::test(|lab| {
        let (_daemon, tui) = (lab.daemon_with(&["--ack-timeout", "1"]), lab.embedded_tui());
        let (thread, wake) = arm(lab, &tui);
        let wait = "until tmux capture-pane -pt %0 | grep -q 'i-search'; do :; done";
        std::fs::write(lab.path("wait"), wait).unwrap();
        let opens = format!(
            "set -ag @pastes x ; send-keys -t %0 C-r ; run 'sh {}'",
            lab.path("wait").display()
        );
        lab.tmux(&["set-hook", "-g", "after-paste-buffer", &opens]);

        fire(lab);

        wake.assert_arrives_once(&thread, Route::Queue);
        assert_eq!(tui.display("#{@pastes}"), "x");
    });
}

#[test]
fn a_picker_on_an_idle_thread_gets_no_key() {
    Lab::test(|lab| {
        let (_daemon, tui) = (lab.daemon(), lab.embedded_tui());
        let (thread, wake) = arm(lab, &tui);
        tui.command("/model");
        tui.wait_for_rule("no_composer");

        fire_into_queue(lab, &wake, "no composer");

        assert_eq!(tui.rule(), "no_composer");
        tui.press("Escape");
        wake.assert_arrives_once(&thread, Route::Queue);
    });
}

#[test]
fn each_paste_has_a_buffer_of_its_own_and_the_users_is_left_alone() {
    Lab::test(|lab| {
        let (_daemon, tuis) = (lab.daemon(), [lab.embedded_tui(), lab.embedded_tui()]);
        let armed = tuis.each_ref().map(|tui| arm(lab, tui));
        lab.tmux(&["set-buffer", "copied"]);
        lab.tmux(&[
            "set-hook",
            "-g",
            "after-set-buffer",
            "run 'tmux list-buffers -F \"##{buffer_name}\" >> ~/buffers'",
        ]);

        fire(lab);

        for (_, wake) in &armed {
            wake.wait_until("over", |it| it.outcome().is_some());
        }
        armed.iter().for_each(|(thread, wake)| drop(wake.assert_arrives_once(thread, Route::Pane)));
        assert_eq!(
            lab.sh("grep codex-wake ~/buffers | sort | uniq -d; grep -c codex-wake ~/buffers"),
            "4\n"
        );
        assert_eq!(lab.tmux(&["list-buffers", "-F", "#{buffer_sample}"]), "copied");
    });
}
