//! Real Codex arms a wake from its sandbox, ends its turn and is resumed. Run it with `tests/demo`.

use std::process::ExitCode;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use codex_wake_tests::{Daemon, Lab, Reply, Run};
use procfs::process::Process;

fn main() -> ExitCode {
    Lab::main(|lab| {
        let version = lab.command("codex").arg("--version").run().success();
        heading("The lab");
        println!("{} with its default sandbox,", version.trim());
        println!("a scripted model, a scratch HOME, and no network but loopback.");
        lab.codex().install_hook();
        let daemon = lab.daemon();
        let tui = lab.tui();
        let answer = "I am back, and will check the log.";
        lab.model().on_wake(|_| Reply::Say(answer.into()));

        let command = r#"codex-wake after 2s -- "check the log""#;
        heading("The agent arms a wake from its sandbox and ends its turn");
        println!("$ {command}");
        let (thread, armed) = tui.run(command);
        let turn_ended = SystemTime::now();
        let armed = armed.success();
        println!("{}", armed.trim());
        let wake = lab.wake(&armed);

        let turn = wake.wait_for_turn();
        heading("The model is called again, in the same thread");
        println!("{}", turn.prompt.trim());
        heading("The hook adds");
        println!("{}", turn.context.concat().trim());

        tui.wait_for_text(answer);
        heading("Codex's screen");
        for line in tui.screen().lines().filter(|line| !line.is_empty()) {
            println!("│ {line}");
        }
        wake.assert_resumes_once(&thread);

        heading("The daemon's processes");
        print_tree(&daemon);
        println!(
            "cw-starter is unconfined so that a Codex it starts does not inherit our sandbox."
        );

        heading("Milliseconds from the due time");
        let record = wake.record();
        let time = |ms: Option<u64>| UNIX_EPOCH + Duration::from_millis(ms.expect("a time"));
        let due = record.predicate.due();
        let mut timeline =
            vec![(turn_ended, "(the first turn has ended)"), (turn.at, "(the model has the wake)")];
        timeline.extend(record.events.iter().map(|e| (time(e.at_ms), &*e.kind)));
        timeline.sort_by_key(|(at, _)| *at);
        for (at, what) in timeline {
            match at.duration_since(due) {
                Ok(late) => println!("{:>6}  {what}", format!("+{}", late.as_millis())),
                Err(early) => {
                    println!("{:>6}  {what}", format!("-{}", early.duration().as_millis()))
                }
            }
        }
        println!("\nThe agent was resumed once.");
    })
}

fn heading(text: &str) {
    println!("\n== {text}");
}

fn print_tree(daemon: &Daemon) {
    let row = |cells: [&str; 4]| {
        let [name, filters, no_new_privs, capabilities] = cells;
        println!("{name:<20}{filters:<10}{no_new_privs:<14}{capabilities}");
    };
    row(["", "seccomp", "no_new_privs", "capabilities"]);
    let tree = daemon.processes();
    let mut unprinted = vec![(&tree[0], 0)];
    while let Some((stat, depth)) = unprinted.pop() {
        let status = Process::new(stat.pid).and_then(|process| process.status());
        let status = status.expect("a process of the daemon");
        let yes_no = |holds| if holds { "yes" } else { "no" };
        row([
            &format!("{}{}", "  ".repeat(depth), stat.comm),
            yes_no(status.seccomp == Some(2)),
            yes_no(status.nonewprivs == Some(1)),
            &status.capeff.count_ones().to_string(),
        ]);
        let children = tree.iter().filter(|child| child.ppid == stat.pid);
        unprinted.extend(children.rev().map(|child| (child, depth + 1)));
    }
}
