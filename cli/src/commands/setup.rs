//! From an installed program to a served repository, in one command that can be repeated.

mod journal;
mod openclaw;
mod python;
mod undo;

use std::fs;
use std::time::Duration;

use policy::grants::Grants;
use policy::registry::{Enrolment, Registry};
use spool::Holder;
use spool::source::Cause;
use spool::text::{quoted, shown};

use self::journal::Journal;
use self::python::Python;
use super::{import, skill};
use crate::context::{Context, wait_until};
use crate::error::{Result, refuse};
use crate::hook::config::{self, Installation};
use crate::hook::trust::Trust;
use crate::listing;
use crate::operate::diagnosis::{self, HOOK_PROGRAM, NO_LINGER};
use crate::operate::supervisor::{self, Supervisor};
use crate::operate::units;
use crate::operate::{
    credentials, is_same_program, mcp_entry, on_path, sibling, systemd, write_file,
};
use crate::output::{Output, PROGRAM, say};
use crate::sources::signals::{Code, Signals};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
    /// Take it all back; wakes, grants, sources and logs are kept
    #[arg(long)]
    undo: bool,
    /// With --undo, cancel the wakes that are still active
    #[arg(long, requires = "undo")]
    cancel_wakes: bool,
    /// Stop and disable the Python tool's monitors
    #[arg(long, conflicts_with = "undo")]
    take_over: bool,
    /// A variable of this shell that headless turns need; can be repeated
    #[arg(long, value_name = "NAME", value_parser = credentials::parse_name, conflicts_with = "undo")]
    env: Vec<String>,
}

/// Does each step and says so, or with `--dry-run` only says what it would do.
struct Steps {
    is_dry: bool,
}

impl Steps {
    fn take(&self, what: &str, step: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.is_dry {
            step()?;
        }
        say(format_args!("{}{what}", if self.is_dry { "would: " } else { "done: " }));
        Ok(())
    }
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let steps = Steps { is_dry: args.dry_run };
    if args.undo {
        return undo::run(context, &steps, args.cancel_wakes);
    }
    let (places, root) = (&context.places, context.root_to_serve()?);
    let supervisor = Supervisor::usual(context)?;
    let has_systemd = systemd::is_available();
    let is_in_repository =
        context.root_flag || !context.root_is_guess || spool::is_repository(root.tree());

    // All that can be refused is, before anything is changed.
    let program = units::program(context, None, PROGRAM)?;
    let (mcp_program, skill_file) = (mcp_entry::program(&places.codex_home)?, skill::path(None)?);
    let hook_file = places.codex_home.join(config::FILE);
    let (hook_command, own_hook) = (hook_command(context)?, sibling(HOOK_PROGRAM)?);
    let hook = Installation::find(&hook_file, HOOK_PROGRAM, &places.codex_home);
    if let Some(why) = &hook.problem {
        refuse!("{} is {why}; mend it and run this again", shown(&hook_file));
    }
    if let Some(name) = args.env.iter().find(|it| std::env::var(it).is_err()) {
        refuse!("{name} is not set in this shell; export it and run this again");
    }
    let python = Python::find(context);
    if !args.take_over && python.contests(&root) {
        refuse!(
            "the Python tool is installed here ({}); replace it with `codex-wake setup --take-over`",
            python.describe()
        );
    }

