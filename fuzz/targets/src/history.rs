//! Whatever happens to a wake, in any order, it only moves forward and is sent once.

use std::time::Duration;

use arbitrary::Arbitrary;
use broker::machine::{Event, Sighting, step};
use ipc::codex::{Delay, Ending, Progress};
use spool::{Hold, Lack, Outcome, Phase, Record, Route, Status, Time, json};

use crate::reread::TIMER;

const ROUTES: [Route; 4] = [Route::Daemon, Route::Pane, Route::Queue, Route::Headless];

#[derive(Arbitrary, Debug)]
pub enum Happening {
    Held(bool),
    Tick,
    Met,
    Obstructed(bool),
    Unobservable,
    Attempt(u8),
    RouteClosed,
    Unreachable,
    TurnedBack,
    Sent,
    Delayed,
    Entered,
    Ended,
    Absent,
    Dropped,
    Rejected { for_good: bool },
    Cancel,
    Archive,
}

impl From<Happening> for Event {
    fn from(happening: Happening) -> Self {
        let why = || "why".to_owned();
        match happening {
            Happening::Held(false) => Self::Judged(Vec::new()),
            Happening::Held(true) => Self::Judged(vec![Hold::new(Lack::Thread, "why")]),
            Happening::Tick => Self::Tick,
            Happening::Met => Self::Sighted(0, Sighting::Met),
            Happening::Obstructed(is_so) => Self::Obstructed(is_so.then(why)),
            Happening::Unobservable => Self::Sighted(0, Sighting::Impossible(why())),
            Happening::Attempt(route) => Self::Attempt(ROUTES[usize::from(route) % ROUTES.len()]),
            Happening::RouteClosed => Self::RouteClosed,
            Happening::Unreachable => Self::Unreachable(why()),
            Happening::TurnedBack => Self::TurnedBack,
            Happening::Sent => Self::Progress(Progress::Sent),
            Happening::Delayed => Self::Progress(Progress::Delayed(Delay::Busy)),
            Happening::Entered => Self::Progress(Progress::Entered { turn: why() }),
            Happening::Ended => Self::Progress(Progress::Ended(Ending {
                outcome: Outcome::Completed,
                error: None,
                is_transient: false,
                declined_approvals: 0,
            })),
            Happening::Absent => Self::Progress(Progress::Absent),
            Happening::Dropped => Self::Progress(Progress::Dropped(why())),
            Happening::Rejected { for_good } => {
                Self::Progress(Progress::Rejected { reason: why(), for_good })
            }
            Happening::Cancel => Self::Cancel,
            Happening::Archive => Self::Archive,
        }
    }
}

pub fn check(history: Vec<(Happening, u8)>) {
    let mut record: Record = json::parse(TIMER.as_bytes()).unwrap();
    let mut now = Time::from_millis(record.next_attempt_at.millis() - 100_000).unwrap();
    let mut is_in_codex = false;
    for (happening, seconds) in history {
        now = now.plus(Duration::from_secs(seconds.into())).unwrap();
        let (before, event) = (record.clone(), Event::from(happening));
        let is_refused = step(&mut record, event.clone(), now).is_err();

        assert!(record.status >= before.status);
        assert_eq!(record != before, record.revision > before.revision);
        assert!(!is_refused || record == before);
        if record.attempts > before.attempts {
            assert!(before.status == Status::Firing && before.holds.is_empty());
            assert!(!before.phase().is_in_flight() && !is_in_codex);
        }
        // Only a dispatcher that has seen neither queue nor turn hold the text turns back, or calls it dropped.
        is_in_codex &= !matches!(event, Event::TurnedBack | Event::Progress(Progress::Dropped(_)));
        is_in_codex |= matches!(record.phase(), Phase::Sent | Phase::Entered);
    }
    assert_eq!(json::parse(json::pretty(&record).as_bytes()), Ok(record));
}
