use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::output::{Output, PROGRAM};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args) -> Output {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), PROGRAM, &mut script);
    Output::verbatim(String::from_utf8_lossy(&script).into_owned())
}
