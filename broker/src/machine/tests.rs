use ipc::codex::{Delay, Ending};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spool::{Arming, Lack, Outcome, Predicate, ThreadTarget, Transport, json};

use super::*;

mod waiting;

fn at(seconds: i64) -> Time {
    Time::from_millis(1_800_000_000_000 + seconds * 1000).unwrap()
}

fn due_at_ten() -> Record {
    wake(Predicate::due(at(10)))
}

fn wake(predicate: Predicate) -> Record {
    let target = ThreadTarget::new(Transport::queue(), "thread".parse().unwrap()).into();
    let id = "wake_1".parse().unwrap();
    Record::new(Arming::new(id, at(0), "/srv/repo".into(), target, predicate, "go on".into()), None)
}

fn after(events: impl IntoIterator<Item = Event>) -> Record {
    let mut record = due_at_ten();
    for event in [Event::Tick, ATTEMPT].into_iter().chain(events) {
        step(&mut record, event, at(10)).unwrap();
    }
    record
}

fn entered() -> Event {
    Event::Progress(Progress::Entered { turn: "turn".into() })
}

fn rejected(for_good: bool) -> Event {
    Event::Progress(Progress::Rejected { reason: "no".into(), for_good })
}

const ATTEMPT: Event = Event::Attempt(Route::Daemon);
const SENT: Event = Event::Progress(Progress::Sent);
const ABSENT: Event = Event::Progress(Progress::Absent);

#[test]
fn a_deadline_is_an_instant_whichever_way_the_clock_moves() {
    let mut record = due_at_ten();
    for now in [at(9), at(-86_400)] {
        step(&mut record, Event::Tick, now).unwrap();
        assert_eq!(need(&record, now), Need::Alarm(at(10)));
    }
    step(&mut record, Event::Tick, at(3610)).unwrap();
    assert!(record.evidence().unwrap().ends_with("(3600 s late)"));
    assert_eq!(need(&record, at(0)), Need::Attempt);
}

#[test]
fn only_an_attempt_that_codex_never_acknowledged_is_repeated() {
    assert_eq!(need(&after([ABSENT]), at(10)), Need::Attempt);
    assert_eq!(after([SENT, ABSENT]).status, Status::Failed);
}

#[test]
fn a_busy_thread_uses_up_no_attempt_and_is_noted_once() {
    let busy = Event::Progress(Progress::Delayed(Delay::Busy));
    let once = after([SENT, busy.clone()]);
    assert_eq!(once, after([SENT, busy.clone(), busy.clone(), busy]));
    assert_eq!((once.attempts, once.status), (1, Status::Firing));
}

#[test]
fn refusals_are_retried_later_and_only_so_often() {
    let mut record = after([rejected(false)]);
    for retry in [15, 75] {
        assert_eq!(need(&record, at(retry - 1)), Need::Alarm(at(retry)));
        step(&mut record, ATTEMPT, at(retry)).unwrap();
        step(&mut record, rejected(false), at(retry)).unwrap();
    }
    assert_eq!((record.attempts, record.status), (3, Status::Failed));
    assert_eq!(after([rejected(true)]).status, Status::Failed);
}

#[test]
fn a_cancellation_tells_the_truth_about_the_race() {
    assert_eq!(need(&after([SENT, Event::Cancel]), at(10)), Need::Withdrawal);
    assert_eq!(need(&after([SENT, Event::Cancel, ABSENT]), at(10)), Need::Nothing);
    assert_eq!(after([SENT, Event::Cancel, entered()]).status, Status::Submitted);
}

#[test]
fn a_wake_is_not_archived_while_its_withdrawal_is_owed() {
    let mut record = after([SENT, Event::Cancel]);
    let refusal = step(&mut record, Event::Archive, at(10));
    assert_eq!(refusal, Err(Refusal::StillQueued(record.id)));
}

