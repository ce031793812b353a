//! `log`.

use crate::support::{World, assert_has, wait_until};

fn line(world: &World, id: &str) -> String {
    world.wait_in("firing", id)["findings"][0]["line"].as_str().unwrap().to_owned()
}

/// Sends a wake through the observer of logs, behind all that has happened so far.
#[track_caller]
fn assert_waiting(world: &World, id: &str) {
    let other = world.arm("log probe --match ^");
    world.ok("echo >> probe");
    line(world, &other);
    assert_eq!(world.show(id)["status"], "pending");
}

#[test]
fn only_a_line_that_is_finished_after_arming_counts() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    world.write("out", "ERROR old\nbuilding... ");
    let id = world.arm("log out --match 'ERROR|^building.*failed$'");
    world.ok("printf 'fai' >> out");
    world.ok("printf 'led' >> out");
    assert_waiting(&world, &id);
    world.ok(r"printf '\r\nERROR later\n' >> out");
    assert_eq!(line(&world, &id), "building... failed");
}

#[test]
fn a_log_is_followed_through_whatever_becomes_of_it() {
    for is_up in [true, false] {
        let world = World::new();
        let daemon = is_up.then(|| world.daemon_without_polling());
        let mut changes = vec![
            "echo 'hit, and shorter' > $F",
            "(echo 'hit, rewritten'; seq 9999) > $F",
            "mv $F $F.1; echo hit > $F",
            "rm $F; mkdir -p deep; echo hit > deep/$F; ln -s deep/$F $F",
            r"printf '\357\273\277hit\n' > $F",
            r"printf '\377\376\000\nhit \351\n' >> $F",
            "head -c 9M /dev/zero >> $F; printf '\nhit\n' >> $F",
        ];
        // These lines never are in the file that the path names when a later daemon looks.
        changes.extend(
            ["echo hit >> $F; rm $F", "mv $F $F.1; : > $F; echo hit >> $F.1; echo other >> $F"]
                .iter()
                .filter(|_| is_up),
        );
        let ids = Vec::from_iter((0..changes.len()).map(|number| {
            world.ok(&format!("(echo 'hit before'; seq 99) > log{number}"));
            world.arm(&format!("log log{number} --match '^hit'"))
        }));
        if is_up {
            assert_waiting(&world, &ids[0]);
        }
        for (number, change) in changes.iter().enumerate() {
            world.ok(&format!("F=log{number}; {change}"));
        }
        let _daemon = daemon.unwrap_or_else(|| world.daemon_without_polling());
        for (id, change) in ids.iter().zip(changes) {
            let line = line(&world, id);
            assert!(line.starts_with("hit") && line != "hit before", "{change}: {line}");
        }
    }
}

#[test]
fn a_log_and_its_folder_may_come_later() {
    let world = World::new();
    let _daemon = world.daemon_without_polling();
    let id = world.armed_by("sandboxed codex-wake log build/new.log --match ready -- go");
    world.ok("mkdir build; echo ready > build/new.log");
    assert_eq!(line(&world, &id), "ready");
}

#[test]
fn no_link_reads_outside_the_repository_without_a_grant() {
    let world = World::new();
    world.ok("echo nothing > $TOP/secret; ln -s $TOP/secret direct");
    let forged = world.arm("log forged --match KEY");
    world.edit(&forged, |it| it["predicate"]["path"] = world.path("../../secret").to_str().into());
    let _daemon = world.daemon();
    let held = ["$TOP/secret", "direct", "../../secret"].map(|path| {
        let outcome = world.run(&format!("sandboxed codex-wake log {path} --match KEY -- go"));
        assert_has(&outcome.stderr, "outside its repository");
        outcome.stdout.split(' ').next().unwrap().to_owned()
    });
    let later = world.armed_by("sandboxed codex-wake log later --match KEY -- go");
    world.ok("ln -s $TOP/secret later; echo KEY=1 >> $TOP/secret");
    for id in [&later, &forged] {
        crate::support::wait_until("it says why", || {
            world.run(&format!("codex-wake show {id}")).stderr.contains("leads out of")
        });
    }
    assert_eq!(world.run("grep -r KEY=1 .codex").code, 1);

    world.ok(&format!("person codex-wake grants add {}", held[0]));

    assert!(held.iter().all(|id| line(&world, id) == "KEY=1"));
    assert_waiting(&world, &later);
}

#[test]
fn a_bad_pattern_or_file_is_refused() {
    let world = World::new();
    world.ok("mkfifo pipe; mkdir folder");
    for (arguments, words) in [
        ("out --match '(a'", "unclosed group"),
        ("out --match ''", "is empty"),
        ("out --match '(a{999}){999}'", "size limit"),
        ("pipe --match a", "not a regular file"),
        ("folder --match a", "not a regular file"),
    ] {
        assert_has(&world.refused(&format!("capped codex-wake log {arguments} -- go")), words);
    }
}

#[test]
fn a_match_is_found_where_the_pieces_of_a_long_line_meet() {
    let world = World::new();
    let (_daemon, id) = (world.daemon(), world.arm("log app.log --match NEEDLE"));
    world.write("whole", "a".repeat((256 << 10) - 3) + "NEEDLE\n");
    world.ok("mv whole app.log");
    world.wait_fired(&id);
}

#[test]
fn an_obstacle_that_went_while_no_daemon_ran_is_no_longer_reported() {
    let world = World::new();
    let (daemon, id) = (world.daemon(), world.arm("log app.log --match done"));
    let is_obstructed = || world.show(&id)["last_error"].is_string();
    world.ok("ln -s /etc/passwd app.log");
    wait_until("it is obstructed", is_obstructed);
    daemon.stop();
    let (daemon, revision) = (world.daemon(), world.show(&id)["revision"].take());
    world.settle();
    assert!(is_obstructed() && world.show(&id)["revision"] == revision);
    daemon.stop();
    world.ok("rm app.log");
    let _daemon = world.daemon();
    wait_until("it is not", || !is_obstructed());
}
