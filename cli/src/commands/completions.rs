use clap_complete::Shell;

use crate::output::{Output, PROGRAM};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: &Args) -> Output {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::command(), PROGRAM, &mut script);
    // clap_complete spells a program's hyphen in two ways for bash, so no subcommand would match.
    Output::verbatim(String::from_utf8_lossy(&script).replace("codex__subcmd__wake", "codex__wake"))
}
