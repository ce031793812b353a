//! Each kind of wake, from its arming to a turn of real Codex.

use codex_wake_tests::{CiRun, Github, Lab, Reply, Run, Thread, Wake, Web};
use serde_json::json;

use crate::http::state;
use crate::webhook::{SECRET, completed, listen};
use crate::{assert_has, define_job};

#[track_caller]
fn assert_told(wake: &Wake, thread: &Thread, words: &[&str]) {
    let context = wake.assert_resumes_once(thread).context.concat();
    words.iter().for_each(|it| assert_has(&context, it));
}

#[test]
fn a_sandboxed_agent_pushes_and_is_told_which_job_failed() {
    Lab::test(|lab| {
        let github = Github::start(lab);
        lab.codex().install_hook();
        let _daemon = lab.daemon_with(&["--interval", "1d"]);
        github.configure(lab, "");
        listen(lab, "");
        let head = lab.sh("git -c user.name=E -c user.email=e@example.com commit -q --allow-empty -m Fix
            git init -q --bare ../remote; git remote add origin ../remote; git push -q origin HEAD; git rev-parse HEAD");
        let run = github.add(CiRun {
            jobs: vec![("test (arm64)".into(), "failure")],
            ..CiRun::running(1, head.trim())
        });
        let thread = lab.codex().new_thread();

        let defining = thread.run("env -u CODEX_THREAD_ID -u CODEX_SESSION_ID codex-wake github-ci source configure --source app --disabled");
        assert_has(&defining.stdout, "Read-only file system");
        let armed = thread.run("codex-wake github-ci completed -- fix what failed").success();
        assert!(!armed.contains("warning"), "{armed}");
        let wake = lab.wake(&armed);
        assert!(wake.record().origin.is_some());
        github.end(run, "failure");
        assert_eq!(completed(SECRET, run), "200 ACCEPTED");

        assert_told(
            &wake,
            &thread,
            &["ended in failure", "test (arm64)", "/actions/runs/1", "fix what failed"],
        );
    });
}

#[test]
fn a_job_over_mcp_a_file_from_the_sandbox_and_a_process() {
    Lab::test(|lab| {
        let web = Web::start(state("running"));
        lab.codex_wake(&["setup"]).run().success();
        lab.codex().trust_hooks();
        define_job(lab, "job", &web, "--event-id-pointer /id");
        let thread = lab.codex().new_thread();

        let wanted = json!({"when": ["http-json completed --source job", "filesystem created never"], "ttl": "1h", "prompt": "go on"});
        let job = lab.wake(
            &thread
                .output_of(&thread.start_turn(&Reply::Tool("schedule_wake".into(), wanted)))
                .stdout,
        );
        web.answer(state("done"));
        assert_told(&job, &thread, &[r#""state":"done""#, "job-7"]);

        let file = lab
            .wake(&thread.run("touch lock; codex-wake filesystem changed lock -- go on").success());
        lab.sh("rm lock");
        assert_told(&file, &thread, &["lock changes (it is gone)"]);

        let mut child = lab.command("sleep").arg("1h").spawn().unwrap();
        let exit = lab.arm(&thread.id, &["process-exit", &child.id().to_string()]);
        child.kill().unwrap();
        assert_told(&exit, &thread, &[&format!("Condition met: process {} exits", child.id())]);
        child.wait().unwrap();
    });
}
