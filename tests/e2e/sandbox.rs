//! Using the CLI from inside Codex's default sandbox, where `.codex/` is read-only.

use std::fs;

use codex_wake_tests::{Lab, Run, Status};

fn git_status(lab: &Lab) -> String {
    let args = ["status", "--porcelain", "--untracked-files=all"];
    lab.command("git").args(args).run().success()
}

#[test]
fn codex_started_in_a_subfolder_is_resumed_and_git_sees_nothing() {
    Lab::test(|lab| {
        let subfolder = lab.repo().join("services/api");
        fs::create_dir_all(&subfolder).unwrap();
        let _daemon = lab.daemon();
        let tui = lab.tui_in(&subfolder);

        let (thread, armed) = tui.run("codex-wake file done -- check the log");
        let wake = lab.wake(&armed.success());
        let drop_dir = wake.record().origin.unwrap().drop_dir;
        assert!(drop_dir.starts_with(&subfolder), "{drop_dir:?}");
        assert_eq!(git_status(lab), "");

        fs::write(subfolder.join("done"), "").unwrap();
        wake.assert_resumes_once(&thread);
        assert_eq!(git_status(lab), "?? services/api/done\n");
    });
}

#[test]
fn a_wake_armed_with_no_daemon_is_delivered_once_one_starts() {
    Lab::test(|lab| {
        let thread = lab.codex().new_thread();

        let armed = thread.run("codex-wake after 1ms -- check the log").success();
        let wake = lab.wake(&armed);
        assert!(armed.contains("codex-waked"), "no warning in {armed:?}");
        assert!(thread.run("codex-wake list").success().contains(&wake.id));
        assert_eq!(wake.record().status, Status::Pending);
        assert_eq!(git_status(lab), "");

        let _daemon = lab.daemon();
        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn a_wake_armed_in_a_subfolder_with_no_daemon_is_found_by_the_repositorys() {
    Lab::test(|lab| {
        let subfolder = lab.repo().join("docs");
        fs::create_dir(&subfolder).unwrap();
        let tui = lab.tui_in(&subfolder);
        let (thread, armed) = tui.run("codex-wake after 1ms -- check the log");
        let wake = lab.wake(&armed.success());

        let _daemon = lab.daemon();

        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn an_agent_cancels_its_own_wake() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        let cancelled = lab.wake(&thread.run("codex-wake file done -- never").success());
        let kept = lab.wake(&thread.run("codex-wake file done -- go on").success());

        let said = thread.run(&format!("codex-wake cancel {}", cancelled.id));
        let confirmation = format!("cancelled {} ", cancelled.id);
        assert!(said.success().contains(&confirmation));
        assert_eq!(cancelled.record().status, Status::Cancelled);

        fs::write(lab.repo().join("done"), "").unwrap();
        kept.assert_resumes_once(&thread);
        assert!(cancelled.turns().is_empty());
    });
}

#[test]
fn a_wake_armed_and_cancelled_with_no_daemon_never_fires() {
    Lab::test(|lab| {
        let thread = lab.codex().new_thread();
        let cancelled = lab.wake(&thread.run("codex-wake after 1ms -- never").success());
        let cancel = format!("codex-wake cancel {}", cancelled.id);
        thread.run(&cancel).success();
        let kept = lab.wake(&thread.run("codex-wake after 1ms -- go on").success());

        let _daemon = lab.daemon();

        kept.assert_resumes_once(&thread);
        assert!(cancelled.turns().is_empty());
    });
}

#[test]
fn a_pid_of_the_sandboxs_own_namespace_is_refused() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();

        let refused = thread.run("sleep 60 & codex-wake pid $! -- it has ended");

        assert_eq!(refused.code, Some(2), "{refused:?}");
        assert!(refused.stdout.contains("PID namespace"), "{refused:?}");
        assert_eq!(lab.codex_wake(&["list"]).run().success(), "No wakes.\n");
    });
}
