use std::path::{Path, PathBuf};
use std::time::Duration;

use policy::registry::{Area, Registry};
use spool::text::shown;
use spool::{Holder, Root, Time, WakeId};

use crate::addressee::stable_program;
use crate::context::{Context, wait_until};
use crate::error::{Result, refuse};
use crate::operate::{remove_file, supervisor};
use crate::output::Output;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct EnrollArgs {
    /// The repository whose .codex/wake to serve [default: this one]
    #[arg(long, value_name = "PATH")]
    repo_root: Option<PathBuf>,
    /// Serve every repository in this folder, now and later
    #[arg(long, value_name = "DIR", conflicts_with_all = ["repo_root", "codex_path", "disabled"])]
    under: Option<PathBuf>,
    /// [default: the repository's name and a hash of the root's path]
    #[arg(long, value_name = "ID", value_parser = root_id)]
    root_id: Option<String>,
    #[arg(long, value_name = "TEXT")]
    owner_kind: Option<String>,
    #[arg(long, value_name = "TEXT")]
    owner_name: Option<String>,
    /// The Codex for this root's headless turns
    #[arg(long, value_name = "CMD")]
    codex_path: Option<PathBuf>,
    /// No effect: OpenClaw is reached without its program
    #[arg(long, hide = true)]
    openclaw_path: Option<PathBuf>,
    /// Keep the root on the list, but do not serve it
    #[arg(long)]
    disabled: bool,
}

#[derive(clap::Args)]
pub struct UnenrollArgs {
    /// Instead of --wake-root
    #[arg(long, value_name = "ID")]
    root_id: Option<String>,
    /// A folder that was enrolled with --under
    #[arg(long, value_name = "DIR", conflicts_with = "root_id")]
    under: Option<PathBuf>,
}

/// It names a file, as a wake's id does.
fn root_id(text: &str) -> std::result::Result<String, &'static str> {
    text.parse::<WakeId>()
        .map(|_| text.to_owned())
        .map_err(|_| "an id is made of letters, digits, `-`, `_` and `.`")
}

pub fn enroll(context: &Context, args: &EnrollArgs) -> Result<Output> {
    let places = &context.places;
    let idle = supervisor::holder(places).is_none().then(|| {
        "the supervisor is not running; start it with `codex-wake supervisor start`".to_owned()
    });
    if let Some(dir) = &args.under {
        let under = folder(dir)?;
        let root_id = args.root_id.clone().unwrap_or_else(|| {
            format!("under-{}-{}", supervisor::slug(&under), &spool::digest(shown(&under))[..8])
        });
        let area = Area { root_id, under };
        let file = area.save(places)?;
        let output = Output::default().line(format_args!("enrolled {}", area.root_id));
        return Ok(output
            .field("path", file.display())
            .field("under", area.under.display())
            .noting(idle));
    }

    let root = match &args.repo_root {
        Some(tree) if !context.root_flag => Root::in_tree(&folder(tree)?)?,
        _ => context.root_to_serve()?,
    };
    let registry = Registry::load(places);
    let mut enrolment = supervisor::enrolment(&root, &registry);
    enrolment.root_id = args.root_id.clone().unwrap_or(enrolment.root_id);
    if let Some(other) = registry
        .enrolments
        .iter()
        .find(|it| it.entry.root_id == enrolment.root_id && it.entry.root().as_ref() != Some(&root))
    {
        refuse!("that id belongs to {}; choose another --root-id", shown(&other.entry.wake_root));
    }
    (enrolment.enabled, enrolment.updated_at) = (!args.disabled, Time::now());
    enrolment.owner.kind = args.owner_kind.clone().unwrap_or(enrolment.owner.kind);
    enrolment.owner.name = args.owner_name.clone().unwrap_or(enrolment.owner.name);
    enrolment.dispatch.codex_cmd =
        args.codex_path.as_deref().map(|it| stable_program(context, it)).transpose()?;
    // A root outside any repository is its own tree, which the supervisor does not make.
    if root.path() == root.tree() {
        spool::Spool::create(&root)?;
    }
    folder(root.tree())?;
    let file = enrolment.save(places)?;
    for earlier in registry
        .enrolments
        .iter()
        .filter(|it| it.entry.root().as_ref() == Some(&root) && it.file != file)
    {
        remove_file(&earlier.file)?;
    }

    let is_awaited = idle.is_none() && enrolment.enabled;
    let is_served = !is_awaited
        || wait_until(PATIENCE, || {
            Holder::of(&root).is_some_and(Holder::serves)
                || spool::health::python_monitor(&root, places).is_some()
        });
    let late = (!is_served).then(|| {
        "the supervisor has not taken it up; see `codex-wake supervisor status`".to_owned()
    });
    let output = Output::default().line(format_args!("enrolled {}", enrolment.root_id));
    Ok(output
        .field("path", file.display())
        .field("wake_root", root.path().display())
        .noting(idle)
        .noting(late))
}

fn folder(path: &Path) -> Result<PathBuf> {
    Some(spool::resolve(path)?)
        .filter(|it| it.is_dir())
        .ok_or_else(|| format!("{} is not a folder; check the path", shown(path)).into())
}

pub fn unenroll(context: &Context, args: &UnenrollArgs) -> Result<Output> {
    if context.root_flag == (args.root_id.is_some() || args.under.is_some()) {
        refuse!(
            "give exactly one of --wake-root, --root-id and --under; see `codex-wake supervisor status`"
        );
    }
    let (registry, under) =
        (Registry::load(&context.places), args.under.as_deref().map(spool::resolve).transpose()?);
    let is_named = |id: &String| args.root_id.as_ref() == Some(id);
    let roots = (registry.enrolments.iter())
        .filter(|it| {
            is_named(&it.entry.root_id)
                || context.root_flag && it.entry.root().as_ref() == Some(&context.root)
        })
        .map(|it| (&it.entry.root_id, &it.file));
    let areas = registry
        .areas
        .iter()
        .filter(|it| is_named(&it.entry.root_id) || under.as_ref() == Some(&it.entry.under));
    let found: Vec<_> = roots.chain(areas.map(|it| (&it.entry.root_id, &it.file))).collect();
    if found.is_empty() {
        refuse!("that is not enrolled; see `codex-wake supervisor status`");
    }
    found.into_iter().try_fold(Output::default(), |output, (id, file)| {
        remove_file(file)?;
        Ok(output.line(format_args!("unenrolled {id}")).field("removed", file.display()))
    })
}
