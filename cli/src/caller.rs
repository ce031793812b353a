//! What the tools of the MCP server and of the OpenClaw plugin do, on the same code as the commands.

use dispatcher::rollout;
use rmcp::schemars;
use serde::Deserialize;
use spool::{
    OnExpiry, Origin, Places, Predicate, Record, Target, ThreadId, ThreadTarget, Time, Transport,
};

use crate::addressee::Addressee;
use crate::arming::{self, Author, Flags, Order, Words};
use crate::commands::cancel::{self, is_for};
use crate::commands::combine::{self, Jobs, Mode};
use crate::commands::list::rows::{state, time_left, waits_for};
use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::Output;
use crate::owner::Owner;
use crate::{duration, listing};

/// More would only cost the agent its context.
const MOST_LISTED: usize = 100;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wanted {
    /// One or more conditions, each written as on a command line: `after 45m`,
    /// `at 2030-05-18T17:30:00-05:00`, `file PATH`, `changed PATH`, `log PATH --match REGEX`,
    /// `idle THREAD_ID`, `limit-reset`, `filesystem created|exists|changed PATH`. With a source that the
    /// user has defined: `github-ci completed` (all runs of HEAD, once pushed), `http-json completed
    /// --source NAME`, `systemd-unit becomes --source NAME --state failed`. Alone, these repeat: `every 10m --count 6`,
    /// `cron '0 9 * * mon-fri' --tz UTC --until 30d`. Paths are relative to the thread's folder.
    pub when: Vec<String>,
    /// A note to your later self: what to check, and what to do next.
    prompt: String,
    /// Wait for all of the conditions rather than the first.
    #[serde(default)]
    all: bool,
    /// A deadline, such as `2h`, at which you are woken if the condition has not been met.
    ttl: Option<String>,
    /// At the deadline, only mark the wake expired.
    #[serde(default)]
    drop_on_expiry: bool,
    /// Set this if the thread has an active goal. The goal is paused until you are woken.
    #[serde(default)]
    pause_goal: bool,
    /// A repeat of the call with the same key arms nothing new.
    idempotency_key: Option<String>,
}

pub struct Caller {
    target: Target,
    /// In Codex's sandbox.
    is_sandboxed: bool,
    require_monitor: bool,
    /// As if the command ran in the thread's folder.
    context: Context,
}

impl Caller {
    pub fn find(thread: Option<&str>, places: &Places) -> Result<Self> {
        let thread: ThreadId = thread
            .ok_or("the request does not say which thread calls; these tools are for Codex")?
            .parse()?;
        let rollout = rollout::find(&places.codex_home, &thread);
        let Some(facts) = rollout.as_deref().and_then(rollout::recorded_facts) else {
            refuse!(
                "{} has no record of thread {thread}, so it could not be resumed; if Codex has another \
                 home, ask the user to run `codex-wake setup` there",
                places.codex_home.display()
            );
        };
        let context = Context::in_folder(facts.cwd, None, None, places.clone())?;
        let codex_home = Some(places.codex_home.clone());
        let target =
            ThreadTarget { codex_home, ..ThreadTarget::new(Transport::queue(), thread) }.into();
        // Without a monitor we would make a spool wherever a repository's links led.
        Ok(Self {
            target,
            is_sandboxed: facts.sandboxed != Some(false),
            require_monitor: true,
            context,
        })
    }

    pub fn session(target: Target, context: Context, require_monitor: bool) -> Self {
        Self { target, is_sandboxed: false, require_monitor, context }
    }

    pub fn schedule(&self, wanted: Wanted) -> Result<Output> {
        let (context, now) = (&self.context, Time::now());
        let target = self.target.clone();
        let words = Words::whole("", &[], Ok(&target));
        let mode = if wanted.all { Mode::All } else { Mode::Any };
        let condition =
            combine::one_or_more(&wanted.when, mode, Jobs::Refuse, context, &words, now)?;
        let is_pid = |it: &Predicate| {
            matches!(it, Predicate::ProcessDone { .. } | Predicate::ProcessExit(_))
        };
        if self.is_sandboxed && condition.predicate.parts().iter().any(is_pid) {
            refuse!(
                "a sandbox has its own process numbers; start the job with `codex-wake run -- CMD`"
            );
        }
        let ttl = wanted.ttl.as_deref().map(duration::parse).transpose();
        let flags = Flags {
            require_monitor: self.require_monitor,
            idempotency_key: wanted.idempotency_key,
            ttl: ttl.map_err(|problem| format!("`ttl` is not a duration: {problem}"))?,
            on_expiry: wanted.drop_on_expiry.then_some(OnExpiry::Drop),
            pause_goal: wanted.pause_goal,
            max_attempts: None,
            json: false,
        };
        let author = Author::Tool(self.is_sandboxed.then(|| Origin::new(&context.cwd)));
        let addressee = Addressee { target, cwd: None };
        let order = Order { condition, prompt: wanted.prompt, addressee, flags, author };
        let (armed, _) = arming::arm(context, order, now)?;
        Ok(armed
            .output(false)
            .noting(armed.warnings.is_empty().then(|| "you may end your turn now".to_owned())))
    }

    pub fn list(&self) -> Result<Output> {
        let now = Time::now();
        let line = |it: Record| {
            let why = it.obstacle().map(|why| format!("; {why}")).unwrap_or_default();
            format!(
                "{} {}, fires when {}, time left {}{why}",
                it.id,
                state(&it),
                waits_for(&it),
                time_left(&it, now)
            )
        };
        let listing = listing::all(&self.context, false, |it, _| {
            (it.status.is_active() && is_for(&it, &self.target.recipient())).then(|| line(it))
        })?;
        let lines = Vec::from_iter(listing.items.into_iter().flatten());
        let output = lines.iter().take(MOST_LISTED).fold(Output::default(), Output::line);
        Ok(match lines.len() {
            0 => output.line("No wakes."),
            1..=MOST_LISTED => output.noting(self.context.why_unmonitored()),
            count => output.line(format_args!("and {} more", count - MOST_LISTED)),
        })
    }

    pub fn show(&self, id: &str) -> Result<Output> {
        let record = self.own(id)?;
        Ok(Output::json(&record).noting(record.obstacle()))
    }

    pub fn cancel(&self, id: &str) -> Result<Output> {
        let record = self.own(id)?;
        if self.is_sandboxed {
            broker::service::check_cancel(&record)?;
        }
        Ok(cancel::one(&self.context, &mut Owner::new(&self.context), &record.id)?
            .add_to(Output::default()))
    }

    fn own(&self, id: &str) -> Result<Record> {
        let record = listing::find_by_prefix(&self.context, &id.trim().parse()?)?.record;
        if !is_for(&record, &self.target.recipient()) {
            refuse!("{} belongs to another {}; list your own", record.id, record.peer().1);
        }
        Ok(record)
    }
}
