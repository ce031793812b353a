//! What the tests of mail share.

use std::path::PathBuf;

use serde_json::Value;

use super::World;

/// The calls by which a command changes the disk.
const STEPS: [&str; 6] = ["pwrite64", "fsync", "ftruncate", "/^rename", "/^unlink", "/^mkdir"];

impl World {
    /// A resumed bus with the threads `asker` and `helper`.
    pub fn with_bus() -> Self {
        let world = Self::with_git();
        world.require("jq", "jq");
        world.ok("codex-wake a2a configure; enroll asker $REPO; enroll helper $REPO
                  a2a limits --sends-per-minute 100000; a2a resume");
        world
    }

    pub fn bus(&self) -> PathBuf {
        self.top().join("home/.local/state/codex-wake/a2a/local")
    }

    /// Returns the message's id.
    #[track_caller]
    pub fn sent(&self, script: &str) -> String {
        self.json(script)["message"]["message_id"].as_str().unwrap().to_owned()
    }

    /// The code of a refusal.
    #[track_caller]
    pub fn fault(&self, script: &str) -> String {
        let outcome = self.run(script);
        let result: Value = serde_json::from_str(&outcome.stdout)
            .unwrap_or_else(|_| panic!("{script}\n{outcome:?}"));
        assert!(outcome.code != 0 && result["success"] == false, "{script}\n{outcome:?}");
        result["error"]["code"].as_str().unwrap().to_owned()
    }

    /// Runs `script`, which uses `$UNDER`, on the home folder as it is now: killed at each of its steps in
    /// turn. After each kill, and each run to the end, `check` is told whether that was one.
    pub fn kill_at_each_step(&self, script: &str, check: impl Fn(bool)) {
        self.require("strace", "strace");
        self.ok("cp -a $HOME $TOP/saved");
        let mut kills = 0;
        for call in STEPS {
            // Of a long run of writes, the first few and ever fewer of the rest.
            for nth in std::iter::successors(Some(1), |it| Some(it + 1 + it / 8 * 3)) {
                let strace = format!(
                    "strace -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={nth}"
                );
                let outcome = self.run(&format!(
                    "rm -r $HOME; cp -a $TOP/saved $HOME; UNDER='{strace}'; {script}"
                ));
                assert!([0, 137].contains(&outcome.code), "{outcome:?}");
                eprintln!("{script}: {call} {nth}");
                check(outcome.code == 0);
                if outcome.code == 0 {
                    break;
                }
                kills += 1;
            }
        }
        assert!(kills >= 3, "only {kills} kills landed");
        self.ok("rm -r $HOME; mv $TOP/saved $HOME");
    }

    /// The same with ever more room on a real disk, until it has enough. `check` has all that it needs.
    pub fn fill_the_disk_under(&self, script: &str, check: impl Fn(bool)) {
        self.ok("cp -a $HOME $TOP/saved; mount -t tmpfs -o size=8m,mode=755 none $HOME");
        for (round, free_kib) in
            std::iter::successors(Some(0), |it| Some(it + 4 + it / 2)).enumerate()
        {
            let outcome = self.run(&format!(
                "find $HOME -mindepth 1 -delete; cp -a $TOP/saved/. $HOME
                 cat /dev/zero >$HOME/filler 2>/dev/null || truncate -s -{free_kib}K $HOME/filler; {script}"
            ));
            assert!(
                [0, 8].contains(&outcome.code) && outcome.stdout.starts_with('{'),
                "{outcome:?}"
            );
            eprintln!("{script}: {free_kib} KiB: {}", outcome.stdout);
            self.ok("rm $HOME/filler");
            check(outcome.code == 0);
            if outcome.code == 0 {
                assert!(round > 0, "it needed no room");
                break;
            }
        }
        self.ok("umount $HOME; rm -r $TOP/saved");
    }
}
