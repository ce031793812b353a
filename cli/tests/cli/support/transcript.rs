//! A session as its user sees it, with whatever differs from run to run replaced by a name.

use std::fmt::Write;

use jiff::Timestamp;
use regex_lite::{Captures, Regex};
use spool::Time;

use super::World;

/// The time that a test's own events and deadlines fall in. Fixed dates lie outside it.
/// A schedule ends after a week.
const RECENT: i64 = 8 * 86_400;

impl World {
    /// Runs each line in a shell of its own, where `$WAKE` is the wake that was armed last.
    /// Standard error is marked with `!`.
    pub fn transcript(&self, script: &str) -> String {
        let (mut text, mut wake) = (String::new(), String::new());
        for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let outcome = self.run(&format!("WAKE={wake}\n{line}"));
            if outcome.stdout.starts_with("wake_2") {
                wake = outcome.stdout.split_whitespace().next().unwrap().to_owned();
            }
            write!(text, "$ {line}\n{}", outcome.stdout).unwrap();
            outcome.stderr.lines().for_each(|line| writeln!(text, "! {line}").unwrap());
            if outcome.code != 0 {
                writeln!(text, "[exit {}]", outcome.code).unwrap();
            }
            text.push('\n');
        }
        self.redacted(&text)
    }

    fn redacted(&self, text: &str) -> String {
        let mut text = text.replace(self.path("").to_str().unwrap().trim_end_matches('/'), "$REPO");
        text = text.replace(self.top().to_str().unwrap(), "$TOP");
        let mut replace = |pattern, with: &mut dyn FnMut(&Captures) -> String| {
            text = Regex::new(pattern).unwrap().replace_all(&text, with).into_owned();
        };
        let is_recent = |time: &str| {
            let time = time.parse::<Timestamp>().map(Time::from);
            time.is_ok_and(|time| (0..RECENT).contains(&(time.seconds() - self.began.seconds())))
        };
        let mut wakes = Vec::new();
        replace(r"wake_(\d{8})_(\d{6})_[0-9a-f]{4}", &mut |it| {
            if !is_recent(&format!("{}T{}Z", &it[1], &it[2])) {
                return it[0].to_owned();
            }
            if !wakes.contains(&it[0].to_owned()) {
                wakes.push(it[0].to_owned());
            }
            format!("[wake {}]", wakes.iter().position(|wake| *wake == it[0]).unwrap() + 1)
        });
        replace(r"\d{4}-\d\d-\d\dT[\d:.]+Z", &mut |it| {
            if is_recent(&it[0]) { "[time]" } else { &it[0] }.to_owned()
        });
        replace(
            r"((?:digest|namespace|key).{0,20}?)[0-9a-f]{64}|((?:msg|receipt|actor|conversation)_)[0-9a-f]{32}",
            &mut |it| format!("{}[hex]", it.get(1).or(it.get(2)).unwrap().as_str()),
        );
        replace(r#"((created|expires)_at": ?|age_seconds": )\d+\.\d+"#, &mut |it| {
            format!("{}[seconds]", &it[1])
        });
        replace(r", in \d{3,}d\w*", &mut |_| ", in [years]".to_owned());
        replace(r"  \d{4}d  ", &mut |_| "  [yrs]  ".to_owned());
        replace(r#"(at_ms": |_pid=|"pid": )\d+"#, &mut |it| format!("{}[number]", &it[1]));
        replace(
            r"(monitors/|sources\.d/|generation\W+|repo-|granted |revoked |\n|\]-)([0-9a-f]{16}|[0-9a-f]{12}|[0-9a-f]{8})\b",
            &mut |it| format!("{}[hex]", &it[1]),
        );
        text
    }
}
