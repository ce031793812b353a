//! From an event to its delivery.

use std::fs;
use std::thread::{scope, sleep};
use std::time::{Duration, SystemTime};

use codex_wake_tests::{Lab, Run, ScriptedCodex};

use crate::bare_client::{Watch, check_thread, queue_add, write_durably};
use crate::measure::{Report, Target, interleave};
use crate::repo::Repo;
use crate::trigger::{Kind, Trigger};

fn elapsed(from: SystemTime, to: SystemTime) -> Duration {
    to.duration_since(from).expect("a delivery after its event")
}

pub fn to_queue_add(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let repo = Repo::with_scripted_thread(lab, "latency", &codex);
    let _daemon = repo.daemon();
    beside_bare_client(lab, &codex, &repo, report);
}

/// A daemon must be serving `repo`.
pub fn beside_bare_client(lab: &Lab, codex: &ScriptedCodex, repo: &Repo, report: &mut Report) {
    let mut connection = lab.codex().connect();
    // Each side has a folder of its own, so that neither is woken by the other's events.
    let [our_events, bare_events, bare_spool] = ["ours", "bare", "spool"].map(|name| {
        let dir = repo.dir.join(name);
        fs::create_dir(&dir).expect("a new folder");
        dir
    });
    let until_added = |trigger: &mut Trigger, id: &str| {
        let event = trigger.fire();
        let added = codex.wait_for_add(id);
        // What follows the add must not run into the next sample.
        sleep(Duration::from_millis(15));
        elapsed(event, added)
    };
    let mut bare_ids = (0..).map(|number| format!("bare-{number}"));

    for kind in Kind::ALL {
        let mut ours = || {
            let mut trigger = Trigger::new(kind, &our_events);
            let id = trigger.arm(repo);
            until_added(&mut trigger, &id)
        };
        let mut bare = || {
            let mut trigger = Trigger::new(kind, &bare_events);
            let (watch, id) = (Watch::new(&trigger), bare_ids.next().expect("an id"));
            scope(|scope| {
                scope.spawn(|| {
                    watch.wait();
                    write_durably(&bare_spool, &id);
                    check_thread(&mut connection, &repo.thread);
                    queue_add(&mut connection, &repo.thread, &id);
                });
                until_added(&mut trigger, &id)
            })
        };
        let [bare, ours] = interleave(200, [("bare client", &mut bare), (kind.name(), &mut ours)]);
        report.excess(&ours, &bare, Target::must_reach(2.0).with_aim(0.5));
    }
}

/// The peers wait for nothing and write nothing: their clock starts when they do.
pub fn to_model_request(lab: &Lab, report: &mut Report) {
    // Codex runs the hook on every prompt, the peers' too.
    lab.codex().install_hook();
    let thread = lab.codex().new_thread();
    let repo = Repo::with_real_thread(lab, thread.id.clone());
    let _daemon = repo.daemon();
    let mut connection = lab.codex().connect();

    let until_requested = |text: &str, start: &mut dyn FnMut() -> SystemTime| {
        let earlier = lab.model().requests().len();
        let started = start();
        let request = lab.model().wait_for(text, earlier, |r| r.prompt.contains(text));
        thread.wait_until_idle();
        // Codex is still storing the turn when it reports the thread idle.
        sleep(Duration::from_millis(100));
        elapsed(started, request.at)
    };
    let ours = |kind| {
        let mut trigger = Trigger::new(kind, &repo.dir);
        let id = trigger.arm(&repo);
        until_requested(&id, &mut || trigger.fire())
    };
    let mut bare = || {
        until_requested("bare", &mut || {
            let started = SystemTime::now();
            queue_add(&mut connection, &thread.id, "bare");
            started
        })
    };
    let mut codex_queue = || {
        let mut command = lab.command(lab.which("codex"));
        command.args(["queue", "--message", "queued", "--thread"]).arg(&thread.id);
        until_requested("queued", &mut || {
            let started = SystemTime::now();
            command.run().success();
            started
        })
    };
    let [codex_queue, bare, ours @ ..] = interleave(
        40,
        [
            ("codex queue, from npm", &mut codex_queue),
            ("bare socket client", &mut bare),
            (Kind::File.name(), &mut || ours(Kind::File)),
            (Kind::Exit.name(), &mut || ours(Kind::Exit)),
            (Kind::Due.name(), &mut || ours(Kind::Due)),
        ],
    );
    for ours in &ours {
        report.ratio(ours, &codex_queue, Target::must_reach(0.5));
        report.ratio(ours, &bare, Target::aim(1.1));
    }
    lab.codex().stop();
}
