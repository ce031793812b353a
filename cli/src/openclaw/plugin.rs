//! The plugin that this program carries, and its way into OpenClaw, by OpenClaw's own commands.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use policy::grants::{Allowance, Grant, Grants};
use policy::registry::{Enrolment, Registry};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spool::openclaw::{Gateway, GatewayChoice};
use spool::text::{note, shown};
use spool::{Dir, Places, Root, Time, json};

use super::config::{Config, expanded};
use super::gateway;
use crate::context::{Context, require_person};
use crate::error::{Result, refuse};
use crate::operate::{on_path, supervisor, units, write_file};
use crate::output::PROGRAM;

pub const ID: &str = "codex-wake";
const MANIFEST: &str = "openclaw.plugin.json";
const INSTALLATION: &str = "installation.json";
const FILES: [(&str, &str); 4] = [
    ("index.js", include_str!("../../assets/openclaw-plugin/index.js")),
    ("package.json", include_str!("../../assets/openclaw-plugin/package.json")),
    (MANIFEST, include_str!("../../assets/openclaw-plugin/openclaw.plugin.json")),
    (INSTALLATION, include_str!("../../assets/openclaw-plugin/installation.json")),
];

/// What an installed copy knows of this machine.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    program: String,
    environment: BTreeMap<String, String>,
    pub wake_root: PathBuf,
}

/// It is in no agent's workspace, so that one agent cannot write wakes for another.
pub fn usual_root(places: &Places) -> Result<Root> {
    Ok(Root::in_tree(&places.state.join("openclaw"))?)
}

pub fn write_to(folder: &Path) -> Result<()> {
    FILES.iter().try_for_each(|(name, text)| write_file(&folder.join(name), text.as_bytes()))
}

pub struct Openclaw {
    program: Option<PathBuf>,
    pub config: Config,
}

impl Openclaw {
    pub fn find(chosen: Option<&Path>, config: Option<&Path>) -> Result<Self> {
        let named = std::env::var_os("CODEX_WAKE_OPENCLAW_CMD").filter(|it| !it.is_empty());
        let program = chosen.map(Path::to_owned).or(named.map(Into::into));
        Ok(Self { program: program.or_else(|| on_path("openclaw")), config: Config::read(config)? })
    }

    pub fn is_in_use(&self) -> bool {
        self.program.is_some() && self.config.exists()
    }

    fn run(&self, args: &[&str]) -> Result<()> {
        let Some(program) = &self.program else {
            refuse!("`openclaw` is not on the PATH; install it, or name it with --openclaw-path");
        };
        let output = (Command::new(program).args(args))
            .env("OPENCLAW_CONFIG_PATH", &self.config.path)
            .stdin(Stdio::null())
            .output()
            .map_err(spool::Error::io("run", program))?;
        if !output.status.success() {
            let said =
                String::from_utf8_lossy(&output.stderr) + String::from_utf8_lossy(&output.stdout);
            refuse!("`openclaw {}` failed: {}", args.join(" "), note(said.trim()));
        }
        Ok(())
    }

    fn copy(&self) -> PathBuf {
        self.config.state.join("extensions").join(ID)
    }

    pub fn has_copy(&self) -> bool {
        self.copy().exists()
    }

    pub fn entry(&self) -> &Value {
        &self.config.content["plugins"]["entries"][ID]
    }

    /// Of the copy that `install` has made.
    pub fn installation(&self) -> Option<Installation> {
        json::parse(&fs::read(self.copy().join(INSTALLATION)).ok()?).ok()
    }

    pub fn has_our_version(&self) -> bool {
        let mut code = FILES.iter().filter(|it| it.0 != INSTALLATION);
        code.all(|(name, text)| {
            fs::read(self.copy().join(name)).is_ok_and(|it| it == text.as_bytes())
        })
    }

    /// Where the plugin puts its wakes.
    pub fn root(&self, places: &Places) -> Result<Root> {
        let configured = self.entry()["config"]["wakeRoot"].as_str().map(PathBuf::from);
        match configured.or(self.installation().map(|it| it.wake_root)) {
            Some(path) => Ok(Root::at(&path)?),
            None => usual_root(places),
        }
    }

