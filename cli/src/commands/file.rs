//! `file` and `changed`.

use std::path::PathBuf;

use spool::text::quoted;
use spool::{FileState, Predicate, Time};

use crate::arming::{Condition, Words};
use crate::context::Context;
use crate::error::{Result, refuse};

pub fn exists(context: &Context, words: &Words, _: Time) -> Result<Condition> {
    let (path, _) = examine(context, words)?;
    Ok(Condition {
        intent: format!("file {}", path.display()),
        predicate: Predicate::FileExists { path },
        words_used: 1,
    })
}

pub fn changed(context: &Context, words: &Words, _: Time) -> Result<Condition> {
    let (path, state) = examine(context, words)?;
    Ok(Condition {
        intent: format!("changed {}", path.display()),
        predicate: Predicate::changed(path, state),
        words_used: 1,
    })
}

/// Refuses a path that would leave the wake waiting for ever.
fn examine(context: &Context, words: &Words) -> Result<(PathBuf, Option<FileState>)> {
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
