//! Keeps `docs/sandbox.md` as the tables say. To rewrite it, run this with `UPDATE_DOCS=1`.
#![cfg(target_arch = "x86_64")]

use std::fmt::Write;
use std::{env, fs};

use codex_wake_policy::profiles::EVERY_ROLE;
use codex_wake_policy::{Args, Call, Place, Ports, Role};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/sandbox.md");

const PREFACE: &str = "\
# Sandbox

This page is generated from `policy/src/profiles.rs`, for x86-64; aarch64 lacks a few of the older calls.
The [threat model](threat-model.md) says what follows from it.

Before it reads any input, a process gives up every capability, sets `no_new_privs`, enters a Landlock
domain and installs a seccomp allowlist. A call that is not listed fails with `ENOSYS`, and a path that
is not listed with `EACCES`. A sandbox is inherited, so a role that starts others also has all of theirs.
Arguments are counted from 0.

| Command | Result |
|---|---|
| `codex-wake sandbox status [--json]` | Each live process with its role, its filters, its capabilities and the Landlock ABI in force. |
| `codex-wake sandbox verify [--json]` | Starts each role under its real profile, tries forbidden operations on scratch targets in `/var/tmp`, and prints the matrix. Exit 1 if one succeeds. It needs no daemon. |

In that matrix, `allowed` marks what a role is meant to have, and `untested` what fails on the machine
even unconfined. Its keeper is that of one root.
";

fn words(place: Place) -> String {
    match place {
        Place::Fixed(path) => return format!("`{path}`"),
        Place::Programs => "our own programs",
        Place::Libraries => "the folders of our loader and libraries",
        Place::Trees => "the served repositories",
        Place::Parents => {
            "the folders around the repository and our state; for the supervisor, `/`"
        }
        Place::GrantedFolders => "the folders of granted files",
        Place::Monitors => "`~/.local/state/codex-wake/monitors`",
        Place::Grants => "`~/.config/codex-wake/grants.d`",
        Place::Sources => "`~/.config/codex-wake/sources.d`",
        Place::Secrets => "the files that hold its source's secrets",
        Place::Gh => "`gh`",
        Place::GhFolder => "the folder of `gh`",
        Place::GhConfig => "`~/.config/gh`",
        Place::Store => "a bus's database, log, lock and bell",
        Place::Authorities => "the receipt authority files that are granted for a bus",
        Place::Bus => "the user's session bus",
        Place::Registry => "`~/.config/codex-wake/roots.d`",
        Place::Notes => "`/tmp/codex-wake-<uid>`",
        Place::Rollouts => "`$CODEX_HOME/sessions`",
        Place::WriterLocks => "`$CODEX_HOME/thread-writer-locks`",
        Place::Tmux => "tmux",
        Place::TmuxFolder => "the folder of tmux",
        Place::TmuxLibraries => "the `lib` folder beside that of tmux",
    }
    .to_owned()
}

fn condition(call: &Call) -> String {
    let names = call.args_as_written.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names = names.filter(|it| !it.is_empty()).map(|it| format!("`{it}`"));
    let after = |count| Vec::from_iter(names.clone().skip(count)).join(", ");
    match call.args {
        Args::Any => String::new(),
        Args::OneOf(index, _) => format!("argument {index} is {}", after(2)),
        Args::Without(index, _) => format!("argument {index} lacks {}", after(2)),
        Args::Internet(_) => format!("`AF_INET` or `AF_INET6`, {}, TCP or UDP", after(1)),
        Args::Unix(_) => format!("`AF_UNIX`, {}", after(1)),
    }
}

/// Neighbours with one reason share a row.
fn call_table(calls: &[&Call]) -> String {
    let mut table = String::from("\n| Call | Only if | Why |\n|---|---|---|\n");
    for alike in calls.chunk_by(|a, b| (a.why, a.args_as_written) == (b.why, b.args_as_written)) {
        let names = Vec::from_iter(alike.iter().map(|it| format!("`{}`", it.name))).join(", ");
        writeln!(table, "| {names} | {} | {} |", condition(alike[0]), alike[0].why).unwrap();
    }
    table
}

fn page() -> String {
    let mut page = format!("{PREFACE}\n## Every role\n{}", call_table(&Vec::from_iter(EVERY_ROLE)));
    for role in Role::ALL {
        let profile = role.profile();
        write!(page, "\n## {role}\n").unwrap();
        let started = Vec::from_iter(role.profiles().skip(1).map(|it| it.name));
        if !started.is_empty() {
            write!(page, "\nIt starts {}.\n", started.join(", ")).unwrap();
        }
        page += match profile.ports {
            Ports::None => "",
            Ports::OfItsServer => {
                "\nIt can connect to its source's port and to port 53 (TCP from Linux 6.7, UDP from 7.2).\n"
            }
            Ports::Any => {
                "\nIt is not held to any ports, as those of its children are not known.\n"
            }
        };
        page += match profile.paths {
            [] => "\nIt can open no file.\n",
            _ => "\n| Access | Path | Why |\n|---|---|---|\n",
        };
        for rule in profile.paths {
            writeln!(page, "| {:?} | {} | {} |", rule.access, words(rule.place), rule.why).unwrap();
        }
        let is_common =
            |call: &Call| EVERY_ROLE.iter().any(|it| (it.name, it.why) == (call.name, call.why));
        let own = profile.calls.iter().copied().flatten().filter(|it| !is_common(it));
        page += &call_table(&Vec::from_iter(own));
    }
    page
}

#[test]
fn the_manual_lists_every_call_and_path() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let is_current = fs::read_to_string(PAGE).is_ok_and(|text| text == page());
    assert!(is_current, "docs/sandbox.md is out of date; run this test with UPDATE_DOCS=1");
}
