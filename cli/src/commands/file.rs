//! `file`, `changed` and `filesystem`.

use std::path::{Path, PathBuf};

use spool::text::{quoted, shown};
use spool::{FileEvent, FileState, Fingerprint, Predicate, Time, json};

use crate::arming::{Condition, Words};
use crate::context::{Context, is_read_only};
use crate::error::{Result, refuse};
use crate::inbox::Inbox;

#[derive(Clone, clap::Subcommand)]
pub enum Command<Args: clap::Args> {
    /// Wake when PATH names a file that it does not name now
    #[command(override_usage = "codex-wake filesystem created [OPTIONS] <PATH> -- <PROMPT>...")]
    Created(Args),
    /// Wake when PATH exists, which may be at once
    #[command(override_usage = "codex-wake filesystem exists [OPTIONS] <PATH> -- <PROMPT>...")]
    Exists(Args),
    /// Wake when PATH appears, changes, is replaced or is removed
    #[command(override_usage = "codex-wake filesystem changed [OPTIONS] <PATH> -- <PROMPT>...")]
    Changed(Args),
}

impl<Args: clap::Args> Command<Args> {
    pub fn split(self) -> (FileEvent, Args) {
        match self {
            Self::Created(args) => (FileEvent::Created, args),
            Self::Exists(args) => (FileEvent::Exists, args),
            Self::Changed(args) => (FileEvent::Changed, args),
        }
    }
}

pub fn event(context: &Context, words: &Words, event: FileEvent) -> Result<Condition> {
    let (path, _) = examine(context, words)?;
    let (registered, mut warnings) =
        (Fingerprint::of(&context.cwd.join(&path))?, warnings(context, &path));
    if event == FileEvent::Created && registered.is_some() {
        warnings.push(format!(
            "{} is there already, so only a new file of that name counts",
            shown(&path)
        ));
    }
    let intent = json::line(&("filesystem", event, &path));
    Ok(Condition {
        warnings,
        ..Condition::new(Predicate::Filesystem { path, event, registered }, intent, 1)
    })
}

pub fn exists(context: &Context, words: &Words, _: Time) -> Result<Condition> {
    let (path, _) = examine(context, words)?;
    let (intent, warnings) = (format!("file {}", path.display()), warnings(context, &path));
    Ok(Condition { warnings, ..Condition::new(Predicate::FileExists { path }, intent, 1) })
}

pub fn changed(context: &Context, words: &Words, _: Time) -> Result<Condition> {
    let (path, state) = examine(context, words)?;
    let (intent, warnings) = (format!("changed {}", path.display()), warnings(context, &path));
    Ok(Condition { warnings, ..Condition::new(Predicate::changed(path, state), intent, 1) })
}

/// A marker under `.codex` is one that no sandboxed job can write.
pub fn warnings(context: &Context, path: &Path) -> Vec<String> {
    let path = context.cwd.join(path);
    let is_closed = |it: &Path| it.ends_with(".codex") && is_read_only(it);
    let advice = || {
        let folder = Inbox::drop_folder(context).ok()?.folder.create_child("events").ok()?;
        Some(format!(
            "nothing in this sandbox can write {}; keep markers in {}, which git ignores, or use `codex-wake run -- CMD`",
            shown(&path),
            shown(folder.path())
        ))
    };
    Vec::from_iter(path.ancestors().any(is_closed).then(advice).flatten())
}

/// Refuses a path that would leave the wake waiting for ever.
pub fn examine(context: &Context, words: &Words) -> Result<(PathBuf, Option<FileState>)> {
    let typed = words.single("a path")?;
    if typed.is_empty() {
        refuse!("the path is empty; is a shell variable unset?");
    }
    if typed.starts_with("~/") && !context.cwd.join("~").exists() {
        refuse!(
            "the shell did not expand the quoted `~`; write the path as ~/{}",
            quoted(&typed[2..])
        );
    }
    match FileState::of(&context.cwd.join(typed)) {
        Ok(None) if typed.contains('*') => refuse!(
            "{} would be taken as a name, not a pattern; name one file, or wait for its folder with `codex-wake changed FOLDER -- PROMPT`",
            quoted(typed)
        ),
        Ok(state) => Ok((typed.into(), state)),
        Err(error) => refuse!(
            "{} cannot be watched: {error}; choose another path",
            quoted(&spool::text::note(typed))
        ),
    }
}
