//! All that the arming commands share: their flags, and the way from words to a wake.

mod first_look;
mod placing;
mod report;
mod words;

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use spool::text::{quoted, shown};
use spool::{
    Arming, Deadline, Idempotency, OnExpiry, Origin, Predicate, Time, WakeId, digest, json,
};

pub use self::placing::KeyTaken;
pub use self::report::Armed;
pub use self::words::Words;
use crate::addressee::{self, Addressee};
use crate::context::Context;
use crate::duration;
use crate::error::{Result, refuse};
use crate::job::{self, Job};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub wake: WakeArgs,
    #[command(flatten)]
    pub addressee: addressee::Args,
}

/// An arming command with flags of its own.
#[derive(clap::Args)]
pub struct Flagged<Own: clap::Args> {
    #[command(flatten)]
    pub own: Own,
    #[command(flatten)]
    pub args: Args,
}

#[derive(clap::Args)]
pub struct WakeArgs {
    #[command(flatten)]
    pub flags: Flags,
    /// What to wait for
    #[arg(value_name = "CONDITION")]
    pub words: Vec<String>,
    /// The note that the agent gets when it is woken
    #[arg(last = true)]
    pub prompt: Vec<String>,
}

#[derive(Default, clap::Args)]
pub struct Flags {
    /// Refuse unless a daemon is running that will deliver the wake
    #[arg(long)]
    pub require_monitor: bool,
    /// Arm only once for this key; a repeat prints the same wake
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
    /// Wake at this deadline if the condition has not been met by then
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub ttl: Option<Duration>,
    /// What the deadline does; `drop` only marks the wake expired [default: wake]
    #[arg(long, requires = "ttl", value_parser = PossibleValuesParser::new(["wake", "drop"])
        .map(|it| if it == "drop" { OnExpiry::Drop } else { OnExpiry::Wake }))]
    pub on_expiry: Option<OnExpiry>,
    /// Pause the thread's goal while the wake waits, so that Codex does not restart the model
    #[arg(long)]
    pub pause_goal: bool,
    /// How often its delivery may be tried [default: 3]
    #[arg(long, value_name = "COUNT")]
    pub max_attempts: Option<u32>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

/// What a command made of its words.
pub struct Condition {
    pub predicate: Predicate,
    /// The same for a repeat of the command, which the predicate need not be.
    pub intent: String,
    pub words_used: usize,
    /// To be run once the wake is armed.
    pub jobs: Vec<Job>,
    pub warnings: Vec<String>,
    /// For a command that needs no prompt.
    pub usual_prompt: String,
    /// For one that has no `--ttl`. It is part of `intent`.
    pub deadline: Option<Deadline>,
}

impl Condition {
    pub fn new(predicate: Predicate, intent: String, words_used: usize) -> Self {
        let (jobs, warnings) = (Vec::new(), Vec::new());
        Self {
            predicate,
            intent,
            words_used,
            jobs,
            warnings,
            usual_prompt: String::new(),
            deadline: None,
        }
    }
}

/// All that makes a wake, however it was asked for.
pub struct Order {
    pub condition: Condition,
    pub prompt: String,
    pub addressee: Addressee,
    pub flags: Flags,
    pub author: Author,
}

pub enum Author {
    /// A shell: a person's, whose arming records the grants that it needs, or an agent's.
    Shell,
    /// The MCP server. A caller in a sandbox gets only a sandbox's authority.
    Tool(Option<Origin>),
}

pub type Reader = fn(&Context, &Words, Time) -> Result<Condition>;

pub fn run(
    context: &Context,
    command: &str,
    args: Args,
    read_condition: impl FnOnce(&Context, &Words, Time) -> Result<Condition>,
) -> Result<Output> {
    if args.wake.words.is_empty() && args.wake.prompt.is_empty() {
        refuse!("the condition and the prompt are missing; see `codex-wake --help`");
    }
    run_with_any_words(context, command, args, read_condition)
}

