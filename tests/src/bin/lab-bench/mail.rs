//! Mail, and the upkeep of a bus.

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use codex_wake_tests::{Lab, Run, ScriptedCodex, ThreadId};
use serde_json::{Value, json};

use crate::mcp::Mcp;
use crate::measure::{Report, Target, interleave, sample, timed};
use crate::repo::Repo;

const REST: Duration = Duration::from_millis(15);

/// With a sender and a recipient of its own.
struct Bus<'lab> {
    repo: Repo<'lab>,
    root: PathBuf,
    recipient: ThreadId,
    capabilities: [String; 2],
    keys: Cell<u32>,
}

impl<'lab> Bus<'lab> {
    /// It has `count` messages of 1 KB, which were finished 100 days ago.
    fn new(lab: &'lab Lab, codex: &ScriptedCodex, name: &str, count: u32) -> Self {
        let repo = Repo::with_scripted_thread(lab, name, codex);
        let (root, recipient) = (lab.home().join(name), codex.new_thread(&repo.dir));
        let mut bus =
            Self { repo, root, recipient, capabilities: Default::default(), keys: Cell::new(0) };
        bus.a2a("configure").run().success();
        bus.capabilities = [&bus.repo.thread, &bus.recipient].map(|thread| {
            let issued = bus
                .a2a(&format!("enroll . --notify --delegate-receipts --thread {thread}"))
                .run()
                .json();
            issued["actor_capability_file"].as_str().expect("a capability").to_owned()
        });
        let limits = "limits --sends-per-minute 9999 --notices-per-hour 9999 --notices-per-day 9999 --retained-messages 999999";
        bus.a2a(limits).run().success();
        fs::write(bus.repo.dir.join("body"), "a line of a request\n".repeat(50)).expect("a file");
        bus.send("--delivery inbox");
        let db = rusqlite::Connection::open(bus.root.join("mailbox.sqlite")).expect("the store");
        db.execute_batch(&format!(include_str!("fill_bus.sql"), count = count)).expect("room");
        drop(db);
        bus.a2a("resume").run().success();
        nix::unistd::sync();
        bus
    }

    fn a2a(&self, words: &str) -> Command {
        let mut command = self.repo.codex_wake(&["a2a", "--bus-root"]);
        command.arg(&self.root).arg("--operator-capability").arg(self.root.join("operator.json"));
        command.args(words.split(' ')).env_remove("CODEX_THREAD_ID");
        command
    }

    /// `who` is 0 for the sender.
    fn messages(&self, who: usize, words: &str) -> (Duration, Value) {
        let mut command = self.repo.codex_wake(&[
            "messages",
            "--capability",
            &self.capabilities[who],
            "--bus-root",
        ]);
        command.arg(&self.root).args(words.split_whitespace());
        let (elapsed, result) =
            timed(command.env("CODEX_THREAD_ID", [&self.repo.thread, &self.recipient][who]));
        (elapsed, result.parse().expect("JSON"))
    }

    fn key(&self) -> String {
        self.keys.replace(self.keys.get() + 1).to_string()
    }

    fn send(&self, flags: &str) -> (Duration, Value) {
        self.messages(
            0,
            &format!(
                "send --to {} --body-file body --idempotency-key {} {flags}",
                self.recipient,
                self.key()
            ),
        )
    }
}

fn id_of(sent: &Value) -> &str {
    sent["message"]["message_id"].as_str().expect("a message")
}

