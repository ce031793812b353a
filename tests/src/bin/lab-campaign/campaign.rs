//! The killing, and the count of turns afterwards.

use std::collections::BTreeMap;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use codex_wake_tests::{Daemon, Lab, Run};
use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::all_processes;
use serde_json::Value;

use crate::triggers::{Addressee, Promise, Triggers};

/// For the next turn. A TUI with its own server reads its queue only every ten seconds.
const PATIENCE: Duration = Duration::from_secs(45);
/// Longer than an attempt stays uncertain, so that the repeat of one gets killed too.
const LONG_LIFE: Duration = Duration::from_millis(1300);

pub struct Campaign<'a> {
    lab: &'a Lab,
    triggers: &'a Triggers<'a>,
    rng: Rng,
    /// The wake of each turn that there has been.
    turns: &'a dyn Fn() -> Vec<String>,
    promises: Vec<Promise>,
    victims: BTreeMap<String, usize>,
    routes: BTreeMap<String, usize>,
}

impl<'a> Campaign<'a> {
    pub fn new(
        lab: &'a Lab,
        triggers: &'a Triggers,
        rng: Rng,
        turns: &'a dyn Fn() -> Vec<String>,
    ) -> Self {
        let (promises, victims, routes) = Default::default();
        Self { lab, triggers, rng, turns, promises, victims, routes }
    }

    pub fn kills(&self) -> usize {
        self.victims.values().sum()
    }

    fn daemon(&self) -> Daemon {
        self.lab.daemon_with(&["--ack-timeout", "1", "--interval", "0.2"])
    }

    /// Three wakes take about `window` from their arming to their turns.
    pub fn batch(&mut self, addressees: &[Addressee], window: Duration, until_kills: usize) {
        while self.kills() < until_kills {
            let (daemon, triggers, mut rng) = (self.daemon(), self.triggers, self.rng.fork());
            let promises = scope(|scope| {
                let agent = scope.spawn(move || {
                    let mut one = |_| {
                        sleep(window.mul_f64(rng.f64() / 8.0));
                        triggers.fire_one(&mut rng, addressees)
                    };
                    Vec::from_iter((0..3).filter_map(&mut one))
                });
                self.kill_in_one_life(daemon, window);
                agent.join().expect("its commands to succeed or be killed")
            });
            self.promises.extend(promises);
        }
        self.check();
    }

    /// Each failure doubles the wait for a replacement, so the keeper goes too before long.
    fn kill_in_one_life(&mut self, daemon: Daemon, window: Duration) {
        let last = match self.rng.u8(..60) {
            0 => LONG_LIFE,
            1..12 => window + Duration::from_millis(120),
            _ => window / 3,
        };
        for longest in [window / 3, window / 3, window / 3, last] {
            sleep(longest.mul_f64(self.rng.f64()));
            let stats = all_processes().expect("/proc").filter_map(|it| it.ok()?.stat().ok());
            let commands = stats.filter(|it| it.comm == "codex-wake" && it.state != 'Z');
            let living = Vec::from_iter(daemon.processes().into_iter().skip(1).chain(commands));
            // The broker is where most happens.
            let broker =
                living.iter().find(|it| it.comm == "cw-broker").filter(|_| self.rng.u8(..5) == 0);
            if let Some(victim) = broker.or(self.rng.choice(&living))
                && kill(Pid::from_raw(victim.pid), Signal::SIGKILL).is_ok()
            {
                *self.victims.entry(victim.comm.clone()).or_default() += 1;
            }
        }
        sleep(window.mul_f64(self.rng.f64() / 6.0));
        daemon.crash();
        *self.victims.entry("the keeper".into()).or_default() += 1;
    }

    /// What is yet to arrive.
    fn outstanding(&self, records: &[Value], turns: &[String]) -> Vec<String> {
        let unkept = self.promises.iter().filter_map(|promise| match promise {
            Promise::Wake(id) => (!turns.contains(id)).then(|| id.clone()),
            Promise::Notice { message_id, sender, capability } => {
                // An operator's look would add a receipt, and only the first hundred are shown.
                let mut show = self.lab.codex_wake(&[
                    "messages",
                    "show",
                    message_id,
                    "--capability",
                    capability,
                ]);
                let message = show.env("CODEX_THREAD_ID", sender).run().json()["message"].take();
                let receipts = message["receipts"].as_array().expect("receipts").iter();
                let notices = Vec::from_iter(receipts.filter(|it| {
                    it["kind"].as_str().is_some_and(|it| it.starts_with("notification_"))
                }));
                let has_had_turn =
                    |it: &Value| turns.iter().any(|id| it["details"]["attempt_id"] == *id);
                assert!(
                    notices.len() <= 1
                        && notices.iter().all(|it| it["kind"] == "notification_submitted"),
                    "{message}"
                );
                (!notices.into_iter().any(has_had_turn)).then(|| message_id.clone())
            }
        });
        // A killed command may have armed a wake that nobody answers.
        let is_under_way = |it: &&Value| {
            it["status"] == "firing"
                || it["status"] == "pending" && it["predicate"]["type"] != "mail_receipt"
        };
        unkept.chain(records.iter().filter(is_under_way).map(|it| it["id"].to_string())).collect()
    }

    fn check(&mut self) {
        let (daemon, mut progress) = (self.daemon(), (0, Instant::now()));
        let records = loop {
            let turns = (self.turns)();
            let records: Vec<Value> =
                serde_json::from_value(self.lab.codex_wake(&["list", "--json"]).run().json())
                    .expect("a list");
            let outstanding = self.outstanding(&records, &turns);
            if outstanding.is_empty() {
                break records;
            }
            if turns.len() > progress.0 {
                progress = (turns.len(), Instant::now());
            }
            let concerned = || {
                records
                    .iter()
                    .filter(|record| outstanding.iter().any(|it| record.to_string().contains(it)))
            };
            assert!(
                progress.1.elapsed() < PATIENCE,
                "lost: {outstanding:?}\n{}\n{}\n{}",
                Value::from_iter(concerned().take(3).cloned()),
                self.lab.a2a(&["doctor"]),
                Vec::from_iter(self.lab.daemon_log().lines().rev().take(40)).join("\n")
            );
            sleep(Duration::from_millis(200));
        };
        daemon.wait_until_quiet();
        daemon.stop();
        let mut turns = (self.turns)();
        turns.sort();
        if let Some(pair) = turns.windows(2).find(|it| it[0] == it[1]) {
            panic!("two turns for {}", self.lab.wake(&pair[0]).show().stdout);
        }
        for record in &records {
            let has_had_turn = turns.iter().any(|id| record["id"] == *id);
            assert_eq!(
                has_had_turn,
                record["status"] == "submitted" && record["predicate"]["type"] != "schedule",
                "{record}"
            );
            if let Some(route) = record["delivery"]["route"].as_str().filter(|_| has_had_turn) {
                *self.routes.entry(route.to_owned()).or_default() += 1;
            }
        }
        self.promises.clear();
        self.lab.sh("codex-wake archive --all-terminal; rm -f event-*");
    }

    pub fn report(&self, peers: &str) {
        println!(
            "With {peers}: {} kills and {} turns; none lost, none twice.",
            self.kills(),
            (self.turns)().len()
        );
        println!("   killed: {:?}\n   routes: {:?}", self.victims, self.routes);
    }
}
