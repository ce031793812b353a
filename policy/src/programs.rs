//! Which programs we may run for the user: none that an agent could have put there.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use spool::text::shown;
use spool::{Places, health};

use crate::registry::Registry;

/// Folders whose next name is a version, which an upgrade removes.
const VERSIONED: &[&str] = &[
    "versions/node",
    "node-versions",
    "installs/nodejs",
    "installs/node",
    "tools/image/node",
    "packages/standalone/releases",
];
const STABLE_NAMES: &[&str] = &["current", "default", "latest", "lts", "stable"];
/// Far more than the names and links of any real path.
const MOST_STEPS: usize = 1000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error(
        "an agent could replace {}; use an absolute path outside /tmp and every repository",
        shown(.0)
    )]
    Replaceable(PathBuf),
    #[error("{} is not a program; give the path of an executable file", shown(.0))]
    NotExecutable(PathBuf),
    #[error(
        "{} belongs to one version of its installation, and an upgrade would remove it; \
         use a stable link such as ~/.local/bin/codex",
        shown(.0)
    )]
    Unstable(PathBuf),
    #[error("`{0}` is not on the PATH, or only where an agent could replace it")]
    NotFound(String),
}

/// The folders that sandboxed agents can write.
pub struct Writable(Vec<PathBuf>);

impl Writable {
    /// `/tmp`, the given trees, every enrolled one, and every repository that a daemon has served.
    pub fn known(places: &Places, trees: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut folders: Vec<_> = trees.into_iter().chain(["/tmp".into()]).collect();
        folders.extend(Registry::load(places).enabled_roots().map(|it| it.tree().to_owned()));
        // A daemon that was once started in a home folder does not make all of it a repository.
        folders.extend(
            health::all(places).map(|it| it.repo_root).filter(|tree| tree.join(".git").exists()),
        );
        Self(folders)
    }

    pub fn and(&self, tree: &Path) -> Self {
        Self([&self.0[..], &[tree.to_owned()]].concat())
    }

    /// Looks at the path as spelled and through every link on its way.
    pub fn check_apart(&self, path: &Path) -> Result<(), Problem> {
        let mut ahead = vec![path.to_owned()];
        for _ in 0..MOST_STEPS {
            let Some(next) = ahead.pop() else { return Ok(()) };
            let Some(folder) = next.parent().filter(|_| path.is_absolute()) else {
                if path.is_absolute() {
                    continue;
                }
                break;
            };
            let resolved = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
            let entry = resolved.join(next.file_name().unwrap_or_default());
            if self.0.iter().any(|tree| entry.starts_with(tree)) {
                break;
            }
            ahead.push(folder.to_owned());
            ahead.extend(next.read_link().ok().map(|target| folder.join(target)));
        }
        Err(Problem::Replaceable(path.to_owned()))
    }

    pub fn check_program(&self, path: &Path) -> Result<(), Problem> {
        self.check_apart(path)?;
        if !path.is_file() || access(path, AccessFlags::X_OK).is_err() {
            return Err(Problem::NotExecutable(path.to_owned()));
        }
        Ok(())
    }

    /// A name is looked up on the `PATH`. A path keeps its spelling.
    pub fn find(&self, program: &Path) -> Result<PathBuf, Problem> {
        self.find_on(program, &env::var_os("PATH").unwrap_or_default())
    }

    pub fn find_on(&self, program: &Path, folders: &OsStr) -> Result<PathBuf, Problem> {
        if program.components().count() > 1 {
            let path = std::path::absolute(program).unwrap_or_else(|_| program.to_owned());
            return self.check_program(&path).map(|()| path);
        }
        env::split_paths(folders)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file() && self.check_program(path).is_ok())
            .ok_or_else(|| Problem::NotFound(shown(program)))
    }

    /// With every link resolved, as Landlock needs it. Homebrew is seldom on a service's `PATH`.
    pub fn find_gh(&self) -> Option<PathBuf> {
        let brewed = env::home_dir().map(|home| home.join(".linuxbrew/bin/gh"));
        let others = brewed.into_iter().chain(["/home/linuxbrew/.linuxbrew/bin/gh".into()]);
        let mut candidates = [PathBuf::from("gh")].into_iter().chain(others);
        candidates.find_map(|it| self.find(&it).ok()?.canonicalize().ok())
    }

    /// The operator's Codex: the chosen one, else `$CODEX_WAKE_CODEX_CMD`, else the `PATH`'s.
    pub fn find_codex(&self, chosen: Option<&Path>) -> Result<PathBuf, Problem> {
        let named = env::var_os("CODEX_WAKE_CODEX_CMD").filter(|value| !value.is_empty());
        self.find(chosen.or(named.as_ref().map(Path::new)).unwrap_or(Path::new("codex")))
    }
}

/// For a path that is stored to be run later.
pub fn check_stable(path: &Path) -> Result<(), Problem> {
    let is_versioned = path.ancestors().any(|step| {
        let name = step.file_name().unwrap_or_default();
        let is_version =
            step.parent().is_some_and(|it| VERSIONED.iter().any(|end| it.ends_with(end)));
        name == "fnm_multishells" || is_version && !STABLE_NAMES.iter().any(|it| name == *it)
    });
    if is_versioned { Err(Problem::Unstable(path.to_owned())) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_inside_one_version_of_node_is_not_stable() {
        for (path, is_stable) in [
            ("/home/example/.nvm/versions/node/v22.1.0/bin/codex", false),
            ("/run/user/1000/fnm_multishells/12_34/bin/codex", false),
            ("/opt/mise/installs/node/22/bin/codex", false),
            ("/opt/mise/installs/node/lts/bin/codex", true),
            ("/home/example/.codex/packages/standalone/releases/current/codex", true),
            ("/home/example/.local/bin/codex", true),
        ] {
            assert_eq!(check_stable(path.as_ref()).is_ok(), is_stable, "{path}");
        }
    }
}
