use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use mailbox::{Access, Acknowledgement, Addressed, Code, Delivery, Draft, Kind, Limits, Outcome};
use serde_json::json;
use spool::{MessageId, random_hex};

use super::{Caller, Unused};
use crate::duration;
use crate::error::Result;
use crate::mail::receipts::{self, Wanted};
use crate::mail::success;
use crate::output::Output;
use crate::sessions::Sources;

#[derive(clap::Args)]
pub struct Send {
    /// A thread, as `sessions resolve` takes it
    #[arg(long, value_name = "REF")]
    to: String,
    /// A label that its replies keep
    #[arg(long, value_name = "TEXT")]
    correlation: Option<String>,
    #[command(flatten)]
    content: Content,
    #[command(flatten)]
    sources: Sources,
}

#[derive(clap::Args)]
pub struct Reply {
    id: MessageId,
    /// accepted, declined, completed or failed
    #[arg(long)]
    outcome: Option<Outcome>,
    #[arg(long, value_name = "TEXT", requires = "outcome")]
    evidence: Option<String>,
    #[command(flatten)]
    content: Content,
    #[command(flatten)]
    unused: Unused,
}

#[derive(clap::Args)]
struct Content {
    /// `-` for standard input
    #[arg(long, value_name = "FILE")]
    body_file: PathBuf,
    /// A repeat with the same key sends nothing new
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Make up a key, and print it on standard error first
    #[arg(long)]
    human: bool,
    /// notice, request or result [default: request, or for a reply result]
    #[arg(long)]
    kind: Option<Kind>,
    #[arg(long, default_value = "24h", value_name = "DURATION")]
    ttl: String,
    /// `inbox` gives its recipient no turn
    #[arg(long, default_value = "notify")]
    delivery: Delivery,
    #[arg(long, value_name = "TEXT")]
    subject: Option<String>,
    /// Also arm a wake for its reply, or its end with none, with this note
    #[arg(long, value_name = "PROMPT", num_args = 0..=1, default_missing_value = "")]
    wake_on_reply: Option<String>,
}

impl Send {
    pub(super) fn run(self, caller: &Caller, key: &mut Option<String>) -> Result<Output> {
        self.content.send(caller, key, Kind::Request, || {
            let recipient = caller.select(&self.sources, &self.to)?;
            Ok(Addressed::Thread { recipient, selector: self.to, correlation: self.correlation })
        })
    }
}

impl Reply {
    pub(super) fn run(self, caller: &Caller, key: &mut Option<String>) -> Result<Output> {
        let acknowledgement =
            self.outcome.map(|outcome| Acknowledgement { outcome, evidence: self.evidence });
        self.content
            .send(caller, key, Kind::Result, || Ok(Addressed::Reply(self.id, acknowledgement)))
    }
}

impl Content {
    fn key(&self) -> Result<String> {
        match (&self.idempotency_key, self.human) {
            (Some(key), _) => Ok(key.clone()),
            (None, false) => Err(Code::InvalidArgument
                .with("give --idempotency-key, so that a retry sends nothing twice")
                .into()),
            (None, true) => {
                let key = format!("intent_{}", random_hex::<16>()?);
                let event = json!({"schema_version": mailbox::SCHEMA_VERSION, "event": "intent_prepared", "idempotency_key": key});
                writeln!(io::stderr(), "{event}")?;
                Ok(key)
            }
        }
    }

    /// A body is kept byte for byte.
    fn body(&self) -> Result<String> {
        let (path, mut bytes) = (&self.body_file, Vec::new());
        let source: Box<dyn Read> = match path.as_os_str() == "-" {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(path).map_err(spool::Error::io("read", path))?),
        };
        source
            .take(u64::from(Limits::MOST_BODY_BYTES) + 1)
            .read_to_end(&mut bytes)
            .map_err(spool::Error::io("read", path))?;
        if bytes.len() > Limits::MOST_BODY_BYTES as usize {
            return Err(Code::BodyLimit
                .with("that is more than any bus takes; send the file's name instead")
                .into());
        }
        Ok(String::from_utf8(bytes).map_err(|_| {
            Code::InvalidArgument.with("the body is not UTF-8; convert it with `iconv`")
        })?)
    }

    fn send(
        self,
        caller: &Caller,
        key: &mut Option<String>,
        usual_kind: Kind,
        to: impl FnOnce() -> Result<Addressed>,
    ) -> Result<Output> {
        let idempotency_key = key.insert(self.key()?).clone();
        let agent = caller.agent(Access::Write)?;
        let draft = Draft {
            to: to()?,
            idempotency_key,
            body: self.body()?,
            kind: self.kind.unwrap_or(usual_kind),
            ttl: duration::parse(&self.ttl)
                .map_err(|problem| format!("--ttl is not a duration: {problem}"))?,
            subject: self.subject,
            delivery: self.delivery,
        };
        let delegated = self
            .wake_on_reply
            .as_ref()
            .map(|_| receipts::delegated(&agent, caller.context, None))
            .transpose()?;
        let sent = agent.send(&draft)?;
        let mut result = json!(sent);
        if let Some((context, prompt)) = delegated.zip(self.wake_on_reply) {
            result["wake"] = json!(
                Wanted::reply_to(&sent.message, &agent, prompt, None)
                    .arm_after_sending(&context)?
            );
        }
        Ok(success(result)?.noting(
            sent.unheard.map(|why| format!("its recipient is not told of it for now: {why}")),
        ))
    }
}
