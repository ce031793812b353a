//! A listener that makes a `github-ci` source read at once, and its hook at GitHub.

pub mod binding;
mod cleanup;
mod provider;
mod reports;
mod service;

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use spool::source::{Definition, Kind, Listener, Service, Source};
use spool::{SourceName, Time};

use self::binding::Binding;
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::Output;
use crate::sources::{Defined, Manage, Switch, ask, check, secrets};

const KIND: Kind = Kind::GithubWebhook;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Define the listener of a github-ci source
    #[command(subcommand)]
    Source(SourceCommand),
    /// Have the daemon open or close the listener's port
    #[command(subcommand)]
    Service(service::Command),
    /// Check the listener, with no request to GitHub; exit 1 unless it listens
    Readiness(OfSource),
    /// The same, for a bug report
    Support(OfSource),
    /// Check the listener, its hook, its deliveries and the polling; exit 1 unless all are well
    Health(OfSource),
    /// Manage the listener's hook at GitHub
    #[command(subcommand)]
    Binding(binding::Command),
    /// Disable or delete that hook
    #[command(subcommand)]
    Cleanup(cleanup::Command),
    /// Show how far a change of the secret has come
    #[command(subcommand)]
    Rotation(reports::Rotation),
}

#[derive(clap::Args)]
pub struct OfSource {
    #[arg(long, value_name = "NAME")]
    source: SourceName,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
pub enum SourceCommand {
    /// Define a listener, or replace its definition; without --secret-ref, only switch it or renew its secret
    Configure(Configure),
    #[command(flatten)]
    Manage(Manage),
}

#[derive(clap::Args)]
pub struct Configure {
    /// The github-ci source that it serves
    #[arg(long, value_name = "NAME")]
    source: SourceName,
    /// The variable of this shell that holds the hook's secret, which is saved for the daemon
    #[arg(long, value_name = "NAME")]
    secret_ref: Option<String>,
    /// During a rotation, the secret that GitHub may still use
    #[arg(long, value_name = "NAME", requires = "secret_ref")]
    previous_secret_ref: Option<String>,
    /// Accept that one only for so long [default: until it is taken away]
    #[arg(long, value_name = "SECONDS", requires = "previous_secret_ref")]
    overlap_seconds: Option<u32>,
    /// [default: as it was, else 127.0.0.1]
    #[arg(long, value_name = "ADDRESS", requires = "secret_ref")]
    bind_address: Option<IpAddr>,
    /// Allow such an address; the listener has no TLS
    #[arg(long, requires = "secret_ref")]
    allow_non_loopback: bool,
    /// [default: as it was, else 8820]
    #[arg(long, requires = "secret_ref")]
    port: Option<u16>,
    /// [default: as it was, else 262144]
    #[arg(long, value_name = "BYTES", requires = "secret_ref")]
    max_body_bytes: Option<u32>,
    /// [default: as it was, else 8]
    #[arg(long, value_name = "COUNT", requires = "secret_ref")]
    max_connections: Option<u8>,
    /// For the whole of one connection [default: as it was, else 15]
    #[arg(long, value_name = "SECONDS", requires = "secret_ref")]
    request_timeout: Option<u8>,
    /// These have no effect: the listener calls nothing, and has nothing to finish
    #[arg(long = "operation-timeout", alias = "shutdown-timeout", hide = true, action = clap::ArgAction::Append)]
    unused: Vec<String>,
    #[command(flatten)]
    switch: Switch,
}

pub fn run(context: &Context, command: &Command) -> Result<Output> {
    let defined = &Defined::load(context)?;
    match command {
        Command::Source(SourceCommand::Configure(it)) => it.run(defined),
        Command::Source(SourceCommand::Manage(Manage::Remove(it))) => remove(defined, it),
        Command::Source(SourceCommand::Manage(command)) => {
            defined.manage(KIND, command, entry, row)
        }
        Command::Service(command) => service::run(defined, command),
        Command::Readiness(it) => reports::readiness(defined, it, false),
        Command::Support(it) => reports::readiness(defined, it, true),
        Command::Health(it) => reports::health(defined, it),
        Command::Binding(command) => binding::run(defined, command),
        Command::Cleanup(command) => cleanup::run(defined, command),
        Command::Rotation(command) => reports::rotation(defined, command),
    }
}

fn listener_of(source: &Source) -> Result<&Listener> {
    let Definition::GithubWebhook(listener) = &source.definition else { return Err(ask::unfit()) };
    Ok(listener)
}

impl Configure {
    /// What is not given stays, so that a rotation cannot move the listener.
    fn run(&self, defined: &Defined) -> Result<Output> {
        let polled = defined.get(Kind::GithubCi, &self.source)?;
        let earlier = defined.find(KIND, &self.source);
        let before = earlier.map(listener_of).transpose()?;
        let definition =
            self.secret_ref.as_ref().map(|it| self.listener(it, before)).transpose()?;
        let mut source = defined.draft(
            KIND,
            &self.source,
            &self.switch,
            definition.map(Definition::GithubWebhook),
        )?;
        // From a worktree too, it belongs with the source that it gives hints to.
        source.wake_root.clone_from(&polled.wake_root);

        let name = listener_of(&source)?.secret_ref.clone();
        let offered = secrets::gather(&source, secrets::from_shell)?
            .into_iter()
            .find(|it| *it.0 == name)
            .map(|it| it.1);
        let has_new_value =
            offered.is_some() && offered != secrets::saved(&source, &name, &defined.context.places);
        if let (Definition::GithubWebhook(listener), Some(before)) =
            (&mut source.definition, before)
        {
            let is_new = has_new_value || before.secret_ref != name;
            listener.secret_generation = before.secret_generation.saturating_add(is_new.into());
        }
        defined.configure(source)
    }