    let mut journal = Journal::open(context, steps.is_dry)?;
    if args.take_over {
        python.stop(context, &steps, &mut journal)?;
    }
    if hook.trust == Trust::NotInstalled {
        steps.take(&format!("add the hook to {}", shown(&hook_file)), || {
            journal.edit(&hook_file, |text| config::with_hook(&hook_file, text, &hook_command))
        })?;
    } else if hook.is_dangling() || hook.program().is_some_and(|it| !is_same_program(it, &own_hook))
    {
        steps.take(
            &format!("point the hook in {} at {hook_command}", shown(&hook_file)),
            || {
                journal.edit(&hook_file, |text| {
                    config::with_command(&hook_file, text, HOOK_PROGRAM, &hook_command)
                })
            },
        )?;
    }
    if mcp_program.is_none_or(|it| !is_same_program(&it, program.as_ref())) {
        let file = places.codex_home.join(mcp_entry::FILE);
        steps.take(&format!("add the MCP server to {}", shown(&file)), || {
            journal.edit(&file, |text| mcp_entry::with_entry(&file, text, &program))
        })?;
    }
    if !fs::read(&skill_file).is_ok_and(|it| it == skill::TEXT.as_bytes()) {
        steps.take(&format!("install the skill as {}", shown(&skill_file)), || {
            journal.will_replace(&skill_file)?;
            write_file(&skill_file, skill::TEXT.as_bytes())
        })?;
    }
    for name in indexmap::IndexSet::<String>::from_iter(
        credentials::wanted(&places.codex_home).into_iter().chain(args.env.clone()),
    ) {
        let file = places.credentials().join(&name);
        steps.take(
            &format!("save {name} for headless turns in {}, which only you can read", shown(&file)),
            || {
                journal.will_create(&file)?;
                credentials::record(places, &name)
            },
        )?;
    }
    let registry = Registry::load(places);
    if is_in_repository && !registry.covers(&root) {
        enroll(context, &steps, &mut journal, supervisor::enrolment(&root, &registry))?;
    }
    let plugin = openclaw::set_up(context, &steps, &mut journal);
    let system_unit = supervisor::system_unit(places)?;
    if system_unit.is_none() {
        // A Python monitor has overwritten the health file of any root that both served.
        start(&supervisor, &steps, has_systemd, args.take_over && !python.is_absent())?;
    }
    let is_ready = || Holder::of(&root) == Some(Holder::Monitor);
    if is_in_repository
        && !steps.is_dry
        && !(context.activate(&root) || wait_until(PATIENCE, is_ready))
    {
        refuse!(
            "the supervisor does not serve {}; see `codex-wake supervisor status`",
            shown(root.path())
        );
    }

    let mut notes = Vec::from_iter(diagnosis::path_problems().into_iter().map(|it| it.1));
    if let Err(problem) = context.writable().find_codex(None) {
        notes.push(format!(
            "a closed thread cannot be resumed: {problem}; install Codex and run this again"
        ));
    }
    if !is_in_repository {
        notes.push("this folder is not a repository; run `codex-wake supervisor enroll` in each of yours, or add --under DIR".into());
    }
    if !args.take_over && !python.is_absent() {
        notes.push(format!(
            "the Python tool keeps its roots ({}); replace it with `codex-wake setup --take-over`",
            python.describe()
        ));
    }
    notes.extend(match system_unit {
        Some(unit) => Some(format!("the system's {unit} is the supervisor, so none is installed")),
        None if has_systemd => (!systemd::lingers()).then(|| NO_LINGER.to_owned()),
        None => Some(format!(
            "the daemon outlives a logout but not a reboot; add this line with `crontab -e`: {}",
            crontab_line(context)?
        )),
    });
    notes.extend(wanted_grants(context)?);
    notes.extend(source_notes(context));
    // No bus is made, enrolled or resumed here.
    notes.extend(diagnosis::mail::check(context).problems);
    notes.extend(openclaw::notes(context, plugin));
    let last = match Installation::find(&hook_file, HOOK_PROGRAM, &places.codex_home).trust {
        Trust::Trusted => "ready: nothing is left to do",
        _ => "one step is left: start Codex, type /hooks, and trust the codex-wake hook",
    };
    Ok(notes
        .iter()
        .fold(Output::default(), |output, it| output.line(format_args!("note: {it}")))
        .line(last))
}

