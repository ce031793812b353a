use std::path::{Path, PathBuf};

use serde::Serialize;
use spool::{Predicate, Spool, Status, Time, WakeId};

use super::archive::{self, Archived};
use super::import::is_copy_of_pending;
use crate::context::Context;
use crate::duration;
use crate::error::Result;
use crate::output::Output;
use crate::{job, listing};

#[derive(clap::Args)]
pub struct Args {
    /// How long a wake must have been archived
    #[arg(long, default_value = "30d", value_name = "DURATION")]
    older_than: String,
    /// Delete them; without this they are only listed
    #[arg(long)]
    delete: bool,
    /// First archive every ended wake, even without --delete
    #[arg(long)]
    archive_terminal: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    wake_root: &'a Path,
    mode: &'static str,
    older_than: &'a str,
    archive_terminal: bool,
    archived_terminal_count: usize,
    archived_terminal: Vec<Archived>,
    matched_count: usize,
    matched: Vec<Matched>,
    protected_count: usize,
    protected: Vec<Protected>,
}

#[derive(Serialize)]
struct Old {
    wake_id: WakeId,
    path: PathBuf,
    retention_at: Time,
    #[serde(skip)]
    jobs: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Matched {
    #[serde(flatten)]
    wake: Old,
    deleted: bool,
}

#[derive(Serialize)]
struct Protected {
    #[serde(flatten)]
    wake: Old,
    reasons: [&'static str; 1],
    repair: &'static str,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let age = duration::parse(&args.older_than).map_err(|problem| {
        format!("`{}` is not a duration: {problem}; try `--older-than 30d`", args.older_than)
    })?;
    let archived_terminal =
        if args.archive_terminal { archive::all_terminal(context)? } else { Vec::new() };
    let now = Time::now();
    let listing = listing::all(context, true, |record, _| {
        let retention_at = record.archived_at.unwrap_or(record.updated_at);
        let is_old = record.status == Status::Archived && now.since(retention_at) >= age;
        let path = context.root.record_path(Status::Archived, &record.id);
        let jobs = || {
            let jobs = record.parts().iter().filter(|it| matches!(it, Predicate::JobDone { .. }));
            jobs.filter_map(Predicate::read_path).map(Path::to_owned).collect()
        };
        is_old.then(|| {
            (
                record.is_foreign(),
                Old { jobs: jobs(), wake_id: record.id.clone(), path, retention_at },
            )
        })
    })?;

    let (mut matched, mut protected) = (Vec::new(), Vec::new());
    for (is_foreign, wake) in listing.items.into_iter().flatten() {
        if is_foreign {
            let (reasons, repair) = (
                ["other_version"],
                "clean it up with the version that wrote it, or delete its file",
            );
            protected.push(Protected { wake, reasons, repair });
        } else if is_copy_of_pending(&context.root, &wake.wake_id) {
            let (reasons, repair) = (["imported"], "delete the original's file in pending/ first");
            protected.push(Protected { wake, reasons, repair });
        } else {
            matched.push(Matched { wake, deleted: args.delete });
        }
    }
    if let (true, Some(spool)) = (args.delete, Spool::open(&context.root)?) {
        for path in matched.iter().flat_map(|it| &it.wake.jobs) {
            job::remove_files(path, context.root.tree());
        }
        spool.delete_archived(matched.iter().map(|it| &it.wake.wake_id))?;
    }

    let report = Report {
        wake_root: context.root.path(),
        mode: if args.delete { "delete" } else { "dry-run" },
        older_than: &args.older_than,
        archive_terminal: args.archive_terminal,
        archived_terminal_count: archived_terminal.len(),
        archived_terminal,
        matched_count: matched.len(),
        matched,
        protected_count: protected.len(),
        protected,
    };
    Ok(if args.json { Output::json(&report) } else { as_text(&report) }.noting(listing.problems))
}

fn as_text(report: &Report) -> Output {
    let matched = report.matched.iter().map(|Matched { wake, deleted }| {
        let verb = if *deleted { "deleted" } else { "would-delete" };
        format!(
            "{verb} {} {} retention_at={}",
            wake.wake_id,
            wake.path.display(),
            wake.retention_at
        )
    });
    let protected = (report.protected.iter()).map(|it| {
        format!(
            "protected {} reasons={} repair={}",
            it.wake.wake_id,
            it.reasons.join(","),
            it.repair
        )
    });
    let Report {
        mode, older_than, archived_terminal_count, matched_count, protected_count, ..
    } = report;
    let summary = format!(
        "cleanup mode={mode} older_than={older_than} archived={archived_terminal_count} \
         matched={matched_count} protected={protected_count}"
    );
    let archived = report.archived_terminal.iter().map(Archived::to_string);
    archived.chain(matched).chain(protected).chain([summary]).fold(Output::default(), Output::line)
}
