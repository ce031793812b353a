//! Runs a job as our own child, with the caller's permissions, and leaves its result for the daemon.

mod log;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;
use std::{env, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use observers::pidfd;
use spool::job::{self, JobResult};
use spool::text::{printable, shown};
use spool::{Dir, Time, WakeId, json};

use self::log::Log;
use crate::arming::Armed;
use crate::context::{Context, calling_thread};
use crate::error::Result;
use crate::inbox::Inbox;
use crate::output::{Output, note};

/// The hidden command that a detached runner is.
pub const DETACHED: &str = "run-detached";
const LOG_EXTENSION: &str = "log";
/// What a shell answers for a command that it cannot run.
const EXIT_NOT_RUN: i32 = 127;
/// The most that a pipe can hold.
const PIPE_BYTES: usize = 1 << 20;

pub struct Job {
    pub command: Vec<String>,
    /// Of the runner's file, which [`spool::job`] describes.
    pub path: PathBuf,
    lock: File,
    is_detached: bool,
    has_started: bool,
}

impl Job {
    /// The file is locked before any daemon hears of it.
    pub fn prepare(context: &Context, command: Vec<String>, is_detached: bool) -> Result<Self> {
        let folder = Inbox::drop_folder(context)?.folder.create_child(job::FOLDER)?;
        let name = format!("{}-{}.json", Time::now().compact(), spool::random_hex::<4>()?);
        let lock = folder.new_file(&name)?;
        lock.lock()?;
        Ok(Self { command, path: folder.path().join(name), lock, is_detached, has_started: false })
    }

    pub fn log_path(&self) -> PathBuf {
        self.path.with_extension(LOG_EXTENSION)
    }

    /// `input` is the job's; with `echoes`, its output is ours too.
    fn run(&mut self, input: Stdio, echoes: bool) -> JobResult {
        self.has_started = true;
        let (started, mut log) = (Instant::now(), Log::create(&self.log_path()));
        let status = self.run_into(input, |bytes| {
            log.append(bytes);
            // A reader that has gone must not end the job.
            let _ = echoes.then(|| io::stderr().write_all(bytes));
        });
        if let Err(error) = &status {
            log.append(format!("codex-wake: cannot run {}: {error}\n", self.command[0]).as_bytes());
        }
        let result = JobResult {
            exit_code: status.as_ref().map_or(Some(EXIT_NOT_RUN), ExitStatus::code),
            signal: status.ok().and_then(|it| it.signal()),
            duration_ms: started.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            tail: log.finish(),
        };
        if let Err(error) = self.record(&result) {
            note(format_args!("{error}; the wake will say that the job is lost"));
        }
        result
    }

    fn run_into(&self, input: Stdio, mut sink: impl FnMut(&[u8])) -> io::Result<ExitStatus> {
        let (mut reader, writer) = io::pipe()?;
        let mut child = (Command::new(&self.command[0]).args(&self.command[1..]).stdin(input))
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let exit = pidfd::open(child.id().cast_signed())?;
        let (mut buffer, mut read_after_exit) = (vec![0; 64 << 10], 0);
        // What the job leaves running may hold the pipe for ever, so its end is not waited for.
        while read_after_exit < PIPE_BYTES {
            let mut fds =
                [reader.as_fd(), exit.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
            poll(&mut fds, PollTimeout::NONE)?;
            let [has_output, has_exited] = fds.map(|it| it.any() == Some(true));
            let length = if has_output { reader.read(&mut buffer)? } else { 0 };
            if length == 0 {
                break;
            }
            sink(&buffer[..length]);
            read_after_exit += if has_exited { length } else { 0 };
        }
        child.wait()
    }

    fn record(&self, result: &JobResult) -> spool::Result<()> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        // The job may have run `git clean`.
        let folder = Dir::create(self.path.parent().unwrap_or(&self.path))?;
        folder.hide_from_git()?;
        folder.replace(&name, &json::pretty(result))
    }

    /// The lock goes with the open file, so the job never seems lost on the way.
    fn detach(mut self) -> Result<()> {
        let mut runner = Command::new(env::current_exe()?);
        runner.arg(DETACHED).arg(&self.path).arg("--").args(&self.command);
        runner.stdin(self.lock.try_clone()?).stdout(Stdio::piped()).stderr(Stdio::null());
        // Codex kills our process group when we return, so it must have left that by then.
        let ready = runner.spawn()?.stdout.map(|mut it| it.read_exact(&mut [0]));
        self.has_started = true;
        Ok(ready.transpose().map(drop)?)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.has_started {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

pub fn run_detached(path: PathBuf, command: Vec<String>) -> Result<Output> {
    nix::unistd::setsid()?;
    writeln!(io::stdout())?;
    let lock = io::stdin().as_fd().try_clone_to_owned()?.into();
    Job { command, path, lock, is_detached: true, has_started: true }.run(Stdio::null(), false);
    Ok(Output::default())
}

/// Prints `arming`, runs the jobs side by side, and exits as the first one that failed did.
pub fn run_all(jobs: Vec<Job>, armed: &Armed, arming: Output) -> Result<Output> {
    let is_agent = calling_thread()?.is_some();
    let logs = jobs.iter().map(|it| format!("the job's output goes to {}", shown(&it.log_path())));
    let advice = (is_agent && armed.warnings.is_empty()).then(|| {
        "you may end your turn now; leave this command running, and do not poll it".to_owned()
    });
    let arming = arming.noting(logs).noting(advice);
    let (detached, mut attached): (Vec<_>, Vec<_>) =
        jobs.into_iter().partition(|it| it.is_detached);
    detached.into_iter().try_for_each(Job::detach)?;
    if attached.is_empty() {
        return Ok(arming);
    }
    arming.print();
    let is_alone = attached.len() == 1;
    let results = thread::scope(|scope| {
        let run = |job: &mut Job| {
            let input = if is_alone { Stdio::inherit() } else { Stdio::null() };
            job.run(input, is_alone && !is_agent)
        };
        let threads = Vec::from_iter(attached.iter_mut().map(|job| scope.spawn(move || run(job))));
        threads.into_iter().map(|it| it.join()).collect::<thread::Result<Vec<_>>>()
    });
    let results = results.map_err(|_| "a job's runner has failed")?;
    let tails = results.iter().filter(|_| is_agent || !is_alone).flat_map(|it| it.tail.lines());
    let code = |it: &JobResult| it.exit_code.or(it.signal.map(|signal| 128 + signal));
    let failure = results.iter().filter_map(code).find(|code| *code != 0).unwrap_or(0);
    Ok(Output::default()
        .noting(tails.map(|line| format!("| {}", printable(line))))
        .noting([receipt(&armed.id, &results)])
        .exiting(failure as u8))
}

fn receipt(id: &WakeId, results: &[JobResult]) -> String {
    let ends = Vec::from_iter(results.iter().map(|result| format!("the job {result}")));
    format!("{} {}", job::receipt(id), ends.join("; "))
}

/// Removes a job's files. The path is a record's word, so only a folder of jobs is touched.
pub fn remove_files(path: &Path, tree: &Path) {
    let jobs = Path::new(spool::drop_folder::NAME).join(job::FOLDER);
    let folder = path.parent().filter(|it| it.starts_with(tree) && it.ends_with(&jobs));
    let Some(Ok(folder)) = folder.map(Dir::open) else { return };
    for file in [path, &path.with_extension(LOG_EXTENSION)] {
        let _ = folder.remove(file.file_name().unwrap_or_default());
    }
}
