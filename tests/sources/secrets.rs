use std::fs;

use codex_wake_tests::{Answer, CiRun, GITHUB_TOKEN, Github, Lab, Run, Status, Web};

use crate::http::state;
use crate::webhook::{SECRET, completed, listen};
use crate::{SHA, arm, assert_has, daemon, define_job, refused};

const JOB_TOKEN: &str = "the-bearer-token-of-the-job";

fn guarded(
    token: &'static str,
    status: &'static str,
) -> impl FnMut(&codex_wake_tests::WebRequest) -> Answer {
    move |request| match request.header("authorization") == Some(&format!("Bearer {token}")) {
        true => state(status),
        false => {
            Answer::text(401, "text/plain", request.header("authorization").unwrap_or_default())
        }
    }
}

#[test]
fn no_secret_is_in_a_command_line_an_environment_a_log_a_record_or_a_report() {
    Lab::test(|lab| {
        let (github, web, daemon) = (Github::start(lab), Web::start(Answer::Stall), daemon(lab));
        web.handle(guarded("another", "running"));
        github.configure(lab, "");
        listen(lab, "");
        define_job(lab, "job", &web, "--credential-ref JOB_TOKEN");
        lab.sh(&format!(
            "JOB_TOKEN={JOB_TOKEN} codex-wake http-json source configure --source job"
        ));
        let run = github.add(CiRun::running(1, SHA));
        let wakes = [
            arm(lab, "http-json completed"),
            arm(lab, &format!("github-ci completed --commit {SHA}")),
        ];
        assert_has(&wakes[0].listed(), "export JOB_TOKEN");
        assert_eq!(completed(SECRET, 1), "200 ACCEPTED");

        let mut seen = lab.sh("exec 2>&1; codex-wake support export --output ../export.json; codex-wake doctor --json
            codex-wake product-readiness --json; codex-wake list --json; codex-wake sandbox status; codex-wake status --json
            codex-wake github-webhook support --source app --json; codex-wake http-json source check job || true
            for kind in http-json github-ci github-webhook; do codex-wake $kind source list --json; done");
        for process in daemon.processes() {
            let read = |name| fs::read(format!("/proc/{}/{name}", process.pid)).unwrap_or_default();
            seen += &String::from_utf8_lossy(&[read("cmdline"), read("environ")].concat());
        }
        assert!(
            ["http", "github", "webhook"]
                .iter()
                .all(|role| seen.contains(&format!("codex-wake-connector\0{role}\0")))
        );
        web.handle(guarded(JOB_TOKEN, "done"));
        github.end(run, "success");
        wakes.iter().for_each(|it| drop(it.wait_for_evidence()));

        for secret in [JOB_TOKEN, GITHUB_TOKEN, SECRET] {
            assert!(!seen.contains(secret), "{secret}");
            let files = lab.sh(&format!(
                "cd $LAB; grep -rl {secret} home repo tmp *.log *.json | xargs stat -c '%a %n'"
            ));
            assert!(
                files.starts_with("600 home/.config/codex-wake/secrets/")
                    && files.lines().count() == 1,
                "{files}"
            );
        }
    });
}

#[test]
fn a_token_is_fetched_anew_when_it_is_refused() {
    Lab::test(|lab| {
        let (github, _daemon) = (Github::start(lab), daemon(lab));
        let save = |token: &str| {
            lab.sh(&format!(r#"printf '\357\273\277# CI\r\nexport CI_TOKEN="{token}"\r\n' > ~/new; chmod 600 ~/new; mv ~/new ~/ci.env"#))
        };
        save(GITHUB_TOKEN);
        let configure = format!(
            "codex-wake github-ci source configure --repository example/app --api-url {} --credential-ref CI_TOKEN --github-credential-file",
            github.web.url("/api/v3")
        );
        assert_has(
            &refused(lab, &format!("install -m 644 ~/ci.env ~/open.env; {configure} ~/open.env")),
            "chmod 600",
        );
        assert_has(
            &refused(lab, &format!("cp -p ~/ci.env .; {configure} ci.env")),
            "an agent could replace",
        );
        lab.sh(&format!("{configure} ~/ci.env"));
        let run = github.add(CiRun::running(1, SHA));
        let wake = arm(lab, &format!("github-ci completed --commit {SHA}"));

        github.state().token = "ghp_theNextOne".into();
        github.end(run, "success");
        wake.wait_until("refused", |it| {
            it.last_error.as_ref().is_some_and(|it| it.contains("401"))
        });
        assert_eq!(wake.record().status, Status::Pending);
        save("ghp_theNextOne");
        wake.wait_for_evidence();
        assert!(!lab.home().join(".config/codex-wake/secrets").exists());
    });
}

#[test]
fn real_gh_gives_its_token_from_a_helper_that_then_ends() {
    Lab::test(|lab| {
        let github = Github::start(lab);
        let configure = format!(
            "codex-wake github-ci source configure --repository example/app --api-url {}",
            github.web.url("/api/v3")
        );
        assert_has(&refused(lab, &configure), "gh auth login --hostname 127.0.0.1");
        lab.sh(&format!(
            r#"mkdir -p ~/.config/gh; cd ~/.config/gh; echo 'version: "1"' > config.yml
            printf '127.0.0.1:\n    user: example\n    oauth_token: {GITHUB_TOKEN}\n' > hosts.yml"#
        ));
        lab.sh(&configure);
        let daemon = daemon(lab);
        let run = github.add(CiRun::running(1, SHA));
        let wake = arm(lab, &format!("github-ci completed --commit {SHA}"));
        github.web.next_requests(3);
        assert!(daemon.processes().iter().all(|it| !["gh", "cw-gh"].contains(&&*it.comm)));
        github.end(run, "success");
        wake.wait_for_evidence();
        assert!(!lab.codex_wake(&["doctor"]).run().stderr.contains("`gh`"));
    });
}
