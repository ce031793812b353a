//! Bad entries, a full disk and deleted folders stop no wake.

use crate::support::{World, assert_has, wait_until};

const BAD_ENTRIES: [&str; 8] =
    ["torn", "empty", "huge", "deep", "binary", "link", "fifo", "folder"];

/// The link leads to `$TOP/outside`.
fn plant_bad_entries(world: &World, folder: &str) {
    world.ok(&format!(
        r#"mkdir -p {folder}; cd {folder}
           printf '{{"schema_version": 1, "id' >torn.json
           : >empty.json
           truncate -s 8G huge.json
           (printf '{{"x":'; head -c 500000 /dev/zero | tr '\0' '[') >deep.json
           printf '\377\376\0' >binary.json
           ln -s $TOP/outside link.json
           mkfifo fifo.json
           mkdir folder.json"#
    ));
}

fn assert_set_aside_while_the_rest_are_served(folder: &str, caller: &str, is_running: bool) {
    let world = World::new();
    world.ok("echo secret >$TOP/outside");
    let start = || world.daemon_by("prlimit --as=1073741824 --cpu=20 codex-waked --no-dispatch");
    let running = is_running.then(start);
    plant_bad_entries(&world, folder);
    let id = world.armed_by(&format!("{caller} codex-wake file / -- go"));
    assert_has(&world.ok("capped codex-wake list"), &id);
    let _daemon = running.unwrap_or_else(start);
    world.wait_fired(&id);

    let is_gone = |name| world.path(format!("{folder}/{name}.json")).symlink_metadata().is_err();
    wait_until("all are set aside", || BAD_ENTRIES.into_iter().all(is_gone));
    let notes = world.run("capped codex-wake list").stderr;
    assert_eq!(notes.matches("was set aside").count(), BAD_ENTRIES.len(), "{notes}");
    assert_eq!(world.ok(&format!("head -qc 5 {folder}/torn.json.* | grep -c sch")), "1\n");
    assert_eq!(world.ok("cat $TOP/outside"), "secret\n");
}

#[test]
fn bad_entries_in_the_spool_are_set_aside() {
    for is_running in [false, true] {
        assert_set_aside_while_the_rest_are_served(".codex/wake/pending", "", is_running);
    }
}

#[test]
fn bad_entries_in_a_drop_folder_are_set_aside() {
    for is_running in [false, true] {
        assert_set_aside_while_the_rest_are_served(".codex-wake", "sandboxed", is_running);
    }
}

#[test]
fn a_link_to_a_sound_record_is_not_followed() {
    let world = World::new();
    let id = world.arm("file /");
    world.ok(&format!("cd .codex/wake/pending; mv {id}.json $REPO; ln -s $REPO/{id}.json ."));
    world.refused(&format!("codex-wake show {id}"));
    assert_has(&world.ok("codex-waked --once --no-dispatch"), "checked=0");
}

#[test]
fn a_linked_status_folder_is_not_followed() {
    let world = World::new();
    let id = world.arm("file /");
    world.ok("mkdir elsewhere; rmdir .codex/wake/firing; ln -s $REPO/elsewhere .codex/wake/firing");
    world.ok("codex-waked --once --no-dispatch");
    world.wait_fired(&id);
    assert_eq!(world.ok("ls -A elsewhere"), "");
}

#[test]
fn a_linked_drop_folder_is_not_followed() {
    let world = World::new();
    world.ok(
        "sandboxed codex-wake file / -- go; mv .codex-wake elsewhere; ln -s elsewhere .codex-wake",
    );
    let before = world.ok("ls -A elsewhere");
    assert_has(&world.ok("codex-waked --once --no-dispatch"), "checked=0");
    assert_has(&world.refused("sandboxed codex-wake file / -- go"), ".codex-wake");
    assert_eq!(world.ok("ls -A elsewhere"), before);
}

#[test]
fn a_full_disk_is_an_error_and_loses_nothing() {
    let world = World::new();
    world.ok("mount -t tmpfs -o size=256k none $REPO");
    let daemon = world.daemon();
    let (fires, stays) = (world.arm("file $TOP/done"), world.arm("after 1h"));
    world.settle();
    let before = world.ok("codex-wake list --json");
    assert_has(&world.run("cat /dev/zero >filler").stderr, "No space left");

    for command in [
        "codex-wake after 1h -- go",
        "sandboxed codex-wake after 1h -- go",
        &format!("codex-wake cancel {stays}"),
    ] {
        assert_has(&world.refused(command), "No space left");
    }
    world.ok("touch $TOP/done");
    daemon.wait_logged("No space left");
    assert_eq!(world.ok("codex-wake list --json"), before);

    world.ok("rm $TOP/done filler");
    world.wait_fired(&fires);
    world.assert_waiting(&stays);
}

#[test]
fn git_sees_nothing_of_ours_and_cleaning_it_loses_no_wake() {
    let world = World::new();
    world.require("git", "git");
    world.ok("git init -q");
    let _daemon = world.daemon();
    let ids =
        [world.arm("file $TOP/done"), world.armed_by("sandboxed codex-wake file $TOP/done -- go")];
    world.settle();
    let records = ids.each_ref().map(|id| world.show(id));
    for _ in 0..2 {
        assert_eq!(world.ok("git status --porcelain"), "");
        assert_has(&world.ok("git clean -fdx"), "Removing .codex/");
        assert_eq!(ids.each_ref().map(|id| world.wait_in("pending", id)), records);
        world.wait_fired(&world.armed_by("sandboxed codex-wake file / -- go"));
    }
    world.ok("touch $TOP/done");
    for id in ids {
        world.wait_fired(&id);
    }
}

#[test]
fn a_deleted_record_is_restored() {
    let world = World::new();
    let _daemon = world.daemon();
    let id = world.arm("after 1h");
    world.settle();
    let record = world.show(&id);
    world.ok(&format!("rm .codex/wake/pending/{id}.json"));
    assert_eq!(world.wait_in("pending", &id), record);
}

#[test]
fn a_tree_that_is_made_anew_is_served() {
    for replace in ["rm -r repo; mkdir repo", "mv repo old; mkdir repo"] {
        let world = World::new();
        let _daemon = world.daemon();
        world.settle();
        world.ok(&format!("cd ..; {replace}"));
        world.settle();
        world.wait_fired(&world.armed_by("sandboxed codex-wake file / -- go"));
    }
}
