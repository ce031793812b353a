//! What a definition must be like, whether it was typed or imported.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use observers::http::{self, document};
use observers::net::address::{self, Reach};
use spool::SecretName;
use spool::limits::NAME_BYTES;
use spool::source::{Cause, Definition, Endpoint, GithubSource, HttpSource, Listener, UnitSource};
use spool::text::{is_hostile, quoted};

use crate::error::{Result, refuse};

const UNIT_TYPES: [&str; 6] = ["service", "scope", "target", "timer", "socket", "path"];
/// Values, selectors or refs of one source.
const MOST_ITEMS: usize = 16;
const VALUE_BYTES: usize = 128;

pub fn definition(definition: &Definition) -> Result<()> {
    match definition {
        Definition::SystemdUnit(it) => unit(it),
        Definition::HttpJson(it) => job(it),
        Definition::GithubCi(it) => github(it),
        Definition::GithubWebhook(it) => listener(it),
    }
}

/// Not for clap, which would repeat a URL with a password, or a token typed as a name.
pub fn endpoint(flag: &str, url: &str) -> Result<Endpoint> {
    Ok(address::endpoint(url).map_err(|why| format!("{flag} is unusable: {why}"))?)
}

pub fn secret_name(flag: &str, name: &str) -> Result<SecretName> {
    Ok(SecretName::try_from(name.trim().to_owned())
        .map_err(|why| format!("{flag} is unusable: {why}"))?)
}

fn within<T: PartialOrd + std::fmt::Display>(
    what: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    if !range.contains(&value) {
        refuse!("{what} must be from {} to {}, not {value}", range.start(), range.end());
    }
    Ok(())
}

/// An address can be judged now. A name is judged at each request.
fn reachable(endpoint: &Endpoint, reach: Reach) -> Result<()> {
    match address::pin(endpoint, reach, |_| Err(ErrorKind::Unsupported.into())) {
        Err(trouble) if trouble.cause == Cause::AddressRefused => Err(trouble.into()),
        _ => Ok(()),
    }
}

fn not_gh(name: Option<&SecretName>) -> Result<()> {
    if name.is_some_and(SecretName::is_gh) {
        refuse!("GH_CLI is only for GitHub's API; name a variable that holds this secret");
    }
    Ok(())
}

fn unit(source: &UnitSource) -> Result<()> {
    let unit = &source.unit;
    let (stem, kind) = unit.rsplit_once('.').unwrap_or((unit, ""));
    let is_plain = stem.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c));
    if !is_plain || stem.is_empty() || stem.ends_with('@') || unit.len() > NAME_BYTES {
        refuse!(
            "{} is not the name of one unit; see `systemctl --user list-unit-files`",
            quoted(unit)
        );
    } else if !UNIT_TYPES.contains(&kind) {
        refuse!("a unit's name ends in .{}, as in {unit}.service", UNIT_TYPES.join(", ."));
    }
    within("the number of target states", source.target_states.len(), 1..=3)?;
    within("--poll-timeout", source.poll_timeout_seconds, 1..=60)
}

fn job(source: &HttpSource) -> Result<()> {
    reachable(&source.endpoint, http::reach(source))?;
    if source.allow_non_loopback && http::reach(source) == Reach::Loopback {
        refuse!("a token is never sent over a network in the clear; use https://");
    }
    not_gh(source.credential_ref.as_ref())?;
    let optional = source.event_id_pointer.iter().chain(&source.completed_at_pointer);
    for pointer in
        optional.chain([&source.state_pointer]).chain(source.selectors.iter().map(|it| &it.0))
    {
        document::check_pointer(pointer)
            .map_err(|why| format!("{} is unusable: {why}", quoted(pointer)))?;
    }
    for value in source.terminal_values.iter().chain(source.selectors.iter().map(|it| &it.1)) {
        within("the bytes of a value", value.len(), 1..=VALUE_BYTES)?;
    }
    within("the number of terminal values", source.terminal_values.len(), 1..=MOST_ITEMS)?;
    within("the number of selectors", source.selectors.len(), 0..=MOST_ITEMS)?;
    within("--request-timeout", source.request_timeout_seconds, 1..=60)?;
    within("--max-response-bytes", source.max_response_bytes, 1024..=8 << 20)
}

/// Takes `main` or `refs/heads/main`, and gives `main`.
pub fn branch(typed: &str) -> Result<&str> {
    let name = typed.trim().strip_prefix(GithubSource::BRANCHES).unwrap_or(typed.trim());
    let is_forbidden = |c: char| is_hostile(c) || " ~^:?*[\\".contains(c);
    if name.starts_with("refs/")
        || name.contains(is_forbidden)
        || !(1..=NAME_BYTES).contains(&name.len())
    {
        refuse!("{} is not one branch; write it like main or refs/heads/main", quoted(typed));
    }
    Ok(name)
}

pub fn repository(name: &str) -> Result<()> {
    let is_part = |it: &str| {
        (1..=100).contains(&it.len())
            && ![".", ".."].contains(&it)
            && it.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if !name.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name)) {
        refuse!("a repository is written as OWNER/NAME; for GitHub Enterprise, add --api-url");
    }
    Ok(())
}

fn github(source: &GithubSource) -> Result<()> {
    repository(&source.repository)?;
    let is_local = source.hostname == "localhost"
        || source.hostname.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    if address::is_plain(&source.api) && !is_local {
        refuse!("a token is never sent over a network in the clear; use https://");
    }
    source.refs.iter().try_for_each(|it| branch(it).map(drop))?;
    within("the number of refs", source.refs.len(), 0..=MOST_ITEMS)?;
    within("the number of conclusions", source.conclusions.len(), 0..=MOST_ITEMS)
}

fn listener(listener: &Listener) -> Result<()> {
    let address = listener.address.ip().to_canonical();
    if address.is_unspecified() || address.is_multicast() {
        refuse!(
            "{address} is not one address of this machine; name one, or put a proxy before 127.0.0.1"
        );
    }
    not_gh(Some(&listener.secret_ref)).and(not_gh(listener.previous_secret_ref.as_ref()))?;
    if listener.previous_secret_ref.as_ref() == Some(&listener.secret_ref) {
        refuse!("the two secrets of a rotation need two names; give the new one a new variable");
    }
    within("--port", listener.address.port(), 1..=u16::MAX)?;
    within("--max-body-bytes", listener.max_body_bytes, 1024..=8 << 20)?;
    within("--max-connections", listener.max_connections, 1..=64)?;
    within("--request-timeout", listener.request_timeout_seconds, 1..=60)
}
