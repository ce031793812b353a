//! Copies the sources and the pending signal wakes that the Python tool has left in a root. A root
//! is untrusted, so a person sees all that it would grant first.

mod files;
mod wakes;

use policy::grants::Grants;
use spool::source::{Definition, Source};
use spool::text::{note, shown};
use spool::{Dir, Record, SecretName, Spool, health};

use super::github_webhook::binding::Binding;
use crate::context::{Context, require_person};
use crate::error::{Result, refuse};
use crate::output::{self, Output, say};
use crate::sources::{Defined, Switch, secrets};

pub use self::wakes::{copy_id, is_copy_of_pending};

#[derive(clap::Args)]
pub struct Args {
    /// Only show what would be imported
    #[arg(long)]
    dry_run: bool,
    /// Do not ask; without a terminal, nothing is imported unless this is given
    #[arg(long, conflicts_with = "dry_run")]
    yes: bool,
}

/// All of it is read once, so that what is shown is what is imported.
#[derive(Default)]
struct Plan {
    sources: Vec<Source>,
    bindings: Vec<(Source, Binding)>,
    wakes: Vec<Record>,
    /// The root's `github/webhook.env`.
    listener_secrets: String,
    skipped: Vec<String>,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    require_person("import sources")?;
    let context = &context.at(context.root_to_serve()?);
    if health::python_monitor(&context.root, &context.places).is_some() {
        refuse!(
            "the Python tool still serves this root, so each wake would arrive twice; run `codex-wake setup --take-over` first"
        );
    }
    let Some(spool) = Spool::open(&context.root)? else {
        refuse!(
            "there is no wake root at {}; name one with --wake-root",
            shown(context.root.path())
        );
    };
    let defined = Defined::load(context)?;
    let plan = Plan::draw_up(&defined, &spool)?;
    let (lines, is_whole) = (plan.lines(context), plan.skipped.is_empty());
    plan.skipped.iter().for_each(|it| say(format_args!("skipped: {it}")));
    lines.iter().for_each(|it| say(format_args!("would: {it}")));
    let ending = |words: &str| Ok(Output::default().line(words).answering(is_whole));
    if lines.is_empty() {
        return ending("There is nothing new to import.");
    } else if args.dry_run || !args.yes && output::confirm("import that?")? != Some(true) {
        return ending("Nothing was imported; do it with `codex-wake import --yes`.");
    }
    let notes = plan.carry_out(&defined)?;
    Ok(ending("Imported. The originals are as they were.")?
        .noting(notes)
        .noting(context.why_unmonitored()))
}

pub fn has_something(context: &Context) -> bool {
    let spool = Spool::open(&context.root).ok().flatten();
    let plan =
        spool.and_then(|it| Plan::draw_up(&Defined::of(context, context.root.clone()), &it).ok());
    plan.is_some_and(|it| !it.sources.is_empty() || !it.wakes.is_empty())
}

impl Plan {
    fn draw_up(defined: &Defined, spool: &Spool) -> Result<Self> {
        let mut plan = Self::default();
        for found in files::sources(spool.top()) {
            let drafted = found.and_then(|it| {
                let kind = it.definition.kind();
                let drafted =
                    defined.draft(kind, &it.name, &Switch::to(it.enabled), Some(it.definition));
                let source =
                    drafted.map_err(|error| format!("{kind} source {}: {error}", it.name))?;
                // One that is defined here may have been changed since it was imported.
                Ok(defined.find(kind, &it.name).is_none().then_some(source))
            });
            plan.keep(drafted, |plan, source| plan.sources.push(source));
        }
        if defined.sources().len() + plan.sources.len() > spool::limits::SOURCES {
            refuse!(
                "the root would have over {} sources, which is the limit; take some out of its files",
                spool::limits::SOURCES
            );
        }
        let known = Vec::from_iter(defined.sources().into_iter().chain(&plan.sources).cloned());
        for found in files::bindings(spool.top(), &known) {
            let is_new = |(listener, _): &(Source, Binding)| {
                matches!(Binding::load(defined, listener), Ok(None))
            };
            plan.keep(found.map(|it| Some(it).filter(is_new)), |plan, it| plan.bindings.push(it));
        }
        for found in wakes::copies(spool, &known)? {
            plan.keep(found, |plan, wake| plan.wakes.push(wake));
        }
        let secrets = spool.top().child("github").and_then(|it: Dir| it.read("webhook.env"));
        plan.listener_secrets =
            String::from_utf8_lossy(&secrets.ok().flatten().unwrap_or_default()).into_owned();
        Ok(plan)
    }

    fn keep<T>(&mut self, found: Result<Option<T>>, add: impl FnOnce(&mut Self, T)) {
        match found {
            Ok(Some(it)) => add(self, it),
            Ok(None) => {}
            Err(why) => self.skipped.push(why.to_string()),
        }
    }

    fn secret(&self, name: &SecretName) -> Option<String> {
        observers::secrets::assigned(&self.listener_secrets, name.as_str())
            .or_else(|| secrets::from_shell(name))
    }

    fn lines(&self, context: &Context) -> Vec<String> {
        let sources = self.sources.iter().map(|source| {
            let (kind, subject) = (source.kind(), source.definition.subject());
            let deed = match &source.definition {
                Definition::SystemdUnit(_) => format!("watch the unit {subject}"),
                Definition::HttpJson(_) => format!("GET {subject}"),
                Definition::GithubCi(it) => format!("read the runs of {subject} at {}", it.api.url),
                Definition::GithubWebhook(_) => {
                    format!("listen on {subject}, once you start its service")
                }
            };
            let secrets = source.secret_names().into_iter().map(|name| match self.secret(name) {
                _ if name.is_gh() => ", with the token of `gh`".to_owned(),
                Some(_) => format!(", with {name}, whose value is saved"),
                None => format!(", with {name}, which is not set"),
            });
            let state = if source.enabled { "" } else { " (disabled)" };
            format!("let {kind} source {}{state} {deed}{}", source.name, String::from_iter(secrets))
        });
        let bindings = self.bindings.iter().map(|(listener, it)| {
            let hook =
                it.provider_hook_id.map_or("a new hook".to_owned(), |id| format!("hook {id}"));
            format!(
                "bind listener {} to {hook} of {}, for {}",
                listener.name, it.repository, it.callback_url
            )
        });
        let (grants, home) = (Grants::load(&context.places), context.served_codex_home());
        let wakes = self.wakes.iter().filter_map(|wake| {
            let (predicate, thread) = (wake.predicate.get().ok()?, wake.thread_id()?);
            let holds = context.authority(&grants, &home).holds(wake, None);
            let held = holds
                .first()
                .map(|it| format!(" (held until `grants add`, as {})", it.reason))
                .unwrap_or_default();
            Some(format!(
                "arm {} for thread {thread} when {predicate}{held}: {}",
                wake.id,
                note(&wake.prompt)
            ))
        });
        sources.chain(bindings).chain(wakes).collect()
    }

    /// In an order that can be cut off anywhere and run again.
    fn carry_out(&self, defined: &Defined) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for source in &self.sources {
            notes.extend(secrets::save(source, &defined.context.places, |name| self.secret(name))?);
            defined.save(&mut source.clone())?;
        }
        for (listener, binding) in &self.bindings {
            binding.clone().save(defined, listener)?;
        }
        let spool = Spool::create(&defined.context.root)?;
        self.wakes.iter().try_for_each(|wake| spool.add(wake).map(drop))?;
        Ok(notes)
    }
}
