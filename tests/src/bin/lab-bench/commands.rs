//! How long the commands take, from their start to their exit.

use std::collections::HashMap;
use std::fs::{self, File};
use std::thread::{scope, sleep};
use std::time::Duration;

use codex_wake_tests::{Lab, ScriptedCodex};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::measure::{Report, Target, interleave, timed};
use crate::pueue::Pueue;
use crate::repo::Repo;

const MANY: usize = 100_000;
const LISTED: usize = 10_000;

/// Lets a daemon finish what the last command left it, so that the next sample does not pay.
fn rest() {
    sleep(Duration::from_millis(5));
}

/// Times arming, then cancels, so that the number of waiting wakes stays what it was.
fn arm_once(repo: &Repo) -> Duration {
    let (elapsed, id) = repo.arm_timer();
    repo.cancel(&id);
    rest();
    elapsed
}

pub fn arm(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let empty = Repo::with_scripted_thread(lab, "arm-empty", &codex);
    let full = Repo::with_scripted_thread(lab, "arm-full", &codex);
    full.fill(MANY);
    let _daemons = [empty.daemon(), full.daemon()];
    // Empty is pueue's best case, as it rewrites all of its tasks on each add.
    let pueue = Pueue::empty(lab);

    let arm_sandboxed = |repo: &Repo| {
        let sample = || {
            repo.sandbox_this_thread();
            arm_once(repo)
        };
        scope(|scope| scope.spawn(sample).join()).expect("a sample")
    };
    let mut pueue_add = || {
        let (elapsed, id) = pueue.add();
        timed(&mut pueue.command(&["remove", &id]));
        rest();
        elapsed
    };
    let [peer, none, many, dropped_none, dropped_many] = interleave(
        300,
        [
            ("pueue add, none waiting", &mut pueue_add),
            ("arm, none waiting", &mut || arm_once(&empty)),
            ("arm, 100,000 waiting", &mut || arm_once(&full)),
            ("arm by drop folder, none waiting", &mut || arm_sandboxed(&empty)),
            ("arm by drop folder, 100,000 waiting", &mut || arm_sandboxed(&full)),
        ],
    );
    assert!(empty.dir.join(".codex-wake").exists(), "no drop folder was used");
    for ours in [none, many] {
        report.ratio(&ours, &peer, Target::must_reach(0.8).with_aim(0.5));
    }
    for ours in [dropped_none, dropped_many] {
        report.ratio(&ours, &peer, Target::NONE);
    }
}

pub fn manage(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    list(lab, &codex, report);
    show_and_cancel(lab, &codex, report);
}

fn list(lab: &Lab, codex: &ScriptedCodex, report: &mut Report) {
    #[derive(Deserialize)]
    struct PueueStatus {
        tasks: HashMap<String, IgnoredAny>,
    }
    let repo = Repo::with_scripted_thread(lab, "list", codex);
    repo.fill(LISTED);
    let _daemon = repo.daemon();
    let pueue = Pueue::with_tasks(lab, LISTED);

    let mut pueue_status = || {
        let (elapsed, json) = timed(&mut pueue.command(&["status", "--json"]));
        let status: PueueStatus = serde_json::from_str(&json).expect("pueue's status");
        assert_eq!(status.tasks.len(), LISTED);
        elapsed
    };
    let mut list = || {
        let (elapsed, json) = timed(&mut repo.codex_wake(&["list", "--json"]));
        let records: Vec<IgnoredAny> = serde_json::from_str(&json).expect("a list");
        assert_eq!(records.len(), LISTED);
        elapsed
    };
    let [peer, ours] = interleave(
        40,
        [
            ("pueue status --json of 10,000", &mut pueue_status),
            ("list --json of 10,000", &mut list),
        ],
    );
    report.ratio(&ours, &peer, Target::must_reach(0.5).with_aim(0.25));
}

fn show_and_cancel(lab: &Lab, codex: &ScriptedCodex, report: &mut Report) {
    let repo = Repo::with_scripted_thread(lab, "manage", codex);
    repo.fill(MANY);
    let _daemon = repo.daemon();
    let mut shown = (1..MANY).map(Repo::id_of_copy);
    let mut cancelled = shown.clone().rev();

    let rested = |elapsed| {
        rest();
        elapsed
    };
    let mut show = || {
        let id = shown.next().expect("a wake");
        rested(timed(&mut repo.codex_wake(&["show", &id])).0)
    };
    let mut cancel = || rested(repo.cancel(&cancelled.next().expect("a wake")));
    let [arm, show, cancel] = interleave(
        300,
        [
            ("arm, 100,000 waiting", &mut || rested(repo.arm_timer().0)),
            ("show", &mut show),
            ("cancel", &mut cancel),
        ],
    );
    for ours in [show, cancel] {
        report.ratio(&ours, &arm, Target::must_reach(2.0));
    }
}

pub fn hook(lab: &Lab, report: &mut Report) {
    let input = lab.path("hook-input.json");
    let uuid = "01a2d032-78c9-7070-b717-1a4b2bae97c1";
    let event = json!({"hook_event_name": "UserPromptSubmit", "session_id": uuid, "turn_id": uuid,
        "transcript_path": lab.codex().home().join("sessions/rollout.jsonl"), "cwd": lab.repo(),
        "model": "gpt-5.5", "permission_mode": "default",
        "prompt": "The parser drops the last line of a file with no final newline. Fix it."});
    fs::write(&input, event.to_string()).expect("the hook's input");

    let run = |program| {
        let stdin = File::open(&input).expect("the hook's input");
        let (elapsed, output) = timed(lab.command(program).stdin(stdin));
        assert_eq!(output, "");
        elapsed
    };
    let this_program = std::env::current_exe().expect("the path of this program");
    let nothing = this_program.with_file_name("lab-nothing");
    let hook = lab.which("codex-wake-hook");
    let [floor, ours] = interleave(
        2000,
        [
            ("a trivial Rust program", &mut || run(&nothing)),
            ("codex-wake-hook", &mut || run(&hook)),
        ],
    );
    report.ratio(&ours, &floor, Target::must_reach(1.3).with_aim(1.1));
}
