//! An expression that is read can be spelled and read back, and its ticks move forward.

use spool::cron::{Cron, Shift};

const YEAR: i64 = 366 * 86_400;

pub fn check(text: &str) {
    let Ok(cron) = text.parse::<Cron>() else { return };
    assert_eq!(cron.to_string().parse().as_ref(), Ok(&cron));
    let shifts = [(0, -18_000), (YEAR / 4, -14_400), (YEAR / 2, -18_000)]
        .map(|(from, offset)| Shift { from, offset });
    for after in shifts.iter().flat_map(|it| [it.from - 1, it.from]) {
        let next = cron.next(after, YEAR, &shifts);
        assert!(next.is_none_or(|at| after < at && at <= YEAR && at % 60 == 0));
    }
}
