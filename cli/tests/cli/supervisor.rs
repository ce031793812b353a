//! One process tree for all enrolled roots.

use insta::assert_snapshot;

use crate::support::{World, assert_has, wait_until};

/// Arms a wake that is due in `dir`, and sees it fire in the root of `tree`.
#[track_caller]
fn assert_served(world: &World, dir: &str, prefix: &str, tree: &str) {
    let script = format!("cd {dir}; {prefix} codex-wake file --require-monitor / -- carry on");
    assert_fires(world, &world.armed_by(&script), tree);
}

#[track_caller]
fn assert_fires(world: &World, id: &str, tree: &str) {
    let path = world.path(tree).join(format!(".codex/wake/firing/{id}.json"));
    wait_until(&format!("{id} fires in {tree}"), || path.exists());
    // A daemon that tries to deliver it would write while a test deletes the tree.
    world.ok(&format!(r#"cd "{tree}"; codex-wake cancel {id}"#));
}

#[track_caller]
fn assert_not_served(world: &World, dir: &str) {
    let outcome = world.run(&format!("cd {dir}; codex-wake after 1h -- carry on"));
    assert_has(&outcome.stderr, "`codex-wake supervisor enroll --repo-root ");
    assert_has(&outcome.stderr, "not rely");
}

fn remediation(world: &World, repo: &str) -> String {
    let status = world.json("codex-wake supervisor status --json");
    let mut roots = status["roots"].as_array().unwrap().iter();
    let root = roots.find(|it| it["repo_root"].as_str().unwrap().ends_with(repo)).unwrap();
    root["remediation"].as_str().unwrap().to_owned()
}

#[test]
fn from_enrolling_to_uninstalling() {
    assert_snapshot!(World::with_git().transcript(
        "codex-wake supervisor enroll
         codex-wake supervisor status
         codex-wake file / -- carry on
         codex-wake supervisor run --once --no-dispatch 2>/dev/null
         codex-wake supervisor install
         codex-wake supervisor start
         codex-wake supervisor status --json
         codex-wake supervisor logs | grep -c supervising
         codex-wake supervisor run --once
         codex-wake supervisor enroll --repo-root missing
         codex-wake supervisor unenroll
         codex-wake supervisor unenroll --wake-root .codex/wake
         codex-wake supervisor unenroll --wake-root .codex/wake
         codex-wake supervisor stop
         codex-wake supervisor uninstall"
    ));
}

#[test]
fn an_enrolment_counts_at_once_and_so_does_its_end() {
    let world = World::set_up();
    let (keeper, waiting) = (world.keeper(), world.arm("file done"));
    world.ok(r#"new_repo "../a b%c'd"; cd ../a*; codex-wake supervisor enroll; codex-wake monitor check"#);
    assert_served(&world, "../a*", "", "../a b%c'd");

    world.ok("cd ../a*; codex-wake supervisor unenroll --wake-root .codex/wake");
    wait_until("it is let go", || world.run("cd ../a*; codex-wake monitor check").code == 1);
    assert_not_served(&world, "../a*");
    world.ok("touch done");
    world.wait_fired(&waiting);
    assert_eq!(world.keeper().pid, keeper.pid);
}

#[test]
fn enrolments_in_a_row_each_find_it_running() {
    let world = World::set_up();
    let outcome = world.run(
        "for repo in 1 2 3 4 5 6; do new_repo ../$repo; done
         for repo in 1 2 3 4 5 6; do
             codex-wake supervisor enroll --under ../$repo; codex-wake supervisor status | grep -x active=active
         done",
    );
    assert_eq!((outcome.code, &*outcome.stderr), (0, ""));
}

#[test]
fn elsewhere_arming_prints_a_command_that_mends_it() {
    let world = World::set_up();
    world.ok(r#"new_repo "../it's new""#);
    assert_not_served(&world, "../it*");
    let warning = world.run("cd ../it*; sandboxed_in \"$PWD\" codex-wake file / -- go").stderr;
    let command =
        warning.split('`').find(|it| it.starts_with("codex-wake supervisor")).expect(&warning);
    world.ok(&format!("cd /; {command}"));
    wait_until("the waiting wake fires", || {
        world.ok("cd ../it*; codex-wake list").contains("firing")
    });
}

#[test]
fn a_broken_root_stalls_no_other() {
    let world = World::with_git();
    world.ok("for repo in file locked taken; do
                  new_repo ../$repo; mkdir ../$repo/.codex; codex-wake supervisor enroll --repo-root ../$repo
              done
              touch ../file/.codex/wake
              mount --bind -o ro ../locked ../locked
              echo '{' >~/.config/codex-wake/roots.d/torn.json");
    let other = world.daemon_by("codex-waked --no-dispatch --wake-root ../taken/.codex/wake");
    world.ok("person codex-wake setup");
    world.settle();
    for (repo, why) in [("file", "wake"), ("locked", "Read-only"), ("taken", "another daemon")] {
        assert_has(&remediation(&world, repo), why);
    }
    assert_has(&world.run("codex-wake supervisor status").stderr, "torn.json");

    other.stop();
    world.ok("rm ../file/.codex/wake");
    for repo in ["file", "taken"] {
        wait_until("it is taken up", || remediation(&world, repo).is_empty());
    }
    assert_served(&world, "../file", "", "../file");
}

#[test]
fn a_root_is_deleted_and_cloned_again() {
    let world = World::set_up();
    world.ok("git clone -q . ../clone; codex-wake supervisor enroll --repo-root ../clone");
    let waiting = world.arm("file done");
    world.ok("rm -rf ../clone; touch done");
    world.wait_fired(&waiting);
    wait_until("it is missed", || {
        remediation(&world, "clone").contains("unenroll --root-id clone-")
    });
    assert!(!world.path("../clone").exists());

    for script in ["git clone -q . ../clone", "rm -rf ../clone; git clone -q . ../clone"] {
        world.ok(script);
        let id = world.armed_by("cd ../clone; codex-wake file / -- carry on");
        assert_fires(&world, &id, "../clone");
        world.settle();
    }
}

#[test]
fn worktrees_need_no_further_step() {
    let world = World::set_up();
    world.ok(
        "git worktree add -q ../plain; git worktree add -q $TOP/home/boxed; mkdir ../plain/sub",
    );
    world.ok("cd ../plain; codex-wake monitor check");
    assert_served(&world, "../plain/sub", "", "../plain");
    assert_served(&world, "~/boxed", r#"sandboxed_in "$PWD""#, "../../home/boxed");

    let id = world.armed_by("cd ../plain; codex-wake file done -- carry on");
    world.ok("codex-wake supervisor stop; rm -r /tmp/*; touch ../plain/done; codex-wake supervisor start");
    assert_fires(&world, &id, "../plain");

    world.ok("git worktree add -q ../brief; (cd ../brief; codex-wake after 1h -- carry on)");
    world.ok("git worktree remove ../brief");
    world.settle();
    assert!(!world.path("../brief").exists());
}

#[test]
fn a_folder_that_only_claims_to_be_a_worktree_is_not_served() {
    let world = World::set_up();
    world.ok("git worktree add -q ../real; mkdir ../copy; cp ../real/.git ../copy");
    assert_not_served(&world, "../copy");
}

#[test]
fn under_covers_present_and_future_repositories() {
    let world = World::set_up();
    world.ok("new_repo ~/code/present; new_repo ~/code-other");
    let early = world.armed_by("cd ~/code/present; codex-wake file / -- carry on");
    world.ok("codex-wake supervisor enroll --under ~/code");
    assert_fires(&world, &early, "../../home/code/present");

    world
        .ok("new_repo ~/code/team/future; new_repo ~/code/team/future/inner; new_repo ~/code/idle");
    assert_served(
        &world,
        "~/code/team/future",
        r#"sandboxed_in "$PWD""#,
        "../../home/code/team/future",
    );
    assert_served(&world, "~/code/team/future/inner", "", "../../home/code/team/future");
    assert_eq!(world.ok("ls -A ~/code/idle"), ".git\n");
    assert_not_served(&world, "~/code-other");

    world.ok("codex-wake supervisor unenroll --under ~/code");
    wait_until("it is let go", || {
        world.run("cd ~/code/present; codex-wake monitor check").code == 1
    });
}

#[test]
fn a_second_supervisor_leaves_the_first_alone() {
    let world = World::set_up();
    let first = world.monitor()["generation"].clone();
    let second = world.run("codex-wake supervisor run");
    assert_eq!(second.code, 2);
    assert_has(&second.stderr, "a supervisor is running already");
    assert_eq!(world.monitor()["generation"], first);
    world.settle();
}
