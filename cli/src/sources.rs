//! What the commands of all kinds of source share: defining, finding, showing and removing one.

pub mod ask;
pub mod check;
pub mod secrets;
pub mod signals;

use std::path::PathBuf;

use policy::registry::claimed_worktrees;
use policy::sources::{self, Lineage, Sources};
use serde_json::{Value, json};
use spool::limits::SOURCES;
use spool::source::{Definition, Kind, SCHEMA_VERSION, Source, SourceHealth};
use spool::{Dir, Predicate, Root, SourceName, Time};

use self::signals::Signals;
use crate::arming::Condition;
use crate::context::{Context, require_person};
use crate::error::{Result, refuse};
use crate::listing;
use crate::output::Output;

/// The flags of every `source configure`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Switch {
    /// Let wakes use it; a new source is enabled
    #[arg(long, alias = "enable")]
    enabled: bool,
    /// Keep it, but read nothing; its wakes wait, and say so
    #[arg(long, alias = "disable", conflicts_with = "enabled")]
    disabled: bool,
}

#[derive(Clone, clap::Args)]
pub struct Named {
    pub name: SourceName,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

/// The `source` commands that are alike for every kind.
#[derive(clap::Subcommand)]
pub enum Manage {
    /// List this root's sources
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a source and its health
    Show(Named),
    /// Remove a source that no active wake names, and its saved secrets
    Remove(Named),
}

/// The sources that a root's wakes may name.
pub struct Defined<'a> {
    pub context: &'a Context,
    root: Root,
    lineage: Lineage,
    pub all: Sources,
}

/// These commands print JSON on one line.
pub fn report(value: &Value, as_json: bool) -> Output {
    match as_json {
        true => Output::verbatim(spool::json::line(value) + "\n"),
        false => Output::report(value, false),
    }
}

impl<'a> Defined<'a> {
    pub fn load(context: &'a Context) -> Result<Self> {
        Ok(Self::of(context, context.root_to_serve()?))
    }

    pub fn of(context: &'a Context, root: Root) -> Self {
        Self { context, lineage: Lineage::of(&root), root, all: Sources::load(&context.places) }
    }

    pub fn sources(&self) -> Vec<&Source> {
        self.all.within(&self.lineage)
    }

    pub fn of_kind(&self, kind: Kind) -> Vec<&Source> {
        self.sources().into_iter().filter(|it| it.kind() == kind).collect()
    }

    pub fn find(&self, kind: Kind, name: &SourceName) -> Option<&Source> {
        self.all.find(&self.lineage, kind, name)
    }

    pub fn get(&self, kind: Kind, name: &SourceName) -> Result<&Source> {
        Ok(self.find(kind, name).ok_or_else(|| {
            let damage = self.all.unusable.first().map(|it| format!(" ({it})")).unwrap_or_default();
            format!("there is no source {name}{damage}; see `codex-wake {kind} source list`")
        })?)
    }

    /// The source that an arming command names, or else the only one of its kind.
    pub fn chosen(&self, kind: Kind, name: Option<&SourceName>) -> Result<&Source> {
        let enabled = Vec::from_iter(self.of_kind(kind).into_iter().filter(|it| it.enabled));
        match (name, &enabled[..]) {
            (Some(name), _) => self.get(kind, name),
            (None, [only]) => Ok(only),
            (None, []) => refuse!(
                "this root has no enabled {kind} source; a person can define one with `codex-wake {kind} source configure`"
            ),
            (None, several) => {
                let names = Vec::from_iter(several.iter().take(10).map(|it| it.name.as_str()));
                refuse!(
                    "this root has several {kind} sources; add --source with one of {}",
                    names.join(", ")
                )
            }
        }
    }

    /// Refuses what the daemon would not observe.
    pub fn condition(&self, predicate: Predicate, intent: String) -> Result<Condition> {
        self.all.serving(&self.lineage, &predicate)?;
        Ok(Condition::new(predicate, intent, 0))
    }

