use std::io::{self, IsTerminal};
use std::path::Path;

use ipc::launch::GrantId;
use nix::unistd::{AccessFlags, access};
use policy::authority::Authority;
use policy::grants::{Allowance, Grant, Grants};
use serde::Serialize;
use spool::health::Health;
use spool::text::shown;
use spool::{Dir, Lack, WakeId};

use crate::context::{Context, calling_thread};
use crate::error::{Result, refuse};
use crate::listing;
use crate::output::{Output, note};

#[derive(clap::Subcommand)]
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
        Command::Revoke { grant_id } if Grants::revoke(*grant_id, &context.places)? => {
            Ok(Output::default().line(format_args!("revoked {grant_id}")))
        }
        Command::Revoke { grant_id } => {
            refuse!("there is no grant {grant_id}; see `codex-wake grants list`")
        }
    }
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
    if calling_thread()?.is_some() {
        refuse!(
            "an agent may not grant anything; ask the user to run `codex-wake grants add {id}` in their own shell"
        );
    }
    // Read once, so that what is shown is what is granted whatever becomes of the file.
    let record = listing::find(context, id)?.record;
    if !record.status.is_active() {
        refuse!("{id} is {}, so it needs no grant", record.status);
    }
    let served_home = context.health().and_then(|health| health.codex_home);
    let authority = Authority {
        root: &context.root,
        grants: &Grants::load(&context.places),
        codex_home: served_home.as_ref().unwrap_or(&context.places.codex_home),
    };
    let holds = authority.holds(&record, None);
    if let Some(hold) = holds.iter().find(|hold| hold.needs == Lack::Support) {
        refuse!("no grant can help {id}: {}; remove it with `codex-wake cancel {id}`", hold.reason);
    }
    let grants: Vec<_> =
        holds.iter().filter_map(|hold| authority.grant_for(&record, hold.needs)).collect();
    if grants.is_empty() {
        refuse!("{id} is not held for want of a grant; see `codex-wake show {id}`");
    }
    for grant in &grants {
        match &grant.allows {
            Allowance::Program { path } => check_program(context, path)?,
            Allowance::CodexHome { path } => check_out_of_agents_reach(context, path)?,
            Allowance::Thread { .. } | Allowance::SandboxWake { .. } => {}
        }
    }

    note(format_args!("the prompt of {id} is: {}", record.prompt));
    for grant in &grants {
        note(format_args!("this lets wakes in {} {}", shown(&grant.wake_root), grant.allows));
    }
    if !is_confirmed && io::stdin().is_terminal() {
        note("grant that? [y/N]");
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            refuse!("nothing was granted");
        }
    }
    grants.iter().try_fold(Output::default(), |output, grant| {
        grant.add(&context.places)?;
        Ok(output.line(format_args!("granted {} {}", grant.id(), grant.allows)))
    })
}

fn check_program(context: &Context, path: &Path) -> Result<()> {
    check_out_of_agents_reach(context, path)?;
    if !path.is_file() || access(path, AccessFlags::X_OK).is_err() {
        refuse!(
            "{} is not a program, so it cannot be granted; cancel the wake and arm it again",
            shown(path)
        );
    }
    Ok(())
}

/// Looks at the path as spelled and through every link on its way.
fn check_out_of_agents_reach(context: &Context, path: &Path) -> Result<()> {
    let mut writable = vec![context.root.tree().to_owned(), "/tmp".into()];
    if let Ok(monitors) = Dir::open(&context.places.monitors()) {
        let healths = monitors
            .names()?
            .into_iter()
            .filter_map(|name| monitors.read_json::<Health>(name).ok()?);
        writable.extend(healths.map(|health| health.repo_root));
    }
    let mut ahead = vec![path.to_owned()];
    for _ in 0..1000 {
        let Some(next) = ahead.pop() else {
            return Ok(());
        };
        let folder = next.parent().filter(|_| next.is_absolute());
        let resolved = folder.map(|it| {
            it.canonicalize().unwrap_or(it.to_owned()).join(next.file_name().unwrap_or_default())
        });
        if next.is_relative()
            || resolved.is_some_and(|it| writable.iter().any(|tree| it.starts_with(tree)))
        {
            break;
        }
        ahead.extend(folder.map(Path::to_owned));
        ahead.extend(folder.zip(next.read_link().ok()).map(|(folder, target)| folder.join(target)));
    }
    refuse!(
        "an agent could replace {}, so it is never granted; use an absolute path outside /tmp and every repository",
        shown(path)
    )
}
