use std::fmt;

use spool::{Phase, Status};

/// What one run of `--once` did.
#[derive(Debug, Default)]
pub struct Tally {
    checked: usize,
    fired: usize,
    failed: usize,
    left_pending: usize,
    dispatched: usize,
    submitted: usize,
    requeued: usize,
}

impl Tally {
    pub fn found(&mut self, status: Status) {
        self.checked += usize::from(status == Status::Pending);
    }

    pub fn moved(&mut self, from: (Status, Phase), to: (Status, Phase)) {
        let became = |status| usize::from(from.0 != status && to.0 == status);
        let left_pending = from.0 == Status::Pending && to.0 != Status::Pending;
        self.left_pending += usize::from(left_pending);
        self.fired +=
            usize::from(left_pending && matches!(to.0, Status::Firing | Status::Submitted));
        self.failed += became(Status::Failed);
        self.submitted += became(Status::Submitted);
        self.dispatched += usize::from(from.1 == Phase::Waiting && to.1 == Phase::Uncertain);
        self.requeued +=
            usize::from(from.1.is_in_flight() && to == (Status::Firing, Phase::Waiting));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { checked, fired, failed, dispatched, submitted, requeued, .. } = self;
        let pending = checked.saturating_sub(self.left_pending);
        write!(
            f,
            "checked={checked} fired={fired} failed={failed} pending={pending} \
             dispatched={dispatched} submitted={submitted} requeued={requeued}"
        )
    }
}
