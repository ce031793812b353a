//! The broker believes a worker only about what it has asked that worker.

use std::fs;

use codex_wake_tests::{Lab, Role, Status, wait_until};
use ipc::codex::{CodexReport, Progress};
use ipc::files::{FilesReport, Met};
use ipc::{FromWorker, Ticket};
use nix::unistd::Pid;
use procfs::process::{FDTarget, Process};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Sends a message on the worker's own end of its link, which is its first socket.
fn say_as<Report: serde::Serialize>(worker: Pid, message: FromWorker<Report>) {
    let descriptors = Process::new(worker.as_raw()).unwrap().fd().unwrap().flatten();
    let link = descriptors
        .filter(|it| matches!(it.target, FDTarget::Socket(_)))
        .map(|it| it.fd)
        .min()
        .unwrap();
    let pidfd =
        pidfd_open(rustix::process::Pid::from_raw(worker.as_raw()).unwrap(), PidfdFlags::empty())
            .unwrap();
    let link = pidfd_getfd(pidfd, link, PidfdGetfdFlags::empty()).unwrap();
    rustix::io::write(link, &ipc::codec::encode(&message).unwrap()).unwrap();
}

#[test]
fn a_worker_that_says_what_it_was_not_asked_is_replaced_and_changes_no_wake() {
    Lab::test(|lab| {
        let (thread, daemon) = (lab.codex().new_thread(), lab.daemon());
        let wakes = [lab.arm(&thread.id, &["file", "done"]), lab.arm(&thread.id, &["after", "1h"])];
        let entered = || CodexReport::Progress(Progress::Entered { turn: "forged".into() });
        let lies: [(Role, &dyn Fn(Pid)); 4] = [
            (Role::Files, &|pid| {
                say_as(pid, FromWorker::Report(Ticket(999), FilesReport::Met(Met::Present)))
            }),
            (Role::Files, &|pid| say_as::<()>(pid, FromWorker::Pong)),
            (Role::Files, &|pid| say_as(pid, FromWorker::Report(Ticket(1), entered()))),
            (Role::CodexDispatcher, &|pid| say_as(pid, FromWorker::Report(Ticket(999), entered()))),
        ];
        for (role, lie) in lies {
            daemon.pid_of(role);
            daemon.wait_until_quiet();
            let liar = daemon.pid_of(role);
            lie(liar);
            wait_until("it to be ended", || {
                daemon.processes().iter().all(|it| it.pid != liar.as_raw())
            });
            assert!(wakes.iter().all(|it| it.record().status == Status::Pending));
        }
        fs::write(lab.repo().join("done"), "").unwrap();
        wakes[0].assert_resumes_once(&thread);
    });
}
