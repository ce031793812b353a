use std::time::{Duration, SystemTime, UNIX_EPOCH};

use codex_wake_tests::{Answer, CiRun, Github, Lab, REPOSITORY_ID, Role, Run, Status, Wake};
use serde_json::json;

use crate::{SHA, arm, assert_has, daemon, json, refused};

fn of_commit<'lab>(lab: &'lab Lab, flags: &str) -> Wake<'lab> {
    arm(lab, &format!("github-ci completed --commit {SHA} {flags}"))
}

#[track_caller]
fn assert_waiting(github: &Github, wake: &Wake) {
    let is_quiet = || {
        let before = github.state().quota_used;
        github.web.next_requests(3);
        github.state().quota_used == before
    };
    codex_wake_tests::wait_until("a quiet poll", is_quiet);
    assert_eq!((wake.record().status, wake.record().last_error), (Status::Pending, None));
}

#[test]
fn a_repository_alone_defines_a_source() {
    Lab::test(|lab| {
        let github = Github::start(lab);
        github.state().name = "example/renamed".into();
        github.configure(lab, "");
        assert_eq!(
            lab.sh("codex-wake github-ci source list"),
            "source=app enabled=true repository=example/renamed workflow_id=all\n"
        );
        assert_eq!(
            json(lab, "codex-wake github-ci source show app --json")["repository_id"],
            REPOSITORY_ID
        );

        let configure = format!(
            "codex-wake github-ci source configure --api-url {} --credential-ref T --repository",
            github.web.url("/api/v3")
        );
        assert_has(&refused(lab, &format!("T=wrong {configure} example/other")), "401");
        assert_has(
            &refused(lab, &format!("T={} {configure} example/other", github.state().token)),
            "no such repository",
        );
        assert_eq!(
            lab.sh(
                "codex-wake github-ci source list | wc -l; ls ~/.config/codex-wake/secrets | wc -l"
            ),
            "1\n1\n"
        );
    });
}

#[test]
fn a_commit_waits_for_all_its_runs_and_names_the_failed_jobs() {
    Lab::test(|lab| {
        let (github, _daemon) = (Github::start(lab), daemon(lab));
        github.configure(lab, "");
        github.add(CiRun::over(1, SHA, "cancelled"));
        github.add(CiRun::over(1, SHA, "success"));
        github.add(CiRun { is_from_fork: true, ..CiRun::running(9, SHA) });
        github.add(CiRun::running(1, &"2".repeat(40)));
        let passing = (0..120).map(|it| (format!("test {it}"), "success"));
        let jobs = passing
            .chain([("lint \x1b[2J".to_owned(), "failure"), ("docs".to_owned(), "cancelled")])
            .collect();
        let slow = github.add(CiRun { jobs, ..CiRun::running(2, SHA) });
        let (wake, if_green) = (of_commit(lab, ""), of_commit(lab, "--conclusion success"));
        assert_waiting(&github, &wake);

        github.end(slow, "failure");
        assert_has(
            &wake.wait_for_match(),
            "CI of 1111111111 in example/app ended in failure (2 runs)",
        );
        let runs = &wake.wait_for_evidence()["runs"]["runs"];
        assert_eq!(runs[0]["failed_jobs"], json!([r"lint \u{1b}[2J"]));
        assert_eq!(runs[0]["url"], "https://git.example/example/app/actions/runs/5");
        assert_eq!((&runs[1]["run_id"], &runs[1]["conclusion"]), (&json!(2), &json!("success")));
        if_green.wait_until("not needed", |it| it.status == Status::Expired);

        github.state().runs[slow - 1] = CiRun { attempt: 2, ..CiRun::running(2, SHA) };
        let again = of_commit(lab, "");
        assert_waiting(&github, &again);
        github.end(slow, "success");
        assert_eq!(again.wait_for_evidence()["runs"]["conclusion"], "success");
    });
}

