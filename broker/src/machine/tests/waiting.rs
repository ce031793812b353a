//! Parts, deadlines, jobs, schedules and goals.

use ipc::chore::GoalNews;
use spool::job::{JobResult, On};
use spool::schedule::{Rhythm, Schedule};
use spool::{Deadline, GoalPause, GoalState, OnExpiry};

use super::*;

fn file(name: &str) -> Predicate {
    Predicate::FileExists { path: name.into() }
}

fn job(on: On) -> Predicate {
    let (path, log_path) = ("/srv/repo/job".into(), "/srv/repo/log".into());
    Predicate::JobDone {
        path,
        log_path,
        command: "make".into(),
        on,
        registered_rollout_size: Some(0),
    }
}

fn exit(part: u8, code: i32) -> Event {
    let result = JobResult {
        exit_code: Some(code),
        signal: None,
        duration_ms: 1500,
        tail: "the tail".into(),
    };
    Event::Sighted(part, Sighting::Job(Some(result)))
}

fn met(part: u8) -> Event {
    Event::Sighted(part, Sighting::Met)
}

fn impossible(part: u8) -> Event {
    Event::Sighted(part, Sighting::Impossible("never".into()))
}

/// With a restart after every event.
fn live(mut record: Record, events: impl IntoIterator<Item = Event>, second: i64) -> Record {
    for event in events {
        step(&mut record, event, at(second)).unwrap();
        record = json::parse(json::pretty(&record).as_bytes()).unwrap();
    }
    record
}

fn slots(record: &Record) -> Vec<Slot> {
    duties(record, at(1)).into_iter().map(|it| it.0).collect()
}

fn with_deadline(predicate: Predicate, second: i64, on_expiry: OnExpiry) -> Record {
    let deadline = Deadline { at_ms: at(second).millis(), on_expiry, other: Default::default() };
    let mut record = wake(predicate);
    record.deadline = Some(deadline);
    record
}

#[test]
fn all_remembers_its_met_parts_and_watches_only_the_rest() {
    let all = wake(Predicate::All { of: vec![file("a"), file("b"), Predicate::due(at(10))] });
    let record = live(all, [met(1), met(1)], 1);
    assert_eq!((slots(&record), need(&record, at(1))), (vec![Slot::Part(0)], Need::Alarm(at(10))));
    let record = live(record, [Event::Tick], 10);
    assert_eq!((record.status, need(&record, at(10))), (Status::Pending, Need::Sighting));
    let evidence = live(record, [met(0)], 11).evidence().unwrap();
    assert_eq!(evidence, format!("Condition met: b exists; it is {}; a exists", at(10)));
}

#[test]
fn a_part_that_can_never_be_met_ends_all_at_once_and_any_only_if_it_is_the_last() {
    let of = vec![file("a"), file("b")];
    let evidence = live(wake(Predicate::All { of: of.clone() }), [impossible(1)], 1).evidence();
    assert_eq!(evidence.unwrap(), "Condition can no longer be met: b exists (never)");
    let any = live(wake(Predicate::Any { of }), [impossible(1)], 1);
    assert_eq!(any.status, Status::Pending);
    assert_eq!(live(any.clone(), [met(0)], 2).evidence().unwrap(), "Condition met: a exists");
    assert!(live(any, [impossible(0)], 2).evidence().unwrap().contains("no longer"));
}

#[test]
fn a_deadline_counts_only_once_observers_have_looked() {
    let record = live(with_deadline(file("a"), 5, OnExpiry::Wake), [Event::Tick], 9);
    assert_eq!((record.status, need(&record, at(9))), (Status::Pending, Need::Alarm(at(5))));
    assert!(live(record.clone(), [Event::Lapse], 9).evidence().unwrap().starts_with("Deadline"));
    assert_eq!(live(record, [Event::Lapse], 4).status, Status::Pending);
}

#[test]
fn of_a_time_and_a_deadline_that_have_both_passed_the_earlier_counts() {
    let after_downtime = |deadline| {
        live(with_deadline(Predicate::due(at(10)), deadline, OnExpiry::Drop), [Event::Lapse], 99)
            .status
    };
    assert_eq!([after_downtime(5), after_downtime(15)], [Status::Expired, Status::Firing]);
}

