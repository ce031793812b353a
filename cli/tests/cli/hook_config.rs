//! `hook install` and `hook check`, for a repository and for the user.

use insta::assert_snapshot;

use crate::support::{World, assert_has};

/// The command of each scope, and its file.
const SCOPES: [(&str, &str); 2] = [
    ("codex-wake hook", ".codex/hooks.json"),
    ("codex-wake hook user", "../../home/.codex/hooks.json"),
];
const THEIRS: &str = r#"{
	"zebra": 1.50,
	"hooks": {
		"UserPromptSubmit": [
			{"hooks": [{"type": "command", "command": "lint é"}]}
		],
		"Stop": []
	}
}
"#;

#[test]
fn installs_and_checks_both_scopes() {
    assert_snapshot!(World::new().transcript(
        "codex-wake hook user check
         codex-wake hook install
         cat .codex/hooks.json
         codex-wake hook user install
         codex-wake hook check
         codex-wake hook check --command other | grep ^installed"
    ));
}

#[test]
fn other_content_and_the_mode_are_kept() {
    for (hook, file) in SCOPES {
        let world = World::new();
        world.write(file, THEIRS);
        assert_eq!(world.run(&format!("{hook} check")).code, 1);
        world.ok(&format!("chmod 664 {file}; {hook} install; {hook} check"));
        let installed = world.read(file);
        let (before, after) = THEIRS.split_once("\n\t\t],").unwrap();
        assert!(installed.starts_with(before) && installed.ends_with(after), "{installed}");
        assert_eq!(world.ok(&format!("stat -c %a {file}")), "664\n");

        world.ok(&format!("{hook} install"));
        assert_eq!(world.read(file), installed);
    }
}

#[test]
fn a_linked_file_stays_linked() {
    for (hook, file) in SCOPES {
        let world = World::new();
        world.write("dotfiles/hooks.json", THEIRS);
        world.ok(&format!("mkdir $(dirname {file}); ln -s $REPO/dotfiles/hooks.json {file}"));
        world.ok(&format!("{hook} install; {hook} check"));
        assert!(world.path(file).is_symlink());
        assert_has(&world.read("dotfiles/hooks.json"), "codex-wake-hook");
    }
}

#[test]
fn a_repository_cannot_aim_the_install_elsewhere() {
    let world = World::new();
    world.ok("echo {} >~/theirs.json; mkdir .codex; ln -s ~/theirs.json .codex/hooks.json");
    assert_has(&world.refused("codex-wake hook install"), "leaves the repository");
    assert_eq!(world.ok("cat ~/theirs.json"), "{}\n");
}

#[test]
fn a_file_that_codex_cannot_read_is_left_as_it_is() {
    let world = World::new();
    for (hook, file) in SCOPES {
        for text in ["{", "[]", r#"{"hooks": 1}"#, "{} // note", r#"{"a": 1,}"#, "\u{feff}{}"] {
            world.write(file, text);
            assert_has(&world.refused(&format!("{hook} install")), "is left as it is");
            assert_eq!(world.read(file), text);
            let check = world.run(&format!("{hook} check"));
            assert_eq!(check.code, 1);
            assert_has(&check.stdout, "installed=false");
        }
    }
}

#[test]
fn installing_never_grants_trust() {
    let world = World::new();
    world.ok("codex-wake hook user install");
    assert_eq!(world.ok("ls -A ~/.codex"), "hooks.json\n");
    assert_has(&world.ok("codex-wake hook user check"), "trust=untrusted");
}
