use spool::WakeId;

use crate::context::Context;
use crate::error::Result;
use crate::listing;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// A wake's id, or the start of one
    id: WakeId,
    /// The record is always printed as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let record = listing::find_by_prefix(context, &args.id)?.record;
    let unmonitored = context.why_unmonitored().filter(|_| record.status.is_active());
    Ok(Output::json(&record).noting(record.obstacle()).noting(unmonitored))
}
