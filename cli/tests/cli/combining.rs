//! `any`, `all`, `--ttl`, `every` and `cron`.

use insta::assert_snapshot;

use crate::support::{World, assert_has};

#[test]
fn all_remembers_a_part_that_no_longer_holds_across_a_restart() {
    let world = World::new();
    let daemon = world.daemon_without_polling();
    let id = world.arm("all --when 'file a' --when 'log out --match ok' --when 'after 1ms'");
    world.write("a", "");
    daemon.wait_logged("a exists");
    daemon.stop();
    world.ok("rm a");
    let _daemon = world.daemon_without_polling();
    world.assert_waiting(&id);
    assert_has(&world.ok("terminal codex-wake list"), "matches `ok` (2 of 3 met)");
    world.write("out", "ok\n");
    assert_has(&world.wait_fired(&id), "a exists; a line of");
}

#[test]
fn jobs_run_side_by_side_and_a_wrong_end_is_the_reason() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    world.write("meet", "touch $1; until [ -e $2 ]; do sleep 0.02; done");
    let id = world.arm("all --when 'run sh meet a b' --when 'run sh meet b a'");
    assert_eq!(world.wait_fired(&id).matches("exited with code 0").count(), 2);

    let outcome =
        world.run("codex-wake all --when 'file never' --when 'run --on success false' -- go");
    let id = outcome.stdout.split(' ').next().unwrap();
    assert_has(&world.wait_fired(id), "can no longer be met: the job exited with code 1");
}

#[test]
fn what_happened_while_no_daemon_ran_goes_before_the_deadline() {
    let world = World::new();
    let [met, unmet, dropped] = ["done --on-expiry drop", "never", "never --on-expiry drop"]
        .map(|it| world.arm(&format!("file --ttl 1ms {it}")));
    world.write("done", "");
    world.ok("codex-waked --once --no-dispatch");
    assert_has(&world.wait_fired(&met), "done exists");
    assert_has(&world.wait_fired(&unmet), "Deadline passed");
    assert_eq!(world.show(&dropped)["status"], "expired");
}

#[test]
fn missed_ticks_make_one_wake_and_a_cancel_ends_both() {
    let world = World::new();
    let id = world.arm("every 1s");
    world.edit(&id, |record| {
        let from_ms = record["predicate"]["from_ms"].as_i64().unwrap();
        record["predicate"]["from_ms"] = (from_ms - 3_600_000).into();
        record["next_attempt_at"] = record["created_at"].clone();
    });
    let daemon = world.daemon();
    daemon.wait_logged("collapsed");
    daemon.stop();
    assert_eq!(world.ok("ls .codex/wake/firing"), format!("{id}-1.json\n"));
    world.ok(&format!("codex-wake cancel {}", &id[..id.len() - 1]));
    assert_eq!(world.json("codex-wake status --json")["counts_by_status"]["cancelled"], 2);
}

#[test]
fn a_cron_keeps_its_zones_offsets() {
    let world = World::new();
    let id = world.arm("cron '0 9 * * *' --tz America/New_York --until 366d");
    let record = world.show(&id);
    let shifts = record["predicate"]["shifts"].as_array().unwrap();
    assert!(
        shifts.len() >= 3
            && shifts.iter().all(|it| it["offset"] == -5 * 3600 || it["offset"] == -4 * 3600)
    );
    let next = record["next_attempt_at"].as_str().unwrap();
    assert_eq!(world.ok(&format!("TZ=America/New_York date -d {next} +%R")), "09:00\n");
    assert_eq!(record["schema_version"], 100);
}

#[test]
fn refusals_name_the_fix() {
    assert_snapshot!(World::new().transcript(
        r#"codex-wake every 10 --count 3 -- go
        codex-wake every 10ms -- go
        codex-wake every 8d -- go
        codex-wake every 1h --until 20y -- go
        codex-wake every 1h --until 9999d -- go
        codex-wake every 1h --until '2099-01-01 12:00' -- go
        codex-wake cron 0 9 1 1 1 -- go
        codex-wake cron '0 25 * * *' -- go
        codex-wake cron '0 9 * * *' --tz Mars/Olympus -- go
        codex-wake any --when 'fiel x' -- go
        codex-wake any --when 'after 5' -- go
        codex-wake any --when "file 'x" -- go
        codex-wake any --when 'log x' -- go
        codex-wake any --when 'any --when x' -- go
        codex-wake any $(seq -f '--when=file\ %g' 17 | tr -d '\\ ') -- go
        codex-wake all --when 'file x'
        codex-wake file x --ttl 5 -- go
        codex-wake idle -- go
        codex-wake limits --wakes-per-hour 999"#
    ));
}
