//! `setup` where there is no systemd. `tests/operate` has it with one.

use insta::assert_snapshot;
use serde_json::Value;

use crate::support::{World, assert_has, wait_until};

const OWN_HOOKS: &str = "{\r\n\t\"note\": 1.50,\r\n\t\"hooks\": {\"UserPromptSubmit\": [\r\n\t\t\
    {\"hooks\": [{\"type\": \"command\", \"command\": \"echo caf\\u00e9\"}]}]}\r\n}";
/// All of the home but what `--undo` says that it keeps.
const USERS_FILES: &str = "~ -path ~/.local -prune -o";

fn with_own_hooks() -> World {
    let world = World::with_git();
    world.write("../../home/dotfiles/hooks.json", OWN_HOOKS);
    world.ok(
        "mkdir ~/.codex; chmod 640 ~/dotfiles/hooks.json; ln -s ../dotfiles/hooks.json ~/.codex",
    );
    world
}

#[test]
fn says_each_step_and_the_one_that_is_left() {
    assert_snapshot!(World::with_git().transcript(
        "person codex-wake setup --dry-run
         mkdir docs; cd docs; person codex-wake setup
         codex-wake monitor check | grep monitor_
         person codex-wake setup
         person codex-wake setup --undo --dry-run
         person codex-wake setup --undo
         codex-wake monitor check | grep monitor_"
    ));
}

#[test]
fn a_dry_run_changes_nothing() {
    let world = with_own_hooks();
    let before = world.contents("~ $REPO /tmp");
    world.ok("KEY=1 person codex-wake setup --dry-run --env KEY --take-over");
    assert_eq!(world.contents("~ $REPO /tmp"), before);

    world.ok("person codex-wake setup");
    let (id, before) = (world.arm("after 1h"), world.contents("~/.config ~/dotfiles"));
    assert_has(&world.ok("codex-wake setup --undo --cancel-wakes --dry-run"), &id);
    assert_eq!(world.contents("~/.config ~/dotfiles"), before);
    assert_eq!(world.show(&id)["status"], "pending");
    assert_eq!(world.monitor()["monitor_ready"], true);
}

#[test]
fn a_repeat_restarts_the_daemon_only_if_something_changed() {
    let world = World::set_up();
    let (files, first) = (world.contents("~/.codex ~/.config"), world.keeper());
    world.ok("person codex-wake setup");
    assert_eq!(world.contents("~/.codex ~/.config"), files);
    assert_eq!(world.keeper().pid, first.pid);

    world.ok("PATH=$PATH:/opt/new person codex-wake setup");
    assert!(first.has_ended());
    assert_eq!(world.monitor()["monitor_ready"], true);
}

#[test]
fn the_daemon_outlives_the_terminal() {
    let world = World::with_git();
    world.ok("terminal codex-wake setup");
    let keeper = world.keeper();
    assert_eq!(keeper.status("NSsid"), keeper.pid.to_string());
    world.settle();
}

#[test]
fn the_crontab_line_starts_the_same_daemon() {
    let world = World::with_git();
    let output = world.ok(
        r#"install_into "$TOP/100% it's"; PATH=$PATH:/opt/mine person $TOP/100*/codex-wake setup"#,
    );
    let line = output.lines().find_map(|it| it.split_once("@reboot ")).unwrap().1;
    assert!(!line.replace("\\%", "").contains('%'), "cron would cut {line}");
    world.kill_monitor();

    world.write("../../cron", line.replace("\\%", "%"));
    let reboot = "cd; env -i HOME=$HOME /bin/sh $TOP/cron";
    world.ok(reboot);
    assert_has(&world.keeper().read("environ"), ":/opt/mine\0");
    world.settle();

    world.ok("codex-wake supervisor stop");
    assert_has(&world.refused(reboot), "no detached supervisor has died");
}

