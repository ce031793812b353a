use std::fmt;

use serde::{Deserialize, Serialize};
use spool::{Phase, Status};

/// What one run of `--once` did in one root.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    checked: usize,
    fired: usize,
    failed: usize,
    pending: usize,
    dispatched: usize,
    submitted: usize,
    requeued: usize,
}

impl Counts {
    pub fn found(&mut self, status: Status) {
        self.checked += usize::from(status == Status::Pending);
        self.pending += usize::from(status == Status::Pending);
    }

    pub fn moved(&mut self, from: (Status, Phase), to: (Status, Phase)) {
        let became = |status| usize::from(from.0 != status && to.0 == status);
        let left_pending = from.0 == Status::Pending && to.0 != Status::Pending;
        self.pending = self.pending.saturating_sub(usize::from(left_pending));
        self.fired +=
            usize::from(left_pending && matches!(to.0, Status::Firing | Status::Submitted));
        self.failed += became(Status::Failed);
        self.submitted += became(Status::Submitted);
        self.dispatched += usize::from(from.1 == Phase::Waiting && to.1 == Phase::Uncertain);
        self.requeued +=
            usize::from(from.1.is_in_flight() && to == (Status::Firing, Phase::Waiting));
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { checked, fired, failed, pending, dispatched, submitted, requeued } = self;
        write!(
            f,
            "checked={checked} fired={fired} failed={failed} pending={pending} \
             dispatched={dispatched} submitted={submitted} requeued={requeued}"
        )
    }
}
