//! The page that teaches an agent when and how to use wakes.

use std::path::PathBuf;
use std::{env, fs};

use crate::error::Result;
use crate::operate::write_file;
use crate::output::Output;

pub const TEXT: &str = include_str!("../../assets/SKILL.md");

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Write it where Codex finds skills
    Install {
        /// A folder of skills [default: ~/.agents/skills]
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
    },
    /// Print it
    Show,
}

pub fn path(skills: Option<PathBuf>) -> Result<PathBuf> {
    let usual = || Some(env::home_dir()?.join(".agents/skills"));
    let skills = skills.or_else(usual).ok_or("there is no home folder; set HOME")?;
    Ok(spool::resolve(&skills)?.join("codex-wake/SKILL.md"))
}

pub fn run(command: &Command) -> Result<Output> {
    let Command::Install { dir } = command else { return Ok(Output::verbatim(TEXT.to_owned())) };
    let path = path(dir.clone())?;
    let mut output = Output::default();
    match fs::read(&path) {
        Ok(earlier) if earlier == TEXT.as_bytes() => {}
        Ok(earlier) => {
            let backup = path.with_extension("md.old");
            write_file(&backup, &earlier)?;
            write_file(&path, TEXT.as_bytes())?;
            output = output.noting([format!("the earlier page is kept as {}", backup.display())]);
        }
        Err(_) => write_file(&path, TEXT.as_bytes())?,
    }
    Ok(output.line(format_args!("installed skill: {}", path.display())))
}
