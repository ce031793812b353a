//! Wakes for the sessions of an OpenClaw gateway.

mod tool;

use std::path::PathBuf;

use policy::grants::Grants;
use serde::Serialize;
use spool::Time;
use spool::openclaw::{Channel, Dispatch, GatewayChoice, GatewayId, Session, SessionTarget};
use spool::text::quoted;

use super::combine::{self, Jobs, Mode};
use super::{after, at};
use crate::addressee;
use crate::arming::{self, Condition, Words};
use crate::context::{Context, is_agent};
use crate::error::Result;
use crate::openclaw::config::Config;
use crate::openclaw::gateway;
use crate::openclaw::plugin::Openclaw;
use crate::output::Output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Wake a session after a duration
    #[command(
        override_usage = "codex-wake openclaw after [OPTIONS] --session-key <KEY> <DURATION> -- <PROMPT>..."
    )]
    After(ArmArgs),
    /// Wake a session at a time
    #[command(
        override_usage = "codex-wake openclaw at [OPTIONS] --session-key <KEY> <TIMESTAMP> -- <PROMPT>..."
    )]
    At(ArmArgs),
    /// Wake a session on any other condition, such as 'file build/done', or on the first of several
    #[command(
        override_usage = "codex-wake openclaw when [OPTIONS] --session-key <KEY> <CONDITION>... -- <PROMPT>..."
    )]
    When {
        /// Wait for all of the conditions
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        args: ArmArgs,
    },
    /// Save a gateway's address and token anew, and try them
    Connect {
        #[command(flatten)]
        gateway: GatewayArgs,
        /// Also admit the wakes of a plugin that was installed from a tarball or a link
        #[arg(long, conflicts_with = "gateway_url")]
        for_plugin: bool,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// What the plugin runs
    #[command(hide = true)]
    Tool,
}

#[derive(clap::Args)]
pub struct GatewayArgs {
    /// ws:// on loopback, or wss:// [default: the one in OpenClaw's config]
    #[arg(long, value_name = "URL")]
    gateway_url: Option<String>,
    /// The variable that has the token [default: OpenClaw's own, for its own gateway]
    #[arg(long, value_name = "NAME")]
    token_env: Option<String>,
    /// The same, for a password
    #[arg(long, value_name = "NAME")]
    password_env: Option<String>,
}

#[derive(clap::Args)]
pub struct ArmArgs {
    /// As `openclaw sessions` lists it, such as agent:main:main
    #[arg(long, value_name = "KEY")]
    session_key: String,
    /// [default: the one in the key]
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    #[command(flatten)]
    gateway: GatewayArgs,
    /// Send the agent's reply to the session's channel
    #[arg(long)]
    deliver: bool,
    /// How long the woken turn may take
    #[arg(long, default_value = "600", value_name = "SECONDS")]
    timeout: u32,
    /// How long the gateway may take to accept it
    #[arg(long, default_value = "180000", value_name = "MS")]
    gateway_timeout_ms: u32,
    /// Deliver the reply by this channel instead
    #[arg(long, value_name = "NAME")]
    reply_channel: Option<String>,
    /// Deliver it to this recipient instead
    #[arg(long, value_name = "ID")]
    reply_to: Option<String>,
    /// Deliver it from this account instead
    #[arg(long, value_name = "ID")]
    reply_account: Option<String>,
    /// The woken turn's thinking level
    #[arg(long, value_name = "LEVEL")]
    thinking: Option<String>,
    /// Kept in the record as evidence, like the next three
    #[arg(long, value_name = "ID")]
    channel: Option<String>,
    #[arg(long, value_name = "NAME")]
    workspace: Option<String>,
    #[arg(long, value_name = "TS")]
    thread_ts: Option<String>,
    #[arg(long, default_value = "slack", value_name = "NAME")]
    channel_provider: String,
    /// No effect: it would take the gateway's admin scope
    #[arg(long, hide = true)]
    model: Option<String>,
    /// No effect: no program is run
    #[arg(long, hide = true)]
    openclaw_path: Option<PathBuf>,
    #[command(flatten)]
    wake: arming::WakeArgs,
}

pub fn run(context: &Context, command: Command) -> Result<Output> {
    match command {
        Command::After(args) => args.arm(context, "after", after::condition),
        Command::At(args) => args.arm(context, "at", at::condition),
        Command::When { all, args } => args.arm(context, "when", |context, words, now| {
            let when = &words.words[..words.condition_length.unwrap_or(words.words.len())];
            let mode = if all { Mode::All } else { Mode::Any };
            let condition = combine::one_or_more(when, mode, Jobs::Run, context, words, now)?;
            Ok(Condition { words_used: when.len(), ..condition })
        }),
        Command::Connect { gateway, for_plugin, json } => {
            connect(context, &gateway.choice()?, for_plugin, json)
        }
        Command::Tool => tool::run(context),
    }
}

