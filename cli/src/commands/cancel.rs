use std::path::Path;

use serde::Serialize;
use spool::text::shown;
use spool::{Status, WakeId};

use crate::context::Context;
use crate::error::{Result, refuse};
use crate::output::Output;
use crate::owner::{Change, Changed, Owner};

#[derive(clap::Args)]
pub struct Args {
    id: WakeId,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    id: &'a WakeId,
    path: &'a Path,
    status: Status,
    request_waiting: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let id = &args.id;
    let Changed { record, waits_in } = Owner::new(context).change(id, Change::Cancel)?;
    if record.status != Status::Cancelled {
        refuse!("{id} is {}, too late to be cancelled; see `codex-wake show {id}`", record.status);
    }
    let waiting = waits_in
        .as_ref()
        .map(|path| format!("the cancellation waits in {} until a daemon takes it", shown(path)));
    let queued = record.phase().is_in_flight().then(|| {
        "Codex may still have it queued; `codex-waked` takes it out as soon as it reaches Codex"
            .to_owned()
    });
    let path = waits_in.clone().unwrap_or_else(|| context.root.record_path(record.status, id));
    let output = if args.json {
        Output::json(&Report {
            id,
            path: &path,
            status: record.status,
            request_waiting: waits_in.is_some(),
        })
    } else {
        Output::default().line(format_args!("cancelled {id} {}", path.display()))
    };
    Ok(output.noting(waiting).noting(queued))
}