fn start(
    supervisor: &Supervisor,
    steps: &Steps,
    has_systemd: bool,
    mut is_stale: bool,
) -> Result<()> {
    if !has_systemd {
        let how = "start the supervisor detached, as there is no systemd user manager";
        return steps.take(how, || supervisor.start(false, is_stale));
    }
    steps.take(&format!("install {}", shown(&supervisor.unit.path)), || {
        let (hardening, has_changed) = supervisor.install()?;
        is_stale |= has_changed;
        say(format_args!("hardening: {}", hardening.describe()));
        Ok(())
    })?;
    steps.take("start the supervisor", || supervisor.start(true, is_stale))
}

fn enroll(
    context: &Context,
    steps: &Steps,
    journal: &mut Journal,
    enrolment: Enrolment,
) -> Result<()> {
    let enrolment = Enrolment { enabled: true, ..enrolment };
    let file = context.places.registry.join(format!("{}.json", enrolment.root_id));
    steps.take(&format!("enroll {}", shown(&enrolment.repo_root)), || {
        journal.will_replace(&file)?;
        Ok(enrolment.save(&context.places).map(drop)?)
    })
}

/// cron takes a bare `%` for the end of the command, and refuses a line as long as some `PATH`s.
fn crontab_line(context: &Context) -> Result<String> {
    let environment = units::environment(context);
    let state =
        environment.get("XDG_STATE_HOME").map(|it| format!("XDG_STATE_HOME={} ", quoted(it)));
    let program = quoted(&units::program(context, None, PROGRAM)?);
    Ok(format!("@reboot {}{program} supervisor start --resume", state.unwrap_or_default())
        .replace('%', "\\%"))
}

/// The bare name if that finds ours, as Codex's trust then survives a move to another folder.
fn hook_command(context: &Context) -> Result<String> {
    let own = units::program(context, None, HOOK_PROGRAM)?;
    let is_found = on_path(HOOK_PROGRAM).is_some_and(|it| is_same_program(&it, own.as_ref()));
    Ok(if is_found { HOOK_PROGRAM.to_owned() } else { quoted(&own) })
}

/// For any enrolled root: what can be imported, and sources whose secret the daemon lacks.
fn source_notes(context: &Context) -> Vec<String> {
    let mut notes = Vec::new();
    for context in Registry::load(&context.places).enabled_roots().map(|it| context.at(it)) {
        let flag = context.root.flag();
        notes.extend(import::has_something(&context).then(|| {
            format!(
                "the Python tool has left sources or signal wakes; see `codex-wake {flag} import`"
            )
        }));
        let lacking = Signals::of_root(&context)
            .sources
            .into_iter()
            .filter(|it| it.code == Code::Trouble(Cause::AuthUnavailable));
        notes
            .extend(lacking.map(|it| format!("in {}, {}", shown(context.root.tree()), it.message)));
    }
    notes
}

/// Wakes that are held, or will be, in any enrolled root.
fn wanted_grants(context: &Context) -> Result<Vec<String>> {
    let (grants, mut offers) = (Grants::load(&context.places), Vec::new());
    for root in Registry::load(&context.places).enabled_roots() {
        let context = context.at(root);
        let authority = context.authority(&grants, &context.places.codex_home);
        let listing = listing::all(&context, false, |mut record, _| {
            let facts = record
                .thread_id()
                .and_then(|it| dispatcher::rollout::find(&context.places.codex_home, it));
            let is_active = record.status.is_active() && !record.is_foreign();
            record.holds = authority.holds(
                &record,
                facts
                    .filter(|_| is_active)
                    .and_then(|it| dispatcher::rollout::recorded_facts(&it))
                    .as_ref(),
            );
            let is_grantable = record.holds.iter().all(|it| it.needs.is_grantable());
            let reason = &record.holds.first().filter(|_| is_active && is_grantable)?.reason;
            Some(format!(
                "{} is held, as {reason}; allow it with `codex-wake {} grants add {0}`",
                record.id,
                context.root.flag()
            ))
        });
        offers.extend(listing.map(|it| it.items).unwrap_or_default().into_iter().flatten());
    }
    Ok(offers)
}
