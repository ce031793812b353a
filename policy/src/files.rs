//! Turns a role's paths into a Landlock domain.

use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, LandlockStatus, NetPort, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, make_bitflags, path_beneath_rules,
};
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};
use procfs::{FromRead, ProcResult};
use spool::Places;
use spool::drop_folder::Notes;

use crate::{Access, Place, Ports, Role};

/// The newest ABI whose rights we have reviewed. An older kernel enforces what it knows of them.
pub const NEWEST: ABI = ABI::V10;

const DNS_PORT: u16 = 53;

/// Where the tables' places are, for one process. A place that is not given gets no rule.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub programs: Vec<PathBuf>,
    pub libraries: Vec<PathBuf>,
    pub trees: Vec<PathBuf>,
    pub granted_folders: Vec<PathBuf>,
    pub places: Option<Places>,
    pub codex_home: Option<PathBuf>,
    pub tmux: Option<PathBuf>,
    pub secrets: Vec<PathBuf>,
    pub gh: Option<PathBuf>,
    pub gh_config: Option<PathBuf>,
    pub bus: Option<PathBuf>,
    pub store: Vec<PathBuf>,
    pub authorities: Vec<PathBuf>,
    pub port: Option<u16>,
}

impl Surroundings {
    /// The folders of the code that this process runs on, its own program excepted. Folders,
    /// because a system upgrade replaces the files.
    pub fn own_libraries() -> ProcResult<Vec<PathBuf>> {
        let own_address = Self::own_libraries as *const () as u64;
        let mut folders: Vec<_> = (MemoryMaps::from_file("/proc/self/maps")?.into_iter())
            .filter(|map| map.perms.contains(MMPermissions::EXECUTE))
            .filter(|map| !(map.address.0..map.address.1).contains(&own_address))
            .filter_map(|map| match map.pathname {
                MMapPath::Path(file) => file.parent().map(Path::to_owned),
                _ => None,
            })
            .collect();
        folders.dedup();
        Ok(folders)
    }

    fn paths(&self, place: Place) -> Vec<PathBuf> {
        let places = self.places.iter();
        let above_tmux = |levels| self.tmux.as_ref()?.ancestors().nth(levels);
        match place {
            Place::Fixed(path) => vec![path.into()],
            Place::Programs => self.programs.clone(),
            Place::Libraries => self.libraries.clone(),
            Place::Trees => self.trees.clone(),
            Place::Parents => (self.trees.iter().chain(places.map(|it| &it.state)))
                .map(|path| path.parent().unwrap_or(path).to_owned())
                .collect(),
            Place::GrantedFolders => self.granted_folders.clone(),
            Place::Monitors => places.map(Places::monitors).collect(),
            Place::Registry => places.map(|it| it.registry.clone()).collect(),
            Place::Sources => places.map(Places::sources).collect(),
            Place::Secrets => self.secrets.clone(),
            Place::Gh => Vec::from_iter(self.gh.clone()),
            Place::GhFolder => self.gh.iter().filter_map(|it| Some(it.parent()?.into())).collect(),
            Place::GhConfig => Vec::from_iter(self.gh_config.clone()),
            Place::Bus => Vec::from_iter(self.bus.clone()),
            Place::Store => self.store.clone(),
            Place::Authorities => self.authorities.clone(),
            Place::Grants => places.map(Places::grants).collect(),
            // Anyone can make a link of that name in /tmp.
            Place::Notes => Vec::from_iter(Notes::open().ok().map(|_| Notes::path())),
            Place::Rollouts => self.codex_home.iter().map(|it| Places::rollouts(it)).collect(),
            Place::WriterLocks => {
                self.codex_home.iter().map(|it| Places::writer_locks(it)).collect()
            }
            Place::Tmux => Vec::from_iter(self.tmux.clone()),
            Place::TmuxFolder => Vec::from_iter(above_tmux(1).map(Path::to_owned)),
            Place::TmuxLibraries => Vec::from_iter(above_tmux(2).map(|prefix| prefix.join("lib"))),
        }
    }
}

fn rights(access: Access) -> BitFlags<AccessFs> {
    match access {
        Access::List => AccessFs::ReadDir.into(),
        Access::Read => make_bitflags!(AccessFs::{ReadFile | ReadDir}),
        // Setting a bad entry aside is a rename, which needs the right to make one of its kind.
        Access::Write => make_bitflags!(AccessFs::{
            ReadFile | ReadDir | WriteFile | RemoveFile | RemoveDir
                | MakeReg | MakeDir | MakeSym | MakeFifo | MakeSock
        }),
        Access::Edit => make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate}),
        Access::Run => make_bitflags!(AccessFs::{ReadFile | Execute}),
        Access::MakeFolders => AccessFs::MakeDir.into(),
        Access::Connect => AccessFs::ResolveUnix.into(),
    }
}

/// Returns the ABI in force, or `None` on a kernel without Landlock.
pub fn restrict(role: Role, surroundings: &Surroundings) -> Result<Option<u8>, RulesetError> {
    let ports = role.profile().ports;
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?;
    if ports != Ports::Any {
        ruleset = ruleset.handle_access(AccessNet::from_all(NEWEST))?;
    }
    let mut ruleset = ruleset.create()?;
    if let (Ports::OfItsServer, Some(port)) = (ports, surroundings.port) {
        for (port, access) in [
            (port, AccessNet::ConnectTcp),
            (DNS_PORT, AccessNet::ConnectTcp),
            (DNS_PORT, AccessNet::ConnectSendUdp),
            // A question to a name server leaves from a port that the kernel picks.
            (0, AccessNet::BindUdp),
        ] {
            ruleset = ruleset.add_rule(NetPort::new(port, access))?;
        }
    }
    for rule in role.profiles().flat_map(|profile| profile.paths) {
        let paths = surroundings.paths(rule.place);
        ruleset = ruleset.add_rules(path_beneath_rules(paths, rights(rule.access)))?;
    }
    Ok(match ruleset.restrict_self()?.landlock {
        LandlockStatus::Available { effective_abi, .. } => Some(effective_abi as u8),
        _ => None,
    })
}
