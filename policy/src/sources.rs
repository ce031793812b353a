//! The operator's sources. Each is one file in the config folder, which neither a sandboxed agent
//! nor the broker can write. A wake names one, and can ask of it only what its definition allows.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use spool::source::{
    Definition, GithubSource, Kind, RunScope, RunsWatch, SCHEMA_VERSION, Source, SourceId,
};
use spool::{Dir, Error, Places, Predicate, Result, Root, SecretName, SourceName, json};

use crate::registry::main_tree_of;

/// The roots whose sources a root's wakes may name: its own, and then its main checkout's.
#[derive(Clone, Debug)]
pub struct Lineage(Vec<PathBuf>);

impl Lineage {
    pub fn of(root: &Root) -> Self {
        let main = main_tree_of(root.tree()).filter(|_| root.is_in_usual_place());
        let main = main.map(|tree| tree.join(".codex/wake"));
        Self([root.path().to_owned()].into_iter().chain(main).collect())
    }

    pub fn has(&self, wake_root: &Path) -> bool {
        self.0.iter().any(|it| it == wake_root)
    }
}

#[derive(Debug, Default)]
pub struct Sources {
    defined: BTreeMap<SourceId, Source>,
    /// A file that cannot be read defines nothing.
    pub unusable: Vec<Error>,
}

impl Sources {
    pub fn load(places: &Places) -> Self {
        let mut sources = Self::default();
        let Ok(folder) = Dir::open(&places.sources()) else { return sources };
        for name in folder.names().unwrap_or_default() {
            let id = name.to_str().and_then(|it| it.strip_suffix(".json")?.parse().ok());
            match id.map(|id| (id, read(&folder, id))) {
                Some((id, Ok(source))) => sources.defined.extend(source.map(|it| (id, it))),
                Some((_, Err(error))) => sources.unusable.push(error),
                None => {}
            }
        }
        sources
    }

    pub fn load_one(id: SourceId, places: &Places) -> Option<Source> {
        read(&Dir::open(&places.sources()).ok()?, id).ok()?
    }

    pub fn iter(&self) -> impl Iterator<Item = &Source> {
        self.defined.values()
    }

    pub fn get(&self, id: SourceId) -> Option<&Source> {
        self.defined.get(&id)
    }

    pub fn find(&self, lineage: &Lineage, kind: Kind, name: &SourceName) -> Option<&Source> {
        lineage.0.iter().find_map(|root| self.get(SourceId::of(root, kind, name)))
    }

    /// Those that [`Self::find`] can return, by kind and name.
    pub fn within(&self, lineage: &Lineage) -> Vec<&Source> {
        let is_found = |it: &&Source| self.find(lineage, it.kind(), &it.name) == Some(*it);
        let mut found =
            Vec::from_iter(self.iter().filter(|it| lineage.has(&it.wake_root)).filter(is_found));
        found.sort_by_key(|it| (it.kind(), &it.name));
        found
    }

    /// The source that is to observe a part, or why none is.
    pub fn serving(&self, lineage: &Lineage, part: &Predicate) -> Result<&Source, String> {
        let (kind, name) = part.source().ok_or("it names no source")?;
        let configure = kind.configure_command(name);
        let source = self.find(lineage, kind, name).ok_or_else(|| {
            format!("source {name} is not defined; see `codex-wake {kind} source list`, or a person can define it with `{configure} ...`")
        })?;
        if !source.enabled {
            return Err(source.why_disabled());
        }
        match excess(&source.definition, part) {
            Some(what) => Err(format!(
                "source {name} does not cover {what}; see `codex-wake {kind} source show {name}`"
            )),
            None => Ok(source),
        }
    }
}

fn read(folder: &Dir, id: SourceId) -> Result<Option<Source>> {
    let path = folder.path().join(id.file_name());
    match folder.read_json::<Source>(id.file_name())? {
        Some(Source { schema_version, .. }) if schema_version != SCHEMA_VERSION => {
            Err(Error::OtherVersion { path, schema_version })
        }
        Some(source) if source.id() != id => {
            Err(Error::Malformed { path, reason: "it is filed under another source's name".into() })
        }
        source => Ok(source),
    }
}

/// What a part asks for beyond a definition.
fn excess(definition: &Definition, part: &Predicate) -> Option<&'static str> {
    match (definition, part) {
        (Definition::SystemdUnit(defined), Predicate::UnitState(asked)) => (asked.unit
            != defined.unit)
            .then_some("that unit")
            .or((!defined.target_states.contains(&asked.state)).then_some("that state")),
        (Definition::GithubCi(defined), Predicate::GithubRuns(asked)) => {
            excess_runs(defined, asked)
        }
        _ => None,
    }
}

fn excess_runs(defined: &GithubSource, asked: &RunsWatch) -> Option<&'static str> {
    let is_within = |it| defined.conclusions.contains(it);
    if !asked.repository.eq_ignore_ascii_case(&defined.repository) {
        Some("that repository")
    } else if matches!(&asked.scope, RunScope::Branch { name } if !defined.has_branch(name)) {
        Some("that ref")
    } else if defined.conclusions.is_empty() {
        None
    } else {
        (asked.conclusions.is_empty() || !asked.conclusions.iter().all(is_within))
            .then_some("that conclusion")
    }
}

/// Returns the file.
pub fn save(source: &Source, places: &Places) -> Result<PathBuf> {
    let name = source.id().file_name();
    Dir::create(&places.sources())?.replace(&name, &json::pretty(source))?;
    Ok(places.sources().join(name))
}

/// Each source has its own, since two repositories may well use one name for two tokens.
pub fn secret_file_name(id: SourceId, name: &SecretName) -> String {
    format!("{id}.{name}")
}