#[test]
fn an_attempt_of_the_python_tool_is_looked_for_before_it_is_repeated() {
    let mut record = due_at_ten();
    record.attempts = 1;
    step(&mut record, Event::Tick, at(10)).unwrap();
    assert_eq!(need(&record, at(10)), Need::FollowUp);
}

#[test]
fn an_explicit_app_target_fails_or_retries_when_its_thread_is_busy() {
    let busy = |record: &mut Record, second| {
        for event in [Event::Tick, ATTEMPT, Event::Progress(Progress::Busy)] {
            step(record, event, at(second)).unwrap();
        }
        need(record, at(second))
    };
    let explicit = |retries| {
        let mut record = due_at_ten();
        record.target = spool::Target::from(ThreadTarget::new(
            Transport::app_server(retries),
            "thread".parse().unwrap(),
        ))
        .into();
        record
    };
    assert_eq!(busy(&mut explicit(false), 10), Need::Nothing);
    let mut record = explicit(true);
    assert_eq!(busy(&mut record, 10), Need::Alarm(at(70)));
    assert_eq!(busy(&mut record, 70), Need::Alarm(at(370)));
    assert_eq!((busy(&mut record, 370), record.status), (Need::Nothing, Status::Failed));
}

fn failure(is_transient: bool) -> Ending {
    Ending { outcome: Outcome::Failed, error: None, is_transient, declined_approvals: 0 }
}

#[test]
fn a_passing_failure_is_followed_up_three_times_and_any_other_never() {
    let mut record = after([entered()]);
    assert_eq!(follow_up(&record, &failure(false), at(10)), None);
    let mut ids = Vec::new();
    while let Some(next) = follow_up(&record, &failure(true), at(10)) {
        record = next;
        ids.push(record.id.to_string());
        for event in [Event::Tick, ATTEMPT, entered()] {
            step(&mut record, event, at(1000)).unwrap();
        }
    }
    assert_eq!(ids, ["wake_1.1", "wake_1.2", "wake_1.3"]);
}

fn any_event() -> impl Strategy<Value = Event> {
    let hold = Hold::new(Lack::Thread, "elsewhere");
    prop::sample::select(vec![
        Event::Judged(vec![hold]),
        Event::Judged(Vec::new()),
        Event::Tick,
        Event::Sighted(0, Sighting::Met),
        Event::Obstructed(Some("denied".into())),
        ATTEMPT,
        ATTEMPT,
        Event::Unreachable("away".into()),
        Event::Progress(Progress::Delayed(Delay::Paused)),
        Event::Progress(Progress::Ended(failure(true))),
        Event::Progress(Progress::Rerouted(Route::Queue, None)),
        Event::Progress(Progress::Busy),
        Event::RouteClosed,
        Event::Cancel,
        Event::Archive,
        SENT,
        ABSENT,
        entered(),
        rejected(false),
    ])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// With a restart after every event, and events that come in any order.
    #[test]
    fn no_history_sends_again_what_codex_may_have(events in prop::collection::vec(any_event(), 0..30)) {
        let mut record = due_at_ten();
        let (mut may_be_in_codex, mut is_acknowledged) = (false, false);
        for (second, event) in (0..).step_by(7).zip(events) {
            let before = record.clone();
            let _ = step(&mut record, event.clone(), at(second));

            prop_assert_eq!(record == before, record.revision == before.revision);
            prop_assert!(record.status >= before.status);
            if record.attempts > before.attempts {
                prop_assert!(!may_be_in_codex && !is_acknowledged);
                prop_assert!(before.status == Status::Firing && before.holds.is_empty());
                may_be_in_codex = true;
            }
            match event {
                SENT | Event::Progress(Progress::Entered { .. }) => is_acknowledged |= may_be_in_codex,
                ABSENT | Event::Progress(Progress::Rejected { .. } | Progress::Rerouted(..) | Progress::Busy) => may_be_in_codex = false,
                _ => {}
            }
            prop_assert!(!record.status.is_active() || need(&record, at(second)) != Need::Nothing);
            record = json::parse(json::pretty(&record).as_bytes()).unwrap();
        }
    }
}