pub fn sending(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let buses =
        [("few", 100), ("many", 100_000)].map(|(name, count)| Bus::new(lab, &codex, name, count));
    let (_daemons, mcp) =
        (buses.each_ref().map(|it| it.repo.daemon()), RefCell::new(Mcp::start(lab)));
    let [few, many] = &buses;
    let by_tool = |bus: &Bus, is_quiet: bool| {
        let body = "a line of a request\n".repeat(50);
        let arguments = json!({"to": bus.recipient, "body": body, "idempotency_key": bus.key(), "quietly": is_quiet});
        mcp.borrow_mut().tool(&bus.repo.thread, "send_mail", arguments)
    };
    let [first_of_few, first_of_many] = interleave(
        200,
        [
            ("first inbox page of 100", &mut || few.messages(1, "inbox").0),
            ("first inbox page of 100,000", &mut || many.messages(1, "inbox").0),
        ],
    );
    // The same, but for the noise between two medians.
    report.ratio(&first_of_many, &first_of_few, Target::must_reach(1.05));
    let [arm, cli_few, cli_many, tool_few, tool_many] = interleave(
        200,
        [
            ("arm", &mut || rested(few.repo.arm_timer().0)),
            ("messages send, among 100", &mut || rested(few.send("--delivery inbox").0)),
            ("messages send, among 100,000", &mut || rested(many.send("--delivery inbox").0)),
            ("send_mail, among 100", &mut || rested(by_tool(few, true))),
            ("send_mail, among 100,000", &mut || rested(by_tool(many, true))),
        ],
    );
    for (cli, tool) in [(cli_few, tool_few), (cli_many, tool_many)] {
        report.ratio(&cli, &arm, Target::must_reach(3.0).with_aim(2.0));
        report.figure("send_mail", tool.ms(), " ms", Target::must_reach(2.0).with_aim(1.0));
    }
    let until_added = |start: &dyn Fn()| {
        let started = SystemTime::now();
        start();
        rested(codex.next_add().1.duration_since(started).expect("a delivery after its event"))
    };
    let notice = sample("the call of send_mail to its notice's queue add", 100, || {
        until_added(&|| {
            by_tool(many, false);
        })
    });
    report.figure("send to notice", notice.ms(), " ms", Target::must_reach(10.0));
    sample("the start of a reply to its wake's queue add", 50, || {
        let sent = rested(many.send("--delivery inbox --wake-on-reply").1);
        until_added(&|| {
            drop(many.messages(
                1,
                &format!(
                    "reply {} --body-file body --idempotency-key {}",
                    id_of(&sent),
                    many.key()
                ),
            ))
        })
    });
    for (who, verb) in [(0, "show"), (1, "read"), (1, "ack --outcome accepted"), (0, "cancel")] {
        sample(&format!("messages {verb}"), 30, || {
            many.messages(who, &format!("{verb} {}", id_of(&many.send("--delivery inbox").1))).0
        });
    }
}

fn rested<T>(value: T) -> T {
    sleep(REST);
    value
}

pub fn upkeep(lab: &Lab, report: &mut Report) {
    let codex = ScriptedCodex::start(lab);
    let [small, large] = [1000, 100_000].map(|count| {
        let (bus, snapshot) = (Bus::new(lab, &codex, &format!("upkeep-{count}"), count), lab.path(&format!("private/{count}")));
        lab.sh("mkdir -pm 700 $LAB/private");
        let measure = |words: &str| {
            let (inner, usage) = (bus.a2a(words), lab.path("usage"));
            let mut time = lab.command("time");
            time.args(["-f", "%M", "-o"]).arg(&usage).arg(inner.get_program()).args(inner.get_args());
            let (elapsed, verb) = (timed(&mut time).0, words.split(' ').next().expect("a verb").to_owned());
            let kib: f64 = fs::read_to_string(usage).expect("a report").trim().parse().expect("a size");
            println!("   {:<52} {:8.3} s   peak {:5.1} MiB", format!("{verb} of {count}"), elapsed.as_secs_f64(), kib / 1024.0);
            (verb, elapsed, kib)
        };
        bus.a2a("pause").run().success();
        let snapshot = format!("--snapshot {}", snapshot.display());
        let first = [
            "doctor".to_owned(),
            format!("backup {snapshot}"),
            format!("verify-backup {snapshot}"),
            format!("restore-backup {snapshot} --apply"),
            "retention --apply-all".into(),
            "compact --apply-all".into(),
            "reclaim-space --apply".into(),
        ];
        let mut figures = first.map(|it| measure(&it)).to_vec();
        let hash = bus.a2a(&format!("verify-backup {snapshot}")).run().json()["backup"]["database_sha256"].take();
        let hash = hash.as_str().expect("a hash");
        figures.push(measure(&format!("recover-backup {snapshot} --expected-database-sha256 {hash} --apply --accept-unbacked-state-hold")));
        figures
    });
    for ((verb, few, little), (_, many, much)) in small.into_iter().zip(large) {
        report.figure(
            &format!("{verb}: time for 100 times the mail"),
            many.div_duration_f64(few),
            "x",
            Target::NONE,
        );
        report.figure(&format!("{verb}: memory"), much / little, "x", Target::NONE);
    }
}