/// For a condition that is given by flags, so that all the words are the prompt's.
pub fn run_with_any_words(
    context: &Context,
    command: &str,
    args: Args,
    read_condition: impl FnOnce(&Context, &Words, Time) -> Result<Condition>,
) -> Result<Output> {
    let Args { wake: WakeArgs { flags, words, prompt }, addressee } = args;
    let root_flag = context.root_flag.then(|| context.root.flag());
    let parts = [command.to_owned()].into_iter().chain(root_flag).chain(flags.as_typed());
    let command = &Vec::from_iter(parts.chain(addressee.flags())).join(" ");
    let condition_length = Some(words.len()).filter(|length| *length > 0 && !prompt.is_empty());
    let (words, now) = (&[words, prompt].concat(), Time::now());
    let addressee = addressee.resolve(context);
    let target = addressee.as_ref().map(|it| &it.target).map_err(ToString::to_string);
    let condition =
        read_condition(context, &Words { command, words, condition_length, target }, now)?;
    let (prompt, as_json) = (words[condition.words_used..].join(" "), flags.json);
    let order = Order { condition, prompt, addressee: addressee?, flags, author: Author::Shell };
    let (armed, jobs) = arm(context, order, now)?;
    let output = armed.output(as_json);
    if jobs.is_empty() { Ok(output) } else { job::run_all(jobs, &armed, output) }
}

/// Returns the jobs that are now to be run.
pub fn arm(context: &Context, order: Order, now: Time) -> Result<(Armed, Vec<Job>)> {
    let Order { condition, prompt, addressee, flags, author } = order;
    let Condition {
        predicate,
        intent,
        jobs,
        mut warnings,
        usual_prompt,
        deadline: own_deadline,
        ..
    } = condition;
    if context.cwd.to_str().is_none() {
        refuse!(
            "{} is not UTF-8, so a record cannot name it; `cd` to another folder",
            shown(&context.cwd)
        );
    }
    let prompt =
        Some(prompt.trim()).filter(|it| !it.is_empty()).unwrap_or(&usual_prompt).to_owned();
    let terms = (
        flags.ttl,
        flags.on_expiry.unwrap_or(OnExpiry::Wake),
        flags.pause_goal,
        flags.max_attempts,
    );
    let intent = || {
        digest(json::line(&(&intent, &prompt, &context.cwd, addressee.target.recipient(), terms)))
    };
    let idempotency = flags.idempotency_key.map(|key| Idempotency {
        key,
        intent: intent(),
        other: Default::default(),
    });
    let id = idempotency
        .as_ref()
        .map_or_else(|| WakeId::random(now), |it| Ok(WakeId::for_key(&it.key)))?;
    let deadline =
        |at: Time| Deadline { at_ms: at.millis(), on_expiry: terms.1, other: Default::default() };
    let arming = Arming {
        idempotency,
        deadline: flags.ttl.and_then(|ttl| now.plus(ttl)).map(deadline).or(own_deadline),
        pause_goal: flags.pause_goal,
        max_attempts: flags.max_attempts,
        ..Arming::new(id, now, context.cwd.clone(), addressee.target, predicate, prompt)
    };
    arming.check()?;
    context.activate(&context.root);
    let unmonitored = context.why_unmonitored();
    if let (true, Some(why)) = (flags.require_monitor, &unmonitored) {
        refuse!("{why}");
    }
    let (mut found, is_new) = placing::place(context, arming, &author, addressee.cwd.as_deref())?;
    if unmonitored.is_none() {
        placing::wait_for_goal(context, &mut found);
    }
    warnings.extend(first_look::wait(context, &mut found));
    let armed = Armed::new(context, found, is_new, unmonitored, warnings, now);
    Ok((armed, if is_new { jobs } else { Vec::new() }))
}

impl Flags {
    fn as_typed(&self) -> impl Iterator<Item = String> {
        let flags = [
            self.require_monitor.then(|| "--require-monitor".to_owned()),
            self.idempotency_key.as_ref().map(|key| format!("--idempotency-key {}", quoted(key))),
            self.ttl.map(|ttl| format!("--ttl {}", duration::spell(ttl))),
            (self.on_expiry == Some(OnExpiry::Drop)).then(|| "--on-expiry drop".to_owned()),
            self.pause_goal.then(|| "--pause-goal".to_owned()),
            self.max_attempts.map(|count| format!("--max-attempts {count}")),
            self.json.then(|| "--json".to_owned()),
        ];
        flags.into_iter().flatten()
    }
}
