//! Arming waits for a source's first look. A unit that is started next is then sure to be seen, and
//! an agent hears of a bad token before it ends its turn.

use std::time::Duration;

use spool::{Holder, Predicate, Record, Status};

use super::placing::wait_while;
use crate::context::Context;
use crate::listing::Found;
use crate::sources::{Defined, signals};

const PATIENCE: Duration = Duration::from_secs(3);

/// Returns warnings. A source's trouble is in the record by then.
pub fn wait(context: &Context, found: &mut Found) -> Vec<String> {
    let has_source = found.record.parts().iter().any(|it| it.source().is_some());
    if !has_source || !context.holder().is_some_and(Holder::serves) {
        return Vec::new();
    }
    let defined = Defined::of(context, context.root.clone());
    let is_unseen = |record: &Record, (number, part): (u8, &Predicate)| match part {
        Predicate::UnitState(_) => !record.baselines.contains_key(&number),
        _ => (part.source().and_then(|(kind, name)| defined.find(kind, name))).is_some_and(
            |source| signals::observed(context, source).is_none_or(|it| it.trouble.is_some()),
        ),
    };
    wait_while(context, found, PATIENCE, |it| {
        it.status == Status::Pending
            && it.obstacle().is_none()
            && it.open_parts().any(|part| is_unseen(it, part))
    });
    found
        .record
        .open_parts()
        .filter_map(|(number, part)| of_unit(&found.record, number, part))
        .collect()
}

fn of_unit(record: &Record, number: u8, part: &Predicate) -> Option<String> {
    let (Predicate::UnitState(watch), Some(baseline)) = (part, record.baselines.get(&number))
    else {
        return None;
    };
    let (unit, state) = (&watch.unit, watch.state.to_string());
    if !baseline.is_found {
        Some(format!(
            "the service manager knows no {unit} yet; see `systemctl --user list-unit-files`"
        ))
    } else {
        (baseline.state == state)
            .then(|| format!("{unit} is {state} already, so only its next change to that counts"))
    }
}
