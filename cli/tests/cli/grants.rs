//! A wake that asks for more than its author may is held until a person allows it.

use std::path::Path;

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{World, assert_has, wait_until};

/// With a program that leaves a trace if it is ever run.
fn world_with_program() -> World {
    let world = World::new();
    world.ok(r#"mkdir $TOP/opt; printf '#!/bin/sh\ntouch %s/ran\n' $REPO >$TOP/opt/codex
                chmod +x $TOP/opt/codex"#);
    world
}

fn naming(world: &World, program: impl AsRef<Path>) -> String {
    let id = world.arm("file done");
    world.edit(&id, |record| record["target"]["codex_cmd"] = json!(program.as_ref()));
    id
}

#[test]
fn a_program_is_held_granted_and_held_again() {
    let world = world_with_program();
    let id = naming(&world, world.top().join("opt/codex"));
    world.ok("touch done");
    let _daemon = world.daemon();
    let held = world.transcript(&format!(
        "codex-wake list
         codex-wake grants list
         codex-wake grants add {id}
         person codex-wake grants add {id}
         codex-wake grants list"
    ));
    assert_snapshot!(held);
    world.wait_fired(&id);

    let grants = world.json("codex-wake grants list --json");
    let revoke = format!("codex-wake grants revoke {}", grants[0]["id"].as_str().unwrap());
    world.ok(&revoke);
    wait_until("it is held again", || world.show(&id)["holds"][0]["needs"] == "program");
    assert_has(&world.refused(&revoke), "there is no grant");
    assert!(!world.path("ran").exists());
}

#[test]
fn a_program_that_an_agent_could_replace_is_never_granted() {
    let world = world_with_program();
    world.ok(
        "git init -q; cd $TOP; git init -q other; codex-waked --once --wake-root other/.codex/wake
              for folder in $REPO /tmp other; do cp opt/codex $folder; done
              ln -s $REPO/codex opt/into-repo; ln -s /tmp opt/into-tmp
              ln -s $TOP/opt/codex $REPO/out; ln -s $REPO/out opt/through-repo",
    );
    for program in [
        "/tmp/codex",
        "src/repo/codex",
        "src/repo/out",
        "other/codex",
        "opt/into-repo",
        "opt/into-tmp/codex",
        "opt/through-repo",
        "opt/../src/repo/codex",
    ] {
        let id = naming(&world, world.top().join(program));
        let refusal = world.refused(&format!("person codex-wake grants add {id}"));
        assert_has(&refusal, "an agent could replace");
    }
    let id = naming(&world, "codex");
    assert_has(&world.refused(&format!("person codex-wake grants add {id}")), "absolute path");
    assert_eq!(world.ok("codex-wake grants list"), "No grants.\n");
}

/// Codex's sandbox can write the folder that it works in, with git or without.
#[test]
fn a_program_in_the_roots_own_tree_is_never_granted_without_git_either() {
    let world = world_with_program();
    world.ok("cp $TOP/opt/codex .");
    let id = naming(&world, world.path("codex"));
    let refusal = world.refused(&format!("person codex-wake grants add {id}"));
    assert_has(&refusal, "an agent could replace");
}

#[test]
fn a_terminal_is_asked_first() {
    let world = world_with_program();
    let id = naming(&world, world.top().join("opt/codex"));
    let answer = |typed| {
        world.run(&format!(
            "unset CODEX_THREAD_ID; echo {typed} | terminal codex-wake grants add {id}"
        ));
        world.json("codex-wake grants list --json").as_array().unwrap().len()
    };
    assert_eq!([answer(""), answer("n"), answer("y")], [0, 0, 1]);
}

#[test]
fn a_grant_serves_one_root() {
    let world = world_with_program();
    let id = naming(&world, world.top().join("opt/codex"));
    world.ok(&format!("person codex-wake grants add {id}; touch done; cp -r $REPO ../twin"));
    assert_has(&world.ok("cd ../twin; codex-waked --once --no-dispatch"), "fired=0");
    assert_has(&world.ok("codex-waked --once --no-dispatch"), "fired=1");
}

#[test]
fn another_codex_home_is_held_and_its_author_is_told() {
    let world = World::new();
    let _daemon = world.daemon_by("codex-waked");
    let outcome = world.run("CODEX_HOME=$TOP/elsewhere codex-wake file / -- go");
    assert_has(&outcome.stderr, "warning: held: its Codex home is");
    let id = outcome.stdout.split(' ').next().unwrap();
    world.assert_waiting(id);
    world.ok(&format!("person codex-wake grants add {id}"));
    world.wait_fired(id);
}
