//! `any` and `all`, and the conditions that they and the MCP tool take as text.

use clap::Parser;
use spool::limits::PARTS;
use spool::text::quoted;
use spool::{Predicate, Time, json};

use super::{
    after, at, file, github_ci, http_json, idle, limit_reset, log, pid, run, schedule, systemd_unit,
};
use crate::arming::{Condition, Words};
use crate::context::Context;
use crate::error::{Result, reason_of, refuse};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// An arming command without its prompt, such as 'file build/done'; can be repeated
    #[arg(long, required = true, value_name = "CONDITION")]
    pub when: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Any,
    All,
}

/// Whether a condition may make us run a program.
#[derive(Clone, Copy, PartialEq)]
pub enum Jobs {
    Run,
    Refuse,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, disable_help_subcommand = true)]
enum Part {
    After(Positionals),
    At(Positionals),
    File(Positionals),
    Changed(Positionals),
    Pid(Positionals),
    ProcessExit(Positionals),
    #[command(subcommand)]
    Filesystem(file::Command<Positionals>),
    #[command(subcommand)]
    SystemdUnit(Becomes),
    #[command(subcommand)]
    HttpJson(Completed<http_json::Completed>),
    #[command(subcommand)]
    GithubCi(Completed<github_ci::completed::Completed>),
    Idle(Positionals),
    Log(With<log::Args>),
    Every(With<schedule::End>),
    Cron(With<schedule::CronArgs>),
    LimitReset,
    Run(run::JobArgs),
}

#[derive(clap::Subcommand)]
enum Becomes {
    Becomes(systemd_unit::Becomes),
}

#[derive(clap::Subcommand)]
enum Completed<Flags: clap::Args> {
    Completed(Flags),
}

#[derive(Clone, clap::Args)]
struct Positionals {
    #[arg(required = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

#[derive(clap::Args)]
struct With<Flags: clap::Args> {
    #[command(flatten)]
    flags: Flags,
    #[arg(required = true)]
    words: Vec<String>,
}

impl Args {
    pub fn condition(
        &self,
        mode: Mode,
        jobs: Jobs,
        context: &Context,
        words: &Words,
        now: Time,
    ) -> Result<Condition> {
        if self.when.len() > PARTS {
            refuse!("a wake has {PARTS} conditions at most; arm several");
        }
        let (mut of, mut intents) = (Vec::new(), Vec::new());
        let mut whole = Condition::new(Predicate::due(now), String::new(), 0);
        for text in &self.when {
            let part = read(text, jobs, context, words, now)?;
            of.push(match part.predicate {
                // The wake fires once, so it is the first tick that counts.
                Predicate::Schedule(schedule) => Predicate::due(schedule.next(None).unwrap_or(now)),
                other => other,
            });
            intents.push(part.intent);
            whole.jobs.extend(part.jobs);
            whole.warnings.extend(part.warnings);
        }
        whole.intent = json::line(&(mode == Mode::All, intents));
        whole.predicate =
            if mode == Mode::All { Predicate::All { of } } else { Predicate::Any { of } };
        Ok(whole)
    }
}

/// Alone, a schedule repeats.
pub fn one_or_more(
    when: &[String],
    mode: Mode,
    jobs: Jobs,
    context: &Context,
    outer: &Words,
    now: Time,
) -> Result<Condition> {
    match when {
        [] => refuse!("`when` is empty; give a condition such as \"after 45m\""),
        [only] => read(only, jobs, context, outer, now),
        _ => Args { when: when.to_vec() }.condition(mode, jobs, context, outer, now),
    }
}

/// `outer` says whom the wake is for.
fn read(text: &str, jobs: Jobs, context: &Context, outer: &Words, now: Time) -> Result<Condition> {
    let unusable =
        |why: &dyn std::fmt::Display| format!("{} is not a condition: {why}", quoted(text));
    let typed = shlex::split(text).ok_or_else(|| unusable(&"a quote is not closed"))?;
    let part = Part::try_parse_from(&typed).map_err(|error| {
        let why = Vec::from_iter(reason_of(&error).split_whitespace()).join(" ");
        unusable(&format_args!(
            "{why}; write it like 'after 45m', 'file PATH' or 'log PATH --match REGEX'"
        ))
    })?;
    let command = typed.first().map_or("", String::as_str);
    let of = |words| Words::whole(command, words, outer.target.clone());
    match &part {
        Part::After(it) => after::condition(context, &of(&it.words), now),
        Part::At(it) => at::condition(context, &of(&it.words), now),
        Part::File(it) => file::exists(context, &of(&it.words), now),
        Part::Changed(it) => file::changed(context, &of(&it.words), now),
        Part::Pid(it) => pid::condition(context, &of(&it.words), now),
        Part::ProcessExit(it) => pid::exact(context, &of(&it.words), now),
        Part::Filesystem(command) => {
            let (event, it) = command.clone().split();
            file::event(
                context,
                &Words { words: &it.words, condition_length: Some(it.words.len()), ..of(&[]) },
                event,
            )
        }
        Part::SystemdUnit(Becomes::Becomes(it)) => it.condition(context),
        Part::HttpJson(Completed::Completed(it)) => it.condition(context),
        Part::GithubCi(Completed::Completed(it)) => it.condition(context),
        Part::Idle(it) => idle::condition(context, &of(&it.words), now),
        Part::Log(it) => it.flags.condition(context, &of(&it.words)),
        Part::Every(it) => it.flags.every(&of(&it.words), now),
        Part::Cron(it) => it.flags.condition(&of(&it.words), now),
        Part::LimitReset => limit_reset::condition(context, &of(&[]), now),
        Part::Run(_)
            if jobs == Jobs::Refuse
                && outer.target.as_ref().is_ok_and(|it| it.session().is_some()) =>
        {
            refuse!(
                "a job must run with your own permissions; start it in your shell, and wait for 'pid PID'"
            )
        }
        Part::Run(_) if jobs == Jobs::Refuse => {
            refuse!(
                "a job must run with your own permissions; run `codex-wake {text}` in your shell"
            )
        }
        Part::Run(it) => it.condition(context, &of(&[])),
    }
}
