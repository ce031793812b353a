//! Tells a transition since arming from a state that was there before.

use spool::source::{Baseline, UnitChange, UnitOutcome, UnitState, UnitWatch};

#[derive(Clone, Default)]
pub struct Sample {
    pub state: String,
    pub sub_state: String,
    pub is_found: bool,
    pub is_oneshot: bool,
    /// It is from a signal, so nothing was missed since the one before.
    pub is_live: bool,
    pub boot_id: String,
    /// On the monotonic clock. The manager forgets the unit's two when it unloads it.
    pub manager_started_us: u64,
    pub became_active_us: u64,
    pub became_inactive_us: u64,
    pub changed_us: u64,
}

pub struct Watched {
    watch: UnitWatch,
    /// The latest state that was seen since arming, by this observer or an earlier one.
    last: Option<String>,
}

impl Watched {
    pub fn new(watch: UnitWatch, baseline: Option<Baseline>) -> Self {
        Self { watch, last: baseline.map(|it| it.state) }
    }

    /// What a later observer must know: the first state, and that the unit has left the target.
    pub fn new_baseline(&self, sample: &Sample) -> Option<Baseline> {
        let target = self.watch.state.to_string();
        let is_news =
            self.last.as_ref().is_none_or(|last| *last == target && sample.state != target);
        is_news.then(|| Baseline { state: sample.state.clone(), is_found: sample.is_found })
    }

    pub fn advance(&mut self, sample: &Sample) -> Option<UnitChange> {
        let previous = self.last.replace(sample.state.clone());
        Some(UnitChange {
            outcome: self.outcome(previous.as_deref(), sample)?,
            active_state: sample.state.clone(),
            sub_state: sample.sub_state.clone(),
            previous_active_state: previous.filter(|_| sample.is_live),
        })
    }

    fn outcome(&self, previous: Option<&str>, sample: &Sample) -> Option<UnitOutcome> {
        let UnitWatch { state: target, registered_boot_id, registered_monotonic_us: armed, .. } =
            &self.watch;
        let is_same_manager =
            *registered_boot_id == sample.boot_id && sample.manager_started_us <= *armed;
        let is_since_arming = |stamp: u64| is_same_manager && stamp > *armed;
        let is_there = sample.state == target.to_string();
        let has_arrived = is_there && previous.is_some_and(|it| it != sample.state);
        let has_ended = is_since_arming(sample.became_inactive_us);
        let was_running = matches!(previous, Some("activating" | "deactivating"))
            && (sample.is_live || is_same_manager);
        match target {
            _ if has_arrived && !sample.is_live && !is_same_manager => {
                Some(UnitOutcome::ManagerRestarted)
            }
            _ if has_arrived => Some(UnitOutcome::Transition),
            UnitState::Active if is_since_arming(sample.became_active_us) => {
                Some(UnitOutcome::Transition)
            }
            UnitState::Active => {
                // `reset-failed` changes the state, and leaves the time of the end.
                let was_reset = sample.changed_us > sample.became_inactive_us;
                let is_done = sample.is_oneshot
                    && sample.state == "inactive"
                    && if has_ended { !was_reset } else { was_running };
                is_done.then_some(UnitOutcome::OneshotDone)
            }
            UnitState::Inactive | UnitState::Failed => {
                (is_there && has_ended).then_some(UnitOutcome::Transition)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARMED: u64 = 100;

    fn watched(state: UnitState, baseline: Option<&str>) -> Watched {
        let watch = UnitWatch {
            source: "build".parse().unwrap(),
            unit: "build.service".into(),
            state,
            registered_boot_id: "this".into(),
            registered_monotonic_us: ARMED,
        };
        Watched::new(watch, baseline.map(|it| Baseline { state: it.into(), is_found: true }))
    }

    fn sample(state: &str) -> Sample {
        Sample { state: state.into(), boot_id: "this".into(), ..Sample::default() }
    }

    fn outcome(mut watched: Watched, sample: Sample) -> Option<UnitOutcome> {
        watched.advance(&sample).map(|it| it.outcome)
    }

    #[test]
    fn a_state_that_was_there_before_is_no_transition() {
        for baseline in [None, Some("active")] {
            let before = Sample { became_active_us: ARMED - 1, ..sample("active") };
            assert_eq!(outcome(watched(UnitState::Active, baseline), before), None);
        }
    }

    #[test]
    fn a_transition_in_a_gap_counts_if_a_stamp_or_the_baseline_proves_it() {
        let over_again = Sample { became_active_us: ARMED + 1, ..sample("failed") };
        assert_eq!(
            outcome(watched(UnitState::Active, None), over_again),
            Some(UnitOutcome::Transition)
        );
        let unloaded = watched(UnitState::Inactive, Some("activating"));
        assert_eq!(outcome(unloaded, sample("inactive")), Some(UnitOutcome::Transition));
    }

    #[test]
    fn the_state_under_a_later_manager_is_never_called_a_transition() {
        let active = Sample { became_active_us: ARMED + 9, ..sample("active") };
        for later in [
            Sample { boot_id: "next".into(), ..active.clone() },
            Sample { manager_started_us: ARMED + 1, ..active },
        ] {
            assert_eq!(outcome(watched(UnitState::Active, Some("active")), later.clone()), None);
            let waiting = || watched(UnitState::Active, Some("inactive"));
            assert_eq!(outcome(waiting(), later.clone()), Some(UnitOutcome::ManagerRestarted));
            assert_eq!(
                outcome(waiting(), Sample { is_live: true, ..later }),
                Some(UnitOutcome::Transition)
            );
        }
    }
}
