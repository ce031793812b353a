use std::path::{Path, PathBuf};
use std::process::Command as Program;

use broker::VERSION;
use serde::Serialize;
use spool::openclaw::GatewayChoice;
use spool::text::{quoted, shown};

use crate::context::{Context, require_person};
use crate::error::{Result, refuse};
use crate::openclaw::plugin::{self, Openclaw};
use crate::operate::diagnosis::openclaw::plugin_problems;
use crate::operate::write_file;
use crate::output::Output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Install and enable the plugin, and let its wakes reach its gateway
    Install(Install),
    /// The same: it replaces whichever version is there
    Update(Install),
    /// Write the plugin as a tarball for `openclaw plugins install --force npm-pack:FILE`
    Pack {
        #[arg(long, default_value = "dist/openclaw-plugin", value_name = "DIR")]
        output_dir: PathBuf,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Common {
    /// The version, which must be this program's
    #[arg(long, value_name = "TAG")]
    tag: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Install {
    /// First take this plugin's links out of plugins.load.paths, after a backup of the config
    #[arg(long)]
    prune_linked_path: bool,
    /// [default: $CODEX_WAKE_OPENCLAW_CMD, or `openclaw`]
    #[arg(long, value_name = "CMD")]
    openclaw_path: Option<PathBuf>,
    /// [default: the one that OpenClaw would use]
    #[arg(long, value_name = "FILE")]
    openclaw_config: Option<PathBuf>,
    /// The variable that has the gateway's token or password, if OpenClaw's config does not lead to it
    #[arg(long, value_name = "NAME")]
    token_env: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub fn run(context: &Context, command: &Command) -> Result<Output> {
    match command {
        Command::Install(args) | Command::Update(args) => install(context, args),
        Command::Pack { output_dir, common } => pack(output_dir, common),
    }
}

impl Common {
    fn check_tag(&self) -> Result<()> {
        match self.tag.as_deref().map(str::trim).filter(|it| it.trim_start_matches('v') != VERSION)
        {
            Some(tag) => refuse!(
                "this program carries the plugin v{VERSION}, and downloads nothing; install codex-wake {} \
                 and run its `openclaw-plugin install`, or leave out --tag",
                quoted(tag)
            ),
            None => Ok(()),
        }
    }
}

fn install(context: &Context, args: &Install) -> Result<Output> {
    #[derive(Serialize)]
    struct Report<'a> {
        plugin_id: &'a str,
        version: &'a str,
        wake_root: &'a Path,
        gateway_url: &'a str,
        pruned_paths: Vec<PathBuf>,
        config_backup: Option<PathBuf>,
    }
    require_person("install the plugin")?;
    args.common.check_tag()?;
    let find = || Openclaw::find(args.openclaw_path.as_deref(), args.openclaw_config.as_deref());
    let openclaw = find()?;
    let pruned_paths = Vec::from_iter(openclaw.links().into_iter().map(|it| it.1));
    if let Some(link) = pruned_paths.first().filter(|_| !args.prune_linked_path) {
        refuse!(
            "OpenClaw links {}, which would hide this copy; add --prune-linked-path",
            shown(link)
        );
    }
    let root =
        if context.root_flag { context.root.clone() } else { openclaw.root(&context.places)? };
    if openclaw.entry()["config"]["wakeRoot"].is_string() && openclaw.root(&context.places)? != root
    {
        refuse!(
            "the plugin's config names another wakeRoot, which would win; leave out --wake-root, or run \
             `openclaw config unset plugins.entries.codex-wake.config.wakeRoot`"
        );
    }
    let config_backup = openclaw.prune_links()?;
    openclaw.install(context, &root)?;
    let choice = GatewayChoice { token_env: args.token_env.clone(), ..GatewayChoice::default() };
    let gateway = openclaw.admit(context, &root, &choice)?;
    let report = Report {
        plugin_id: plugin::ID,
        version: VERSION,
        wake_root: root.path(),
        gateway_url: &gateway.endpoint.url,
        pruned_paths,
        config_backup,
    };
    let warnings =
        plugin_problems(context, &find()?).into_iter().map(|it| format!("warning: {}", it.1));
    Ok(Output::report(&report, args.common.json).noting(warnings))
}

fn pack(folder: &Path, common: &Common) -> Result<Output> {
    #[derive(Serialize)]
    struct Report {
        tarball: PathBuf,
        version: &'static str,
    }
    common.check_tag()?;
    let scratch = tempfile::tempdir()?;
    plugin::write_to(&scratch.path().join("package"))?;
    let tar = Program::new("tar")
        .args([
            "--create",
            "--gzip",
            "--file=-",
            "--owner=0",
            "--group=0",
            "--mode=a+rX",
            "package",
        ])
        .current_dir(&scratch)
        .output()
        .map_err(|error| format!("cannot run tar: {error}; install it"))?;
    if !tar.status.success() {
        refuse!("tar failed: {}", String::from_utf8_lossy(&tar.stderr).trim());
    }
    let tarball = std::path::absolute(folder)?.join(format!("openclaw-codex-wake-{VERSION}.tgz"));
    write_file(&tarball, &tar.stdout)?;
    let hint =
        "after installing it, run `codex-wake openclaw connect --for-plugin` there".to_owned();
    Ok(Output::report(&Report { tarball, version: VERSION }, common.json).noting([hint]))
}
