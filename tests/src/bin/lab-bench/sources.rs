//! Webhooks, many HTTP sources, and units.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime};

use codex_wake_tests::{Answer, CiRun, Github, Lab, Run, ScriptedCodex, Web, deliver, run_event};
use serde_json::json;

use crate::idle::pss_mib;
use crate::measure::{Report, Target, interleave, sample, timed};
use crate::repo::Repo;

/// Long enough for the waiter to be asleep, and for the last sample to be over.
const REST: Duration = Duration::from_millis(40);
const WITHIN_MS: Target = Target::must_reach(10.0);

fn since(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).expect("an effect after its cause")
}

pub fn webhook(lab: &Lab, report: &mut Report) {
    let (codex, github, secret) =
        (ScriptedCodex::start(lab), Github::start(lab), "the-secret-of-the-hook");
    let repo = Repo::with_real_thread(lab, codex.new_thread(&lab.repo()));
    let _daemon = lab.daemon_with(&["--interval", "1d"]);
    github.configure(lab, "");
    lab.sh(&format!(
        "HOOK={secret} codex-wake github-webhook source configure --source app --secret-ref HOOK
        codex-wake github-webhook service start --source app"
    ));
    // Each takes two readings, and after 32 in a row a source is held to two a second.
    let whole = sample("delivery to queue add, with the reread", 15, || {
        let sha = format!("{:040}", github.state().runs.len());
        let run = github.add(CiRun::running(1, &sha));
        let id = repo.arm(&["github-ci", "completed", "--commit", &sha]).1;
        // Its first reading must find the run going.
        sleep(REST * 3);
        github.end(run, "success");
        let sent = SystemTime::now();
        assert_eq!(
            deliver(8820, secret, "workflow_run", run, &run_event("completed", run, sent)),
            "200 ACCEPTED"
        );
        let elapsed = since(sent, codex.wait_for_add(&id));
        sleep(REST);
        elapsed
    });
    report.figure("webhook to queue add", whole.ms(), " ms", WITHIN_MS);
    lab.sh("codex-wake github-webhook service uninstall --source app");
}

pub fn many_jobs(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let (running, done) = (
        Answer::json(200, &json!({"status": "running"})),
        Answer::json(200, &json!({"status": "done"})),
    );
    for count in [6, 64] {
        let repo = Repo::with_scripted_thread(lab, &format!("jobs-{count}"), &codex);
        let daemon = repo.daemon();
        let (mut armings, mut jobs) = (Vec::new(), Vec::new());
        for number in 0..count {
            let (web, name) = (Web::start(running.clone()), format!("job-{number}"));
            let mut configure = repo.codex_wake(&[
                "http-json",
                "source",
                "configure",
                "--source",
                &name,
                "--url",
                &web.url("/"),
            ]);
            configure
                .args(["--state-pointer", "/status", "--terminal-value", "done"])
                .env_remove("CODEX_THREAD_ID")
                .run()
                .success();
            let (elapsed, id) = repo.arm(&["http-json", "completed", "--source", &name]);
            armings.push(elapsed);
            jobs.push((web, id));
            // So that the polls are spread over their interval, as those of real jobs are.
            sleep(REST);
        }
        sample(&format!("{count} sources: arming, with the first request"), count, || {
            armings.pop().expect("a sample")
        });
        let cpu = || daemon.cpu_time();
        let (before, window) = (cpu(), Duration::from_secs(10));
        sleep(window);
        report.figure(
            &format!("{count} sources: share of a core"),
            (cpu() - before).div_duration_f64(window) * 100.0,
            " %",
            Target::NONE,
        );
        report.figure(
            &format!("{count} sources: PSS of the tree"),
            pss_mib(&daemon),
            " MiB",
            Target::NONE,
        );
        if count == 6 {
            let url = jobs[0].0.url("/");
            let mut check =
                || timed(&mut repo.codex_wake(&["http-json", "source", "check", "job-0"])).0;
            let mut curl = || timed(lab.command("curl").args(["--silent", &url])).0;
            let [check, curl] = interleave(50, [("source check", &mut check), ("curl", &mut curl)]);
            report.ratio(&check, &curl, Target::NONE);
        }
        jobs.iter().for_each(|(web, _)| web.answer(done.clone()));
        sample(&format!("{count} sources: last request to queue add"), count, || {
            let (id, added) = codex.next_add();
            let (web, _) = jobs.iter().find(|it| it.1 == id).expect("a job's wake");
            since(web.requests().pop().expect("a request").at, added)
        });
    }
}

/// Beside a client of the same bus that only notes when the signal comes.
pub fn unit(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repo = Repo::with_real_thread(lab, codex.new_thread(&lab.repo()));
    let _daemon = repo.daemon();
    lab.sh("mkdir -p ~/.config/systemd/user; echo '[Unit]' > ~/.config/systemd/user/built.target
        codex-wake systemd-unit source configure --source built --unit built.target");
    let mut monitor = lab
        .command("dbus-monitor")
        .arg("path=/org/freedesktop/systemd1/unit/built_2etarget,member=PropertiesChanged")
        .stdout(Stdio::piped())
        .spawn()
        .expect("dbus-monitor");
    let (lines, (heard, signals)) =
        (BufReader::new(monitor.stdout.take().expect("a pipe")).lines(), mpsc::channel());
    thread::spawn(move || {
        lines
            .map_while(Result::ok)
            .filter(|it| it.ends_with(r#"string "active""#))
            .try_for_each(|_| heard.send(SystemTime::now()))
    });
    let mut to_signal = Vec::new();
    let to_add = sample("the manager's stamp to queue add", 50, || {
        let id = repo.arm(&["systemd-unit", "becomes", "--state", "active"]).1;
        sleep(REST);
        signals.try_iter().for_each(drop);
        lab.systemctl(&["start", "built.target"]);
        let (added, signalled) = (codex.wait_for_add(&id), signals.recv().expect("a signal"));
        let stamp = lab.sh("busctl --user get-property org.freedesktop.systemd1 /org/freedesktop/systemd1/unit/built_2etarget org.freedesktop.systemd1.Unit ActiveEnterTimestamp");
        let stamp = SystemTime::UNIX_EPOCH
            + Duration::from_micros(stamp[2..].trim().parse().expect("a time"));
        lab.systemctl(&["stop", "built.target"]);
        to_signal.push(since(stamp, signalled));
        since(stamp, added)
    });
    let to_signal =
        sample("the manager's stamp to dbus-monitor", 50, || to_signal.pop().expect("a sample"));
    report.figure("unit transition to queue add", to_add.ms(), " ms", WITHIN_MS);
    report.excess(&to_add, &to_signal, Target::NONE);
    monitor.kill().and_then(|()| monitor.wait()).expect("its end");
}
