use std::path::Component;

use observers::lines::Pattern;
use spool::text::{quoted, shown};
use spool::{Dir, LogPlace, Predicate, json};

use super::file;
use crate::arming::{Condition, Words};
use crate::context::Context;
use crate::error::{Result, refuse};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A regular expression; it matches bytes, anywhere in one line
    #[arg(long = "match", value_name = "REGEX", allow_hyphen_values = true)]
    pattern: String,
}

impl Args {
    pub fn as_typed(&self) -> String {
        format!("log --match {}", quoted(&self.pattern))
    }

    pub fn condition(&self, context: &Context, words: &Words) -> Result<Condition> {
        let pattern = self.pattern.clone();
        if pattern.is_empty() {
            refuse!(
                "the pattern is empty; is a shell variable unset? For any line, use --match '^'"
            );
        }
        if let Err(why) = Pattern::new(&pattern) {
            refuse!(
                "{} is not a regular expression: {why}; put `\\` before a character that is meant as it is",
                quoted(&pattern)
            );
        }
        let typed = context.cwd.join(file::examine(context, words)?.0);
        let resolved = spool::resolve(&typed)?;
        // Within the repository a link is followed afresh each time, as `latest.log` must be.
        let keeps_links = [&typed, &resolved].iter().all(|it| it.starts_with(context.root.tree()))
            && !typed.components().any(|it| it == Component::ParentDir);
        let registered = match (resolved.parent(), resolved.file_name()) {
            (Some(folder), Some(name)) if folder.exists() => Dir::open(folder)?.open_file(name)?,
            _ => None,
        };
        let registered =
            registered.as_ref().map(LogPlace::at_end).transpose().map_err(|error| {
                format!("{} cannot be read: {error}; try again", shown(&resolved))
            })?;
        let path = if keeps_links { typed.components().collect() } else { resolved };
        let (intent, warnings) =
            (json::line(&("log", &path, &pattern)), file::warnings(context, &path));
        let predicate =
            Predicate::LogMatch { path, pattern, registered: registered.unwrap_or_default() };
        Ok(Condition { warnings, ..Condition::new(predicate, intent, 1) })
    }
}
