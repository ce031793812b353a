use std::path::PathBuf;

use serde::Serialize;
use spool::text::shown;
use spool::{Recipient, Record, Status, WakeId};

use crate::context::{Context, calling_thread, require_person};
use crate::error::{Result, refuse};
use crate::listing::{self, Found};
use crate::output::Output;
use crate::owner::{Change, Owner};

#[derive(clap::Args)]
pub struct Args {
    /// A wake's id, or the start of one
    #[arg(required_unless_present = "all")]
    id: Option<WakeId>,
    /// Every active wake of this root; for an agent, those of its own thread
    #[arg(long, conflicts_with = "id")]
    all: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
pub struct Cancelled {
    id: WakeId,
    path: PathBuf,
    status: Status,
    request_waiting: bool,
    #[serde(skip)]
    notes: Vec<String>,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let mut owner = Owner::new(context);
    let Some(typed) = &args.id else { return all(context, &mut owner, args.json) };
    let cancelled = one(context, &mut owner, &listing::find_by_prefix(context, typed)?.record.id)?;
    Ok(match args.json {
        true => Output::json(&cancelled).noting(cancelled.notes),
        false => cancelled.add_to(Output::default()),
    })
}

/// A schedule takes its undelivered tick with it.
pub fn one(context: &Context, owner: &mut Owner, id: &WakeId) -> Result<Cancelled> {
    let Found { record, waits_in } = owner.change(id, Change::Cancel)?;
    if record.status != Status::Cancelled {
        refuse!("{id} is {}, too late to be cancelled; see `codex-wake show {id}`", record.status);
    }
    let waiting = waits_in
        .as_ref()
        .map(|path| format!("the cancellation waits in {} until a daemon takes it", shown(path)));
    let queued = record.phase().is_in_flight().then(|| {
        let peer = record.peer().0;
        format!("{peer} may still have it queued; `codex-waked` takes it out as soon as it reaches {peer}")
    });
    let mut notes = Vec::from_iter(waiting.into_iter().chain(queued));
    let tick = record.last_tick_id().map(|it| listing::try_find(context, &it)).transpose()?;
    if let Some(tick) = tick.flatten().filter(|it| it.record.status.is_active()) {
        notes.extend(
            one(context, owner, &tick.record.id)
                .map_or_else(|why| vec![why.to_string()], |it| it.notes),
        );
    }
    Ok(Cancelled {
        request_waiting: waits_in.is_some(),
        path: waits_in.unwrap_or_else(|| context.root.record_path(record.status, id)),
        id: record.id,
        status: record.status,
        notes,
    })
}

pub fn is_for(record: &Record, recipient: &Recipient) -> bool {
    record.target.get().is_ok_and(|it| it.recipient() == *recipient)
}

/// A wake that cannot be cancelled is named, and stops no other.
fn all(context: &Context, owner: &mut Owner, as_json: bool) -> Result<Output> {
    let caller = calling_thread()?.map(Recipient::Thread);
    if caller.is_none() {
        require_person("cancel the wakes of all sessions")?;
    }
    let is_meant = |it: &Record| {
        let is_ours = it.status.is_active() && !it.is_foreign();
        is_ours && caller.as_ref().is_none_or(|thread| is_for(it, thread))
    };
    let ids = listing::all(context, false, |record, _| is_meant(&record).then_some(record.id))?;
    let (mut cancelled, mut failures) = (Vec::new(), Vec::new());
    for id in ids.items.into_iter().flatten() {
        match one(context, owner, &id) {
            Ok(it) => cancelled.push(it),
            Err(_) if listing::find(context, &id)?.record.status == Status::Cancelled => {}
            Err(why) => failures.push(why.to_string()),
        }
    }
    let output = match (as_json, cancelled.is_empty() && failures.is_empty()) {
        (true, _) => Output::json(&cancelled).noting(cancelled.into_iter().flat_map(|it| it.notes)),
        (false, true) => Output::default().line("No active wakes."),
        (false, false) => {
            cancelled.into_iter().fold(Output::default(), |output, it| it.add_to(output))
        }
    };
    Ok(output.exiting(if failures.is_empty() { 0 } else { 2 }).noting(failures))
}

impl Cancelled {
    pub fn add_to(self, output: Output) -> Output {
        output
            .line(format_args!("cancelled {} {}", self.id, self.path.display()))
            .noting(self.notes)
    }
}
