//! `process-exit` and `filesystem`.

use crate::support::{World, assert_has};

#[test]
fn an_exit_fires_once_across_a_kill_of_its_observer_and_of_the_broker() {
    let world = World::new();
    let daemon = world.daemon_without_polling();
    for role in ["proc", "broker"] {
        let job = world.spawn("exec sleep 600");
        let exit = world.arm(&format!("process-exit {} --max-attempts 5", job.pid));
        world.assert_waiting(&exit);
        let victim = daemon.role(role);
        victim.freeze();
        job.kill();
        victim.kill();
        assert_eq!(world.wait_fired(&exit), format!("Condition met: process {} exits", job.pid));
        assert_eq!(world.show(&exit)["max_attempts"], 5);
    }
}

#[test]
fn what_is_not_seen_to_be_an_exit_ends_the_wake_as_unknown() {
    let world = World::new();
    let job = world.spawn("exec sleep 600");
    let condition = format!("process-exit {}", job.pid);
    let cases = [
        ("start_ticks", 1.into(), "its pid now belongs to another process"),
        ("boot_id", "earlier".into(), "the machine has restarted"),
        ("pid_namespace", serde_json::json!(1), "another PID namespace"),
    ];
    let ids = cases.clone().map(|(key, value, _)| {
        let (alone, either) = (
            world.arm(&condition),
            world.arm(&format!("any --when '{condition}' --when 'file never'")),
        );
        world.edit(&alone, |record| record["predicate"][key] = value.clone());
        world.edit(&either, |record| record["predicate"]["of"][0][key] = value);
        [alone, either]
    });
    let hidden = world.arm(&condition);
    world.ok("codex-waked --once --no-dispatch");
    assert_eq!(world.show(&hidden)["status"], "pending");
    world.ok(&format!("mount -t tmpfs none /proc/{}; codex-waked --once --no-dispatch", job.pid));

    let whys = ids.iter().zip(cases).flat_map(|(ids, case)| ids.iter().map(move |id| (id, case.2)));
    for (id, why) in whys.chain([(&hidden, "/proc does not show what has its pid")]) {
        assert_has(&world.wait_fired(id), "Outcome unknown: no exit of process");
        assert_has(&world.wait_fired(id), why);
        assert_eq!(world.show(id)["findings"][0]["met"], false);
    }
}

#[test]
fn each_file_event_fires_on_its_own_changes_only() {
    for is_up in [true, false] {
        let world = World::new();
        let daemon = is_up.then(|| world.daemon_without_polling());
        let cases = [
            ("created", ":", "touch $F.other", "touch $F"),
            ("created", "touch $F", "echo more >> $F", "rm $F; touch $F"),
            ("created", "touch $F", "rm $F", "mkdir $F"),
            ("exists", ":", "touch $F.other", "mkfifo $F"),
            ("changed", ":", "touch $F.other", "touch $F"),
            ("changed", "touch $F", "cat $F", "rm $F"),
            ("changed", "touch $F", "cat $F", "chmod 600 $F"),
            ("changed", "touch $F", "cp -p $F $F.new", "mv $F.new $F"),
            ("changed", "touch $F", "cat $F", "mv $D $D.gone"),
        ];
        let run = |index: usize, script: &str| {
            world.ok(&format!("D=d{index} F=d{index}/f; mkdir -p $D; {script}"))
        };
        let ids = Vec::from_iter(cases.iter().enumerate().map(
            |(index, (event, before, harmless, _))| {
                run(index, before);
                let id = world
                    .armed_by(&format!("sandboxed codex-wake filesystem {event} d{index}/f -- go"));
                run(index, harmless);
                id
            },
        ));
        match &daemon {
            Some(_) => world.settle(),
            None => drop(world.ok("codex-waked --once --no-dispatch")),
        }
        ids.iter().for_each(|id| assert_eq!(world.show(id)["status"], "pending"));
        let victim = daemon.as_ref().map(|it| it.role("files"));
        run(0, cases[0].3);
        victim.iter().for_each(|it| it.kill());
        if is_up {
            world.settle();
        }
        cases.iter().enumerate().skip(1).for_each(|(index, case)| drop(run(index, case.3)));
        let _daemon = daemon.unwrap_or_else(|| world.daemon_without_polling());
        let observed = Vec::from_iter(ids.iter().map(|id| world.wait_fired(id)));
        assert_eq!(observed[5], "Condition met: d5/f changes (it is gone)");
    }
}
