//! `cancel` tells the truth: exit 0 means no turn, and exit 2 means exactly one.

use std::fs;
use std::thread::{scope, sleep};
use std::time::Duration;

use codex_wake_tests::{Daemon, Lab, Output, Phase, Reply, Run, Status, Wake, wait_until};

const OVERDUE: &[&str] = &["at", "2020-01-01T00:00:00Z"];

#[test]
fn cancelling_a_queued_wake_takes_it_out_of_the_queue() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        thread.start_turn(&Reply::Hold("busy".into()));
        thread.enqueue("users", "the user's next message");
        let wake = lab.arm(&thread.id, OVERDUE);
        wake.wait_until("queued", |record| record.phase() == Some(Phase::Sent));
        assert_eq!(thread.queue(), ["users", &wake.id]);

        wake.cancel().success();

        assert_eq!(thread.queue(), ["users"]);
        assert_eq!(wake.record().status, Status::Cancelled);
        lab.model().release();
        thread.drain();
        assert!(wake.turns().is_empty());
    });
}

#[test]
fn a_wake_whose_turn_has_begun_cannot_be_cancelled() {
    Lab::test(|lab| {
        let _daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        lab.model().on_wake(|_| Reply::Hold("working".into()));
        let wake = lab.arm(&thread.id, OVERDUE);
        wake.wait_for_turn();

        assert_eq!(wake.cancel().code, Some(2));

        lab.model().release();
        wake.assert_resumes_once(&thread);
    });
}

/// Cancels the wake that `fire` arms and fires, before Codex has answered anything about it.
fn cancel_in_flight<'lab>(
    lab: &'lab Lab,
    daemon: &Daemon,
    fire: impl FnOnce() -> Wake<'lab>,
) -> (Wake<'lab>, Output) {
    scope(|scope| {
        let (wake, cancel) = lab.codex().while_frozen(|| {
            let wake = fire();
            wake.wait_until("in flight", |record| record.phase() == Some(Phase::Uncertain));
            let mut command = lab.codex_wake(&["cancel", &wake.id]);
            let cancel = scope.spawn(move || command.run());
            // `show` says cancelled as soon as the request is there, before the daemon has it.
            let stored = lab.wake_root().join(format!("cancelled/{}.json", wake.id));
            wait_until("the daemon to cancel it", || stored.exists());
            daemon.wait_until_quiet();
            (wake, cancel)
        });
        (wake, cancel.join().unwrap())
    })
}

#[test]
fn a_cancel_while_codex_is_slow_to_answer_keeps_the_text_from_it() {
    Lab::test(|lab| {
        let daemon = lab.daemon();
        let thread = lab.codex().new_thread();
        // The first delivery connects the dispatcher.
        lab.arm(&thread.id, OVERDUE).assert_resumes_once(&thread);

        // The question that the daemon asks about a pending wake's thread is still open too.
        let (wake, cancel) = cancel_in_flight(lab, &daemon, || {
            let wake = lab.arm(&thread.id, &["file", "done"]);
            wait_until("the daemon to see it", || lab.daemon_log().contains(&wake.id));
            fs::write(lab.repo().join("done"), "").unwrap();
            wake
        });

        thread.drain();
        assert_eq!((cancel.code, cancel.stderr.as_str(), wake.turns().len()), (Some(0), "", 0));
    });
}

#[test]
fn wakes_cancelled_in_flight_do_not_hold_up_the_next() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        let daemon = lab.daemon_with(&["--ack-timeout", "600"]);
        let thread = lab.codex().new_thread();
        lab.arm(&thread.id, OVERDUE).assert_resumes_once(&thread);

        // More than the daemon has in flight to one thread at a time.
        for _ in 0..12 {
            let (wake, cancel) = cancel_in_flight(lab, &daemon, || lab.arm(&thread.id, OVERDUE));
            thread.drain();
            assert_eq!((cancel.code, wake.turns().len()), (Some(0), 0));
        }

        lab.arm(&thread.id, OVERDUE).assert_resumes_once(&thread);
    });
}

#[test]
fn cancel_races_delivery_without_the_hook() {
    Lab::test(race);
}

#[test]
fn cancel_races_delivery_with_the_hook() {
    Lab::test(|lab| {
        lab.codex().install_hook();
        race(lab);
    });
}

fn race(lab: &Lab) {
    const ROUNDS: usize = 30;
    let _daemon = lab.daemon();
    let thread = lab.codex().new_thread();
    let mut handicap = Handicap::default();
    let (mut cancelled, mut delivered) = (Vec::new(), Vec::new());

    for round in 0..ROUNDS {
        let trigger = format!("done-{round}");
        let wake = lab.arm(&thread.id, &["file", &trigger]);
        let (trigger_delay, cancel_delay) = handicap.delays();
        let cancel = scope(|scope| {
            scope.spawn(|| {
                sleep(trigger_delay);
                fs::write(lab.repo().join(&trigger), "").unwrap();
            });
            sleep(cancel_delay);
            wake.cancel()
        });
        eprintln!("{handicap:?}: {cancel:?}");

        match cancel.code {
            Some(0) => {
                thread.drain();
                handicap.delay_cancel();
                cancelled.push(wake);
            }
            Some(2) => {
                wake.assert_resumes_once(&thread);
                handicap.delay_trigger();
                delivered.push(wake);
            }
            _ => panic!("{cancel:?}"),
        }
    }

    assert!(!cancelled.is_empty(), "cancel never won");
    assert!(!delivered.is_empty(), "delivery never won");
    for wake in &cancelled {
        assert_eq!(wake.record().status, Status::Cancelled);
        assert_eq!(wake.turns().len(), 0, "turns of {}", wake.id);
    }
    for wake in &delivered {
        assert_eq!(wake.turns().len(), 1, "turns of {}", wake.id);
    }
}

/// Holds back the last round's winner, so the race stays close on a machine of any speed.
/// The step doubles while one side keeps winning.
#[derive(Debug, Default)]
struct Handicap {
    cancel_after_ms: i64,
    step_ms: i64,
}

impl Handicap {
    fn delay_cancel(&mut self) {
        self.step_ms = (self.step_ms * 2).clamp(1, 250);
        self.cancel_after_ms += self.step_ms;
    }

    fn delay_trigger(&mut self) {
        self.step_ms = (self.step_ms * 2).clamp(-250, -1);
        self.cancel_after_ms += self.step_ms;
    }

    /// For the trigger and for the cancel.
    fn delays(&self) -> (Duration, Duration) {
        let positive = |ms: i64| Duration::from_millis(ms.try_into().unwrap_or(0));
        (positive(-self.cancel_after_ms), positive(self.cancel_after_ms))
    }
}
