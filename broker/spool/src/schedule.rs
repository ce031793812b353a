//! A wake that repeats. It stays pending, and each of its ticks is a wake of its own.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cron::{Cron, Shift};
use crate::json::Unknown;
use crate::text::note;
use crate::{Time, WakeId, limits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    #[serde(flatten)]
    pub rhythm: Rhythm,
    pub from_ms: i64,
    pub until_ms: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Rhythm {
    Every {
        every_ms: i64,
    },
    /// With the zone's offsets up to the end, since the broker can read no zone files.
    Cron {
        cron: Cron,
        zone: String,
        shifts: Vec<Shift>,
    },
}

/// How far a schedule has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticks {
    pub sent: u32,
    /// Every tick up to this instant has been sent, or has collapsed into one that was.
    pub through_ms: i64,
    #[serde(flatten)]
    pub other: Unknown,
}

/// Marks a wake that is one tick of a schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tick {
    pub schedule_id: WakeId,
    /// Counted from 1.
    pub number: u32,
    pub is_last: bool,
    #[serde(flatten)]
    pub other: Unknown,
}

impl Schedule {
    pub fn check(&self) -> Result<(), &'static str> {
        let longest = i64::try_from(limits::SCHEDULE_SPAN.as_millis()).unwrap_or(i64::MAX);
        match &self.rhythm {
            _ if self.until_ms.saturating_sub(self.from_ms) > longest => {
                Err("a schedule lasts 10 years at most")
            }
            Rhythm::Every { every_ms: ..1000 } => Err("a schedule ticks once a second at most"),
            Rhythm::Cron { shifts, .. }
                if shifts.len() > 100 || !shifts.is_sorted_by_key(|it| it.from) =>
            {
                Err("the zone's offsets are too many, or out of order")
            }
            _ => Ok(()),
        }
    }

    /// `None` once it has ended.
    pub fn next(&self, ticks: Option<&Ticks>) -> Option<Time> {
        let (sent, after_ms) = ticks.map_or((0, self.from_ms), |it| (it.sent, it.through_ms));
        if self.check().is_err() || self.count.is_some_and(|count| sent >= count) {
            return None;
        }
        let after_ms = after_ms.max(self.from_ms);
        let at_ms = match &self.rhythm {
            Rhythm::Every { every_ms } => {
                let past_ms = after_ms.checked_sub(self.from_ms)? % every_ms;
                (after_ms - past_ms).checked_add(*every_ms)?
            }
            Rhythm::Cron { cron, shifts, .. } => {
                cron.next(after_ms.div_euclid(1000), self.until_ms.div_euclid(1000), shifts)? * 1000
            }
        };
        Time::from_millis(at_ms).filter(|_| at_ms <= self.until_ms)
    }
}

impl Tick {
    pub fn id(schedule: &WakeId, number: u32) -> Option<WakeId> {
        format!("{schedule}-{number}").parse().ok()
    }
}

impl fmt::Display for Rhythm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Every { every_ms } => {
                let period = Duration::from_millis(every_ms.unsigned_abs());
                let period = jiff::SignedDuration::try_from(period).unwrap_or_default();
                write!(f, "every {period:#}")
            }
            Self::Cron { cron, zone, .. } => write!(f, "`{cron}` in {}", note(zone)),
        }
    }
}
