//! The helpers that fetch a source's secrets. Each is asked once, and is then ended.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ipc::Ticket;
use ipc::source::{Secret, Secrets};
use spool::limits::FILE_BYTES;
use spool::text::shown;

use crate::{Observer, Reports};

pub enum Helper {
    Files {
        /// The root's file of `NAME=value` lines, which goes first.
        shared: Option<PathBuf>,
        /// Each secret's name, and the file that it was saved in.
        own: Vec<(String, PathBuf)>,
    },
    Gh {
        program: PathBuf,
        config: PathBuf,
        bus: PathBuf,
        host: PathBuf,
    },
}

/// The last value that a file in the manner of systemd's `EnvironmentFile=` gives to `name`.
pub fn assigned(text: &str, name: &str) -> Option<String> {
    let value_in = |line: &str| {
        let line = line.trim();
        let (key, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
        let value = Some(value.trim()).filter(|_| key.trim() == name)?;
        match value.starts_with(['"', '\'']) {
            true => Some(shlex::split(value)?.concat()),
            false => Some(value.to_owned()),
        }
    };
    text.trim_start_matches('\u{feff}').rsplit(['\n', '\r']).find_map(value_in)
}

fn read(from: impl Read) -> io::Result<String> {
    io::read_to_string(from.take(FILE_BYTES as u64))
}

fn from_files(shared: Option<&Path>, own: &[(String, PathBuf)]) -> Secrets {
    let lines = shared.map(|path| {
        File::open(path)
            .and_then(read)
            .map_err(|error| format!("{} cannot be read: {error}", shown(path)))
    });
    let lines = lines.unwrap_or(Ok(String::new()));
    let secret = |(name, path): &(String, PathBuf)| {
        let given = lines.as_ref().ok().and_then(|it| assigned(it, name));
        let text = given.or_else(|| File::open(path).and_then(read).ok());
        let text = text
            .ok_or_else(|| lines.clone().err().unwrap_or(format!("no value of {name} is saved")))?;
        Secret::new(&text).map_err(|why| format!("{name} {why}"))
    };
    own.iter().map(secret).collect()
}

fn from_gh(program: &Path, config: &Path, bus: &Path, host: &Path) -> Secrets {
    let run = || {
        let mut gh = Command::new(program)
            .args(["auth", "token", "--hostname"])
            .arg(host)
            .env("GH_CONFIG_DIR", config)
            .env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}", bus.display()))
            .env("GH_NO_UPDATE_NOTIFIER", "1")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let printed = gh.stdout.take().map(read).transpose()?;
        Ok(printed.filter(|_| gh.wait().is_ok_and(|it| it.success())))
    };
    let printed =
        run().map_err(|error: io::Error| format!("{} cannot be run: {error}", shown(program)))?;
    let token = printed.and_then(|it| Secret::new(&it).ok());
    Ok(vec![token.ok_or_else(|| {
        format!("`gh` has no token for {}, or its keyring is locked", shown(host))
    })?])
}

impl Observer for Helper {
    type Task = ();
    type Report = Secrets;

    fn start(&mut self, _: Ticket, (): ()) -> Option<Secrets> {
        Some(match self {
            Self::Files { shared, own } => from_files(shared.as_deref(), own),
            Self::Gh { program, config, bus, host } => from_gh(program, config, bus, host),
        })
    }

    fn stop(&mut self, _: Ticket) {}

    fn observe(&mut self, _: &[bool]) -> io::Result<Reports<Secrets>> {
        Ok(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_however_its_file_was_saved() {
        for text in [
            "TOKEN=a#b=c",
            "\u{feff}TOKEN=a#b=c\r\nOTHER=1\r\n",
            "# TOKEN=old\nTOKEN=older\n  export TOKEN = 'a#b=c'  \nMY_TOKEN=x\n",
            "TOKEN=\"a#b=c\" # a remark\r",
        ] {
            assert_eq!(assigned(text, "TOKEN").as_deref(), Some("a#b=c"), "{text:?}");
        }
        assert_eq!(assigned("#TOKEN=a\nTOKEN2=b", "TOKEN"), None);
    }
}
