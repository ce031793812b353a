//! Where buses are, and which wake roots deliver for them.

use std::path::{Path, PathBuf};

use mailbox::{Access, Code, Store};
use policy::grants::{Allowance, Grant, Grants};
use serde::{Deserialize, Serialize};
use spool::mail::BusKey;
use spool::{Dir, Places, Root, json};

use crate::context::{Context, is_read_only, usual_root};
use crate::error::Result;

pub const USUAL_ID: &str = "local";

#[derive(clap::Args)]
pub struct Choice {
    /// The bus's folder [default: ~/.local/state/codex-wake/a2a/ID]
    #[arg(long, global = true, value_name = "PATH")]
    pub bus_root: Option<PathBuf>,
    /// [default: local]
    #[arg(long, global = true, value_name = "ID")]
    pub bus_id: Option<String>,
    /// No effect: the result is always JSON
    #[arg(long, global = true, hide = true)]
    json: bool,
}

#[derive(Serialize, Deserialize)]
struct Known {
    bus_root: PathBuf,
}

/// Without `.` and a last slash. Links stay, to be refused.
pub fn absolute(typed: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(typed)?.components().collect())
}

impl Choice {
    pub fn id(&self) -> &str {
        self.bus_id.as_deref().unwrap_or(USUAL_ID)
    }

    pub fn root(&self, places: &Places) -> Result<PathBuf> {
        self.bus_root
            .as_deref()
            .map_or_else(|| Ok(places.state.join("a2a").join(self.id())), absolute)
    }

    pub fn open(&self, places: &Places, access: Access) -> Result<Store> {
        let root = self.root(places)?;
        if access != Access::Read && is_read_only(&root) {
            let why = "the bus is read-only here, as it is in Codex's sandbox; use the codex-wake MCP tools \
                       send_mail, list_mail, read_mail, ack_mail, reply_mail and cancel_mail";
            return Err(Code::StoreUnavailable.with(why).into());
        }
        Ok(Store::open(&root, self.bus_id.as_deref(), access)?)
    }
}

pub fn remember(bus_root: &Path, places: &Places) -> Result<()> {
    let known = json::pretty(&Known { bus_root: bus_root.to_owned() });
    Ok(Dir::create(&places.buses())?.replace(&BusKey::of(bus_root).file_name(), &known)?)
}

/// Those whose folder is still there.
pub fn known(places: &Places) -> Vec<PathBuf> {
    let Ok(folder) = Dir::open(&places.buses()) else { return Vec::new() };
    let known = folder
        .names()
        .unwrap_or_default()
        .into_iter()
        .filter_map(|it| folder.read_json::<Known>(it).ok()?);
    let mut roots = Vec::from_iter(known.map(|it| it.bus_root).filter(|it| it.exists()));
    roots.sort();
    roots
}

/// The one that was chosen, or else the one that a wake armed in `enrolled` would go to.
pub fn wake_root(context: &Context, enrolled: &Path) -> Result<Root> {
    let chosen = context.root_flag.then(|| context.root.clone());
    Ok(chosen
        .or_else(|| usual_root(enrolled, &context.places))
        .map_or_else(|| Root::in_tree(enrolled), Ok)?)
}

/// Returns why no notice will arrive for now, if none will.
pub fn grant_notices(
    context: &Context,
    bus_root: &Path,
    enrolled: &Path,
) -> Result<Option<String>> {
    let root = wake_root(context, enrolled)?;
    let allows = Allowance::Notices { bus_root: bus_root.into(), root: enrolled.into() };
    let grant = Grant { wake_root: root.path().into(), allows };
    grant.check(&context.writable())?;
    // Two daemons would each deliver every notice.
    for (id, _) in Grants::load(&context.places)
        .iter()
        .filter(|it| it.1.allows == grant.allows && *it.1 != grant)
    {
        Grants::revoke(id, &context.places)?;
    }
    grant.add(&context.places)?;
    context.activate(&root);
    Ok(context.at(root).why_unmonitored())
}
