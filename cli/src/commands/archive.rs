use std::fmt;
use std::path::PathBuf;

use broker::machine::{Event, step};
use serde::Serialize;
use spool::{Status, Time, WakeId};

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::listing;
use crate::output::{Output, note};
use crate::owner::{Change, Owner};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    id: Option<WakeId>,
    /// Archive every submitted, failed, cancelled or expired wake
    #[arg(long)]
    all_terminal: bool,
}

#[derive(Serialize)]
pub struct Archived {
    wake_id: WakeId,
    path: PathBuf,
}

impl fmt::Display for Archived {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "archived {} {}", self.wake_id, self.path.display())
    }
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let archived = match &args.id {
        Some(id) => vec![one(
            context,
            &mut Owner::new(context),
            listing::find_by_prefix(context, id)?.record.id,
        )?],
        None => all_terminal(context)?,
    };
    if archived.is_empty() {
        return Ok(Output::default().line("No terminal wakes to archive."));
    }
    Ok(archived.iter().fold(Output::default(), Output::line))
}

fn one(context: &Context, owner: &mut Owner, wake_id: WakeId) -> Result<Archived> {
    let changed = owner.change(&wake_id, Change::Archive)?;
    if changed.waits_in.is_some() || changed.record.status != Status::Archived {
        refuse!("the daemon has not archived {wake_id}; see `codex-wake monitor check`");
    }
    let path = context.root.record_path(Status::Archived, &wake_id);
    Ok(Archived { wake_id, path })
}

/// A wake that cannot be archived yet is named, and stops no other.
pub fn all_terminal(context: &Context) -> Result<Vec<Archived>> {
    let listing = listing::all(context, false, |mut record, _| {
        let is_stored = context.root.record_path(record.status, &record.id).exists();
        (record.status.is_terminal() && is_stored)
            .then(|| step(&mut record, Event::Archive, Time::now()).map(|()| record.id))
    })?;
    let mut owner = Owner::new(context);
    let ids = listing.items.into_iter().flatten().filter_map(|id| id.map_err(note).ok());
    ids.map(|id| one(context, &mut owner, id)).collect()
}
