use nix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};
use spool::source::{Definition, Kind, Source, UnitSource, UnitState, UnitWatch};
use spool::{Predicate, SourceName};

use crate::arming::{self, Condition, Flagged};
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::Output;
use crate::sources::{Defined, Manage, Switch, ask};

const KIND: Kind = Kind::SystemdUnit;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Define the units that wakes may watch
    #[command(subcommand)]
    Source(SourceCommand),
    /// Wake at the unit's next transition to a state
    #[command(
        override_usage = "codex-wake systemd-unit becomes [OPTIONS] --state <STATE> -- <PROMPT>..."
    )]
    Becomes(Flagged<Becomes>),
}

#[derive(clap::Subcommand)]
pub enum SourceCommand {
    /// Define a source, or replace its definition; without --unit, only switch it on or off
    Configure(Configure),
    #[command(flatten)]
    Manage(Manage),
}

#[derive(clap::Args)]
pub struct Configure {
    #[arg(long, value_name = "NAME")]
    source: SourceName,
    /// A unit of your own service manager, such as build.service
    #[arg(long)]
    unit: Option<String>,
    /// A state that wakes may wait for: active, inactive or failed; can be repeated [default: all]
    #[arg(long, value_name = "STATE", requires = "unit")]
    target_state: Vec<UnitState>,
    /// How long the manager may take to answer
    #[arg(long, default_value = "5", value_name = "SECONDS", requires = "unit")]
    poll_timeout: u8,
    #[command(flatten)]
    switch: Switch,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Becomes {
    /// [default: the only one]
    #[arg(long, value_name = "NAME")]
    source: Option<SourceName>,
    /// active, inactive or failed
    #[arg(long)]
    state: UnitState,
}

pub fn run(context: &Context, command: Command) -> Result<Output> {
    match command {
        Command::Becomes(Flagged { own, args }) => {
            arming::run_with_any_words(context, "systemd-unit becomes", args, |context, _, _| {
                own.condition(context)
            })
        }
        Command::Source(SourceCommand::Manage(command)) => {
            Defined::load(context)?.manage(KIND, &command, entry, row)
        }
        Command::Source(SourceCommand::Configure(it)) => {
            let mut target_states = it.target_state;
            if target_states.is_empty() {
                target_states = vec![UnitState::Active, UnitState::Inactive, UnitState::Failed];
            }
            target_states.sort();
            target_states.dedup();
            let definition = it.unit.map(|unit| {
                Definition::SystemdUnit(UnitSource {
                    unit: unit.trim().to_owned(),
                    target_states,
                    poll_timeout_seconds: it.poll_timeout,
                })
            });
            let defined = Defined::load(context)?;
            defined.configure(defined.draft(KIND, &it.source, &it.switch, definition)?)
        }
    }
}

impl Becomes {
    pub fn condition(&self, context: &Context) -> Result<Condition> {
        let defined = Defined::of(context, context.root.clone());
        let source = defined.chosen(KIND, self.source.as_ref())?;
        let predicate = from_now(source, self.state)?;
        defined.condition(predicate, format!("systemd-unit {} {}", source.name, self.state))
    }
}

pub fn from_now(source: &Source, state: UnitState) -> Result<Predicate> {
    let Definition::SystemdUnit(defined) = &source.definition else { return Err(ask::unfit()) };
    let Ok(registered_boot_id) = procfs::sys::kernel::random::boot_id() else {
        refuse!("/proc does not show the boot id; mount it");
    };
    let now = std::time::Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
    let (source, unit) = (source.name.clone(), defined.unit.clone());
    let registered_monotonic_us = now.as_micros().try_into()?;
    Ok(Predicate::UnitState(
        UnitWatch { source, unit, state, registered_boot_id, registered_monotonic_us }.into(),
    ))
}

fn entry(source: &Source) -> Value {
    let Definition::SystemdUnit(it) = &source.definition else { return json!({}) };
    let mut entry = json!(it);
    entry["owner_uid"] = nix::unistd::geteuid().as_raw().into();
    entry
}

fn row(source: &Source) -> String {
    format!("{} {} enabled={}", source.name, source.definition.subject(), source.enabled)
}