#[test]
fn a_commit_with_no_run_says_so_and_a_first_quick_run_is_not_the_end() {
    Lab::test(|lab| {
        let (github, _daemon) = (Github::start(lab), daemon(lab));
        github.configure(lab, "");
        let either = arm(
            lab,
            &format!(
                "any --when 'github-ci completed --commit {SHA} --appear-within 300ms' --when 'file never'"
            ),
        );
        assert_has(&either.wait_for_match(), "Outcome unknown: no run has appeared for 1111111111");

        github.add(CiRun {
            created: SystemTime::now(),
            is_from_fork: true,
            ..CiRun::over(1, SHA, "skipped")
        });
        let wake = of_commit(lab, "--appear-within 1ms");
        assert_waiting(&github, &wake);
        github.state().runs[0].created -= Duration::from_secs(16);
        assert_eq!(wake.wait_for_evidence()["runs"]["runs"][0]["from_fork"], true);
    });
}

#[test]
fn among_a_thousand_runs_a_quiet_poll_is_one_free_request_and_an_old_rerun_is_seen() {
    Lab::test(|lab| {
        let (github, _daemon) = (Github::start(lab), daemon(lab));
        let branch = "fix/a&b=#1";
        let on_branch = |run| CiRun { branch: branch.into(), ..run };
        (0..997).for_each(|_| _ = github.add(on_branch(CiRun::over(1, SHA, "failure"))));
        github.configure(
            lab,
            &format!("--workflow-id 1 --ref '{branch}' --conclusion failure --conclusion success"),
        );
        for flags in ["--ref main", &format!("--ref '{branch}' --conclusion cancelled")] {
            assert_has(
                &refused(
                    lab,
                    &format!("CODEX_THREAD_ID=t codex-wake github-ci completed {flags} -- go"),
                ),
                "does not cover",
            );
        }
        let wake = arm(
            lab,
            &format!("github-ci completed --ref 'refs/heads/{branch}' --conclusion failure"),
        );
        assert_waiting(&github, &wake);
        assert_eq!(github.state().quota_used, 1 + 10);
        let quiet = github.web.next_requests(5);
        assert!(
            quiet.iter().all(|it| it.target == quiet[0].target && !it.target.contains("&page="))
        );

        // Another conclusion, a fork's branch of that name, another workflow and another branch.
        let others = [
            (on_branch(CiRun::running(1, SHA)), "success"),
            (CiRun { is_from_fork: true, ..on_branch(CiRun::running(1, SHA)) }, "failure"),
            (on_branch(CiRun::running(2, SHA)), "failure"),
            (CiRun::running(1, SHA), "failure"),
        ];
        for (run, conclusion) in others {
            github.end(github.add(run), conclusion);
            assert_waiting(&github, &wake);
        }
        assert_eq!(github.state().quota_used, 1 + 10 + 2);
        // Deleting a run's logs moves its `updated_at`.
        github.state().runs[996].updated = SystemTime::now();
        assert_waiting(&github, &wake);

        github.state().runs[2] = CiRun { attempt: 2, ..on_branch(CiRun::running(1, SHA)) };
        assert_waiting(&github, &wake);
        github.end(3, "failure");
        let run = &wake.wait_for_evidence()["runs"]["runs"][0];
        assert_eq!((&run["run_id"], &run["run_attempt"]), (&json!(3), &json!(2)));
    });
}

