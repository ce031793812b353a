//! The operator's bounds on what wakes may cost. The file lies among the grants, which the broker
//! can read and no sandbox can write.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use spool::{Dir, Places, Result, json};

use crate::{Role, Side};

pub(crate) const FILE: &str = "limits.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// For one thread.
    pub wakes_per_hour: NonZeroU32,
    /// How often a day a thread that stops at its usage limit is resumed without being asked.
    pub resumes_after_limit: u8,
    /// Without Landlock, a worker with the network could read every file of the user.
    pub network_without_landlock: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            wakes_per_hour: const { NonZeroU32::new(120).unwrap() },
            resumes_after_limit: 0,
            network_without_landlock: false,
        }
    }
}

impl Limits {
    pub fn check_role(&self, role: Role, landlock_abi: Option<u8>) -> Result<(), &'static str> {
        if role.profile().side == Side::Network
            && landlock_abi.is_none()
            && !self.network_without_landlock
        {
            return Err("this kernel has no Landlock to keep a network worker from your files; \
                a person can accept that with `codex-wake limits --network-without-landlock true`");
        }
        Ok(())
    }

    pub fn save(&self, places: &Places) -> Result<()> {
        Dir::create(&places.grants())?.replace(FILE, &json::pretty(self))
    }
}
