//! The prompt hook, as Codex runs and trusts it.

use std::fs;
use std::path::Path;

use codex_wake_tests::{Lab, Run, Trust};

#[test]
fn installed_in_both_scopes_it_adds_context_once() {
    Lab::test(|lab| {
        lab.codex_wake(&["hook", "user", "install"]).run().success();
        lab.codex().install_hook();
        let trust = Vec::from_iter(lab.codex().hooks().iter().map(|hook| hook.trust_status));
        assert_eq!(trust, [Trust::Trusted; 2]);
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();

        let armed = thread.run("codex-wake after 1ms -- check the log");
        let turn = lab.wake(&armed.success()).assert_resumes_once(&thread);

        assert_eq!(turn.context.concat().matches("check the log").count(), 1);
    });
}

#[test]
fn an_untrusted_hook_does_not_run_and_the_wake_still_arrives() {
    Lab::test(|lab| {
        lab.codex_wake(&["hook", "install"]).run().success();
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();

        let armed = thread.run("codex-wake after 1ms -- check the log");
        let turn = lab.wake(&armed.success()).assert_resumes_once(&thread);

        assert!(!turn.context.concat().contains("check the log"), "{turn:?}");
    });
}

#[test]
fn a_prompt_that_only_mentions_a_cancelled_wake_is_not_blocked() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let wake = lab.arm(&thread.id, &["after", "1h"]);
        wake.cancel().success();

        let question = format!("What became of WAKE_TRIGGER_ID={}?", wake.id);
        thread.enqueue("users", &question);

        let model = lab.model();
        model.wait_for(&question, 0, |request| request.prompt == question);
    });
}

#[test]
fn hook_check_agrees_with_codex_about_trust_in_the_project() {
    Lab::test(|lab| agrees_about_trust(lab, &["hook"], &lab.repo().join(".codex/hooks.json")));
}

#[test]
fn hook_check_agrees_with_codex_about_trust_for_the_user() {
    Lab::test(|lab| {
        let file = lab.codex().home().join("hooks.json");
        agrees_about_trust(lab, &["hook", "user"], &file);
    });
}

fn agrees_about_trust(lab: &Lab, scope: &[&str], file: &Path) {
    let assert_both_say = |expected: Trust| {
        assert_eq!(lab.codex().hooks().last().unwrap().trust_status, expected);
        let report = lab.codex_wake(scope).arg("check").run().success();
        let line = format!("trust={expected:?}").to_lowercase();
        assert!(report.lines().any(|shown| shown == line), "{report}");
    };
    // Trust is keyed by position, so ours comes after somebody else's hook.
    let other =
        r#"{"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "true"}]}]}}"#;
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, other).unwrap();
    lab.codex().trust_hooks();

    lab.codex_wake(scope).arg("install").run().success();
    assert_eq!(lab.codex().hooks().len(), 2);
    assert_both_say(Trust::Untrusted);

    lab.codex().trust_hooks();
    assert_both_say(Trust::Trusted);

    let installed = fs::read_to_string(file).unwrap();
    fs::write(file, installed.replace("Checking wake trigger", "Waking…")).unwrap();
    assert_both_say(Trust::Modified);

    lab.codex().trust_hooks();
    assert_both_say(Trust::Trusted);
}
