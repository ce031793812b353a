//! The commands that have no row of their own, and the floors under them all.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use codex_wake_tests::{Lab, ScriptedCodex};
use nix::unistd::Uid;

use crate::bare_client::write_durably;
use crate::mcp::Mcp;
use crate::measure::{Report, Target, interleave, sample, timed};
use crate::repo::Repo;

const COMMANDS: &[&str] = &[
    "at 2099-01-01T00:00:00Z -- go",
    "file absent -- go",
    "changed absent -- go",
    "filesystem created absent -- go",
    "log absent --match done -- go",
    "every 1d -- go",
    "cron @monthly --tz UTC --until 90d -- go",
    "any --when 'file absent' --when 'after 1d' -- go",
    "list",
    "status",
    "archive --all-terminal",
    "cleanup",
    "schema",
    "monitor check",
    "grants list",
    "limits",
    "hook check",
    "supervisor status",
    "sandbox status",
    "doctor",
    "product-readiness",
    "support export --output export.json",
    "completions bash",
    "--help",
];

pub fn commands(lab: &Lab, _: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repos = [("ten", 10), ("ten-thousand", 10_000)].map(|(name, count)| {
        let repo = Repo::with_scripted_thread(lab, name, &codex);
        repo.fill(count);
        (repo.daemon(), repo)
    });
    for words in COMMANDS {
        let run = |repo: &Repo| {
            fs::remove_file(repo.dir.join("export.json")).ok();
            let (mut command, started) = (repo.codex_wake(&[]), Instant::now());
            let output =
                command.args(shlex::split(words).expect("a command")).output().expect("a program");
            assert!(output.status.code() < Some(2), "{output:?}");
            started.elapsed()
        };
        let name = Vec::from_iter(words.split(' ').take(2)).join(" ");
        interleave(
            15,
            [
                (&format!("{name}, among 10"), &mut || run(&repos[0].1)),
                ("  among 10,000", &mut || run(&repos[1].1)),
            ],
        );
    }
    let mut mcp = Mcp::start(lab);
    for ((_, repo), name) in repos.iter().zip(["list_wakes, among 10", "  among 10,000"]) {
        sample(name, 15, || mcp.tool(&repo.thread, "list_wakes", serde_json::json!({})));
    }
    sample("sandbox verify", 3, || timed(&mut lab.codex_wake(&["sandbox", "verify"])).0);
}

pub fn floors(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repo = Repo::with_scripted_thread(lab, "floors", &codex);
    let (_daemon, folder) = (repo.daemon(), lab.new_repo("written"));
    let nothing =
        std::env::current_exe().expect("the path of this program").with_file_name("lab-nothing");
    let mut names = (0..).map(|it| it.to_string());
    let mut write = || {
        let started = Instant::now();
        write_durably(&folder, &names.next().expect("a name"));
        started.elapsed()
    };
    let [exec, write, arm] = interleave(
        300,
        [
            ("a trivial Rust program", &mut || timed(&mut lab.command(&nothing)).0),
            ("one durable write", &mut write),
            ("arm", &mut || repo.arm_timer().0),
        ],
    );
    report.figure("arm / the two floors", arm.ms() / (exec.ms() + write.ms()), "x", Target::NONE);

    sample("a file event to the end of inotifywait", 50, || {
        let mut wait = lab.command("inotifywait");
        let mut wait = wait
            .args(["-e", "create"])
            .arg(&folder)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .expect("inotifywait");
        BufReader::new(wait.stderr.as_mut().expect("a pipe")).lines().nth(1);
        sleep(Duration::from_millis(40));
        let started = Instant::now();
        File::create(folder.join(names.next().expect("a name")))
            .and_then(|_| wait.wait())
            .expect("its end");
        started.elapsed()
    });
    if !Uid::effective().is_root() {
        return println!("   NOT RUN: `at` needs root, for a spool of the lab's own");
    }
    // On the lab's disk, and only in its mount namespace.
    lab.sh("cp -a /var/spool/cron $LAB/cron; mount --bind $LAB/cron /var/spool/cron; echo true > $LAB/job");
    let mut at =
        || timed(lab.command("at").arg("-f").arg(lab.path("job")).args(["now", "+", "1", "day"])).0;
    let [at, arm] =
        interleave(200, [("at now + 1 day", &mut at), ("arm", &mut || repo.arm_timer().0)]);
    report.ratio(&arm, &at, Target::NONE);
}
