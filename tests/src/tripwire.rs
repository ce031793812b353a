//! Kills a process at an exact system call, so the product needs no failpoints.

use std::fs;
use std::path::PathBuf;
use std::process::Child;

use caps::Capability;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Lab, isolation, wait_until};

pub struct Tripwire {
    strace: Child,
    log: PathBuf,
}

impl Tripwire {
    /// From now on, `pid` gets SIGKILL on entering `syscall` for the `nth` time.
    #[track_caller]
    pub fn set(lab: &Lab, pid: Pid, syscall: &str, nth: usize) -> Tripwire {
        let log = lab.path("strace.log");
        let mut strace = lab.command("strace");
        strace
            .args(["-p", &pid.to_string()])
            // A pattern, since renameat is renameat2 on some architectures.
            .arg(format!("--trace=/^{syscall}"))
            .arg(format!("--inject=/^{syscall}:signal=KILL:when={nth}"))
            .stderr(fs::File::create(&log).expect("a log file"));
        // The daemon's processes cannot be traced by their own user.
        let strace = isolation::with_capability(Capability::CAP_SYS_PTRACE, || strace.spawn());
        let tripwire = Tripwire { strace: strace.expect("strace"), log };
        wait_until("strace to attach", || tripwire.log().contains("attached"));
        tripwire
    }

    /// Whether it killed the process.
    pub fn remove(mut self) -> bool {
        let strace = Pid::from_raw(self.strace.id().cast_signed());
        kill(strace, Signal::SIGTERM).expect("to signal strace");
        self.strace.wait().expect("strace to end");
        self.log().contains("+++ killed by SIGKILL +++")
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).expect("strace's log")
    }
}
