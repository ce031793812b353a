//! Arming and cancelling from a sandbox, which cannot write the spool.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{World, assert_has, wait_until};

const FROM_SUBFOLDER: &str = "mkdir -p a/b; cd a/b; sandboxed_in $PWD codex-wake";

#[test]
fn a_daemon_answers_at_once() {
    let world = World::new();
    let _daemon = world.daemon_by("codex-waked");
    assert_snapshot!(world.transcript(
        "sandboxed codex-wake after 1h --require-monitor -- go
         sandboxed codex-wake cancel $WAKE
         sandboxed codex-wake archive $WAKE
         codex-wake after 1h -- go
         sandboxed codex-wake cancel $WAKE
         ls -A .codex-wake"
    ));
}

#[test]
fn without_a_daemon_requests_wait_and_are_listed() {
    assert_snapshot!(World::new().transcript(
        "sandboxed codex-wake file / -- go
         sandboxed codex-wake list
         sandboxed codex-wake cancel $WAKE
         sandboxed codex-wake list
         codex-waked --once --no-dispatch 2>/dev/null >&2
         codex-wake list
         ls -A .codex-wake"
    ));
}

#[test]
fn a_subfolder_is_served_with_its_own_reach() {
    for is_running in [true, false] {
        let world = World::new();
        let running = is_running.then(|| world.daemon());
        let id = world.armed_by(&format!("{FROM_SUBFOLDER} file / -- go"));
        let _daemon = running.unwrap_or_else(|| world.daemon());
        assert_eq!(world.wait_in("firing", &id)["origin"]["drop_dir"], json!(world.path("a/b")));
    }
}

#[test]
fn a_request_is_found_again_after_tmp_is_emptied() {
    let world = World::new();
    world.daemon().stop();
    let id = world.armed_by(&format!("{FROM_SUBFOLDER} file / -- go"));
    assert_has(&world.ok("codex-wake list"), &id);
    world.ok("rm -r /tmp/codex-wake-0");
    assert_has(&world.ok("codex-waked --once --no-dispatch"), "fired=1");
}

#[test]
fn a_running_daemon_outlives_its_folder_of_notes() {
    let world = World::new();
    let _daemon = world.daemon();
    world.settle();
    world.ok("rm -r /tmp/codex-wake-0");
    world.wait_fired(&world.armed_by(&format!("{FROM_SUBFOLDER} file / -- go")));
}

#[test]
fn a_read_only_sandbox_is_told_the_way_out() {
    let world = World::new();
    let refusal = world.refused("sandboxed_in /tmp codex-wake after 1h -- go");
    assert_has(&refusal, "escalated permissions");
}

#[test]
fn a_request_chooses_neither_its_state_nor_its_origin() {
    let world = World::new();
    let id = world.armed_by("sandboxed codex-wake after 1h -- go");
    let path = format!(".codex-wake/arm-{id}.json");
    let mut request = world.json(&format!("cat {path}"));
    let arming = &mut request["action"]["arm"];
    arming["origin"] = json!({"drop_dir": "/"});
    arming["status"] = "submitted".into();
    arming["target"]["codex_cmd"] = "/bin/true".into();
    world.write(path, request.to_string());
    world.ok("codex-waked --once --no-dispatch");

    let record = world.wait_in("pending", &id);
    assert_eq!(record["origin"]["drop_dir"], json!(world.path("a").parent()));
    assert_eq!(record["holds"][0]["needs"], "program");
}

#[test]
fn a_written_request_cannot_end_a_wake_of_the_spool() {
    let world = World::new();
    let _daemon = world.daemon();
    let id = world.arm("after 1h");
    world.write(".codex-wake/forged.json", json!({"action": {"cancel": id}}).to_string());
    wait_until("it is refused", || !world.path(".codex-wake/forged.json").exists());
    world.assert_waiting(&id);
}

#[test]
fn sandboxes_have_a_quota() {
    let world = World::new();
    let arm = "sandboxed codex-wake after 1h -- go";
    let first = world.armed_by(arm);
    world.ok("codex-waked --once --no-dispatch");
    let mut record = world.show(&first);
    for number in 2..1000 {
        record["id"] = format!("wake_{number}").into();
        world.write(format!(".codex/wake/pending/wake_{number}.json"), record.to_string());
    }
    let _daemon = world.daemon();
    world.ok(arm);
    assert_has(&world.refused(arm), "1000 active wakes from sandboxes");
    world.settle();
    world.ok(&format!("sandboxed codex-wake cancel {first}; {arm}"));
}

#[test]
fn a_wake_that_was_cancelled_while_it_waited_never_fires() {
    let world = World::new();
    let id = world.armed_by("sandboxed codex-wake at 2020-01-01T00:00Z -- go");
    world.ok(&format!("sandboxed codex-wake cancel {id}"));
    assert_has(&world.ok("codex-waked --once --no-dispatch"), "fired=0");
    assert_eq!(world.show(&id)["status"], "cancelled");
}
