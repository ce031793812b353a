use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use spool::text::printable;

/// Every error reaches the user as one line, so all that matters of one is its words.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T> = std::result::Result<T, Error>;

/// Returns from a command with a refusal, which should end in the command that fixes it.
macro_rules! refuse {
    ($($words:tt)*) => {
        return Err(format!($($words)*).into())
    };
}
pub(crate) use refuse;

/// What is wrong, without the usage and the tips that follow it.
pub fn reason_of(error: &clap::Error) -> String {
    let text = error.to_string();
    text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().to_owned()
}

pub fn tell(program: &str, words: impl Display) {
    let line = format!("{program}: {}\n", printable(&words.to_string()));
    // With standard error closed there is nobody to tell.
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn refusal(program: &str, error: impl Display) -> ExitCode {
    tell(program, error);
    ExitCode::from(2)
}
