//! Nobody has the thread and Codex's shared daemon is not running, so we start an app-server.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use codex_wake_tests::{
    Lab, Phase, Reply, Route, Run, Sandbox, Server, Status, ThreadId, wait_until,
};

const AT_ONCE: &[&str] = &["after", "1ms"];

fn wait_until_no_server_is_left(lab: &Lab) {
    let mut pgrep = lab.command("pgrep");
    pgrep.args(["--runstates", "R,S,D", "codex$|cw-minder"]);
    wait_until("our app-server and its minder to end", || pgrep.run().code == Some(1));
}

/// A program that runs the lab's Codex, and leaves `used` beside itself.
fn codex_wrapper(dir: &Path) -> PathBuf {
    fs::create_dir_all(dir).unwrap();
    let path = dir.join("my-codex");
    fs::write(&path, "#!/bin/sh\n: >\"${0%/*}/used\"\nexec codex \"$@\"\n").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn a_closed_thread_gets_a_real_turn_and_is_released() {
    Lab::test(|lab| {
        let [thread] = lab.codex().closed_threads();
        let _daemon = lab.daemon();
        // Our own sandbox would allow neither the shell nor the write.
        lab.model().on_wake(|_| Reply::Run("touch inside ../outside".into()));

        let wake = lab.arm(&thread.id, AT_ONCE);

        assert!(thread.output_of(&wake.wait_for_turn()).stdout.contains("Read-only"));
        assert!(lab.repo().join("inside").exists());
        wait_until("the thread to be released", || !thread.is_held());
        wait_until_no_server_is_left(lab);
        wake.assert_arrives_once(&thread, Route::Headless);
    });
}

#[test]
fn the_turn_runs_to_its_end_through_a_crash_of_our_daemon() {
    Lab::test(|lab| {
        let [thread] = lab.codex().closed_threads();
        let daemon = lab.daemon();
        lab.model().on_wake(|_| Reply::Hold("done at last".into()));
        let wake = lab.arm(&thread.id, AT_ONCE);
        wake.wait_for_turn();

        daemon.crash();
        assert!(thread.is_held());
        let _daemon = lab.daemon();
        wake.wait_until("submitted", |record| record.status == Status::Submitted);
        lab.model().release();

        wake.wait_until("over", |record| record.outcome().is_some());
        wait_until_no_server_is_left(lab);
        wake.assert_arrives_once(&thread, Route::Headless);
    });
}

#[test]
fn an_approval_is_declined_and_recorded_even_with_our_daemon_gone() {
    Lab::test(|lab| {
        let [thread] = lab.codex().closed_threads();
        let daemon = lab.daemon();
        lab.model().on_wake(|_| Reply::Escalate("touch ../approved".into()));
        let watched = lab.arm(&thread.id, AT_ONCE);
        watched.wait_until("over", |record| record.outcome().is_some());
        daemon.stop();

        let unwatched = lab.arm(&thread.id, AT_ONCE);
        lab.command("codex-waked").arg("--once").run().success();
        thread.output_of(&unwatched.wait_for_turn());
        wait_until_no_server_is_left(lab);
        let _daemon = lab.daemon();

        for wake in [&watched, &unwatched] {
            let record = wake.wait_until("over", |record| record.outcome().is_some());
            assert_eq!(record.delivery.unwrap().declined_approvals, Some(1));
            let row = wake.listed();
            assert!(row.contains("declined"), "{row}");
            assert!(row.contains(&format!("codex resume {}", thread.id)), "{row}");
        }
        assert!(!lab.path("approved").exists());
    });
}

#[test]
fn turns_run_side_by_side_up_to_the_cap_and_delay_no_paste() {
    Lab::test(|lab| {
        let threads: [_; 3] = lab.codex().closed_threads();
        let tui = lab.embedded_tui();
        let open = tui.ask(&Reply::Say("hello".into()));
        let _daemon = lab.daemon_with(&["--max-headless", "2"]);
        lab.model().on_wake(|_| Reply::Hold("slowly".into()));

        let running = [0, 1].map(|number| lab.arm(&threads[number].id, AT_ONCE));
        running.iter().for_each(|wake| drop(wake.wait_for_turn()));
        let third = lab.arm(&threads[2].id, AT_ONCE);
        let record = third.wait_until("in line", |record| record.note().is_some());
        assert_eq!((record.phase(), record.attempts), (Some(Phase::Waiting), 0));
        assert!(third.listed().contains("--max-headless"));

        lab.model().on_wake(|_| Reply::Say("quickly".into()));
        tui.wait_for_rule("idle_composer");
        let pasted = lab.arm(&open.id, AT_ONCE);
        pasted.wait_until("over", |record| record.outcome() == Some("completed"));
        assert!(third.turns().is_empty());

        lab.model().release();
        third.wait_for_turn();
        for (wake, thread) in running.iter().chain([&third]).zip(&threads) {
            wake.assert_arrives_once(thread, Route::Headless);
        }
    });
}

#[test]
fn a_recorded_sandbox_is_not_widened_by_the_configuration() {
    Lab::test(|lab| {
        let read_only = lab.codex().new_thread_with(&lab.repo(), Sandbox::ReadOnly).id;
        let offline = lab.codex().new_thread_with(&lab.repo(), Sandbox::WorkspaceWrite).id;
        lab.codex().stop();
        lab.codex().set("", r#"sandbox_mode = "danger-full-access""#);
        lab.codex().set("sandbox_workspace_write", "network_access = true");
        let _daemon = lab.daemon();
        lab.model().on_wake(|_| Reply::Run("touch inside".into()));

        let kept = lab.arm(&read_only, AT_ONCE);
        let output = lab.thread(Server::Own, read_only).output_of(&kept.wait_for_turn());
        assert!(output.stdout.contains("Read-only"), "{output:?}");

        let refused = lab.arm(&offline, AT_ONCE);
        refused
            .wait_until("refused", |it| it.note().is_some_and(|it| it.contains("wider sandbox")));
        assert!(refused.turns().is_empty() && !lab.repo().join("inside").exists());
    });
}

#[test]
fn a_thread_gets_the_writable_folders_that_it_had_and_no_others() {
    Lab::test(|lab| {
        let earlier = lab.codex().new_thread_with(&lab.repo(), Sandbox::WorkspaceWrite).id;
        lab.codex().stop();
        let folder = lab.new_repo("added");
        lab.codex().set("sandbox_workspace_write", &format!("writable_roots = [{folder:?}]"));
        let later = lab.codex().new_thread_with(&lab.repo(), Sandbox::WorkspaceWrite).id;
        lab.codex().stop();
        let _daemon = lab.daemon();
        lab.model().on_wake(|_| Reply::Run("touch ../added/file".into()));

        let refused = lab.arm(&earlier, AT_ONCE);
        refused
            .wait_until("refused", |it| it.note().is_some_and(|it| it.contains("wider sandbox")));
        assert!(refused.turns().is_empty());
        lab.arm(&later, AT_ONCE).wait_until("over", |it| it.outcome().is_some());
        assert!(folder.join("file").exists());
    });
}

#[test]
fn the_codex_that_a_person_names_is_the_one_started() {
    Lab::test(|lab| {
        let [thread] = lab.codex().closed_threads();
        let _daemon = lab.daemon();
        let program = codex_wrapper(&lab.path("opt"));

        let mut arm = lab.codex_wake(&["app", "after", thread.id.as_str(), "1ms", "--codex-path"]);
        let wake = lab.wake(&arm.arg(&program).args(["--", "go on"]).run().success());

        wake.assert_arrives_once(&thread, Route::Headless);
        assert!(lab.path("opt/used").exists());
    });
}

#[test]
fn a_codex_path_must_be_a_stable_program_out_of_an_agents_reach() {
    Lab::test(|lab| {
        let versioned = codex_wrapper(&lab.home().join(".nvm/versions/node/v22.1.0/bin"));
        let into_repo = lab.path("link");
        std::os::unix::fs::symlink(codex_wrapper(&lab.repo()), &into_repo).unwrap();
        for (program, complaint) in [
            (versioned, "an upgrade would remove it"),
            (codex_wrapper(&lab.repo()), "an agent could replace"),
            (codex_wrapper("/tmp/bin".as_ref()), "an agent could replace"),
            (into_repo, "an agent could replace"),
            (lab.home().join(".profile"), "is not a program"),
            ("no-such-codex".into(), "not on the PATH"),
        ] {
            for command in [
                ["app", "after", "a-thread", "1h", "--codex-path"],
                ["after", "1h", "--app-server-thread-id", "a-thread", "--app-server-codex-path"],
            ] {
                let refused = lab.codex_wake(&command).arg(&program).args(["--", "go on"]).run();
                assert_eq!(refused.code, Some(2), "{refused:?}");
                assert!(refused.stderr.contains(complaint), "{refused:?}");
            }
        }
        assert_eq!(lab.codex_wake(&["list"]).run().success(), "No wakes.\n");
    });
}

#[test]
fn one_pass_with_no_codex_at_all_stores_the_reason() {
    Lab::test(|lab| {
        let thread = ThreadId::new("019e7a10-4c2b-7d31-9a55-3f0c6e81b204");
        let wake = lab.arm(&thread, &["file", "."]);

        let mut pass = lab.command(lab.which("codex-waked"));
        pass.arg("--once").env("PATH", lab.path("bin")).run().success();

        let row = wake.listed();
        assert!(row.contains("firing") && row.contains("`codex` is not on the PATH"), "{row}");
    });
}
