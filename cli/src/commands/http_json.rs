use ipc::source::{Answer, Question};
use serde_json::{Value, json};
use spool::source::{Definition, HttpSource, Kind, Source};
use spool::{Predicate, SourceName};

use crate::arming::{self, Condition, Flagged};
use crate::context::Context;
use crate::error::Result;
use crate::output::Output;
use crate::sources::ask::{self, Asker};
use crate::sources::{self, Defined, Manage, Named, Switch, check};

const KIND: Kind = Kind::HttpJson;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Define the job URLs that wakes may watch
    #[command(subcommand)]
    Source(SourceCommand),
    /// Wake when the job is in a terminal state
    #[command(override_usage = "codex-wake http-json completed [OPTIONS] [-- <PROMPT>...]")]
    Completed(Flagged<Completed>),
}

#[derive(clap::Subcommand)]
pub enum SourceCommand {
    /// Define a source, or replace its definition; without --url, only switch it or renew its token
    Configure(Box<Configure>),
    /// Read the URL once, as the daemon would
    Check(Named),
    #[command(flatten)]
    Manage(Manage),
}

#[derive(clap::Args)]
pub struct Configure {
    #[arg(long, value_name = "NAME")]
    source: SourceName,
    /// Where the job's status is, as a JSON object
    #[arg(long, requires_all = ["state_pointer", "terminal_value"])]
    url: Option<String>,
    /// The JSON Pointer of its state, such as /status
    #[arg(long, value_name = "POINTER", requires = "url")]
    state_pointer: Option<String>,
    /// A state in which the job is over; can be repeated
    #[arg(long, value_name = "VALUE", requires = "url")]
    terminal_value: Vec<String>,
    /// Where its id is, for the evidence
    #[arg(long, value_name = "POINTER", requires = "url")]
    event_id_pointer: Option<String>,
    /// Where the time of its end is, for the evidence
    #[arg(long, value_name = "POINTER", requires = "url")]
    completed_at_pointer: Option<String>,
    /// A string that must be so too; can be repeated
    #[arg(long, value_name = "POINTER=VALUE", requires = "url", value_parser = selector)]
    selector: Vec<(String, String)>,
    /// The variable of this shell that holds a bearer token, which is saved for the daemon
    #[arg(long, value_name = "NAME", requires = "url")]
    credential_ref: Option<String>,
    /// Allow public addresses; private ones are never read
    #[arg(long, requires = "url")]
    allow_non_loopback: bool,
    /// For the whole of one request
    #[arg(long, default_value = "10", value_name = "SECONDS", requires = "url")]
    request_timeout: u8,
    #[arg(long, default_value = "1048576", value_name = "BYTES", requires = "url")]
    max_response_bytes: u32,
    #[command(flatten)]
    switch: Switch,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Completed {
    /// [default: the only one]
    #[arg(long, value_name = "NAME")]
    source: Option<SourceName>,
}

fn selector(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (pointer, value) = text.split_once('=').ok_or("write it like /kind=response")?;
    Ok((pointer.to_owned(), value.to_owned()))
}

pub fn run(context: &Context, command: Command) -> Result<Output> {
    let command = match command {
        Command::Completed(Flagged { own, args }) => {
            return arming::run_with_any_words(
                context,
                "http-json completed",
                args,
                |context, _, _| own.condition(context),
            );
        }
        Command::Source(command) => command,
    };
    let defined = Defined::load(context)?;
    match command {
        SourceCommand::Configure(it) => {
            defined.configure(defined.draft(KIND, &it.source, &it.switch, it.definition()?)?)
        }
        SourceCommand::Check(it) => check_once(context, defined.get(KIND, &it.name)?, it.json),
        SourceCommand::Manage(command) => defined.manage(KIND, &command, entry, row),
    }
}

impl Configure {
    fn definition(&self) -> Result<Option<Definition>> {
        let Some((url, state_pointer)) = self.url.as_ref().zip(self.state_pointer.clone()) else {
            return Ok(None);
        };
        Ok(Some(Definition::HttpJson(HttpSource {
            endpoint: check::endpoint("--url", url)?,
            state_pointer,
            event_id_pointer: self.event_id_pointer.clone(),
            completed_at_pointer: self.completed_at_pointer.clone(),
            terminal_values: self.terminal_value.clone(),
            selectors: self.selector.clone(),
            credential_ref: self
                .credential_ref
                .as_ref()
                .map(|it| check::secret_name("--credential-ref", it))
                .transpose()?,
            allow_non_loopback: self.allow_non_loopback,
            request_timeout_seconds: self.request_timeout,
            max_response_bytes: self.max_response_bytes,
        })))
    }
}

impl Completed {
    pub fn condition(&self, context: &Context) -> Result<Condition> {
        let defined = Defined::of(context, context.root.clone());
        let Source { name, definition, .. } = defined.chosen(KIND, self.source.as_ref())?;
        let condition = defined
            .condition(Predicate::HttpJob { source: name.clone() }, format!("http-json {name}"))?;
        let usual_prompt = format!(
            "The job of {name} has ended. Check its status at {}, and go on.",
            definition.subject()
        );
        Ok(Condition { usual_prompt, ..condition })
    }
}

fn check_once(context: &Context, source: &Source, as_json: bool) -> Result<Output> {
    if !source.enabled {
        return Err(source.why_disabled().into());
    }
    let Answer::Job(end) = Asker::new(context, source, None)?.ask(Question::Job)? else {
        return Err(ask::unfit());
    };
    let (state, event_id) = end.map(|it| (it.state, it.event_id)).unzip();
    if as_json {
        let report = json!({"source_instance": source.name, "reachable": true, "terminal": state.is_some(), "state": state, "event_id": event_id});
        return Ok(sources::report(&report, true));
    }
    Ok(Output::default()
        .field("source_instance", &source.name)
        .field("reachable", "True")
        .field("terminal", if state.is_some() { "True" } else { "False" })
        .field("state", state.as_deref().unwrap_or("none"))
        .field("event_id", event_id.as_deref().unwrap_or("none")))
}

fn entry(source: &Source) -> Value {
    let Definition::HttpJson(it) = &source.definition else { return json!({}) };
    json!({
        "url": it.endpoint.url,
        "state_pointer": it.state_pointer,
        "event_id_pointer": it.event_id_pointer,
        "completed_at_pointer": it.completed_at_pointer,
        "terminal_values": it.terminal_values,
        "selectors": it.selectors,
        "credential_configured": it.credential_ref.is_some(),
        "allow_non_loopback": it.allow_non_loopback,
        "request_timeout_seconds": it.request_timeout_seconds,
        "max_response_bytes": it.max_response_bytes,
    })
}

fn row(source: &Source) -> String {
    format!("source={} enabled={} url={}", source.name, source.enabled, source.definition.subject())
}