    fn listener(&self, secret_ref: &str, before: Option<&Listener>) -> Result<Listener> {
        let usual = Listener::usual(check::secret_name("--secret-ref", secret_ref)?);
        let before = before.unwrap_or(&usual);
        if self.bind_address.is_some_and(|it| !it.to_canonical().is_loopback())
            && !self.allow_non_loopback
        {
            refuse!(
                "the listener has no TLS; put a proxy before 127.0.0.1, or add --allow-non-loopback"
            );
        }
        let previous = self
            .previous_secret_ref
            .as_ref()
            .map(|it| check::secret_name("--previous-secret-ref", it));
        Ok(Listener {
            address: SocketAddr::new(
                self.bind_address.unwrap_or(before.address.ip()),
                self.port.unwrap_or(before.address.port()),
            ),
            secret_ref: usual.secret_ref.clone(),
            previous_secret_ref: previous.transpose()?,
            previous_until: self.overlap_seconds.map(|it| Time::now().seconds() + i64::from(it)),
            max_body_bytes: self.max_body_bytes.unwrap_or(before.max_body_bytes),
            max_connections: self.max_connections.unwrap_or(before.max_connections),
            request_timeout_seconds: self.request_timeout.unwrap_or(before.request_timeout_seconds),
            ..before.clone()
        })
    }
}

/// A hook that nobody knew of any more would go on sending.
fn remove(defined: &Defined, named: &crate::sources::Named) -> Result<Output> {
    let (source, name) = (defined.get(KIND, &named.name)?, &named.name);
    if Binding::load(defined, source)?.is_some_and(|it| it.provider_hook_id.is_some()) {
        refuse!(
            "{name} has a hook at GitHub; see `codex-wake github-webhook cleanup preview --source {name} --action delete`"
        );
    }
    let output = defined.manage(KIND, &Manage::Remove(named.clone()), entry, row)?;
    Binding::forget(defined, source)?;
    Ok(output)
}

fn entry(source: &Source) -> Value {
    let Ok(it) = listener_of(source) else { return json!({}) };
    json!({
        "address": it.address.ip(),
        "port": it.address.port(),
        "path": Listener::PATH,
        "secret_ref": it.secret_ref,
        "secret_generation": it.secret_generation,
        "previous_secret_ref": it.previous_secret_ref,
        "allow_non_loopback": !it.address.ip().to_canonical().is_loopback(),
        "max_body_bytes": it.max_body_bytes,
        "max_connections": it.max_connections,
        "request_timeout_seconds": it.request_timeout_seconds,
        "started": it.service == Service::Started,
    })
}

fn row(source: &Source) -> String {
    let place = listener_of(source)
        .map(|it| format!("address={} port={}", it.address.ip(), it.address.port()));
    format!(
        "source={} enabled={} {} path={}",
        source.name,
        source.enabled,
        place.unwrap_or_default(),
        Listener::PATH
    )
}
