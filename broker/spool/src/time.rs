use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A wall-clock instant. Files and output spell it in UTC, in whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(Timestamp);

impl Time {
    pub fn now() -> Self {
        Self(Timestamp::now())
    }

    pub fn from_millis(millis: i64) -> Option<Self> {
        Timestamp::from_millisecond(millis).ok().map(Self)
    }

    pub fn millis(self) -> i64 {
        self.0.as_millisecond()
    }

    pub fn seconds(self) -> i64 {
        self.0.as_second()
    }

    pub fn plus(self, duration: Duration) -> Option<Self> {
        self.0.checked_add(duration).ok().map(Self)
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::try_from(self.0.duration_since(earlier.0)).unwrap_or_default()
    }

    pub fn since_epoch(self) -> Duration {
        self.since(Self(Timestamp::UNIX_EPOCH))
    }

    /// Refines whole seconds by the milliseconds stored beside them, unless someone has edited one
    /// of the two.
    pub fn refined(self, millis: Option<i64>) -> Self {
        millis
            .and_then(Self::from_millis)
            .filter(|exact| exact.seconds() == self.seconds())
            .unwrap_or(self)
    }

    pub fn compact(self) -> impl fmt::Display {
        self.0.strftime("%Y%m%d_%H%M%S")
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.0)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(Self)
    }
}
