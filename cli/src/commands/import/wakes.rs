//! The Python tool's signal wakes, as wakes of ours that wait from where those began.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use spool::source::{Baseline, Kind, RunScope, RunsWatch, Source};
use spool::{
    Arming, FileEvent, Fingerprint, Predicate, ProcessIdentity, Record, Root, SourceName, Spool,
    Status, Time, WakeId, digest, json,
};

use crate::commands::systemd_unit;
use crate::error::{Result, refuse};
use crate::sources::check;

const COPY: &str = ".imported";

#[derive(Deserialize)]
struct Signal {
    kind: String,
    source_instance: String,
    subject: String,
    #[serde(rename = "where")]
    clauses: Vec<Clause>,
    anchor: Anchor,
}

#[derive(Deserialize)]
struct Clause {
    field: String,
    #[serde(alias = "values")]
    value: Value,
}

#[derive(Deserialize)]
struct Anchor {
    baseline: Start,
}

#[derive(Deserialize)]
struct Start {
    exists: Option<bool>,
    fingerprint: Option<String>,
    active_state: Option<String>,
    /// JSON, in a string.
    descriptor: Option<String>,
}

#[derive(Deserialize)]
struct Descriptor {
    resource: Resource,
}

#[derive(Deserialize)]
struct Resource {
    boot_id: String,
    pid: i32,
    start_time_ticks: u64,
}

/// It follows from the original's, so importing twice makes one copy.
pub fn copy_id(original: &WakeId) -> Option<WakeId> {
    format!("{original}{COPY}").parse().ok()
}

/// A copy is all that tells that its original has been imported.
pub fn is_copy_of_pending(root: &Root, id: &WakeId) -> bool {
    let original = id.as_str().strip_suffix(COPY).and_then(|it| it.parse().ok());
    original.is_some_and(|it| root.record_path(Status::Pending, &it).exists())
}

/// `None` for a wake that needs no copy, or has one.
pub fn copies(spool: &Spool, sources: &[Source]) -> Result<Vec<Result<Option<Record>>>> {
    let Ok(pending) = spool.folder(Status::Pending) else { return Ok(Vec::new()) };
    let mut ids =
        Vec::from_iter(pending.names()?.iter().filter_map(|it| Spool::id_of(pending, it)?.ok()));
    ids.sort();
    let copy_of = |id: &WakeId| -> Result<_> {
        let is_waiting = |it: &Record| {
            it.status == Status::Pending && it.predicate.is_labelled("type", "signal")
        };
        let Some(original) = spool.find(id)?.filter(is_waiting) else { return Ok(None) };
        let id = copy_id(id).ok_or("its id is too long")?;
        spool.find(&id)?.is_none().then(|| copy(id, &original, sources)).transpose()
    };
    Ok(ids.iter().map(|id| Ok(copy_of(id).map_err(|why| format!("{id}: {why}"))?)).collect())
}

fn copy(id: WakeId, original: &Record, sources: &[Source]) -> Result<Record> {
    let signal: Signal = json::parse(json::line(&original.predicate).as_bytes())?;
    let target = original.target.get().map_err(|why| format!("its target is unusable ({why})"))?;
    target.thread().ok_or("it is not for a Codex thread")?;
    let mut predicate = signal.predicate(&original.cwd, sources)?;
    let uptime = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME)?);
    // Its baseline is then of another manager.
    if let Predicate::UnitState(watch) = &mut predicate
        && Time::now().since(original.created_at) > uptime
    {
        watch.registered_boot_id.clear();
    }
    let arming = Arming {
        max_attempts: Some(original.max_attempts),
        ..Arming::new(
            id,
            original.created_at,
            original.cwd.clone(),
            target.clone(),
            predicate,
            original.prompt.clone(),
        )
    };
    arming.check()?;
    let mut record = Record::new(arming, original.origin.clone());
    record.baselines.extend(
        signal.anchor.baseline.active_state.map(|state| (0, Baseline { state, is_found: true })),
    );
    Ok(record)
}

impl Signal {
    fn clause<T: DeserializeOwned>(&self, field: &str) -> Result<T> {
        let clause = self.clauses.iter().find(|it| it.field == field);
        Ok(clause
            .and_then(|it| T::deserialize(&it.value).ok())
            .ok_or_else(|| format!("it has no usable {field}"))?)
    }

    fn predicate(&self, cwd: &Path, sources: &[Source]) -> Result<Predicate> {
        let source = |kind| -> Result<_> {
            let name: SourceName = self.source_instance.parse()?;
            Ok(sources
                .iter()
                .find(|it| it.kind() == kind && it.name == name)
                .ok_or(format!("its source, {name}, is not defined"))?)
        };
        Ok(match self.kind.as_str() {
            "file.created" => self.file(cwd, FileEvent::Created)?,
            "file.exists" => self.file(cwd, FileEvent::Exists)?,
            "file.changed" => self.file(cwd, FileEvent::Changed)?,
            "process.exit" => {
                let Descriptor { resource } = json::parse(
                    self.anchor.baseline.descriptor.as_deref().unwrap_or_default().as_bytes(),
                )?;
                let (start_ticks, boot_id) =
                    (Some(resource.start_time_ticks), Some(resource.boot_id));
                Predicate::ProcessExit(ProcessIdentity {
                    pid: resource.pid,
                    start_ticks,
                    boot_id,
                    pid_namespace: None,
                })
            }
            "unit.active_state" => {
                systemd_unit::from_now(source(Kind::SystemdUnit)?, self.clause("active_state")?)?
            }
            "job.terminal" => Predicate::HttpJob { source: source(Kind::HttpJson)?.name.clone() },
            "workflow_run.completed" => {
                let source = source(Kind::GithubCi)?;
                let scope = RunScope::Branch {
                    name: check::branch(&self.clause::<String>("ref")?)?.to_owned(),
                };
                let conclusions = self
                    .clause("conclusion")
                    .or_else(|_| self.clause("conclusion").map(|one| vec![one]))?;
                let repository = source.definition.subject();
                Predicate::GithubRuns(
                    RunsWatch { source: source.name.clone(), repository, scope, conclusions }
                        .into(),
                )
            }
            _ => refuse!("it is of a kind that this version does not have"),
        })
    }

    /// Only a digest is left of the file as it was, so all that can be told is whether it still is.
    fn file(&self, cwd: &Path, event: FileEvent) -> Result<Predicate> {
        let path = Path::new(self.subject.strip_prefix("path:").ok_or("it names no path")?);
        let (Start { exists, fingerprint, .. }, whole) = (&self.anchor.baseline, cwd.join(path));
        let registered = match (exists, Fingerprint::of(&whole)?) {
            (Some(false), _) => None,
            (_, Some(now))
                if event != FileEvent::Changed || pythons_digest(&whole, now) == *fingerprint =>
            {
                Some(now)
            }
            _ => Some(Fingerprint::default()),
        };
        Ok(Predicate::Filesystem { path: path.to_owned(), event, registered })
    }
}

fn pythons_digest(path: &Path, now: Fingerprint) -> Option<String> {
    let metadata = path.metadata().ok()?;
    let kind = [("file", metadata.is_file()), ("directory", metadata.is_dir())]
        .into_iter()
        .find(|it| it.1)
        .map_or("other", |it| it.0);
    let Fingerprint { inode, size, mtime_ns, ctime_ns, .. } = now;
    let facts = json!({"ctime_ns": ctime_ns, "device": metadata.dev(), "exists": true, "inode": inode, "kind": kind, "mtime_ns": mtime_ns, "size": size});
    Some(digest(json::line(&facts)))
}
