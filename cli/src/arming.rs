//! All that the arming commands share: their words, their flags, and the way into the spool.

use std::path::{Path, PathBuf};

use policy::grants::Grants;
use serde::Serialize;
use spool::json::Kept;
use spool::request::Action;
use spool::text::{quoted, shown};
use spool::{Arming, Idempotency, Predicate, Record, Spool, Status, Time, WakeId, digest, json};

use crate::addressee::{self, Addressee};
use crate::context::Context;
use crate::duration;
use crate::error::{Result, refuse};
use crate::inbox::{Answer, Inbox};
use crate::listing::{self, Found};
use crate::output::Output;

/// An id has 16 random bits a second, so a busy root sees the odd collision.
const ID_TRIES: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub wake: WakeArgs,
    #[command(flatten)]
    pub addressee: addressee::Args,
}

#[derive(clap::Args)]
pub struct WakeArgs {
    /// Refuse unless a daemon is running that will deliver the wake
    #[arg(long)]
    require_monitor: bool,
    /// Arm only once for this key; a repeat prints the same wake
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// What to wait for
    #[arg(value_name = "CONDITION")]
    words: Vec<String>,
    /// The note that the agent gets when it is woken
    #[arg(last = true)]
    prompt: Vec<String>,
}

/// The positional words of an arming command.
pub struct Words<'a> {
    /// The rest of the command line, such as `after --json`.
    command: &'a str,
    /// At least one.
    pub words: &'a [String],
    /// How many of them came before `--`, if that is known to divide condition and prompt.
    pub condition_length: Option<usize>,
}

/// What a command made of its words.
pub struct Condition {
    pub predicate: Predicate,
    /// The same for a repeat of the command, which the predicate need not be.
    pub intent: String,
    pub words_used: usize,
}

impl Words<'_> {
    /// For a condition of one word.
    pub fn single(&self, what: &str) -> Result<&str> {
        if let Some(length @ 2..) = self.condition_length {
            let joined = quoted(&self.words[..length].join(" "));
            refuse!(
                "there are {length} words before `--`, but {what} is one; if it has blanks, quote it: {joined}"
            );
        }
        Ok(&self.words[0])
    }

    /// The first `count` words as one text.
    pub fn first(&self, count: usize) -> Option<String> {
        Some(self.words.get(..count)?.join(" "))
    }

    /// The whole command as it should have been, given the condition that took `length` words.
    pub fn corrected(&self, condition: &str, length: usize) -> String {
        let prompt = match self.words.get(length..).unwrap_or_default().join(" ") {
            prompt if prompt.is_empty() || prompt.len() > 80 => "PROMPT".to_owned(),
            prompt => quoted(&prompt),
        };
        format!("`codex-wake {} {} -- {prompt}`", self.command, quoted(condition))
    }
}

pub type Reader = fn(&Context, &Words, Time) -> Result<Condition>;

pub fn run(context: &Context, command: &str, args: Args, read_condition: Reader) -> Result<Output> {
    let Args { wake: args, addressee } = args;
    let flags = [
        context.root_flag.then(|| context.root.flag()),
        args.require_monitor.then(|| "--require-monitor".to_owned()),
        args.idempotency_key.as_ref().map(|key| format!("--idempotency-key {}", quoted(key))),
        args.json.then(|| "--json".to_owned()),
    ];
    let parts = [command.to_owned()]
        .into_iter()
        .chain(flags.into_iter().flatten())
        .chain(addressee.flags());
    let command = &Vec::from_iter(parts).join(" ");
    let now = Time::now();
    let words = [&args.words[..], &args.prompt[..]].concat();
    if words.is_empty() {
        refuse!("the condition and the prompt are missing; see `codex-wake --help`");
    }
    let condition_length =
        Some(args.words.len()).filter(|length| *length > 0 && !args.prompt.is_empty());
    let condition =
        read_condition(context, &Words { command, words: &words, condition_length }, now)?;
    let prompt = words[condition.words_used..].join(" ").trim().to_owned();
    let Addressee { target, cwd: thread_cwd } = addressee.resolve(context)?;
    if context.cwd.to_str().is_none() {
        refuse!(
            "{} is not UTF-8, so a record cannot name it; `cd` to another folder",
            shown(&context.cwd)
        );
    }
    let intent = digest(json::line(&(&condition.intent, &prompt, &context.cwd, &target.thread_id)));
    let mut arming = Arming {
        id: args
            .idempotency_key
            .as_deref()
            .map_or_else(|| WakeId::random(now), |key| Ok(WakeId::for_key(key)))?,
        created_at: now,
        created_at_ms: Some(now.millis()),
        cwd: context.cwd.clone(),
        target,
        predicate: condition.predicate,
        prompt,
        idempotency: args.idempotency_key.map(|key| Idempotency {
            key,
            intent,
            other: Default::default(),
        }),
    };
    arming.check()?;
    context.activate(&context.root);
    let unmonitored = context.why_unmonitored();
    if let (true, Some(why)) = (args.require_monitor, &unmonitored) {
        refuse!("{why}");
    }

    for _ in 0..ID_TRIES {
        addressee::grant_for_person(
            context,
            &Record::new(arming.clone(), None),
            thread_cwd.as_deref(),
        )?;
        let (found, is_new) = match (place(context, &arming)?, &arming.idempotency) {
            (Placed::New(found), _) => (found, true),
            (Placed::Existing(found), Some(asked)) => {
                check_repeat(asked, &found.record)?;
                (found, false)
            }
            (Placed::Existing(_), None) => {
                arming.id = WakeId::random(Time::now())?;
                continue;
            }
        };
        return Ok(report(context, &found, is_new, unmonitored, args.json, now));
    }
    refuse!("no free wake id was found; try again")
}