    /// The entries of `plugins.load.paths` that are this plugin, and would hide a copy.
    pub fn links(&self) -> Vec<(usize, PathBuf)> {
        let paths =
            self.config.content["plugins"]["load"]["paths"].as_array().into_iter().flatten();
        let is_ours = |path: &Path| {
            let folder = if path.is_file() { path.parent()? } else { path };
            let manifest: Value = json::parse(&fs::read(folder.join(MANIFEST)).ok()?).ok()?;
            Some(manifest["id"] == ID)
        };
        let paths = paths.enumerate().filter_map(|(at, it)| Some((at, expanded(it.as_str()?))));
        paths.filter(|it| is_ours(&it.1) == Some(true)).collect()
    }

    /// Returns the backup, if there was anything to take out.
    pub fn prune_links(&self) -> Result<Option<PathBuf>> {
        let (links, path) = (self.links(), &self.config.path);
        if links.is_empty() {
            return Ok(None);
        }
        let backup = path.with_added_extension(format!("codex-wake-{}.bak", Time::now().millis()));
        write_file(&backup, &fs::read(path).map_err(spool::Error::io("read", path))?)?;
        for (at, _) in links.iter().rev() {
            self.run(&["config", "unset", &format!("plugins.load.paths[{at}]")])?;
        }
        self.run(&["plugins", "registry", "--refresh", "--json"])?;
        Ok(Some(backup))
    }

    fn wanted_installation(context: &Context, root: &Root) -> Result<Installation> {
        let names = ["HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "CODEX_HOME"].into_iter();
        Ok(Installation {
            program: units::program(context, None, PROGRAM)?,
            environment: names
                .filter_map(|it| Some((it.to_owned(), std::env::var(it).ok()?)))
                .collect(),
            wake_root: root.path().to_owned(),
        })
    }

    pub fn is_installed(&self, context: &Context, root: &Root) -> Result<bool> {
        let is_same = self.installation() == Some(Self::wanted_installation(context, root)?);
        Ok(is_same && self.has_our_version())
    }

    pub fn install(&self, context: &Context, root: &Root) -> Result<()> {
        require_person("install the plugin")?;
        let source = context.places.state.join("openclaw-plugin");
        let installation = json::pretty(&Self::wanted_installation(context, root)?);
        write_to(&source)?;
        write_file(&source.join(INSTALLATION), installation.as_bytes())?;
        // All that it declares is its one tool, which is what the person has asked for.
        self.run(&[
            "plugins",
            "install",
            "--force",
            "--accept-capabilities",
            &units::text(&source)?,
        ])?;
        // `uninstall` leaves this behind, and `install` keeps it.
        if self.entry()["enabled"] == false {
            self.run(&["plugins", "enable", "--accept-capabilities", ID])?;
        }
        Ok(())
    }

    /// Lets the plugin's wakes be served, and reach every agent of its gateway.
    pub fn admit(&self, context: &Context, root: &Root, choice: &GatewayChoice) -> Result<Gateway> {
        let places = &context.places;
        let gateway = gateway::connect(places, choice, &self.config)?;
        grant(root).add(places)?;
        Dir::create(root.tree())?;
        let registry = Registry::load(places);
        if !registry.covers(root) {
            Enrolment { enabled: true, ..supervisor::enrolment(root, &registry) }.save(places)?;
        }
        context.activate(root);
        Ok(gateway)
    }

    pub fn uninstall(&self, places: &Places, root: &Root) -> Result<()> {
        if self.has_copy() {
            self.run(&["plugins", "uninstall", ID, "--force"])
                .map_err(|why| format!("{why}; the plugin is still in {}", shown(&self.copy())))?;
        }
        Grants::revoke(grant(root).id(), places)?;
        gateway::forget_unused(places)
    }
}

pub fn grant(root: &Root) -> Grant {
    Grant {
        wake_root: root.path().to_owned(),
        allows: Allowance::Gateway { url: None, agent_id: None },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plugin_has_the_programs_version() {
        let package: Value = json::parse(FILES[1].1.as_bytes()).unwrap();
        assert_eq!(package["version"], broker::VERSION);
    }
}
