//! `docs/commands.md` is generated from the programs' own help.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
/// A flag that so many commands have, with the same meaning, is explained once.
const COMMON: usize = 4;

fn visible(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help")
}

/// Each command that can be run, with its full name.
fn leaves(name: String, command: &Command) -> Vec<(String, &Command)> {
    let below = visible(command).flat_map(|it| leaves(format!("{name} {}", it.get_name()), it));
    let own = (!command.is_subcommand_required_set()).then(|| (name.clone(), command));
    own.into_iter().chain(below).collect()
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command
        .get_arguments()
        .filter(|it| !it.is_hide_set() && !["help", "version"].contains(&it.get_id().as_str()))
}

fn row(arg: &Arg) -> String {
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        let values =
            Vec::from_iter(arg.get_possible_values().iter().map(|it| it.get_name().to_owned()));
        let defaults = Vec::from_iter(
            arg.get_default_values().iter().map(|it| it.to_string_lossy().into_owned()),
        );
        for (label, words) in
            [("one of", values), ("default", defaults)].into_iter().filter(|it| !it.1.is_empty())
        {
            write!(help, " [{label}: {}]", words.join(", ")).unwrap();
        }
    }
    format!("- `{arg}` {}", help.trim()).trim_end().to_owned() + "\n"
}

fn page() -> String {
    let mut programs = [codex_wake::command(), codex_wake::daemon::Args::command()];
    programs.iter_mut().for_each(Command::build);
    let all = Vec::from_iter(programs.iter().flat_map(|it| leaves(it.get_name().to_owned(), it)));
    let mut uses = BTreeMap::<_, usize>::new();
    for arg in all.iter().flat_map(|it| arguments(it.1)).filter(|it| !it.is_positional()) {
        *uses.entry(row(arg)).or_default() += 1;
    }
    uses.retain(|_, count| *count >= COMMON);
    let mut page =
        "# Commands\n\nGenerated from `--help`, by `UPDATE_DOCS=1 cargo test --test reference`. \
                    Flags that many commands share are [at the end](#shared-flags).\n"
            .to_owned();
    for (name, command) in all {
        let (shared, own): (Vec<_>, Vec<_>) =
            arguments(command).partition(|it| uses.contains_key(&row(it)));
        let shared = Vec::from_iter(
            shared.iter().filter_map(|it| it.get_long()).filter(|it| *it != "wake-root"),
        );
        write!(
            page,
            "\n## {name}\n\n{}.",
            command.get_about().unwrap().to_string().trim_end_matches('.')
        )
        .unwrap();
        if !shared.is_empty() {
            write!(page, " Shared: `--{}`.", shared.join(" --")).unwrap();
        }
        page += if own.is_empty() { "\n" } else { "\n\n" };
        page.extend(own.into_iter().map(row));
    }
    page + "\n## Shared flags\n\nEvery command takes `--wake-root`.\n\n"
        + &String::from_iter(uses.into_keys())
}

#[test]
fn the_reference_has_every_command_and_flag() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let is_current = fs::read_to_string(PAGE).is_ok_and(|text| text == page());
    assert!(is_current, "docs/commands.md is out of date; run this test with UPDATE_DOCS=1");
}