fn given(text: &Option<String>) -> Option<String> {
    text.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned)
}

impl GatewayArgs {
    /// A token that was typed in the place of its variable gets no further.
    fn choice(&self) -> Result<GatewayChoice> {
        let name =
            |it| given(it).map(|it| spool::SecretName::try_from(it).map(|it| it.to_string()));
        let url = given(&self.gateway_url).map(|it| gateway::endpoint(it.trim_end_matches('/')));
        Ok(GatewayChoice {
            url: url.transpose()?.map(|it| it.url),
            token_env: name(&self.token_env).transpose()?,
            password_env: name(&self.password_env).transpose()?,
        })
    }
}

impl ArmArgs {
    fn target(&self) -> Result<SessionTarget> {
        let session_key = self.session_key.trim().to_owned();
        let (workspace, channel_id, thread_ts) =
            (given(&self.workspace), given(&self.channel), given(&self.thread_ts));
        let has_channel = workspace.is_some() || channel_id.is_some() || thread_ts.is_some();
        let provider = self.channel_provider.clone();
        let target = SessionTarget {
            gateway: self.gateway.choice()?,
            openclaw: Session {
                agent_id: given(&self.agent)
                    .unwrap_or(session_key.split(':').nth(1).unwrap_or("main").to_owned()),
                session_key,
                channel: has_channel.then_some(Channel {
                    provider,
                    workspace,
                    channel_id,
                    thread_ts,
                }),
            },
            dispatch: Dispatch {
                deliver: self.deliver,
                timeout_seconds: self.timeout,
                gateway_timeout_ms: self.gateway_timeout_ms,
                reply_channel: given(&self.reply_channel),
                reply_to: given(&self.reply_to),
                reply_account_id: given(&self.reply_account),
                thinking: given(&self.thinking),
            },
        };
        target.check()?;
        Ok(target)
    }

    fn arm(
        self,
        context: &Context,
        verb: &str,
        read: impl FnOnce(&Context, &Words, Time) -> Result<Condition>,
    ) -> Result<Output> {
        let mut target = self.target()?;
        let config = (!is_agent()?).then(|| Config::read(None)).transpose()?;
        let usual = Grants::load(&context.places).gateway(GatewayId::of(None)).cloned();
        // In a shell with another profile, the wakes that name no gateway must not follow.
        if let (Some(config), Some(usual), None) = (&config, usual, &target.gateway.url) {
            target.gateway.url = Some(config.gateway_url()?)
                .filter(|it| *it != usual.endpoint.url && config.exists());
        }
        let command =
            format!("openclaw {verb} --session-key {}", quoted(&target.openclaw.session_key));
        let args =
            arming::Args { addressee: addressee::Args::session(target.clone()), wake: self.wake };
        arming::run(context, &command, args, |context, words, now| {
            let mut condition = read(context, words, now)?;
            condition.warnings.extend(self.model.map(|_| {
                "--model has no effect, as it would take the gateway's admin scope; use /model in the session".to_owned()
            }));
            if let Some(config) = &config {
                condition.warnings.extend(first_look(context, &target, config)?);
            }
            Ok(condition)
        })
    }
}

/// Connects the gateway, and returns what would keep the wake from it just now. A token that is saved
/// stays, since other wakes rely on it and this shell's may be stale.
fn first_look(
    context: &Context,
    target: &SessionTarget,
    config: &Config,
) -> Result<Option<String>> {
    let id = GatewayId::of(target.gateway.url.as_deref());
    let known = Grants::load(&context.places).gateway(id).cloned();
    let has_token = context.places.secrets().join(&id.secret_files()[1]).exists();
    let gateway =
        match known.filter(|_| has_token || target.gateway.url.is_none() && !config.exists()) {
            Some(known) => known,
            None => gateway::connect(&context.places, &target.gateway, config)?,
        };
    Ok(match gateway::survey(context, &gateway, Some(&target.openclaw.session_key)) {
        Ok(survey) => (!survey.has_session).then(|| {
            "the gateway has no such session, and the wake fails unless it has by then; see `openclaw sessions`".to_owned()
        }),
        Err(why) => Some(why.to_string()),
    })
}

fn connect(
    context: &Context,
    choice: &GatewayChoice,
    for_plugin: bool,
    as_json: bool,
) -> Result<Output> {
    #[derive(Serialize)]
    struct Report {
        url: String,
        server_version: String,
    }
    let openclaw = Openclaw::find(None, None)?;
    let gateway = match for_plugin {
        true => openclaw.admit(context, &openclaw.root(&context.places)?, choice)?,
        false => gateway::connect(&context.places, choice, &openclaw.config)?,
    };
    let survey = gateway::survey(context, &gateway, None)
        .map_err(|why| format!("it is saved, but {why}"))?;
    let report = Report { url: gateway.endpoint.url, server_version: survey.server_version };
    Ok(Output::report(&report, as_json))
}
