use spool::Target;
use spool::text::quoted;

use crate::error::{Result, refuse};

/// The positional words of an arming command.
pub struct Words<'a> {
    /// The rest of the command line, such as `after --json`.
    pub command: &'a str,
    pub words: &'a [String],
    /// How many of them came before `--`, if that is known to divide condition and prompt.
    pub condition_length: Option<usize>,
    /// Whom the wake is for, or why that is not known.
    pub target: std::result::Result<&'a Target, String>,
}

impl<'a> Words<'a> {
    /// For words that have no prompt behind them.
    pub fn whole(
        command: &'a str,
        words: &'a [String],
        target: std::result::Result<&'a Target, String>,
    ) -> Self {
        Self { command, words, condition_length: Some(words.len()), target }
    }

    /// For a condition of one word.
    pub fn single(&self, what: &str) -> Result<&str> {
        if let Some(length @ 2..) = self.condition_length {
            let joined = quoted(&self.words[..length].join(" "));
            refuse!(
                "there are {length} words before `--`, but {what} is one; if it has blanks, quote it: {joined}"
            );
        }
        Ok(self
            .words
            .first()
            .ok_or_else(|| format!("{what} is missing; see `codex-wake --help`"))?)
    }

    /// The first `count` words as one text.
    pub fn first(&self, count: usize) -> Option<String> {
        Some(self.words.get(..count)?.join(" "))
    }

    /// The whole command as it should have been, given the condition that took `length` words.
    pub fn corrected(&self, condition: &str, length: usize) -> String {
        let prompt = match self.words.get(length..).unwrap_or_default().join(" ") {
            prompt if prompt.is_empty() || prompt.len() > 80 => "PROMPT".to_owned(),
            prompt => quoted(&prompt),
        };
        format!("`codex-wake {} {} -- {prompt}`", self.command, quoted(condition))
    }
}
