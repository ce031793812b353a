//! For the person who watches: `list` on a terminal, `--watch`, `wait`, `cancel --all`, prefixes.

use crate::support::{World, assert_has, wait_until};

#[test]
fn a_terminal_sees_what_each_wake_waits_for_and_the_time_left() {
    let world = World::new();
    world.arm("after 2h");
    world.arm("log out --match ERROR --ttl 3d");
    world.arm("log /etc/hostname --match x");
    world.ok("codex-waked --once --no-dispatch");
    let list = world.ok("terminal codex-wake list");
    for words in
        ["FIRES WHEN", "pending  1h59m", "2d23h ", "/out matches `ERROR`", " held ", "grants add"]
    {
        assert_has(&list, words);
    }
}

#[test]
fn all_roots_are_listed_with_their_paths() {
    let world = World::new();
    let here = world.arm("after 1h");
    let there = world
        .armed_by("mkdir ../other; cd ../other; codex-waked --once >&2; codex-wake after 1h -- go");
    assert!(!world.ok("codex-wake list").contains(&there));
    let listed = world.json("codex-wake list --all-roots --json");
    assert_eq!([&listed[0]["id"], &listed[1]["id"]], [&here, &there]);
    assert_has(listed[1]["wake_root"].as_str().unwrap(), "/other/.codex/wake");
    assert_has(&world.ok("codex-wake list --all-roots"), "/other/.codex/wake\n");
}

#[test]
fn watch_prints_each_change() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    let _watch = world.spawn("exec codex-wake list --watch > $TOP/seen 2>/dev/null");
    let has_seen = |words: &str| world.run("cat $TOP/seen").stdout.contains(words);
    wait_until("the first list", || has_seen("No wakes."));
    let id = world.arm("file done");
    wait_until("the new wake", || has_seen(&format!("{id}\tpending")));
    world.write("done", "");
    wait_until("its firing", || has_seen(&format!("{id}\tfiring")));
}

#[test]
fn wait_tells_how_the_wake_ended() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    let [own, cancelled] = ["done", "never"].map(|it| world.arm(&format!("file {it}")));
    let timed_out = world.run(&format!("terminal codex-wake wait {own} --timeout 50ms"));
    assert_eq!(timed_out.code, 124);
    assert_has(&timed_out.stdout, &format!("{own}  pending  -  done exists"));

    let [mut first, mut second] = [&own, &cancelled]
        .map(|id| world.spawn(&format!("exec codex-wake wait {id} >/dev/null 2>&1")));
    world.ok(&format!("touch done; codex-wake cancel {cancelled}"));
    assert_eq!([first.reap().code(), second.reap().code()], [Some(0), Some(1)]);
    // For a person, firing is not the end.
    assert_eq!(world.run(&format!("person codex-wake wait {own} --timeout 50ms")).code, 124);
}

#[test]
fn an_agent_cancels_all_of_its_own_and_a_person_all() {
    let world = World::new();
    let own = [world.arm("after 1h"), world.arm("every 1h")];
    let other = world.armed_by("CODEX_THREAD_ID=other codex-wake after 1h -- go");
    let said = world.ok("codex-wake cancel --all");
    assert!(own.iter().all(|id| said.contains(id)) && !said.contains(&other), "{said}");
    assert_eq!(world.json("person codex-wake cancel --all --json")[0]["id"], other);
    assert_eq!(world.ok("codex-wake cancel --all"), "No active wakes.\n");
}

#[test]
fn a_prefix_works_only_if_it_is_unique() {
    let world = World::with_fixtures();
    assert_eq!(world.show("wake_20261005_0914")["id"], "wake_20261005_091403_3fa1");
    assert_has(
        &world.refused("codex-wake cancel wake_20261005_09"),
        "could be wake_20261005_091403_3fa1, ",
    );
    assert_has(&world.ok("codex-wake archive wake_20261002"), "archived wake_20261002_130527_2c88");
    assert_has(&world.refused("codex-wake show wake_1"), "there is no wake");
}