#[test]
fn undo_leaves_the_users_files_byte_for_byte() {
    for world in [World::with_git(), with_own_hooks()] {
        let before = world.contents(USERS_FILES);
        world.ok("KEY=1 person codex-wake setup --env KEY; person codex-wake setup");
        assert_has(&world.ok("cat ~/.codex/hooks.json"), "codex-wake-hook");
        let keeper = world.keeper();

        world.ok("person codex-wake setup --undo; person codex-wake setup --undo");
        assert_eq!(world.contents(USERS_FILES), before);
        assert_eq!(world.ok("git status --porcelain"), "");
        assert!(keeper.has_ended());
    }
}

#[test]
fn undo_keeps_what_the_user_has_changed_since() {
    let world = with_own_hooks();
    world.ok("person codex-wake setup; sed -i s/1.50/2.50/ ~/dotfiles/hooks.json");
    world.ok("person codex-wake setup --undo");
    let expected: Value = serde_json::from_str(&OWN_HOOKS.replace("1.50", "2.50")).unwrap();
    assert_eq!(world.json("cat ~/.codex/hooks.json"), expected);
}

#[test]
fn undo_puts_back_an_enrolment_that_was_disabled() {
    let world = World::with_git();
    world.ok("codex-wake supervisor enroll --disabled");
    let before = world.contents("~/.config");
    world.ok("person codex-wake setup; codex-wake monitor check; person codex-wake setup --undo");
    assert_eq!(world.contents("~/.config"), before);
}

#[test]
fn undo_lists_active_wakes_and_cancels_them_only_when_told() {
    for is_running in [true, false] {
        let world = World::set_up();
        world.ok("git worktree add -q ../branch");
        let here = world.arm("after 1h");
        let there = world.armed_by("cd ../branch; codex-wake after 1h -- carry on");
        if !is_running {
            world.kill_monitor();
        }
        let before = world.contents(USERS_FILES);

        let refusal = world.run("person codex-wake setup --undo");
        assert_eq!(refusal.code, 2);
        [&here, &there, "--cancel-wakes"].iter().for_each(|it| assert_has(&refusal.stderr, it));
        assert_eq!(world.contents(USERS_FILES), before);

        let output = world.ok("person codex-wake setup --undo --cancel-wakes");
        assert_has(&output, "/src/branch/.codex/wake\n");
        assert_eq!(world.show(&here)["status"], "cancelled");
        assert!(world.path(format!("../branch/.codex/wake/cancelled/{there}.json")).exists());
    }
}

