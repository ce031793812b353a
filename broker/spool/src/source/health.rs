//! How a source's observer fares. The file is there while the observer is, and changes with it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::SourceId;
use crate::text::note;
use crate::{Dir, Places, Result, Time, json};

const FOLDER: &str = "sources";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Cause {
    SourceUnavailable,
    RateLimited,
    AuthUnavailable,
    ResponseInvalid,
    AddressRefused,
}

impl Cause {
    /// The others need a person.
    pub fn passes_by_itself(self) -> bool {
        matches!(self, Self::SourceUnavailable | Self::RateLimited)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub cause: Cause,
    /// In our own words: it quotes no response.
    pub message: String,
    /// In Unix milliseconds, if the source has asked to be left alone until then.
    pub retry_at_ms: Option<i64>,
}

impl Trouble {
    pub const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

    pub fn new(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, message: note(&message.to_string()), retry_at_ms: None }
    }

    pub fn retrying_after(self, wait: Option<Duration>) -> Self {
        let retry_at = wait.and_then(|it| Time::now().plus(it.min(Self::LONGEST_WAIT)));
        Self { retry_at_ms: retry_at.map(Time::millis), ..self }
    }

    pub fn retry_at(&self) -> Option<Time> {
        Time::from_millis(self.retry_at_ms?)
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.retry_at().map_or(Ok(()), |at| write!(f, "; the next try is at {at}"))
    }
}

impl std::error::Error for Trouble {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceHealth {
    /// With the daemon's generation, this tells whether the file is of the present.
    pub configured_at_ms: i64,
    pub generation: String,
    pub observed_at: Time,
    pub trouble: Option<Trouble>,
    /// Of a listener, to within a minute.
    pub last_delivery_at: Option<Time>,
}

impl SourceHealth {
    pub fn read(id: SourceId, places: &Places) -> Option<Self> {
        Dir::open(&places.monitors().join(FOLDER)).ok()?.read_json(id.file_name()).ok()?
    }

    pub fn write(&self, id: SourceId, places: &Places) -> Result<()> {
        Dir::create(&places.monitors().join(FOLDER))?.replace(&id.file_name(), &json::pretty(self))
    }

    pub fn forget(id: SourceId, places: &Places) {
        let _ = Dir::open(&places.monitors().join(FOLDER)).and_then(|it| it.remove(id.file_name()));
    }
}
