//! Whichever process is killed at whichever step of a delivery, there is exactly one turn.
//!
//! strace kills the process as it enters its Nth call of one kind. A sweep raises N until a
//! delivery ends without reaching it.

use std::fs;

use codex_wake_tests::{Lab, Phase, Reply, Role, Tripwire};

const QUICK_RETRY: &[&str] = &["--ack-timeout", "1"];

/// `at_least` is how many such calls a delivery is known to make, so the kills must have landed.
fn sweep(lab: &Lab, role: Role, syscall: &str, at_least: usize) {
    let thread = lab.codex().new_thread();
    let mut wakes = Vec::new();
    for nth in 1.. {
        // A new daemon each time, so that no restart is slowed by backoff.
        let daemon = lab.daemon_with(QUICK_RETRY);
        let trigger = format!("{syscall}-{nth}");
        let wake = lab.arm(&thread.id, &["file", &trigger]);
        daemon.pid_of(Role::CodexDispatcher);
        daemon.wait_until_quiet();
        let tripwire = Tripwire::set(lab, daemon.pid_of(role), syscall, nth);

        fs::write(lab.repo().join(trigger), "").unwrap();
        wake.assert_resumes_once(&thread);

        daemon.wait_until_quiet();
        let killed = tripwire.remove();
        daemon.stop();
        wakes.push(wake);
        if !killed {
            break;
        }
    }

    let kills = wakes.len() - 1;
    eprintln!("{role:?} was killed at {kills} calls of {syscall}");
    assert!(kills >= at_least, "only {kills} kills landed");
    // Each later daemon had the chance to repeat an earlier wake.
    for wake in &wakes {
        assert_eq!(wake.turns().len(), 1, "turns of {}", wake.id);
    }
}

#[test]
fn the_broker_is_killed_at_each_sync() {
    Lab::test(|lab| sweep(lab, Role::Broker, "fsync", 4));
}

#[test]
fn the_broker_is_killed_at_each_sync_with_the_hook() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        sweep(lab, Role::Broker, "fsync", 4);
    });
}

#[test]
fn the_broker_is_killed_at_each_rename() {
    Lab::test(|lab| sweep(lab, Role::Broker, "renameat", 2));
}

#[test]
fn the_broker_is_killed_at_each_unlink() {
    Lab::test(|lab| sweep(lab, Role::Broker, "unlinkat", 2));
}

#[test]
fn the_broker_is_killed_at_each_message_to_a_worker() {
    Lab::test(|lab| sweep(lab, Role::Broker, "sendto", 1));
}

#[test]
fn the_dispatcher_is_killed_at_each_message_to_codex_or_the_broker() {
    Lab::test(|lab| sweep(lab, Role::CodexDispatcher, "sendto", 5));
}

#[test]
fn an_attempt_that_is_unconfirmed_is_not_repeated_while_its_thread_is_busy() {
    Lab::test(|lab| {
        let [thread, other] = [(); 2].map(|()| lab.codex().new_thread());
        thread.start_turn(&Reply::Hold("busy".into()));
        let wake = lab.arm(&thread.id, &["after", "1ms"]);
        lab.sh(&format!(
            r#"cd .codex/wake; mkdir -p firing; file={}.json
               jq '.status = "firing" | .attempts = 1 | .delivery.phase = "uncertain"' pending/$file > firing/$file; rm pending/$file"#,
            wake.id
        ));
        let _daemon = lab.daemon_with(QUICK_RETRY);

        lab.arm(&other.id, &["after", "3s"]).wait_for_turn();

        let record = wake.wait_until("unconfirmed", |it| {
            it.note().is_some_and(|it| it.contains("no sign of it"))
        });
        assert_eq!((record.attempts, thread.queue().len()), (1, 0));
        lab.model().release();
        wake.assert_resumes_once(&thread);
    });
}

#[test]
fn the_whole_daemon_is_killed_while_a_wake_is_queued() {
    Lab::test(|lab| {
        let daemon = lab.daemon_with(QUICK_RETRY);
        let thread = lab.codex().new_thread();
        thread.start_turn(&Reply::Hold("busy".into()));
        let wake = lab.arm(&thread.id, &["after", "1ms"]);
        wake.wait_until("queued", |record| record.phase() == Some(Phase::Sent));

        daemon.crash();
        lab.model().release();
        wake.wait_for_turn();
        // By the time the daemon is back, the wake's turn is no longer the newest.
        thread.drain();
        let _daemon = lab.daemon_with(QUICK_RETRY);

        wake.assert_resumes_once(&thread);
    });
}
