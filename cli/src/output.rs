//! What commands print. Results go to standard output, and only once the command has succeeded;
//! notes for a reader go to standard error.

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;

use indexmap::IndexMap;
use nix::fcntl::{FcntlArg, fcntl};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use spool::text::printable;

use crate::error::{refusal, tell};

pub const PROGRAM: &str = "codex-wake";
const PIPE_BYTES: usize = 64 << 10;
/// The most that Linux gives an ordinary user by default.
const WIDE_PIPE_BYTES: i32 = 1 << 20;

pub fn note(words: impl Display) {
    tell(PROGRAM, words);
}

/// A line of a command that reports as it goes.
pub fn say(words: impl Display) {
    // The steps matter more than their report.
    let _ = writeln!(io::stdout(), "{}", printable(&words.to_string()));
}

/// `None` if there is no terminal to ask on.
pub fn confirm(question: &str) -> io::Result<Option<bool>> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    note(format_args!("{question} [y/N]"));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str())))
}

#[derive(Default, PartialEq)]
pub struct Output {
    /// In order. A long list is not copied into one text.
    pieces: Vec<String>,
    notes: Vec<String>,
    exit_code: u8,
}

impl Output {
    /// For text that is already safe to print.
    pub fn verbatim(text: String) -> Self {
        Self::in_pieces(vec![text])
    }

    pub fn in_pieces(pieces: Vec<String>) -> Self {
        Self { pieces, ..Self::default() }
    }

    pub fn json(value: &impl Serialize) -> Self {
        Self::verbatim(spool::json::pretty(value))
    }

    /// As JSON, or as `key=value` lines in the order of the fields.
    pub fn report(value: &impl Serialize, as_json: bool) -> Self {
        if as_json {
            return Self::json(value);
        }
        Self::default().fields_of("", value)
    }

    pub fn fields_of(self, prefix: &str, value: &impl Serialize) -> Self {
        self.fields(prefix, &serde_json::to_string(value).unwrap_or_default())
    }

    pub fn then(mut self, next: Self) -> Self {
        self.pieces.extend(next.pieces);
        self
    }

    /// A nested object's keys follow its own, except that counts share a line: `key=a:1,b:2`.
    fn fields(self, prefix: &str, object: &str) -> Self {
        let fields: IndexMap<String, &RawValue> = serde_json::from_str(object).unwrap_or_default();
        fields.into_iter().fold(self, |output, (key, raw)| {
            let key = format!("{prefix}{key}");
            match serde_json::from_str(raw.get()).unwrap_or_default() {
                Value::Object(map) if !key.starts_with("counts_") && !map.is_empty() => {
                    output.fields(&(key + "_"), raw.get())
                }
                value => output.field(&key, as_text(&value)),
            }
        })
    }

    pub fn line(mut self, line: impl Display) -> Self {
        self.pieces.push(printable(&line.to_string()) + "\n");
        self
    }

    pub fn field(self, key: &str, value: impl Display) -> Self {
        self.line(format_args!("{key}={value}"))
    }

    /// Aligned on a terminal, and tab-separated in a pipe.
    pub fn table<const N: usize>(
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
        let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
        if !io::stdout().is_terminal() {
            return Self::verbatim(rows.iter().map(|row| row.join("\t") + "\n").collect());
        }
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [_; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
        rows.iter().fold(Self::default(), |output, row| {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(widths) {
                let _ = write!(line, "{cell:width$}  ");
            }
            output.line(line.trim_end())
        })
    }

    /// Notes that read best below the result.
    pub fn noting(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(notes);
        self
    }

    /// A check that answers no exits with 1.
    pub fn answering(self, yes: bool) -> Self {
        self.exiting(u8::from(!yes))
    }

    pub fn exiting(self, exit_code: u8) -> Self {
        Self { exit_code, ..self }
    }

    pub fn print(self) -> ExitCode {
        match self.try_print() {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                refusal(PROGRAM, format_args!("cannot write the result: {error}"))
            }
            _ => ExitCode::from(self.exit_code),
        }
    }

    /// The notes follow even if nobody reads the result.
    pub fn try_print(&self) -> io::Result<()> {
        if self.pieces.iter().map(String::len).sum::<usize>() > PIPE_BYTES {
            // A wider pipe saves most switches between us and the reader. Any other file refuses.
            let _ = fcntl(io::stdout(), FcntlArg::F_SETPIPE_SZ(WIDE_PIPE_BYTES));
        }
        let mut stdout = BufWriter::with_capacity(PIPE_BYTES, io::stdout().lock());
        let written = self.pieces.iter().try_for_each(|it| stdout.write_all(it.as_bytes()));
        let written = written.and_then(|()| stdout.flush());
        self.notes.iter().for_each(note);
        written
    }

    /// The result and then the notes, for a reader that has only one stream.
    pub fn into_text(self) -> String {
        self.pieces
            .into_iter()
            .chain(self.notes.into_iter().map(|it| printable(&it) + "\n"))
            .collect()
    }
}

fn as_text(value: &Value) -> String {
    let parts: Vec<_> = match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().map(as_text).collect(),
        Value::Object(counts) => {
            counts.iter().map(|(key, count)| format!("{key}:{count}")).collect()
        }
        other => vec![other.to_string()],
    };
    parts.join(",")
}
