use crate::support::{World, assert_has};

#[test]
fn bash_completes_commands_and_flags_at_every_depth() {
    let world = World::new();
    world.ok("codex-wake completions bash >script");
    for (typed, offered) in [
        ("sup", "supervisor support"),
        ("setup --und", "--undo"),
        ("monitor re", "recover-owner repair retire"),
        ("supervisor enroll --un", "--under"),
    ] {
        let completed = world.ok(&format!(
            r#"bash -c '. ./script; COMP_WORDS=(codex-wake {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               read -ra words < <(complete -p codex-wake | sed "s/.*-F //")
               "${{words[0]}}" codex-wake "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
               printf "%s\n" "${{COMPREPLY[@]}}"' | sort | xargs"#
        ));
        assert_eq!(completed.trim(), offered);
    }
}

#[test]
fn other_shells_get_the_nested_flags_too() {
    let world = World::new();
    for shell in ["zsh", "fish"] {
        assert_has(&world.ok(&format!("codex-wake completions {shell}")), "if-generation");
    }
}