#[test]
fn undo_gets_past_a_broken_root_and_names_all_that_it_keeps() {
    let world = World::set_up();
    world.ok("new_repo ../broken; mkdir ../broken/.codex; touch ../broken/.codex/wake
              codex-wake supervisor stop; codex-wake supervisor enroll --repo-root ../broken
              sandboxed codex-wake after 1h -- carry on");
    let output = world.ok("person codex-wake setup --undo --cancel-wakes");
    for kept in ["repo/.codex/wake", "repo/.codex-wake", ".config/codex-wake", "state/codex-wake"] {
        assert_has(&output, &format!("/{kept}\n"));
    }
    assert_has(&world.ok("codex-wake list"), "cancelled");
}

#[test]
fn a_refusal_comes_before_any_change() {
    let world = World::with_git();
    world.ok("install_into /tmp/bin");
    assert_has(&world.refused("/tmp/bin/codex-wake setup"), "an agent could replace /tmp/bin");
    assert_has(&world.refused("codex-wake setup --env UNSET"), "UNSET is not set");
    assert_eq!(world.ok("ls -A ~"), "");

    world.write("../../home/.codex/hooks.json", "{\"hooks\": ");
    let before = world.contents("~ $REPO");
    assert_has(&world.refused("codex-wake setup"), "hooks.json is invalid");
    assert_eq!(world.contents("~ $REPO"), before);
}

#[test]
fn outside_a_repository_nothing_is_enrolled() {
    let world = World::new();
    assert_has(&world.ok("cd; person codex-wake setup"), "`codex-wake supervisor enroll`");
    let status = world.json("codex-wake supervisor status --json");
    assert_eq!(
        (&status["root_count"], &status["service"]["active"]),
        (&0.into(), &"active".into())
    );
}

#[test]
fn the_hook_follows_programs_that_have_moved() {
    let world = with_own_hooks();
    let before = world.contents(USERS_FILES);
    world.ok("install_into $TOP/old; person $TOP/old/codex-wake setup; mv $TOP/old $TOP/new");
    assert_has(&world.run("codex-wake doctor").stderr, "not there; run `codex-wake setup`");

    world.ok("person $TOP/new/codex-wake setup");
    let hooks = world.json("cat ~/.codex/hooks.json")["hooks"]["UserPromptSubmit"].clone();
    assert_eq!(hooks.as_array().unwrap().len(), 2);
    assert_has(hooks[1]["hooks"][0]["command"].as_str().unwrap(), "/new/codex-wake-hook");
    assert_eq!(world.monitor()["reason_code"], "running");

    world.ok("person codex-wake setup --undo");
    assert_eq!(world.contents(USERS_FILES), before);
}

/// As npm installs it: a script that finds its `node` on the `PATH`. This one notes its environment.
fn with_codex_in(folder: &str) -> World {
    let world = World::with_git();
    world.ok(&format!(
        r#"mkdir -p {folder} ~/.codex; cd {folder}
           echo '#!/usr/bin/env node' >codex
           printf '#!/bin/sh\nenv >~/draft; mv ~/draft ~/seen\n' >node
           chmod +x codex node
           printf 'model_provider = "a"\n[model_providers.a]\nenv_key = "A_KEY"\n' >~/.codex/config.toml"#
    ));
    world
}

fn environment_of_headless_codex(world: &World) -> String {
    world.arm("file /");
    wait_until("Codex is started", || world.top().join("home/seen").exists());
    world.ok("cat ~/seen")
}

#[test]
fn a_codex_under_nvm_gets_the_path_and_the_newest_variables() {
    let world = with_codex_in("~/.nvm/versions/node/v22.1.0/bin");
    let setup = "PATH=$REPO/bin:/tmp/bin:.::~/.nvm/versions/node/v22.1.0/bin:$PATH
                 unset CODEX_WAKE_CODEX_CMD; person codex-wake setup --env EXTRA";
    world.ok(&format!("export A_KEY=old EXTRA=old; {setup}"));
    let output = world.ok(&format!("export A_KEY=key-2 EXTRA='a \"b\" $c %d'; {setup}"));
    assert!(!output.contains("key-2") && !output.contains("cannot be resumed"), "{output}");
    assert_eq!(world.ok("stat -c %a ~/.config/codex-wake/credentials/*"), "600\n600\n");

    let seen = environment_of_headless_codex(&world);
    assert_has(&seen, "A_KEY=key-2\n");
    assert_has(&seen, "EXTRA=a \"b\" $c %d\n");
    assert_has(&seen, &format!("PATH={}/home/.nvm/versions/node/", world.top().display()));
    assert!(!seen.contains("CODEX_THREAD_ID"), "{seen}");
}

#[test]
fn a_codex_under_fnm_is_found_after_its_shell_has_gone() {
    let world = with_codex_in("~/fnm/node-versions/v22/installation/bin");
    world.ok("mkdir $TOP/fnm_multishells; ln -s ~/fnm/node-versions/v22/installation $TOP/fnm_multishells/1_2
              unset CODEX_WAKE_CODEX_CMD; PATH=$TOP/fnm_multishells/1_2/bin:$PATH person codex-wake setup
              rm -r $TOP/fnm_multishells");
    assert_has(&environment_of_headless_codex(&world), "/node-versions/v22/installation/bin:");
}