#[test]
fn a_job_costs_a_turn_only_if_its_end_is_wanted_and_unseen() {
    let ended = live(wake(job(On::Failure)), [exit(0, 2)], 1);
    assert_eq!(slots(&ended), [Slot::Receipt]);
    assert_eq!(live(ended.clone(), [Event::Receipt { was_seen: true }], 2).status, Status::Expired);
    let fired = live(ended, [Event::Receipt { was_seen: false }], 2);
    assert_eq!(fired.evidence().unwrap(), "Condition met: the job exited with code 2 after 1.5 s");
    assert!(!fired.messages_since(0).any(|it| it.contains("the tail")));
    assert_eq!(live(wake(job(On::Failure)), [exit(0, 0)], 1).status, Status::Expired);
    assert_eq!(live(wake(job(On::Success)), [exit(0, 1)], 1).status, Status::Expired);
}

#[test]
fn a_lost_job_wakes_whatever_was_asked() {
    for on in [On::Failure, On::Success, On::Exit] {
        let record = live(wake(job(on)), [Event::Sighted(0, Sighting::Job(None))], 1);
        assert!(record.evidence().unwrap().contains("the job is lost"));
    }
}

fn every_ten(count: Option<u32>) -> Record {
    let (from_ms, until_ms) = (at(0).millis(), at(100).millis());
    wake(Predicate::Schedule(Schedule {
        rhythm: Rhythm::Every { every_ms: 10_000 },
        from_ms,
        until_ms,
        count,
    }))
}

#[test]
fn missed_and_overlapping_ticks_collapse_and_the_rhythm_holds() {
    let record = every_ten(None);
    assert_eq!(next_tick(&record, at(9)), None);
    assert_eq!(next_tick(&record, at(47)).unwrap().id.as_str(), "wake_1-1");
    let record = live(record, [Event::Ticked(None)], 47);
    assert_eq!(need(&record, at(47)), Need::Alarm(at(50)));
    let record = live(record, [Event::Ticked(Some(Status::Firing))], 50);
    assert_eq!(next_tick(&record, at(60)).unwrap().id.as_str(), "wake_1-2");
}

#[test]
fn a_schedule_ends_at_its_count_its_time_or_a_failed_tick() {
    let ticked =
        |record, previous, second| live(record, [Event::Ticked(previous), Event::Tick], second);
    let once = ticked(every_ten(Some(2)), None, 10);
    assert!(next_tick(&once, at(20)).unwrap().tick.unwrap().is_last);
    assert_eq!(ticked(once.clone(), Some(Status::Submitted), 20).status, Status::Expired);
    assert_eq!(ticked(once, Some(Status::Failed), 20).status, Status::Failed);
    assert_eq!(ticked(every_ten(None), None, 100).status, Status::Expired);
}

#[test]
fn a_goal_that_may_have_been_paused_is_owed_back_however_the_wake_ends() {
    let mut record = with_deadline(file("a"), 5, OnExpiry::Drop);
    record.goal = Some(GoalPause::default());
    assert_eq!(slots(&live(record.clone(), [Event::Cancel], 1)), []);
    let pausing = live(record, [Event::Goal(GoalNews::Active { identity: "it".into() })], 1);
    assert_eq!(slots(&pausing), [Slot::PauseGoal, Slot::Part(0)]);
    for end in [vec![Event::Cancel], vec![Event::Lapse], vec![met(0), ATTEMPT, entered()]] {
        let mut ended = live(pausing.clone(), end, 9);
        assert_eq!(slots(&ended), [Slot::RestoreGoal]);
        assert_eq!(
            step(&mut ended, Event::Archive, at(9)),
            Err(Refusal::OwesGoal(ended.id.clone()))
        );
        let restored = live(ended, [Event::Goal(GoalNews::Restored)], 9);
        assert_eq!((slots(&restored), restored.goal.unwrap().state), (vec![], GoalState::Restored));
    }
}
