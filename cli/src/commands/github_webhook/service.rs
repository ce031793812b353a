//! The listener is a role of the root's daemon, so these commands write no unit.

use std::time::Duration;

use serde_json::json;
use spool::source::{Definition, Service, Source};

use super::{KIND, OfSource, listener_of};
use crate::context::{require_person, wait_until};
use crate::error::{Result, refuse};
use crate::output::Output;
use crate::sources::signals::{self, Code, Signal};
use crate::sources::{Defined, report};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have the daemon listen, now and whenever it runs
    Install {
        #[command(flatten)]
        args: Args,
        #[arg(long)]
        no_start: bool,
    },
    /// The same
    Start(Args),
    /// Close the port; polling goes on
    Stop(Args),
    /// Show whether it listens
    Status(Args),
    /// Close the port; the definition stays
    Uninstall(Args),
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    of: OfSource,
    /// These have no effect: the listener runs in the daemon's unit
    #[arg(long = "executable-path", aliases = ["unit-dir", "log-path"], hide = true, action = clap::ArgAction::Append)]
    unused: Vec<String>,
}

pub fn run(defined: &Defined, command: &Command) -> Result<Output> {
    let (args, change) = match command {
        Command::Install { args, no_start: false } => (args, Some((Service::Started, "installed"))),
        Command::Install { args, no_start: true } => (args, Some((Service::Stopped, "installed"))),
        Command::Start(args) => (args, Some((Service::Started, "started"))),
        Command::Stop(args) => (args, Some((Service::Stopped, "stopped"))),
        Command::Uninstall(args) => (args, Some((Service::NotInstalled, "uninstalled"))),
        Command::Status(args) => (args, None),
    };
    let (context, source) = (defined.context, defined.get(KIND, &args.of.source)?);
    let unit = context.monitor().launch.and_then(|it| it.unit).unwrap_or_default();
    let mut result = json!({"service": source.name, "unit": unit});
    if let Some((service, word)) = change {
        switch(defined, source.clone(), service)?;
        result[word] = true.into();
    } else {
        let is_active = Signal::new(context, source, 0).code == Code::Ready;
        result["active"] = if is_active { "active" } else { "inactive" }.into();
        result["enabled"] = match listener_of(source)?.service {
            Service::Started if source.enabled => "enabled",
            Service::NotInstalled => "not-found",
            _ => "disabled",
        }
        .into();
    }
    Ok(report(&result, args.of.json))
}

/// Returns once the port is open, or closed.
fn switch(defined: &Defined, mut source: Source, service: Service) -> Result<()> {
    require_person("open or close a port")?;
    if service == Service::Started && !source.enabled {
        return Err(source.why_disabled().into());
    }
    let (context, earlier) = (defined.context, source.clone());
    if let Definition::GithubWebhook(listener) = &mut source.definition {
        listener.service = service;
    }
    defined.save(&mut source)?;
    if service != Service::Started {
        wait_until(PATIENCE, || signals::observed(context, &earlier).is_none());
        return Ok(());
    }
    context.activate(&context.root);
    if let (None, Some(why)) = (context.holder(), context.why_unmonitored()) {
        refuse!("it will listen once a daemon runs: {why}");
    }
    wait_until(PATIENCE, || signals::observed(context, &source).is_some());
    match Signal::new(context, &source, 0) {
        Signal { code: Code::Ready, .. } => Ok(()),
        Signal { message, .. } => refuse!("it does not listen yet: {message}"),
    }
}
