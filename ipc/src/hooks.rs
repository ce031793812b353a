//! A repository's webhooks at GitHub, as far as we manage them.

use serde::{Deserialize, Serialize};

use crate::source::Secret;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub id: u64,
    pub has_our_url: bool,
    pub is_active: bool,
    /// It sends signed `workflow_run` events and no others, as JSON, over verified TLS.
    pub is_set_up: bool,
    /// How its latest delivery was answered.
    pub last_status: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HookChange {
    /// Without an id, a new hook. GitHub drops the secret of one that is changed without it.
    Set {
        id: Option<u64>,
        url: String,
        secret: Secret,
        is_active: bool,
    },
    Delete {
        id: u64,
    },
}
