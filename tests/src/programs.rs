//! Where the programs under test are.

use std::env;
use std::path::{Path, PathBuf};

/// The folder of this build profile: `target/debug` or `target/release`.
pub(crate) fn target_dir() -> PathBuf {
    let mut dir = env::current_exe().expect("the path of this program");
    dir.pop();
    if dir.ends_with("deps") {
        dir.pop();
    }
    dir
}

pub(crate) fn product_dir() -> PathBuf {
    let dir = env::var_os("CODEX_WAKE_BIN_DIR").map_or_else(target_dir, PathBuf::from);
    assert!(
        dir.join("codex-wake").exists(),
        "codex-wake is not in {}. Run `cargo build`, or set CODEX_WAKE_BIN_DIR.",
        dir.display()
    );
    dir.canonicalize().expect("the programs' folder")
}

/// What `tests/setup.sh` has fetched.
pub(crate) fn tools_dir() -> PathBuf {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
    let dir = checkout.expect("the checkout").join("target/tools");
    assert!(
        dir.join("codex").exists(),
        "Codex is not in {}. `tests/run` and `tests/demo` fetch it.",
        dir.display()
    );
    dir
}

/// In the tools folder: where `codex` is as npm installs it, a Node launcher.
pub(crate) const CODEX_LAUNCHER_DIR: &str = "codex/node_modules/.bin";
/// In the tools folder, if the benchmark has had to fetch it.
pub(crate) const PUEUE_DIR: &str = "pueue/bin";
/// The same, if the machine has no `gh`.
pub(crate) const GH_DIR: &str = "gh/bin";

/// In the tools folder: the native package that Codex's launcher starts.
pub(crate) fn codex_package_dir() -> String {
    let arch = env::consts::ARCH;
    let npm_arch = if arch == "aarch64" { "arm64" } else { "x64" };
    format!("codex/node_modules/@openai/codex-linux-{npm_arch}/vendor/{arch}-unknown-linux-musl")
}
