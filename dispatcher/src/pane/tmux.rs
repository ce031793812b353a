//! Every command that we give tmux. A server cannot limit what a client asks of it, so the limit is
//! here: commands are built from numbers, names of our own making, and a wake's fixed text.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io};

use ipc::codex::PaneId;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, UnixAddr, connect, getsockopt, socket, sockopt,
};
use nix::unistd::geteuid;
use spool::text::note;

use super::screen::Screen;
use crate::Result;
use crate::owner::Process;

/// Far more than the largest screen, or the list of thousands of panes.
const MOST_OUTPUT: usize = 16 << 20;
const LAST_KEY_AT: &str =
    "?#{&&:#{session_attached},#{&&:#{window_active},#{pane_active}}},#{session_activity},0";
const FIELDS: [&str; 20] = [
    "pane_id",
    "pane_pid",
    "pane_tty",
    "pane_dead",
    "pane_in_mode",
    "pane_input_off",
    "cursor_flag",
    "cursor_x",
    "cursor_y",
    "pane_width",
    "pane_height",
    "pane_index",
    "pane_title",
    "pane_current_path",
    "session_id",
    "session_name",
    "window_id",
    "window_index",
    "window_name",
    LAST_KEY_AT,
];

#[derive(Clone, Debug)]
pub struct Pane {
    pub id: PaneId,
    pub pid: i32,
    pub tty: String,
    pub is_dead: bool,
    pub is_in_mode: bool,
    pub is_input_off: bool,
    /// Column and row, unless it is hidden.
    pub cursor: Option<(usize, usize)>,
    pub width: usize,
    pub height: usize,
    pub index: String,
    pub title: String,
    pub path: String,
    pub session_id: String,
    pub session_name: String,
    pub window_id: String,
    pub window_index: String,
    pub window_name: String,
    /// When a person who is looking at this pane last pressed a key, in Unix seconds; else 0.
    pub last_key_at: i64,
}

impl Pane {
    fn parse(fields: &[&str]) -> Option<Self> {
        let [id, pid, tty, dead, mode, input_off, cursor, x, y, width, height, rest @ ..] = fields
        else {
            return None;
        };
        let [
            index,
            title,
            path,
            session_id,
            session_name,
            window_id,
            window_index,
            window_name,
            key,
        ] = <[&str; 9]>::try_from(rest).ok()?.map(str::to_owned);
        Some(Self {
            id: id.trim_start().parse().ok()?,
            pid: pid.parse().ok()?,
            tty: (*tty).to_owned(),
            is_dead: *dead != "0",
            is_in_mode: *mode != "0",
            is_input_off: *input_off != "0",
            cursor: Some((x.parse().ok()?, y.parse().ok()?)).filter(|_| *cursor == "1"),
            width: width.parse().ok()?,
            height: height.parse().ok()?,
            index,
            title,
            path,
            session_id,
            session_name,
            window_id,
            window_index,
            window_name,
            last_key_at: key.parse().ok()?,
        })
    }

    /// The device number of its terminal.
    pub fn terminal(&self) -> Option<u64> {
        Some(fs::metadata(&self.tty).ok()?.rdev())
    }

    /// The one Codex that gets the keys typed here.
    pub fn client<'a>(&self, tuis: &'a [Process]) -> Option<&'a Process> {
        let terminal = self.terminal().filter(|_| !self.is_dead)?;
        let mut here =
            tuis.iter().filter(|it| it.terminal() == Some(terminal) && it.is_in_foreground());
        here.next().filter(|_| here.next().is_none())
    }

    /// Codex starts its title with a braille spinner during a turn, unless it is set not to.
    pub fn title_spins(&self) -> bool {
        self.title.starts_with(is_spinner)
    }

    /// Codex can be set to put the start of the thread's id in its title.
    pub fn title_names(&self, thread: &spool::ThreadId) -> bool {
        let mut parts = self.title.split([' ', '|']).map(|part| part.trim_end_matches(['.', '…']));
        parts.any(|part| part.len() >= 24 && thread.as_str().starts_with(part))
    }
}

pub fn is_spinner(c: char) -> bool {
    ('\u{2800}'..='\u{28ff}').contains(&c)
}

#[derive(Clone, Debug)]
pub struct Tmux {
    pub program: PathBuf,
    pub socket: PathBuf,
    pub patience: Duration,
}

impl Tmux {
    /// Where tmux keeps this user's sockets unless it is told otherwise.
    pub fn usual_folder() -> PathBuf {
        format!("/tmp/tmux-{}", geteuid()).into()
    }

    /// The socket of the tmux server that `process` runs under. A candidate is believed only once
    /// the kernel confirms that this very server listens on it.
    pub fn socket_above(process: &Process, hint: Option<&Path>) -> Option<PathBuf> {
        let server = process.ancestors().find(|it| it.name().starts_with("tmux"))?;
        let arguments = server.arguments();
        let named =
            arguments.windows(2).filter(|pair| pair[0] == "-S").map(|pair| PathBuf::from(&pair[1]));
        let usual =
            fs::read_dir(Self::usual_folder()).into_iter().flatten().flatten().map(|it| it.path());
        let candidates = named.chain(usual).chain(hint.map(Path::to_owned));
        (candidates.filter_map(|path| fs::canonicalize(path).ok()))
            .find(|path| listener_of(path) == Ok(server.pid()))
    }

