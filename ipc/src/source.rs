//! Messages of the workers that each observe one source, and of the helpers that fetch its secrets.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spool::source::{Baseline, Definition, Evidence, JobEnd, RunsWatch, Trouble, UnitWatch};

use crate::hooks::{Hook, HookChange};

/// Its value is printed by nothing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub const MOST_BYTES: usize = 8192;

    /// Blanks around a secret come from how it was saved, and are no part of it.
    pub fn new(text: &str) -> Result<Self, &'static str> {
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err("is empty"),
            text if text.len() > Self::MOST_BYTES => Err("has more than 8192 bytes"),
            text if text.contains(char::is_control) => {
                Err("has a line break or a control character")
            }
            text => Ok(Self(text.to_owned())),
        }
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// A helper's one report: all secrets of its source, or why not. Its task is `()`.
pub type Secrets = Result<Vec<Secret>, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SourceTask {
    /// The first task, which never ends. Reports on the source as a whole carry its ticket.
    Open {
        definition: Box<Definition>,
        poll_every: Duration,
    },
    /// The answer to [`SourceReport::NeedsSecrets`].
    Unlock(Secrets),
    Watch(Box<Watch>),
    /// A listener has heard that a run is complete.
    Hint,
    /// Only a person's command asks.
    Ask(Question),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    /// In Unix milliseconds.
    pub armed_at: i64,
    pub sought: Sought,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sought {
    Unit(UnitWatch, Option<Baseline>),
    Job,
    Runs(RunsWatch),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Job,
    Repository,
    /// The hooks with this URL, and the one with this id.
    Hooks {
        url: String,
        id: Option<u64>,
    },
    ChangeHook(HookChange),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// `None` while the job goes on.
    Job(Option<JobEnd>),
    Repository {
        id: u64,
        full_name: String,
    },
    Hooks(Vec<Hook>),
    /// `None` if it was deleted.
    Changed(Option<Hook>),
    /// GitHub has said no, so nothing has changed.
    Refused(Trouble),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SourceReport {
    /// After the first look, and whenever it changes.
    Health(Option<Trouble>),
    NeedsSecrets,
    /// A listener has verified a delivery.
    Delivery,
    Baseline(Baseline),
    /// Ends a watch.
    Seen(Evidence),
    /// Ends a question.
    Answer(Result<Answer, Trouble>),
}
