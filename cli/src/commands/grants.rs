use ipc::launch::GrantId;
use policy::grants::{Grant, Grants};
use serde::Serialize;
use spool::openclaw::GatewayId;
use spool::text::shown;
use spool::{Record, Root, WakeId};

use crate::context::{Context, is_agent};
use crate::error::{Result, refuse};
use crate::listing;
use crate::openclaw::config::Config;
use crate::openclaw::gateway;
use crate::output::{Output, confirm, note};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List the grants of all roots
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what a held wake needs, and grant exactly that
    Add {
        wake_id: WakeId,
        /// Do not ask, even on a terminal
        #[arg(long)]
        yes: bool,
    },
    /// Take a grant back; wakes that need it are held again
    Revoke { grant_id: GrantId },
}

pub fn run(context: &Context, command: &Command) -> Result<Output> {
    match command {
        Command::List { json } => Ok(list(context, *json)),
        Command::Add { wake_id, yes } => add(context, wake_id, *yes),
        Command::Revoke { grant_id } => revoke(context, *grant_id),
    }
}

/// A gateway's secrets stay for as long as they are needed to take a wake back.
fn revoke(context: &Context, id: GrantId) -> Result<Output> {
    let root =
        Grants::load(&context.places).iter().find(|it| it.0 == id).map(|it| it.1.wake_root.clone());
    if !Grants::revoke(id, &context.places)? {
        refuse!("there is no grant {id}; see `codex-wake grants list`");
    }
    let mut queued = Vec::new();
    if let Some(root) = root.map(|it| Root::at(&it)).transpose()? {
        let hint = |it: Record| {
            let cancel = format!("codex-wake {} cancel {}", root.flag(), it.id);
            let is_queued = it.session().is_some() && it.phase().is_in_flight();
            is_queued.then(|| format!("a gateway has {} already, so its token is kept; to take that back, run `{cancel}`", it.id))
        };
        queued.extend(
            listing::all(&context.at(root.clone()), false, |it, _| hint(it))?
                .items
                .into_iter()
                .flatten(),
        );
    }
    if queued.is_empty() {
        gateway::forget_unused(&context.places)?;
    }
    Ok(Output::default().line(format_args!("revoked {id}")).noting(queued))
}

fn list(context: &Context, as_json: bool) -> Output {
    #[derive(Serialize)]
    struct Listed<'a> {
        id: String,
        #[serde(flatten)]
        grant: &'a Grant,
    }
    let grants = Grants::load(&context.places);
    let listed: Vec<_> =
        grants.iter().map(|(id, grant)| Listed { id: id.to_string(), grant }).collect();
    let output = if as_json {
        Output::json(&listed)
    } else if listed.is_empty() {
        Output::default().line("No grants.")
    } else {
        let row = |it: Listed| [it.id, shown(&it.grant.wake_root), it.grant.allows.to_string()];
        Output::table(["ID", "WAKE_ROOT", "ALLOWS"], listed.into_iter().map(row))
    };
    output.noting(grants.unusable.iter().map(|error| format!("{error}; it grants nothing")))
}

fn add(context: &Context, id: &WakeId, is_confirmed: bool) -> Result<Output> {
    if is_agent()? {
        refuse!(
            "an agent may not grant anything; ask the user to run `codex-wake grants add {id}` in their own shell"
        );
    }
    // Read once, so that what is shown is what is granted whatever becomes of the file.
    let record = listing::find_by_prefix(context, id)?.record;
    let id = &record.id;
    if !record.status.is_active() {
        refuse!("{id} is {}, so it needs no grant", record.status);
    }
    let (granted, home) = (Grants::load(&context.places), context.served_codex_home());
    let authority = context.authority(&granted, &home);
    let holds = authority.holds(&record, None);
    if let Some(hold) = holds.iter().find(|hold| !hold.needs.is_grantable()) {
        refuse!("no grant can help {id}: {}; remove it with `codex-wake cancel {id}`", hold.reason);
    }
    let grants: Vec<_> =
        holds.iter().filter_map(|hold| authority.grant_for(&record, hold.needs)).collect();
    if grants.is_empty() {
        refuse!("{id} is not held for want of a grant; see `codex-wake show {id}`");
    }
    for grant in &grants {
        grant
            .check(&context.writable())
            .map_err(|problem| format!("that is never granted: {problem}"))?;
    }

    note(format_args!("the prompt of {id} is: {}", record.prompt));
    for grant in &grants {
        note(format_args!("this lets wakes in {} {}", shown(&grant.wake_root), grant.allows));
    }
    let unconnected = (record.session().map(|it| &it.gateway))
        .filter(|it| granted.gateway(GatewayId::of(it.url.as_deref())).is_none());
    for name in unconnected.iter().flat_map(|it| it.token_env.iter().chain(&it.password_env)) {
        note(format_args!("it saves the value of {name}, and sends that to the gateway"));
    }
    if !is_confirmed && confirm("grant that?")? == Some(false) {
        refuse!("nothing was granted");
    }
    if let Some(choice) = unconnected {
        gateway::connect(&context.places, choice, &Config::read(None)?)?;
    }
    grants.iter().try_fold(Output::default(), |output, grant| {
        grant.add(&context.places)?;
        Ok(output.line(format_args!("granted {} {}", grant.id(), grant.allows)))
    })
}
