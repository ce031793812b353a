use std::time::{Duration, Instant};

const FIRST_WAIT: Duration = Duration::from_millis(50);
/// Failures further apart than this, not counting the wait, are unrelated.
const FORGIVEN_AFTER: Duration = Duration::from_secs(10);

/// Doubles the wait after each failure in a row.
#[derive(Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    pub const fn up_to(longest: Duration) -> Self {
        Self::between(FIRST_WAIT, longest)
    }

    pub const fn between(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0, until: None }
    }

    /// Returns when to try again.
    pub fn fail(&mut self) -> Instant {
        if self.until.is_some_and(|until| until.elapsed() > FORGIVEN_AFTER) {
            self.reset();
        }
        let wait = self.first.saturating_mul(2u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        *self.until.insert(Instant::now() + wait.min(self.longest))
    }

    pub fn reset(&mut self) {
        *self = Self::between(self.first, self.longest);
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// The end of the present wait, if one is under way.
    pub fn waiting_until(&self) -> Option<Instant> {
        self.until.filter(|until| *until > Instant::now())
    }
}
