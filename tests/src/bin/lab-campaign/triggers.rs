//! Arming a wake of a random kind, and making its condition true.

use std::fs;
use std::process::Command;

use codex_wake_tests::{Answer, CiRun, Github, Lab, ThreadId, Web};
use fastrand::Rng;
use serde_json::{Value, json};

const UNIT: &str = "systemd-unit becomes --state active";

pub enum Addressee {
    Thread {
        id: ThreadId,
        capability: String,
    },
    /// Of the gateway that this flag names.
    Session(String),
}

impl Addressee {
    fn thread(&self) -> Option<(&ThreadId, &str)> {
        match self {
            Self::Thread { id, capability } => Some((id, capability)),
            Self::Session(_) => None,
        }
    }
}

/// What a command has said before it ended, or was killed.
pub enum Promise {
    Wake(String),
    Notice { message_id: String, sender: ThreadId, capability: String },
}

pub struct Triggers<'lab> {
    lab: &'lab Lab,
    github: Github,
    _job: Web,
}

fn first_word(command: &mut Command) -> Option<String> {
    let output = command.output().expect("a program");
    let said = String::from_utf8_lossy(&output.stdout);
    // `run` exits as its job did, which can be killed before it has a name of its own.
    assert!(matches!(output.status.code(), None | Some(0 | 137)), "{command:?}: {output:?}");
    said.split_whitespace().next().map(str::to_owned)
}

impl<'lab> Triggers<'lab> {
    pub fn new(lab: &'lab Lab) -> Self {
        let (github, job) =
            (Github::start(lab), Web::start(Answer::json(200, &json!({"status": "done"}))));
        github.configure(lab, "");
        lab.sh(&format!(
            "codex-wake limits --wakes-per-hour 100000; codex-wake a2a configure
             codex-wake http-json source configure --source job --url {} --state-pointer /status --terminal-value done",
            job.url("/")
        ));
        lab.a2a(&[
            "limits",
            "--sends-per-minute",
            "9999",
            "--notices-per-hour",
            "9999",
            "--notices-per-day",
            "9999",
        ]);
        lab.a2a(&["resume"]);
        if lab.has_systemd {
            lab.sh("mkdir -p ~/.config/systemd/user; printf '[Unit]\\nStartLimitIntervalSec=0' > ~/.config/systemd/user/built.target
                codex-wake systemd-unit source configure --source built --unit built.target");
        }
        Self { lab, github, _job: job }
    }

    /// In the place of those before them, since an authority file has room for only a hundred.
    pub fn enroll(&self, threads: &[ThreadId]) -> Vec<Addressee> {
        let status = self.lab.a2a(&["status"]);
        for actor in status["bus"]["actors"].as_array().expect("actors") {
            self.lab.a2a(&["revoke", actor["actor_id"].as_str().expect("an id")]);
        }
        let enroll = |id: &ThreadId| Addressee::Thread {
            id: id.clone(),
            capability: self.lab.enroll(id.as_str()),
        };
        threads.iter().map(enroll).collect()
    }

    pub fn fire_one(&self, rng: &mut Rng, addressees: &[Addressee]) -> Option<Promise> {
        let (index, name) = (rng.usize(..addressees.len()), format!("event-{}", rng.u64(..)));
        let mut sleeper = Command::new("sleep").arg("1h").spawn().expect("sleep");
        let commit = format!("{:040}", rng.u64(..));
        let conditions = [
            "after 3ms".to_owned(),
            format!("file {name}"),
            format!("changed {name}"),
            format!("filesystem created {name}"),
            format!("log {name} --match done"),
            format!("pid {}", sleeper.id()),
            format!("process-exit {}", sleeper.id()),
            "http-json completed".to_owned(),
            format!("github-ci completed --commit {commit}"),
            UNIT.to_owned(),
        ];
        let condition =
            &conditions[rng.usize(..conditions.len() - usize::from(!self.lab.has_systemd))];
        if condition.ends_with(&commit) {
            self.github.add(CiRun::over(1, &commit, "success"));
        }
        let arm = |words: &str, thread: Option<&ThreadId>| {
            let mut command = self.lab.codex_wake(&[]);
            command
                .args(shlex::split(words).expect("a command"))
                .envs(thread.map(|it| ("CODEX_THREAD_ID", it)));
            first_word(&mut command)
        };
        let promise = match (&addressees[index], rng.u8(..16)) {
            (Addressee::Session(gateway), _) => {
                let words = format!(
                    "openclaw when '{condition}' --session-key agent:main:main {gateway} --max-attempts 100 -- go"
                );
                arm(&words, None).map(Promise::Wake)
            }
            (Addressee::Thread { .. }, kind @ 0..3) => {
                self.mail(addressees, index, &name, kind == 0)
            }
            (Addressee::Thread { id, .. }, 3) => {
                arm("every 1s --count 1 --max-attempts 100 -- go", Some(id))
                    .map(|it| Promise::Wake(it + "-1"))
            }
            (Addressee::Thread { id, .. }, kind) => {
                let words = match kind {
                    4 => "run --max-attempts 100 -- true".to_owned(),
                    5 => "file never --ttl 5ms --max-attempts 100 -- go".to_owned(),
                    6 => format!(
                        "all --when '{condition}' --when 'after 5ms' --max-attempts 100 -- go"
                    ),
                    7 => format!(
                        "any --when '{condition}' --when 'after 1h' --max-attempts 100 -- go"
                    ),
                    8 => {
                        let other =
                            addressees.iter().filter_map(Addressee::thread).find(|it| it.0 != id);
                        format!("idle {} --max-attempts 100 -- go", other.expect("two threads").0)
                    }
                    _ => format!("{condition} --max-attempts 100 -- go"),
                };
                arm(&words, Some(id)).map(Promise::Wake)
            }
        };
        fs::write(self.lab.repo().join(name), "done\n").expect("a file");
        if condition == UNIT {
            self.lab.sh("systemctl --user restart built.target");
        }
        sleeper.kill().and_then(|()| sleeper.wait()).expect("its end");
        promise
    }

    /// To the first thread, or the second. With `is_answered`, it is the sender that must be woken.
    fn mail(
        &self,
        addressees: &[Addressee],
        from: usize,
        key: &str,
        is_answered: bool,
    ) -> Option<Promise> {
        let thread = |index: usize| addressees[index].thread().expect("threads to come first");
        let write = |who, args: &[&str]| {
            let (id, capability) = thread(who);
            let mut command = self.lab.codex_wake(&["messages", "--capability", capability]);
            command
                .args(args)
                .args(["--body-file", "/etc/passwd", "--idempotency-key", key])
                .env("CODEX_THREAD_ID", id);
            serde_json::from_slice(&command.output().expect("a program").stdout)
                .unwrap_or(Value::Null)
        };
        let to = usize::from(from == 0);
        let quietly: &[&str] =
            if is_answered { &["--delivery", "inbox", "--wake-on-reply"] } else { &[] };
        let sent = write(from, &[&["send", "--to", thread(to).0.as_str()], quietly].concat());
        let message_id = sent["message"]["message_id"].as_str()?.to_owned();
        if !is_answered {
            let (sender, capability) = thread(from);
            return Some(Promise::Notice {
                message_id,
                sender: sender.clone(),
                capability: capability.to_owned(),
            });
        }
        while write(to, &["reply", &message_id])["success"] != true {}
        Some(Promise::Wake(sent["wake"]["wake_id"].as_str()?.to_owned()))
    }
}
