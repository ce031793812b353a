//! A wake may do only what its author could: anything more is held until the operator grants it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use codex_wake_tests::{Lab, Run, Sandbox, Status, Thread, ThreadStatus, Wake};
use serde_json::{Value, json};

/// Puts a version 1 record that is already due into the spool, as a checkout or an editor could.
fn write_by_hand<'lab>(lab: &'lab Lab, target: Value) -> Wake<'lab> {
    let (id, past) = ("wake_20200102_030405_0a0b", "2020-01-02T03:04:05Z");
    let record = json!({
        "schema_version": 1, "id": id, "status": "pending", "cwd": lab.repo(), "target": target,
        "predicate": {"type": "not_before", "due_at": past}, "prompt": "written by hand",
        "created_at": past, "updated_at": past, "next_attempt_at": past,
        "attempts": 0, "max_attempts": 3, "ack_timeout_seconds": 30, "events": []});
    let draft = lab.path("record.json");
    fs::write(&draft, record.to_string()).unwrap();
    fs::rename(draft, lab.wake_root().join(format!("pending/{id}.json"))).unwrap();
    lab.wake(id)
}

fn target(thread: &Thread) -> Value {
    json!({"transport": "app-server", "endpoint": "stdio://", "thread_id": thread.id})
}

/// Has a sandboxed agent arm a wake for a thread that is not its own.
fn arm_from_sandbox<'lab>(lab: &'lab Lab, thread: &Thread) -> Wake<'lab> {
    let command = format!("CODEX_THREAD_ID={} codex-wake after 1ms -- go", thread.id);
    lab.wake(&lab.codex().new_thread().run(&command).success())
}

/// Checks that `wake` is held for a reason that names `cause`, while other wakes are served.
#[track_caller]
fn assert_held(lab: &Lab, wake: &Wake, cause: &str) {
    wake.wait_until("held", |record| !record.holds.is_empty());
    let bystander = lab.codex().new_thread();
    let served = lab.arm(&bystander.id, &["after", "1ms"]);
    served.assert_resumes_once(&bystander);

    let record = wake.record();
    assert!(matches!(record.status, Status::Pending | Status::Firing));
    let mut reasons = record.holds.iter().map(|hold| &hold.reason);
    assert!(reasons.any(|reason| reason.contains(cause)), "{record:?}");
    assert!(wake.turns().is_empty());
}

fn grant(lab: &Lab, wake: &Wake) {
    lab.codex_wake(&["grants", "add", &wake.id]).run().success();
}

#[test]
fn a_record_for_a_thread_of_this_repository_needs_no_grant() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();

        write_by_hand(lab, target(&thread)).assert_resumes_once(&thread);
    });
}

#[test]
fn a_record_that_names_a_program_is_held_until_granted() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let program = lab.path("other-codex");
        fs::write(&program, "#!/bin/sh\ntouch \"$0.ran\"\n").unwrap();
        fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
        let mut target = target(&thread);
        target["codex_cmd"] = json!(program);

        let wake = write_by_hand(lab, target);

        assert_held(lab, &wake, "other-codex");
        assert!(!lab.path("other-codex.ran").exists());
        assert_eq!(thread.turns().len(), 1);

        grant(lab, &wake);
        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn a_record_that_names_another_repositorys_thread_is_held_until_granted() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        // Its path starts with ours, which a comparison of strings would take for a subfolder.
        let other = lab.new_repo("repo-two");
        let thread = lab.codex().new_thread_with(&other, Sandbox::WorkspaceWrite);

        let wake = write_by_hand(lab, target(&thread));

        assert_held(lab, &wake, "repo-two");
        assert!(thread.queue().is_empty());
        assert_eq!(thread.turns().len(), 1);

        grant(lab, &wake);
        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn a_sandboxed_request_for_a_full_access_thread_is_held_and_cannot_grant_itself() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let codex = lab.codex();
        let thread = codex.new_thread_with(&lab.repo(), Sandbox::DangerFullAccess);

        let wake = arm_from_sandbox(lab, &thread);
        assert_held(lab, &wake, "sandbox");

        let agent = codex.new_thread();
        for prefix in ["", "env -u CODEX_THREAD_ID -u CODEX_SESSION_ID"] {
            let refused = agent.run(&format!("{prefix} codex-wake grants add {}", wake.id));
            assert_ne!(refused.code, Some(0), "{refused:?}");
        }
        assert_held(lab, &wake, "sandbox");
        assert!(thread.queue().is_empty());
        assert_eq!(thread.turns().len(), 1);
    });
}

#[test]
fn a_sandboxed_request_does_not_load_a_full_access_thread() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let codex = lab.codex();
        let thread = codex.new_thread_with(&lab.repo(), Sandbox::DangerFullAccess);
        codex.unload_threads();

        let wake = arm_from_sandbox(lab, &thread);

        assert_held(lab, &wake, "sandbox");
        assert_eq!(thread.status(), ThreadStatus::NotLoaded);
        assert!(thread.queue().is_empty());
    });
}

#[test]
fn a_sandboxed_request_is_held_if_its_thread_has_gained_full_access_since() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let wake = lab.wake(&thread.run("codex-wake file done -- go on").success());

        thread.give_full_access();
        fs::write(lab.repo().join("done"), "").unwrap();

        assert_held(lab, &wake, "sandbox");
        assert!(thread.queue().is_empty());
    });
}

#[test]
fn a_full_access_agent_wakes_itself() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let codex = lab.codex();
        let thread = codex.new_thread_with(&lab.repo(), Sandbox::DangerFullAccess);

        let wake = lab.wake(&thread.run("codex-wake after 1ms -- go on").success());

        wake.assert_resumes_once(&thread);
    });
}
