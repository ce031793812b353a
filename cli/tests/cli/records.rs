//! Stored data opens, and what this version does not know of it is kept.

use std::fs;

use serde_json::{Value, json};

use crate::support::{World, assert_has};

const WITH_UNKNOWN_FIELDS: &str = "wake_20261005_120000_f00d";

#[test]
fn the_python_tools_records_open_unchanged() {
    let world = World::with_fixtures();
    let fixtures = World::fixtures();
    assert_eq!(fixtures.len(), 10);
    for (path, text) in fixtures {
        let id = path.file_stem().unwrap().display();
        assert_eq!(world.ok(&format!("codex-wake show {id}")), text);
    }
}

#[test]
fn a_daemon_rewrites_no_record_that_it_has_no_news_of() {
    let world = World::with_fixtures();
    world.ok("codex-waked --once --no-dispatch");
    for (path, text) in World::fixtures() {
        // This one names a program, so it is held.
        let is_held = path.ends_with("wake_20261005_100217_51e9.json");
        let now = world.read(format!(".codex/wake/{}", path.display()));
        assert_eq!(now != text, is_held, "{now}");
    }
}

#[test]
fn unknown_fields_survive_every_transition() {
    let (world, id) = (World::with_fixtures(), WITH_UNKNOWN_FIELDS);
    let unknown: Value = serde_json::from_str(
        r#"{"deep": [{"big": 123456789012345678901234567890, "exact": 1.10}]}"#,
    )
    .unwrap();
    world.edit(id, |record| {
        record["next_attempt_at"] = "2026-10-05T12:00:00Z".into();
        record["predicate"]["due_at"] = "2026-10-05T12:00:00Z".into();
        record["x_unknown"] = unknown.clone();
        record["dispatch_result"] = json!({"x_unknown": unknown});
    });
    let original = world.show(id);
    for (command, status) in [
        ("codex-waked --once --no-dispatch".to_owned(), "firing"),
        (format!("codex-wake cancel {id}"), "cancelled"),
        (format!("codex-wake archive {id}"), "archived"),
    ] {
        world.ok(&command);
        let record = world.show(id);
        assert_eq!(record["status"], status);
        for (key, value) in original.as_object().unwrap() {
            match key.as_str() {
                "status" | "updated_at" => {}
                "events" => {
                    assert_eq!(record[key].as_array().unwrap()[..2], value.as_array().unwrap()[..])
                }
                _ => assert_eq!(&record[key], value, "{key} after {command}"),
            }
        }
    }
}

#[test]
fn unknown_fields_survive_inside_the_fields_that_we_added() {
    let world = World::new();
    let id = world.arm("file / --idempotency-key k");
    world.edit(&id, |record| {
        record["idempotency"]["x"] = 1.into();
        record["origin"] = json!({"drop_dir": world.path(""), "x": 1});
        record["delivery"] = json!({"phase": "waiting", "x": 1});
    });
    world.ok(&format!("codex-waked --once --no-dispatch; codex-wake cancel {id}"));
    let record = world.show(&id);
    let kept = ["idempotency", "origin", "delivery"].map(|key| record[key]["x"] == 1);
    assert_eq!(kept, [true; 3], "{record:#}");
}

#[test]
fn records_of_other_versions_are_left_untouched() {
    let world = World::new();
    let ids = [world.arm("file /"), world.arm("file /"), world.arm("file /")];
    world.edit(&ids[0], |record| record["schema_version"] = 2.into());
    world.edit(&ids[1], |record| record["predicate"] = json!({"type": "signal"}));
    world.edit(&ids[2], |record| *record = json!({"schema_version": 101, "status": "pending"}));
    let files = || ids.each_ref().map(|id| fs::read(world.record_path("pending", id)).unwrap());
    let before = files();
    assert_has(&world.ok("codex-waked --once --no-dispatch"), "fired=0 failed=0");
    let notes = world.run("codex-wake list").stderr;
    for id in &ids {
        assert_has(&world.refused(&format!("codex-wake cancel {id}")), "version");
        assert_has(&notes, id);
    }
    assert_eq!(files(), before);
}

#[test]
fn of_two_copies_the_later_revision_wins() {
    let world = World::new();
    let id = world.arm("file /");
    let stale = world.record_path("pending", &id);
    let original = fs::read(&stale).unwrap();
    world.ok(&format!("codex-wake cancel {id}"));
    fs::write(&stale, original).unwrap();

    assert_eq!(world.show(&id)["status"], "cancelled");
    let counts = world.json("codex-wake status --json");
    assert_eq!((&counts["total"], &counts["active_total"]), (&json!(1), &json!(0)));
    assert_has(&world.ok("codex-waked --once --no-dispatch"), "fired=0");
    assert!(!stale.exists() && world.record_path("cancelled", &id).exists());
}

#[test]
fn an_archived_wake_hides_its_stale_copy() {
    let world = World::new();
    let id = world.arm("file /");
    let original = fs::read(world.record_path("pending", &id)).unwrap();
    world.ok(&format!("codex-wake cancel {id}; codex-wake archive {id}"));
    fs::write(world.record_path("pending", &id), original).unwrap();
    assert_eq!(world.show(&id)["status"], "archived");
    assert_eq!(world.ok("codex-wake list"), "No wakes.\n");
}

#[test]
fn the_status_field_decides_not_the_folder() {
    let world = World::new();
    let id = world.arm("file /");
    world.ok(&format!("codex-wake cancel {id}; cd .codex/wake; mv cancelled/{id}.json pending"));
    assert_has(&world.ok("codex-waked --once --no-dispatch"), "fired=0");
    assert_eq!(world.show(&id)["status"], "cancelled");
}