enum Placed {
    New(Found),
    /// Nothing was written: this wake has the id.
    Existing(Found),
}

fn place(context: &Context, arming: &Arming) -> Result<Placed> {
    let existing = || listing::try_find(context, &arming.id);
    // A repeat may still be waiting in a drop folder.
    if arming.idempotency.is_some()
        && let Some(found) = existing()?
    {
        return Ok(Placed::Existing(found));
    }
    let record = Record::new(arming.clone(), None);
    match Spool::create(&context.root).and_then(|spool| spool.add(&record)) {
        Ok(None) => return Ok(Placed::New(Found { record, waits_in: None })),
        Ok(Some(record)) => return Ok(Placed::Existing(Found { record, waits_in: None })),
        Err(error) if error.is_denied() => {}
        Err(error) => return Err(error.into()),
    }
    if let Some(found) = existing()? {
        return Ok(Placed::Existing(found));
    }
    Ok(match Inbox::drop_folder(context)?.ask(context, Action::Arm(arming.clone().into()))? {
        Answer::Waiting(path) => Placed::New(Found { record, waits_in: Some(path) }),
        // A sandbox that began before `.codex` existed cannot see the spool.
        Answer::Taken => Placed::New(existing()?.unwrap_or(Found { record, waits_in: None })),
        Answer::Occupied => Placed::Existing(listing::find(context, &arming.id)?),
    })
}

fn check_repeat(asked: &Idempotency, existing: &Record) -> Result<()> {
    let (id, status) = (&existing.id, existing.status);
    if !existing.idempotency.as_ref().is_some_and(|it| it.asks_the_same(asked)) {
        refuse!(
            "that idempotency key belongs to {id}, which asks for something else; use another key, or see `codex-wake show {id}`"
        );
    }
    if !status.is_active() {
        refuse!("that idempotency key belongs to {id}, which is {status}; use another key");
    }
    Ok(())
}

#[derive(Serialize)]
struct Report<'a> {
    id: &'a WakeId,
    path: &'a Path,
    wake_root: &'a Path,
    status: Status,
    predicate: &'a Kept<Predicate>,
    /// False for a repeat with the same idempotency key.
    created: bool,
    monitor_ready: bool,
    /// The request is in a drop folder, and no daemon has taken it yet.
    request_waiting: bool,
    warnings: &'a [String],
}

fn report(
    context: &Context,
    found: &Found,
    is_new: bool,
    unmonitored: Option<String>,
    as_json: bool,
    now: Time,
) -> Output {
    let Found { record, waits_in } = found;
    let status = if is_new { Status::Pending } else { record.status };
    let path: PathBuf =
        waits_in.clone().unwrap_or_else(|| context.root.record_path(status, &record.id));
    let mut warnings = Vec::new();
    if waits_in.is_some() {
        warnings.push("the request waits in its drop folder until a daemon takes it".to_owned());
    } else {
        warnings.extend(record.obstacle().or_else(|| foreseen_hold(context, record)));
    }
    warnings.extend(unmonitored.iter().map(|why| format!("do not rely on this wake yet: {why}")));

    let output = if as_json {
        Output::json(&Report {
            id: &record.id,
            path: &path,
            wake_root: context.root.path(),
            status: record.status,
            predicate: &record.predicate,
            created: is_new,
            monitor_ready: unmonitored.is_none(),
            request_waiting: waits_in.is_some(),
            warnings: &warnings,
        })
    } else {
        Output::default().line(format_args!("{} {}", record.id, path.display()))
    };
    let when = record.predicate.get().ok().map(|predicate| match predicate.due_at() {
        Some(due) if due > now => {
            format!("wakes at {due}, in {}", duration::spell(duration::rounded(due.since(now))))
        }
        Some(due) => format!("{due} has passed, so it wakes at once"),
        None => format!("wakes when {predicate}"),
    });
    output.noting(when).noting(warnings.into_iter().map(|it| format!("warning: {it}")))
}

/// The daemon will hold such a wake, and the author should hear of that now.
fn foreseen_hold(context: &Context, record: &Record) -> Option<String> {
    let served =
        Some(context.served_codex_home()).filter(|home| *home != context.places.codex_home);
    let names_program = record.target.get().is_ok_and(|it| it.codex_cmd.is_some());
    let home = served.or(names_program.then(|| context.places.codex_home.clone()))?;
    let mut judged = record.clone();
    judged.holds = context.authority(&Grants::load(&context.places), &home).holds(record, None);
    judged.obstacle()
}
