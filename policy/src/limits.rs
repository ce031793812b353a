//! The operator's bounds on what wakes may cost. The file lies among the grants, which the broker
//! can read and no sandbox can write.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use spool::{Dir, Places, Result, json};

pub(crate) const FILE: &str = "limits.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// For one thread.
    pub wakes_per_hour: NonZeroU32,
    /// How often a day a thread that stops at its usage limit is resumed without being asked.
    pub resumes_after_limit: u8,
}

impl Default for Limits {
    fn default() -> Self {
        Self { wakes_per_hour: const { NonZeroU32::new(120).unwrap() }, resumes_after_limit: 0 }
    }
}

impl Limits {
    pub fn save(&self, places: &Places) -> Result<()> {
        Dir::create(&places.grants())?.replace(FILE, &json::pretty(self))
    }
}
