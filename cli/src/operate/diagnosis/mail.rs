//! The check of the buses. It reads counts and states, and needs no capability.

use mailbox::{Access, Store};
use policy::grants::Grants;
use serde_json::json;
use spool::text::{quoted, shown};

use super::{Check, Level};
use crate::context::Context;
use crate::mail::buses;

pub fn check(context: &Context) -> Check {
    let grants = Grants::load(&context.places);
    let mut roots = buses::known(&context.places);
    let usual = std::fs::read_dir(context.places.state.join("a2a")).into_iter().flatten().flatten();
    roots.extend(Vec::from_iter(usual.map(|it| it.path()).filter(|it| !roots.contains(it))));
    if roots.is_empty() {
        return Check::new(Level::NotNeeded, "there is no bus", json!({}));
    }
    let mut check = Check::new(Level::Ready, "its buses can be read", json!({"buses": []}));
    for root in roots {
        let read =
            Store::open(&root, None, Access::Read).and_then(|it| Ok((it.summary()?, it.health()?)));
        let mut problem =
            |level, what: &str| check.problem(level, format!("bus {}: {what}", shown(&root)));
        let (bus, health) = match read {
            Ok(it) => it,
            Err(fault) => {
                problem(Level::Blocked, &fault.message);
                continue;
            }
        };
        let run = |verb: &str| {
            format!(
                "run `codex-wake a2a {verb} --bus-root {} --operator-capability FILE`",
                quoted(&root.to_string_lossy())
            )
        };
        if bus.recovery_hold {
            problem(
                Level::Blocked,
                &format!("it is held since its recovery; {}", run("recovery-status")),
            );
        } else if bus.paused && !bus.notify_roots.is_empty() {
            problem(
                Level::Warning,
                &format!("it is paused, so no notice goes out; {}", run("resume")),
            );
        }
        for enrolled in &bus.notify_roots {
            let delivers = |it: &&policy::grants::Grant| {
                grants.notices(&it.wake_root).any(|it| it == (&root, enrolled))
            };
            let wake_root = grants
                .iter()
                .map(|it| it.1)
                .find(delivers)
                .and_then(|it| spool::Root::at(&it.wake_root).ok());
            let ungranted =
                || Some(run(&format!("enroll {} --notify", quoted(&enrolled.to_string_lossy()))));
            if let Some(why) = wake_root.map_or_else(ungranted, |it| context.at(it).why_not_ready())
            {
                problem(Level::Warning, &format!("{} gets no notices: {why}", shown(enrolled)));
            }
        }
        for id in &health.unsettled {
            problem(
                Level::Warning,
                &format!("{id} has an unsettled notice or claim; {}", run(&format!("settle {id}"))),
            );
        }
        let is_filling = health.capacity_records * 10 > i64::from(health.capacity_limit) * 9
            || health.store_bytes > bus.limits.store_bytes / 10 * 9;
        if is_filling {
            problem(Level::Warning, &format!("it is nearly full; {}", run("compact --apply-all")));
        }
        let counts = json!({"paused": bus.paused, "active_actors": bus.active_actors, "states": health.states});
        check.details["buses"].as_array_mut().into_iter().for_each(|it| it.push(counts.clone()));
    }
    check
}