#[test]
fn rate_limits_are_obeyed() {
    Lab::test(|lab| {
        let (github, _daemon) = (Github::start(lab), daemon(lab));
        github.configure(lab, "");
        github.add(CiRun::running(1, SHA));
        let wake = of_commit(lab, "");
        let refusal = |status, message: &str| Answer::json(status, &json!({"message": message}));
        let limit_by = |answer| {
            github.state().outage = Some(answer);
            wake.wait_until("limited", |it| it.last_error.is_some());
            github.state().outage = None;
            let health = json(lab, "codex-wake github-ci source show app --json")["health"].take();
            assert_eq!(
                (&health["code"], &health["status"]),
                (&json!("RATE_LIMITED"), &json!("warning"))
            );
            let retry_at = SystemTime::try_from(
                health["retry_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap(),
            )
            .unwrap();
            (github.web.requests().pop().unwrap().at, retry_at)
        };
        let reset = UNIX_EPOCH.elapsed().unwrap().as_secs() + 3;
        let primary = refusal(403, "API rate limit exceeded")
            .with("x-ratelimit-remaining", 0)
            .with("x-ratelimit-reset", reset);
        limit_by(primary);
        assert!(github.web.next_requests(1)[0].at >= UNIX_EPOCH + Duration::from_secs(reset));
        wake.wait_until("free", |it| it.last_error.is_none());

        let secondary = refusal(403, "You have exceeded a secondary rate limit");
        let (at, _) = limit_by(secondary.clone().with("retry-after", 2));
        assert!(github.web.next_requests(1)[0].at >= at + Duration::from_millis(1990));
        wake.wait_until("free", |it| it.last_error.is_none());

        let (at, retry_at) = limit_by(secondary);
        assert!(retry_at >= at + Duration::from_secs(59));
        // Arming anew does not cut the wait short.
        let before = github.web.requests().len();
        wake.cancel().success();
        assert_has(&of_commit(lab, "").listed(), "too many requests");
        assert_eq!(github.web.requests().len(), before);
    });
}

#[test]
fn the_token_follows_no_link_out_of_the_api_and_another_repository_is_not_believed() {
    Lab::test(|lab| {
        let (github, elsewhere, _daemon) =
            (Github::start(lab), codex_wake_tests::Web::start(Answer::Stall), daemon(lab));
        github.add(CiRun::over(1, SHA, "success"));
        github.configure(lab, "--repository-id 1");
        let wake = of_commit(lab, "");
        assert_has(&wake.listed(), "another repository has its name now");

        let empty = Answer::json(200, &json!({"total_count": 0, "workflow_runs": []}));
        for answer in [
            Answer::status(302).with("location", elsewhere.url("/api/v3/x")),
            empty.with("link", format!(r#"<{}>; rel="next""#, github.web.url("/api/v3.x"))),
        ] {
            github.state().outage = Some(answer);
            github.configure(lab, "--repository-id 1 --disabled");
            wake.wait_until("disabled", |it| {
                it.last_error.as_ref().is_some_and(|it| it.contains("disabled"))
            });
            github.configure(lab, &format!("--repository-id {REPOSITORY_ID} --enabled"));
            wake.wait_until("misled", |it| {
                it.last_error.as_ref().is_some_and(|it| it.contains("outside its API"))
            });
        }
        assert!(elsewhere.requests().is_empty());

        github.state().name = "example/renamed".into();
        github.state().outage = None;
        wake.wait_for_evidence();
    });
}

#[test]
fn a_run_fires_once_across_kills() {
    Lab::test(|lab| {
        let (github, daemon) = (Github::start(lab), daemon(lab));
        github.configure(lab, "");
        for (victim, branch) in [(Role::Github, "one"), (Role::Broker, "two")] {
            let run = github.add(CiRun { branch: branch.into(), ..CiRun::running(1, SHA) });
            let wakes =
                [arm(lab, &format!("github-ci completed --ref {branch}")), of_commit(lab, "")];
            daemon.kill_after(victim, || github.end(run, "success"));
            wakes.iter().for_each(|it| drop(it.wait_for_evidence()));
            daemon.kill_after(Role::Broker, || ());
            of_commit(lab, "").wait_for_evidence();
            wakes.iter().for_each(|it| drop(it.wait_for_match()));
        }
    });
}

#[test]
fn a_worktree_has_the_sources_of_its_repository_and_another_repository_has_none() {
    Lab::test(|lab| {
        let github = Github::start(lab);
        github.configure(lab, "");
        let head = lab
            .sh("git -c user.name=E -c user.email=e@example.com commit -q --allow-empty -m Begin
            git worktree add -q ../tree; git rev-parse HEAD");
        github.add(CiRun::over(1, head.trim(), "success"));
        lab.sh("codex-wake setup");
        let armed = lab
            .command("bash")
            .args([
                "-ec",
                "cd ../tree; CODEX_THREAD_ID=t codex-wake github-ci completed --json -- go",
            ])
            .run();
        assert_has(&armed.stderr, "is on no remote branch");
        let show = format!("cd ../tree; codex-wake show {}", armed.json()["id"]);
        codex_wake_tests::wait_until("the evidence", || {
            json(lab, &show)["findings"][0]["met"] == true
        });

        lab.new_repo("other");
        assert_has(
            &refused(
                lab,
                "cd ../other; CODEX_THREAD_ID=t codex-wake github-ci completed --source app -- go",
            ),
            "there is no source app",
        );
    });
}

#[test]
fn runs_that_overlap_are_skipped_or_never_start() {
    Lab::test(|lab| {
        let (github, _daemon) = (Github::start(lab), daemon(lab));
        github.configure(lab, "");
        let earlier = github.add(CiRun::running(1, SHA));
        github.add(CiRun::over(1, SHA, "skipped"));
        let queued = CiRun { has_started: false, ..CiRun::running(2, &"2".repeat(40)) };
        let queued = github.add(CiRun { branch: "next".into(), ..queued });
        let (wake, next) = (of_commit(lab, ""), arm(lab, "github-ci completed --ref next"));
        assert_waiting(&github, &wake);
        github.end(queued, "cancelled");
        assert_eq!(next.wait_for_evidence()["runs"]["conclusion"], "cancelled");

        github.state().broken = Some("/jobs");
        github.end(earlier, "failure");
        let run = &wake.wait_for_evidence()["runs"]["runs"][0];
        assert_eq!(run["conclusion"], "failure");
        assert_eq!(run["failed_jobs"], json!(["(GitHub did not list the jobs)"]));
    });
}

#[test]
fn an_answer_that_never_ends_is_given_up_under_a_memory_cap() {
    Lab::test(|lab| {
        let (github, daemon) = (Github::start(lab), daemon(lab));
        github.configure(lab, "");
        let (run, wake) = (github.add(CiRun::running(1, SHA)), of_commit(lab, ""));
        assert_waiting(&github, &wake);
        lab.sh(&format!("prlimit --as=268435456 --pid {}", daemon.pid_of(Role::Github)));

        github.state().outage = Some(Answer::Endless(1 << 20, Duration::ZERO));

        let record = wake.wait_until("told", |it| it.last_error.is_some());
        assert_has(&record.last_error.unwrap(), "more than 16777216 bytes");
        github.state().outage = None;
        github.end(run, "success");
        wake.wait_for_evidence();
    });
}

#[test]
fn one_query_that_fails_does_not_make_the_others_flap() {
    Lab::test(|lab| {
        let (github, _daemon) = (Github::start(lab), daemon(lab));
        github.configure(lab, "");
        github.state().broken = Some("branch=cursed");
        let (run, wake) = (github.add(CiRun::running(1, SHA)), of_commit(lab, ""));
        arm(lab, "github-ci completed --ref cursed")
            .wait_until("stuck", |it| it.last_error.is_some());
        wake.wait_until("told", |it| it.last_error.is_some());
        let events = wake.record().events.len();
        github.web.next_requests(8);
        assert_eq!(wake.record().events.len(), events);
        github.end(run, "success");
        wake.wait_for_evidence();
    });
}

#[test]
fn arming_and_cancelling_cannot_drain_the_quota() {
    Lab::test(|lab| {
        let (github, _daemon) = (Github::start(lab), daemon(lab));
        github.configure(lab, "");
        (0..1000).for_each(|_| _ = github.add(CiRun::over(1, SHA, "success")));
        let is_refused = |_: &u8| {
            let spent = github.state().quota_used;
            let wake = arm(lab, "github-ci completed --ref main");
            codex_wake_tests::wait_until("a reading", || {
                github.state().quota_used >= spent + 10 || wake.record().last_error.is_some()
            });
            let listed = wake.listed();
            wake.cancel().success();
            listed.contains("its share")
        };
        assert!((0..100).find(is_refused).is_some());
        assert!(github.state().quota_used < 250);
    });
}

#[test]
fn a_worker_that_keeps_ending_is_not_called_ready() {
    Lab::test(|lab| {
        let (github, daemon) = (Github::start(lab), daemon(lab));
        github.configure(lab, "");
        let wake = of_commit(lab, "");
        github.state().outage = Some(Answer::Stall);
        for _ in 0..4 {
            let before = github.web.requests().len();
            daemon.kill_after(Role::Github, || ());
            codex_wake_tests::wait_until("a request", || github.web.requests().len() > before);
        }
        assert_has(&wake.listed(), "its observer keeps ending");
    });
}

#[test]
fn no_revision_has_git_run_a_program_of_the_repository() {
    Lab::test(|lab| {
        Github::start(lab).configure(lab, "");
        lab.sh("touch f; git add f; git config core.fsmonitor 'touch ran; false'");
        let arming = "CODEX_THREAD_ID=t codex-wake github-ci completed --commit :f -- go";
        assert_has(&refused(lab, arming), "git knows no commit");
        lab.sh("test ! -e ran; git rev-parse :f; test -e ran");
    });
}
