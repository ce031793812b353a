use std::num::NonZeroU32;

use policy::grants::Grants;

use crate::context::{Context, require_person};
use crate::error::Result;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// How many wakes one thread may get in an hour; more are held back [default: 120]
    #[arg(long, value_name = "COUNT")]
    wakes_per_hour: Option<NonZeroU32>,
    /// How often a day a thread that stops at its usage limit is resumed at the reset [default: 0]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(0..=24))]
    resumes_after_limit: Option<u8>,
    /// Let network sources run on a kernel that cannot keep them from your files [default: false]
    #[arg(long, value_name = "BOOL")]
    network_without_landlock: Option<bool>,
    /// Print the limits as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Output> {
    let grants = Grants::load(&context.places);
    let mut limits = grants.limits;
    if args.wakes_per_hour.is_some()
        || args.resumes_after_limit.is_some()
        || args.network_without_landlock.is_some()
    {
        require_person("change the limits")?;
        limits.network_without_landlock =
            args.network_without_landlock.unwrap_or(limits.network_without_landlock);
        limits.wakes_per_hour = args.wakes_per_hour.unwrap_or(limits.wakes_per_hour);
        limits.resumes_after_limit = args.resumes_after_limit.unwrap_or(limits.resumes_after_limit);
        limits.save(&context.places)?;
    }
    let problems = grants.unusable.iter().map(|error| format!("{error}; it has no effect"));
    Ok(Output::report(&limits, args.json).noting(problems))
}