    /// Without a `definition`, the one that is there stays. Nothing is saved yet.
    pub fn draft(
        &self,
        kind: Kind,
        name: &SourceName,
        switch: &Switch,
        definition: Option<Definition>,
    ) -> Result<Source> {
        require_person("define or change a source")?;
        let earlier = self.find(kind, name);
        let Some(definition) = definition.or_else(|| Some(earlier?.definition.clone())) else {
            refuse!(
                "there is no source {name} yet, so it needs a definition; see `codex-wake {kind} source configure --help`"
            );
        };
        if earlier.is_none() && self.sources().len() >= SOURCES {
            refuse!(
                "this root has {SOURCES} sources, which is the limit; end some with `codex-wake {kind} source remove`"
            );
        }
        check::definition(&definition)?;
        Ok(Source {
            schema_version: SCHEMA_VERSION,
            wake_root: earlier.map_or(self.root.path(), |it| &it.wake_root).to_owned(),
            name: name.clone(),
            enabled: !switch.disabled && (switch.enabled || earlier.is_none_or(|it| it.enabled)),
            configured_at_ms: 0,
            definition,
        })
    }

    /// The daemon starts the source's observer anew.
    pub fn save(&self, source: &mut Source) -> Result<PathBuf> {
        source.configured_at_ms = Time::now().millis();
        Ok(sources::save(source, &self.context.places)?)
    }

    /// Saves the source, with the secrets that this shell has for it.
    pub fn configure(&self, mut source: Source) -> Result<Output> {
        let places = &self.context.places;
        let notes = secrets::save(&source, places, secrets::from_shell)?;
        let file = self.save(&mut source)?;
        secrets::prune(source.id(), &source.secret_names(), places)?;
        let output =
            Output::default().field("source", &source.name).field("enabled", source.enabled);
        Ok(output.field("config", file.display()).noting(notes))
    }

    pub fn manage(
        &self,
        kind: Kind,
        command: &Manage,
        entry: fn(&Source) -> Value,
        row: fn(&Source) -> String,
    ) -> Result<Output> {
        let described = |source: &Source, signals: &Signals| {
            let mut entry = entry(source);
            (entry["source_instance"], entry["enabled"]) =
                (json!(source.name), source.enabled.into());
            entry["health"] = json!(signals.of(source));
            entry
        };
        let problems =
            self.all.unusable.iter().map(|error| format!("{error}; it defines no source"));
        Ok(match command {
            Manage::List { json: true } => {
                let (key, signals) = (
                    if kind == Kind::GithubWebhook { "listeners" } else { "sources" },
                    Signals::read(self),
                );
                let entries = Vec::from_iter(
                    self.of_kind(kind).into_iter().map(|it| described(it, &signals)),
                );
                report(&json!({key: entries}), true).noting(problems)
            }
            Manage::List { json: false } => {
                let rows = Vec::from_iter(self.of_kind(kind).into_iter().map(row));
                let none = rows.is_empty().then(|| {
                    format!("this root has none; see `codex-wake {kind} source configure --help`")
                });
                rows.iter().fold(Output::default(), Output::line).noting(none).noting(problems)
            }
            Manage::Show(it) => {
                report(&described(self.get(kind, &it.name)?, &Signals::read(self)), it.json)
            }
            Manage::Remove(it) => {
                self.remove(self.get(kind, &it.name)?)?;
                report(&json!({"removed": it.name}), it.json)
            }
        })
    }

    fn remove(&self, source: &Source) -> Result<()> {
        require_person("remove a source")?;
        let (places, name) = (&self.context.places, &source.name);
        let own = Root::at(&source.wake_root)?;
        let worktrees = claimed_worktrees(own.tree()).filter_map(|it| Root::in_tree(&it).ok());
        for root in [own.clone()].into_iter().chain(worktrees) {
            let context = self.context.at(root);
            let names_it = |part: &Predicate| part.source() == Some((source.kind(), name));
            let users = listing::all(&context, false, |it, _| {
                (it.status.is_active() && it.parts().iter().any(names_it)).then_some(it.id)
            })?;
            if let Some(id) = users.items.into_iter().flatten().next() {
                refuse!(
                    "{id} is active, and names {name}; end it with `codex-wake {} cancel {id}`",
                    context.root.flag()
                );
            }
        }
        if source.kind() == Kind::GithubCi && self.find(Kind::GithubWebhook, name).is_some() {
            refuse!(
                "{name} has a listener; remove that first with `codex-wake github-webhook source remove {name}`"
            );
        }
        let folder = Dir::open(&places.sources())?;
        folder.remove(source.id().file_name())?;
        folder.sync()?;
        SourceHealth::forget(source.id(), places);
        secrets::prune(source.id(), &[], places)
    }
}

impl Switch {
    pub fn to(enabled: bool) -> Self {
        Self { enabled, disabled: !enabled }
    }
}
