//! The Python tool's source files. Keys that only tuned its polling are passed over.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use spool::source::{Conclusion, Definition, GithubSource, HttpSource, Kind, Listener, Source};
use spool::text::shown;
use spool::{Dir, SecretName, SourceName, json};

use crate::commands::github_ci::{PUBLIC_API, hostname};
use crate::commands::github_webhook::binding::{Binding, Lifecycle};
use crate::error::{Result, refuse};
use crate::sources::check;

pub struct Found {
    pub name: SourceName,
    pub enabled: bool,
    pub definition: Definition,
}

#[derive(Deserialize)]
struct File {
    schema_version: u64,
    #[serde(alias = "listeners", alias = "bindings")]
    sources: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Common {
    source_instance: SourceName,
    #[serde(default)]
    enabled: bool,
}

#[derive(Deserialize)]
struct Http {
    url: String,
    state_pointer: String,
    event_id_pointer: Option<String>,
    completed_at_pointer: Option<String>,
    terminal_values: Vec<String>,
    selectors: Vec<(String, String)>,
    credential_ref: Option<SecretName>,
    allow_non_loopback: bool,
    request_timeout_seconds: f64,
    max_response_bytes: u32,
}

#[derive(Deserialize)]
struct Unit {
    unit: String,
    target_states: Vec<spool::source::UnitState>,
    poll_timeout_seconds: f64,
}

#[derive(Deserialize)]
struct Github {
    repository: String,
    repository_id: u64,
    workflow_id: u64,
    refs: Vec<String>,
    conclusions: Vec<Conclusion>,
    credential_ref: SecretName,
}

#[derive(Deserialize)]
struct Webhook {
    address: IpAddr,
    port: u16,
    secret_ref: SecretName,
    previous_secret_ref: Option<SecretName>,
    max_body_bytes: u32,
    max_connections: u8,
    request_timeout_seconds: f64,
}

#[derive(Deserialize)]
struct Bound {
    installation_id: String,
    repository: String,
    repository_id: u64,
    callback_url: String,
    provider_credential_ref: SecretName,
    provider_hook_id: Option<u64>,
    lifecycle: Lifecycle,
}

fn whole(seconds: f64) -> u8 {
    seconds.ceil() as u8
}

/// An entry that cannot be read spoils no other.
fn entries<Entry: DeserializeOwned, T>(
    root: &Dir,
    folder: &str,
    name: &str,
    convert: impl Fn(Common, Entry) -> Result<T>,
) -> Vec<Result<T>> {
    let read = || match root
        .stat(folder)
        .map(|_| root.child(folder)?.read_json::<File>(name))
        .transpose()?
        .flatten()
    {
        Some(File { schema_version: 1, sources }) => Ok(sources),
        Some(File { schema_version, .. }) => {
            refuse!("{folder}/{name} has schema_version {schema_version}, and only 1 is known")
        }
        None => Ok(Vec::new()),
    };
    let entry = |(index, raw): (usize, Box<RawValue>)| {
        let text = raw.get().as_bytes();
        let converted = json::parse(text)
            .and_then(|common| convert(common, json::parse(text)?).map_err(|it| it.to_string()));
        Ok(converted.map_err(|why| {
            format!("entry {} of {}: {why}", index + 1, shown(&root.path().join(folder).join(name)))
        })?)
    };
    read()
        .map_or_else(|error| vec![Err(error)], |it| it.into_iter().enumerate().map(entry).collect())
}

pub fn sources(root: &Dir) -> Vec<Result<Found>> {
    let found = |it: Common, definition| {
        Ok(Found { name: it.source_instance, enabled: it.enabled, definition })
    };
    let units = entries(root, "systemd", "sources.json", |common, it: Unit| {
        let Unit { unit, target_states, poll_timeout_seconds } = it;
        found(
            common,
            Definition::SystemdUnit(spool::source::UnitSource {
                unit,
                target_states,
                poll_timeout_seconds: whole(poll_timeout_seconds),
            }),
        )
    });
    let jobs = entries(root, "http-json", "sources.json", |common, it: Http| {
        found(common, it.definition()?)
    });
    let repositories = entries(root, "github", "sources.json", |common, it: Github| {
        found(common, it.definition()?)
    });
    let listeners = entries(root, "github", "webhook-listeners.json", |common, it: Webhook| {
        found(
            common,
            Definition::GithubWebhook(Listener {
                address: SocketAddr::new(it.address, it.port),
                previous_secret_ref: it.previous_secret_ref,
                max_body_bytes: it.max_body_bytes,
                max_connections: it.max_connections,
                request_timeout_seconds: whole(it.request_timeout_seconds),
                ..Listener::usual(it.secret_ref)
            }),
        )
    });
    [units, jobs, repositories, listeners].into_iter().flatten().collect()
}

impl Http {
    fn definition(self) -> Result<Definition> {
        Ok(Definition::HttpJson(HttpSource {
            endpoint: check::endpoint("its URL", &self.url)?,
            state_pointer: self.state_pointer,
            event_id_pointer: self.event_id_pointer,
            completed_at_pointer: self.completed_at_pointer,
            terminal_values: self.terminal_values,
            selectors: self.selectors,
            credential_ref: self.credential_ref,
            allow_non_loopback: self.allow_non_loopback,
            request_timeout_seconds: whole(self.request_timeout_seconds),
            max_response_bytes: self.max_response_bytes,
        }))
    }
}

impl Github {
    /// The Python tool knows no other host, so a file that names one is not believed.
    fn definition(self) -> Result<Definition> {
        let api = check::endpoint("the API", PUBLIC_API)?;
        Ok(Definition::GithubCi(GithubSource {
            hostname: hostname(&api),
            api,
            repository: self.repository,
            repository_id: self.repository_id,
            workflow_id: Some(self.workflow_id),
            refs: self.refs,
            conclusions: self.conclusions,
            credential_ref: self.credential_ref,
        }))
    }
}

/// Each with its listener.
pub fn bindings(root: &Dir, known: &[Source]) -> Vec<Result<(Source, Binding)>> {
    entries(root, "github", "managed-webhooks.json", |common, it: Bound| {
        let listener = known
            .iter()
            .find(|it| (it.kind(), &it.name) == (Kind::GithubWebhook, &common.source_instance));
        let binding = Binding {
            schema_version: 1,
            installation_id: it.installation_id,
            repository: it.repository,
            repository_id: it.repository_id,
            callback_url: it.callback_url,
            credential_ref: it.provider_credential_ref,
            provider_hook_id: it.provider_hook_id.filter(|_| it.lifecycle != Lifecycle::Deleted),
            lifecycle: it.lifecycle,
            generation: 0,
            secret_generation: Listener::FIRST_GENERATION,
            receipts: Vec::new(),
        };
        binding.check()?;
        Ok((listener.ok_or("it has no listener")?.clone(), binding))
    })
}
