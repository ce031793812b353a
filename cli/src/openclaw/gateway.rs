//! Connecting a gateway saves its address, its token and a device key among the operator's files, so
//! that none of them comes from a record or from the daemon's environment.

use broker::session::Session;
use ipc::codex::{CodexReport, CodexTask};
use ipc::launch::Worker;
use ipc::openclaw::{GatewayTask, Survey};
use ipc::source::{Secret, Secrets};
use observers::net::address;
use policy::Role;
use policy::grants::{Allowance, Grants};
use spool::openclaw::{Gateway, GatewayChoice, GatewayId, connect_command};
use spool::source::Endpoint;
use spool::text::shown;
use spool::{Dir, Places, SecretName, Time, json};

use super::config::Config;
use crate::context::{Context, require_person};
use crate::error::{Result, refuse};
use crate::output::note;
use crate::sources::ask::{converse, unfit};

pub fn endpoint(url: &str) -> Result<Endpoint> {
    let endpoint = address::websocket_endpoint(url)
        .map_err(|why| format!("the gateway's URL is unusable: {why}"))?;
    if address::is_plain(&endpoint) && !is_local(&endpoint) {
        refuse!(
            "over ws:// the token would cross the network in the clear; use wss://, or a tunnel to 127.0.0.1"
        );
    }
    Ok(endpoint)
}

fn is_local(endpoint: &Endpoint) -> bool {
    let host = address::host(endpoint);
    host == "localhost" || host.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
}

/// A variable that is named must be set. OpenClaw's own token goes only to OpenClaw's own gateway.
fn secret(choice: &GatewayChoice, endpoint: &Endpoint, config: &Config) -> Result<Option<Secret>> {
    let is_own = |own: Endpoint| {
        own == *endpoint || own.port == endpoint.port && is_local(&own) && is_local(endpoint)
    };
    let names = Vec::from_iter(choice.token_env.iter().chain(&choice.password_env));
    for name in &names {
        SecretName::try_from(name.to_string())?;
    }
    let text = match (names.iter().find_map(|it| config.variable(it)), names.first()) {
        (None, Some(name)) => {
            refuse!("{name} is not set in this shell; export it and run this again")
        }
        (None, None) => {
            let own = config.gateway_url().and_then(|it| self::endpoint(&it));
            own.is_ok_and(is_own).then(|| config.gateway_secret()).transpose()?.flatten()
        }
        (named, _) => named,
    };
    Ok(text
        .map(|it| Secret::new(&it))
        .transpose()
        .map_err(|why| format!("the gateway's token {why}"))?)
}

/// A token that is saved stays if this shell has none.
pub fn connect(places: &Places, choice: &GatewayChoice, config: &Config) -> Result<Gateway> {
    require_person("connect a gateway")?;
    let endpoint = endpoint(&choice.url.clone().map_or_else(|| config.gateway_url(), Ok)?)?;
    let (id, token) = (GatewayId::of(choice.url.as_deref()), secret(choice, &endpoint, config)?);
    let (secrets, [key_file, token_file]) = (Dir::create(&places.secrets())?, id.secret_files());
    let saved = Grants::load(places).gateway(id).cloned();
    // One host's token must not go to another.
    if saved.as_ref().is_some_and(|it| address::host(&it.endpoint) != address::host(&endpoint)) {
        secrets.remove(&token_file)?;
    }
    if let Some(earlier) = saved.as_ref().filter(|it| it.endpoint != endpoint) {
        note(format_args!(
            "wakes that name no gateway now go to {}, and no longer to {}",
            endpoint.url, earlier.endpoint.url
        ));
    }
    let mut unchanged = saved.filter(|it| it.endpoint == endpoint);
    if !secrets
        .read(&key_file)?
        .is_some_and(|it| it.len() == 64 && it.iter().all(u8::is_ascii_hexdigit))
    {
        secrets.replace(&key_file, &spool::random_hex::<32>()?)?;
        unchanged = None;
    }
    match token {
        Some(token) if secrets.read(&token_file)?.as_deref() != Some(token.reveal().as_bytes()) => {
            secrets.replace(&token_file, token.reveal())?;
            note(format_args!(
                "saved the gateway's token in {}, which only you can read",
                shown(&places.secrets())
            ));
            unchanged = None;
        }
        _ => {}
    }
    if let Some(gateway) = unchanged {
        return Ok(gateway);
    }
    let gateway =
        Gateway { url: choice.url.clone(), endpoint, connected_at_ms: Time::now().millis() };
    Dir::create(&places.grants())?.replace(&id.file_name(), &json::pretty(&gateway))?;
    Ok(gateway)
}

/// Deletes the address and the secrets of each gateway that no grant names.
pub fn forget_unused(places: &Places) -> Result<()> {
    let grants = Grants::load(places);
    let is_used = |gateway: &Gateway| {
        grants
            .iter()
            .any(|it| matches!(&it.1.allows, Allowance::Gateway { url, .. } if *url == gateway.url))
    };
    for gateway in grants.gateways().filter(|it| !is_used(it)) {
        let id = GatewayId::of(gateway.url.as_deref());
        for file in id.secret_files() {
            Dir::create(&places.secrets())?.remove(file)?;
        }
        Dir::create(&places.grants())?.remove(id.file_name())?;
    }
    Ok(())
}

/// By the same confined workers as the daemon's. Without a `session_key`, it is of the latest session.
pub fn survey(context: &Context, gateway: &Gateway, session_key: Option<&str>) -> Result<Survey> {
    let (places, id) = (&context.places, GatewayId::of(gateway.url.as_deref()));
    Grants::load(places).limits.check_role(Role::Openclaw, policy::verify::landlock_abi())?;
    let arguments = Session::gateway_arguments(id, places);
    let secrets: Secrets = converse(Worker::GatewaySecret(id), arguments, vec![()])?;
    let secrets = secrets
        .map_err(|why| format!("{why}; run `{}`", connect_command(gateway.url.as_deref())))?;
    let tasks = [
        GatewayTask::Open(gateway.clone(), secrets),
        GatewayTask::Survey(session_key.map(str::to_owned)),
    ];
    let worker = Worker::Openclaw(id, gateway.endpoint.port);
    match converse(worker, Vec::new(), tasks.map(CodexTask::Gateway).into())? {
        CodexReport::Surveyed(survey) => Ok(survey),
        _ => Err(unfit()),
    }
}
