//! `codex-wake pane check`. `screens/` holds captures of the pinned Codex, named
//! `VERDICT-SCENE-WIDTH.ansi`. The verdicts are model-labelled.

use std::fs;

use codex_wake_tests::{Lab, Output, Run, wait_until};

fn check(lab: &Lab, capture: &[u8]) -> Output {
    fs::write(lab.path("capture"), capture).unwrap();
    lab.codex_wake(&["pane", "check", "--json", "--capture"]).arg(lab.path("capture")).run()
}

fn screen(lab: &Lab, name: &str) -> String {
    fs::read_to_string(lab.path("screens").join(name)).unwrap()
}

#[test]
fn every_captured_screen_gets_its_verdict_however_its_lines_end_and_its_spaces_are_written() {
    Lab::test(|lab| {
        let files = fs::read_dir(lab.path("screens")).unwrap();
        let names = Vec::from_iter(files.map(|it| it.unwrap().file_name().into_string().unwrap()));
        assert!(names.len() > 100, "screens are missing");
        let is_misjudged = |name: &&String| {
            let (verdict, _) = name.split_once('-').unwrap();
            let clean = screen(lab, name);
            [clean.replace('\n', "\r\n").replace(' ', "\u{a0}"), clean].iter().any(|capture| {
                let checked = check(lab, capture.as_bytes());
                checked.json()["verdict"] != verdict
                    || checked.code != Some((verdict != "safe").into())
            })
        };
        assert_eq!(Vec::from_iter(names.iter().filter(is_misjudged)), [""; 0]);
    });
}

#[test]
fn what_is_not_a_known_screen_is_never_safe() {
    Lab::test(|lab| {
        let idle = screen(lab, "safe-idle-fresh-120.ansi");
        for (capture, rule) in [
            (String::new(), "no_composer"),
            (idle.replace("for shortcuts", "to approve"), "unknown_hints"),
            (idle.replace("Ask Codex to do anything", "Type yes to go on"), "composer_inactive"),
            (idle.clone() + "$ ", "no_composer"),
        ] {
            let checked = check(lab, capture.as_bytes());
            assert_eq!((checked.code, checked.json()["rule"].as_str()), (Some(1), Some(rule)));
        }

        let rule = "─".repeat(40);
        let unstyled = format!("{rule}\n› Ask Codex to do anything\n{rule}\n  ? for shortcuts\n");
        for (refused, advice) in [
            (check(lab, unstyled.as_bytes()), "capture-pane -p -e"),
            (lab.codex_wake(&["pane", "check", "--capture", "/dev/zero"]).run(), "16 MiB"),
            (lab.codex_wake(&["pane", "check", "--capture", "missing"]).run(), "missing"),
            (lab.codex_wake(&["pane", "check"]).run(), "name a pane"),
            (lab.codex_wake(&["pane", "check", "%0"]).run(), "tmux"),
        ] {
            assert!(refused.code == Some(2) && refused.stderr.contains(advice), "{refused:?}");
        }
    });
}

#[test]
fn a_live_pane_is_judged_by_tmux_and_its_process_too() {
    Lab::test(|lab| {
        let check = |pane: &str| lab.codex_wake(&["pane", "check", pane]).run();
        let tui = lab.embedded_tui();
        tui.wait_for_rule("idle_composer");
        assert_eq!(check(&tui.pane).code, Some(0));
        assert_eq!(check("%99").code, Some(2));

        lab.tmux(&["select-pane", "-d", "-t", &tui.pane]);
        assert_eq!((tui.rule().as_str(), check(&tui.pane).code), ("input_off", Some(1)));
        lab.tmux(&["select-pane", "-e", "-t", &tui.pane]);

        // Another program that shows the very same screen.
        fs::write(lab.path("idle"), lab.tmux(&["capture-pane", "-pe", "-t", &tui.pane])).unwrap();
        lab.tmux(&["set", "-g", "remain-on-exit", "on"]);
        let imitation = lab.new_pane(&["sh", "-c", "cat ../idle; read -r line"]);
        let shown = || lab.tmux(&["capture-pane", "-p", "-t", &imitation]);
        wait_until("the imitation", || shown().contains("for shortcuts"));
        assert!(check(&imitation).stdout.contains("no_codex"));
        lab.tmux(&["send-keys", "-t", &imitation, "Enter"]);
        wait_until("the pane to be dead", || check(&imitation).stdout.contains("dead_pane"));

        tui.press("x");
        tui.wait_for_rule("composer_not_empty");
    });
}