    pub fn panes(&self) -> Result<Vec<Pane>> {
        let (format, separator) = format()?;
        let output = self.run(&["list-panes", "-a", "-F", &format])?;
        let output = String::from_utf8_lossy(&output);
        let fields: Vec<_> = output.split(&separator).collect();
        let panes = fields.chunks_exact(FIELDS.len()).map(Pane::parse);
        panes
            .collect::<Option<_>>()
            .ok_or_else(|| "tmux lists its panes in a way that we do not know".into())
    }

    /// The pane's state and its screen, at one instant.
    pub fn look(&self, id: PaneId) -> Result<(Pane, Screen)> {
        let ((format, separator), target) = (format()?, id.to_string());
        let output = self.run(&[
            "capture-pane",
            "-p",
            "-e",
            "-t",
            &target,
            ";",
            "display",
            "-p",
            "-t",
            &target,
            &format!("{separator}{format}"),
        ])?;
        let output = String::from_utf8_lossy(&output);
        let fields: Vec<_> = output.split(&separator).collect();
        match fields.get(1..=FIELDS.len()).and_then(Pane::parse) {
            Some(pane) if pane.id == id => Ok((pane, Screen::parse(fields[0].as_bytes()))),
            _ => Err(format!("tmux has no pane {id}").into()),
        }
    }

    /// Pastes only if the pane is still as it was seen, in one step of the server. That sees a
    /// key before Codex has drawn it, and a dialog hides the cursor. Returns whether it pasted.
    pub fn paste(&self, seen: &Pane, text: &str) -> Result<bool> {
        self.send(seen, text, "-p")
    }

    /// Also a paste, because keys would reach every synchronised pane.
    pub fn press_enter(&self, seen: &Pane) -> Result<bool> {
        self.send(seen, "\r", "")
    }

    fn send(&self, seen: &Pane, text: &str, bracketing: &str) -> Result<bool> {
        let Some((x, y)) = seen.cursor else { return Ok(false) };
        let (id, buffer) = (seen.id, format!("codex-wake-{}", spool::random_hex::<8>()?));
        // A paste into a dead pane crashes tmux 3.3.
        let now = "#{pane_id}/#{pane_pid}/#{pane_dead}/#{pane_in_mode}/#{cursor_flag}/#{cursor_x}/#{cursor_y}";
        let then = format!("{id}/{}/0/0/1/{x}/{y}/{}", seen.pid, seen.last_key_at);
        let is_unchanged = format!("#{{==:{now}/#{{{LAST_KEY_AT}}},{then}}}");
        let paste = format!("paste-buffer {bracketing} -d -b {buffer} -t {id} ; display -p pasted");
        let discard = format!("delete-buffer -b {buffer}");
        let target = id.to_string();
        let output = self.run(&[
            "set-buffer",
            "-b",
            &buffer,
            "--",
            text,
            ";",
            "if-shell",
            "-F",
            "-t",
            &target,
            &is_unchanged,
            &paste,
            &discard,
        ])?;
        Ok(output.starts_with(b"pasted"))
    }

    /// A client whose server hangs is left behind; it ends when the server does.
    fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let (mut reader, writer) = io::pipe()?;
        let mut client = (Command::new(&self.program).env_clear())
            .args(["-u", "-S"])
            .arg(&self.socket)
            .args(arguments)
            .stdin(Stdio::null())
            .stderr(writer.try_clone()?)
            .stdout(writer)
            .spawn()
            .map_err(|error| format!("cannot run tmux: {error}"))?;
        let (give_up_at, mut output, mut chunk) =
            (Instant::now() + self.patience, Vec::new(), [0; 16 << 10]);
        loop {
            let left = give_up_at.saturating_duration_since(Instant::now());
            let mut fds = [PollFd::new(reader.as_fd(), PollFlags::POLLIN)];
            if ppoll(&mut fds, Some(left.into()), None)? == 0 || output.len() > MOST_OUTPUT {
                return Err("tmux does not answer".into());
            }
            match reader.read(&mut chunk)? {
                0 => break,
                length => output.extend_from_slice(&chunk[..length]),
            }
        }
        if client.wait()?.success() {
            return Ok(output);
        }
        // Errors come last, after whatever part of a screen was printed.
        let output = String::from_utf8_lossy(&output);
        Err(format!("tmux: {}", note(output.lines().last().unwrap_or("it failed"))).into())
    }
}

/// Titles and paths can hold any character, so fields are divided by a word that they cannot guess.
fn format() -> Result<(String, String)> {
    let separator = spool::random_hex::<8>()?;
    Ok((FIELDS.map(|field| format!("#{{{field}}}{separator}")).concat(), separator))
}

fn listener_of(path: &Path) -> nix::Result<i32> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let probe = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(probe.as_raw_fd(), &UnixAddr::new(path)?)?;
    Ok(getsockopt(&probe, sockopt::PeerCredentials)?.pid())
}
