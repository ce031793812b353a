//! Who is who on a bus. Every derived value is the Python tool's, so its capabilities and keys stay valid.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rusqlite::Row;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use spool::text::shown;
use spool::{MessageId, ThreadId, digest};

use crate::store::{Tx, typed};
use crate::{Code, Result, SCHEMA_VERSION, layout};

const CAPABILITY_BYTES: u64 = 4096;

/// A thread, as Codex describes it.
#[derive(Clone, Debug)]
pub struct Identity {
    pub thread_id: ThreadId,
    pub codex_home: PathBuf,
    pub model_provider: Option<String>,
    pub cwd: PathBuf,
}

impl Identity {
    pub fn namespace(&self) -> String {
        format!("codex:{}", digest(spool::json::line(&(&self.codex_home, &self.model_provider))))
    }
}

/// Sorted keys, no blanks, and UTF-8 as it is.
pub(crate) fn canonical_digest(value: &Value) -> String {
    digest(value.to_string())
}

pub(crate) fn actor_key(namespace: &str, thread_id: &ThreadId) -> String {
    spool::json::line(&(namespace, thread_id))
}

pub(crate) fn retired_key(sender_key: &str, idempotency_key: &str) -> String {
    canonical_digest(&json!([sender_key, idempotency_key]))
}

pub(crate) fn source_instance(
    root: &Path,
    bus_id: &str,
    actor_key: &str,
    message: &MessageId,
) -> String {
    format!("mailbox-{}", &canonical_digest(&json!([root, bus_id, actor_key, message]))[..32])
}

/// It has no `Debug`, so that nothing prints it.
#[derive(Serialize, Deserialize)]
pub struct Capability {
    schema_version: u32,
    pub(crate) bus_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) actor_id: Option<String>,
    secret: String,
}

impl Capability {
    /// Without an `actor_id`, an operator's.
    pub(crate) fn new(bus_id: &str, actor_id: Option<&str>) -> Result<Self> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|error| Code::OperationUnavailable.with(error))?;
        Ok(Self {
            schema_version: SCHEMA_VERSION,
            bus_id: bus_id.to_owned(),
            role: actor_id.is_none().then(|| "operator".to_owned()),
            actor_id: actor_id.map(str::to_owned),
            secret: URL_SAFE_NO_PAD.encode(bytes),
        })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = layout::read_private::<Self>(path, CAPABILITY_BYTES, Code::AuthorizationDenied)?;
        read.filter(|it| it.schema_version == SCHEMA_VERSION).ok_or_else(|| {
            Code::AuthorizationDenied.with(format_args!(
                "there is no capability at {}; use the file that `a2a configure`, `enroll` or `rotate` named",
                shown(path)
            ))
        })
    }

    pub(crate) fn digest(&self) -> String {
        digest(&self.secret)
    }

    pub(crate) fn check_operator(&self, bus_id: &str, operator_digest: &str) -> Result<()> {
        crate::fault::require!(
            self.actor_id.is_none() && self.bus_id == bus_id && self.digest() == operator_digest,
            AuthorizationDenied,
            "that is not this bus's present operator capability; after a recovery, use the one that it named"
        );
        Ok(())
    }
}

/// What an authority file pins of an actor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pinned {
    pub bus_id: String,
    pub namespace: String,
    pub thread_id: ThreadId,
    pub root: PathBuf,
    pub generation: u32,
    pub actor_id: String,
}

#[derive(Clone, Debug)]
pub struct Actor {
    pub(crate) number: i64,
    pub actor_id: String,
    pub namespace: String,
    pub thread_id: ThreadId,
    pub root: PathBuf,
    pub codex_home: Option<PathBuf>,
    pub(crate) secret_digest: String,
    pub generation: u32,
    pub is_revoked: bool,
    pub can_send: bool,
    pub can_receive: bool,
    pub can_notify: bool,
}

impl Actor {
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            number: row.get("number")?,
            actor_id: row.get("actor_id")?,
            namespace: row.get("namespace")?,
            thread_id: typed(row, "thread_id")?,
            root: typed(row, "root")?,
            codex_home: row.get::<_, Option<String>>("codex_home")?.map(Into::into),
            secret_digest: row.get("secret_digest")?,
            generation: row.get("generation")?,
            is_revoked: row.get("revoked")?,
            can_send: row.get("can_send")?,
            can_receive: row.get("can_receive")?,
            can_notify: row.get("can_notify")?,
        })
    }

    pub(crate) fn key(&self) -> String {
        actor_key(&self.namespace, &self.thread_id)
    }

    pub fn capability_file(&self, bus_root: &Path) -> PathBuf {
        let suffix =
            if self.generation > 1 { format!("_g{}", self.generation) } else { String::new() };
        bus_root.join(layout::CAPABILITIES).join(format!("{}{suffix}.json", self.actor_id))
    }

    pub fn pinned(&self, bus_id: &str) -> Pinned {
        let Self { namespace, thread_id, root, generation, actor_id, .. } = self.clone();
        Pinned { bus_id: bus_id.to_owned(), namespace, thread_id, root, generation, actor_id }
    }
}

impl Tx<'_> {
    pub fn actors(&self, condition: &str, params: impl rusqlite::Params) -> Result<Vec<Actor>> {
        let sql = format!("SELECT * FROM agents JOIN roots USING (root) WHERE {condition}");
        self.rows(&sql, params, Actor::from_row)
    }

    pub fn actor(&self, number: i64) -> Result<Actor> {
        let actor = self.actors("number = ?", [number])?.pop();
        actor.ok_or_else(|| rusqlite::Error::QueryReturnedNoRows.into())
    }

    pub fn actor_of(&self, identity: &Identity) -> Result<Option<Actor>> {
        let params = (identity.thread_id.as_str(), identity.namespace());
        Ok(self.actors("thread_id = ? AND namespace = ?", params)?.pop())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_values_are_the_python_tools() {
        let thread_id: ThreadId = "t1".parse().unwrap();
        let key = actor_key("n", &thread_id);
        let identity = Identity {
            thread_id,
            codex_home: "/h/.codex".into(),
            model_provider: Some("openai".into()),
            cwd: "/".into(),
        };
        assert_eq!(
            identity.namespace(),
            "codex:b3f9c18020171fb523b7e36a80cc458eed90a3e333893959cf7f2462de952f56"
        );
        assert_eq!(
            source_instance("/b".as_ref(), "local", &key, &"m".parse().unwrap()),
            "mailbox-7e907a5842c974c29f5fce723ae40bf6"
        );
        assert_eq!(
            retired_key(&key, "k1"),
            "d571a483f66fc40f4b0bad4ee3a11d75eaa6286cd795fed0c8566498e55040a2"
        );
    }
}
