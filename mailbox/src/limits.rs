use serde::{Deserialize, Serialize};

/// What the operator may change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub body_bytes: u32,
    pub ttl_seconds: u32,
    pub hops: u32,
    /// Compacted messages and a recovery's evidence do not count, so a bus has no lifetime cap.
    pub retained_messages: u32,
    pub open_per_recipient: u32,
    pub sends_per_minute: u32,
    pub store_bytes: u64,
    /// For one recipient. Beyond it a notice waits.
    pub notices_per_hour: u32,
    /// Beyond it none is given, which ends two agents' waking of each other.
    pub notices_per_day: u32,
}

impl Limits {
    /// Not even the operator allows more.
    pub const MOST_BODY_BYTES: u32 = 1 << 20;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 32 << 10,
            ttl_seconds: 7 * 86_400,
            hops: 8,
            retained_messages: 100_000,
            open_per_recipient: 1000,
            sends_per_minute: 10,
            store_bytes: 1 << 30,
            notices_per_hour: 10,
            notices_per_day: 60,
        }
    }
}
