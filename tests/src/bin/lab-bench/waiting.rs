//! Jobs, logs, schedules, deadlines and MCP.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use codex_wake_tests::{Lab, Run, ScriptedCodex};
use serde_json::{Value, json};

use crate::idle::pss_mib;
use crate::mcp::Mcp;
use crate::measure::{Report, Target, interleave, sample, timed};
use crate::repo::Repo;
use crate::trigger::{Kind, Trigger};

/// Long enough for the waiter to be asleep, and for the last sample to be over.
const REST: Duration = Duration::from_millis(40);
const LOG_LINE: &str =
    "2030-05-18T17:30:00.123Z INFO request served path=/api/items/17 status=200\n";
const LOG_BYTES: usize = 1_000_000_000;

fn shown_time(repo: &Repo, id: &str, pointer: &str) -> SystemTime {
    let record = repo.codex_wake(&["show", id]).run().json();
    let ms = record.pointer(pointer).and_then(Value::as_u64).expect("a time");
    UNIX_EPOCH + Duration::from_millis(ms)
}

pub fn to_queue_add(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repo = Repo::with_scripted_thread(lab, "waiting", &codex);
    let _daemon = repo.daemon();
    let until_added = |id: &str, event: SystemTime| {
        let added = codex.wait_for_add(id);
        sleep(REST);
        added.duration_since(event).expect("a delivery after its event")
    };
    let after_rest = || {
        sleep(REST);
        SystemTime::now()
    };
    let mut file = || {
        let mut trigger = Trigger::new(Kind::File, &repo.dir);
        until_added(&trigger.arm(&repo), trigger.fire())
    };
    let mut log = File::create(repo.dir.join("log")).expect("a new log");
    let mut line = || {
        let (id, event) = (repo.arm(&["log", "log", "--match", "ERROR"]).1, after_rest());
        log.write_all(b"ERROR\n").expect("room for a line");
        until_added(&id, event)
    };
    let mut job = || {
        let mut run = repo.codex_wake(&["run", "--", "cat"]);
        run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut runner, mut armed) = (run.spawn().expect("a runner"), String::new());
        let output = runner.stdout.as_mut().expect("a pipe");
        BufReader::new(output).read_line(&mut armed).expect("a line");
        let event = after_rest();
        // This closes the job's input, which ends it.
        runner.wait().expect("the runner's end");
        until_added(armed.split(' ').next().expect("an id"), event)
    };
    let mut tick = || {
        let id = repo.arm(&["every", "1s", "--count", "1"]).1;
        let due = shown_time(&repo, &id, "/predicate/from_ms") + Duration::from_secs(1);
        until_added(&format!("{id}-1"), due)
    };
    let mut deadline = || {
        let id = repo.arm(&["file", "never", "--ttl", "100ms"]).1;
        until_added(&id, shown_time(&repo, &id, "/deadline/at_ms"))
    };
    let [file, others @ ..] = interleave(
        30,
        [
            ("file event", &mut file),
            ("log line", &mut line),
            ("end of a job", &mut job),
            ("tick", &mut tick),
            ("deadline", &mut deadline),
        ],
    );
    others.iter().for_each(|other| report.excess(other, &file, Target::NONE));
}

pub fn long_log(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repo = Repo::with_scripted_thread(lab, "long-log", &codex);
    let daemon = repo.daemon();
    let [whole, watched] = ["whole", "watched"].map(|name| repo.dir.join(name));
    let lines = LOG_LINE.repeat(LOG_BYTES / LOG_LINE.len()) + "ERROR 17 ms status=503\n";
    fs::write(&whole, lines).expect("room for the log");
    File::open(&whole).and_then(|it| it.sync_all()).expect("to sync the log");
    for pattern in ["ERROR|panicked", "status=5[0-9]{2}$", "[0-9]+ [a-z]{2} "] {
        let mut ours = || {
            let id = repo.arm(&["log", "watched", "--match", pattern]).1;
            let started = SystemTime::now();
            fs::hard_link(&whole, &watched).expect("a link");
            let added = codex.wait_for_add(&id);
            fs::remove_file(&watched).expect("to remove the link");
            added.duration_since(started).expect("a delivery after its event")
        };
        let mut grep = || timed(lab.command("grep").args(["-Em1", pattern]).arg(&whole)).0;
        let name = format!("1 GB, for `{pattern}`");
        let [grep, ours] = interleave(3, [("grep -E", &mut grep), (&name, &mut ours)]);
        report.ratio(&ours, &grep, Target::NONE);
        report.figure(&name, ours.ms() / 1e3, " s", Target::must_reach(1.0));
    }
    report.figure("PSS of the whole tree", pss_mib(&daemon), " MiB", Target::NONE);
    fs::remove_file(whole).expect("to remove the log");
}

pub fn job_output(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repo = Repo::with_scripted_thread(lab, "jobs", &codex);
    let _daemon = repo.daemon();
    let script = format!("yes | head -c {LOG_BYTES}");
    let run = |job: &[&str]| timed(repo.codex_wake(&["run", "--on", "failure", "--"]).args(job)).0;
    sample("run -- true", 100, || run(&["true"]));
    let mut tail =
        || timed(lab.command("sh").args(["-c", &format!("{script} | tail -c 16M >/dev/null")])).0;
    let mut ours = || run(&["sh", "-c", &script]);
    let [tail, ours] =
        interleave(3, [("1 GB into tail -c 16M", &mut tail), ("1 GB of output", &mut ours)]);
    report.ratio(&ours, &tail, Target::NONE);
}

pub fn mcp(lab: &Lab, report: &mut Report) {
    let thread = lab.codex().new_thread();
    thread.run("true").success();
    let repo = Repo::with_real_thread(lab, thread.id.clone());
    let _daemon = repo.daemon();
    let mut mcp = Mcp::start(lab);
    let mut tool = || {
        mcp.tool(
            &thread.id,
            "schedule_wake",
            json!({"when": ["after 24h"], "prompt": "check the log"}),
        )
    };
    let [after, over_mcp] = interleave(
        200,
        [("codex-wake after", &mut || repo.arm_timer().0), ("schedule_wake", &mut tool)],
    );
    report.ratio(&over_mcp, &after, Target::aim(1.0));
    lab.codex().stop();
}
