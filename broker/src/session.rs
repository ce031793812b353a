//! What the local workers of sources need of the user's session. It is found once, from the
//! environment, which no worker has.

use std::env;
use std::path::{Path, PathBuf};

use policy::grants::Grants;
use policy::programs::Writable;
use policy::sources::secret_file_name;
use spool::Places;
use spool::openclaw::GatewayId;
use spool::source::Source;

use crate::Fatal;

pub struct Session {
    /// The bus that the user's service manager is on, whichever one a desktop has started.
    pub manager_bus: PathBuf,
    pub gh: Option<PathBuf>,
    gh_config: PathBuf,
}

impl Session {
    pub fn find(writable: &Writable, places: &Places) -> Self {
        let folder = |name| env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let usual = || format!("/run/user/{}", nix::unistd::geteuid()).into();
        Self {
            manager_bus: folder("XDG_RUNTIME_DIR").unwrap_or_else(usual).join("bus"),
            gh: writable.find_gh(),
            gh_config: folder("GH_CONFIG_DIR")
                .unwrap_or_else(|| places.config.with_file_name("gh")),
        }
    }

    /// In the form of [`Self::helper_arguments`].
    pub fn gateway_arguments(id: GatewayId, places: &Places) -> Vec<PathBuf> {
        let [device_key, token] = id.secret_files().map(|it| places.secrets().join(it));
        let token = token.exists().then(|| ["the gateway's token".into(), token]);
        let device = [PathBuf::new(), "the device's key".into(), device_key];
        device.into_iter().chain(token.into_iter().flatten()).collect()
    }

    /// For `gh`: the program, its folder, the bus and the host. Otherwise the root's credential
    /// file, which may be empty, and then each secret's name and its own file.
    pub fn helper_arguments(
        &self,
        source: &Source,
        places: &Places,
    ) -> Result<Vec<PathBuf>, Fatal> {
        if let Some(host) = source.gh_host() {
            let gh = self.gh.clone().ok_or(
                "`gh` was not on the PATH at the start; install it and restart the daemon, or give the source a --credential-ref",
            )?;
            return Ok(vec![gh, self.gh_config.clone(), self.manager_bus.clone(), host.into()]);
        }
        let grants = Grants::load(places);
        let shared = grants.credential_file(&source.wake_root).map_or(Path::new(""), |it| it.1);
        let own = source.secret_names().into_iter().flat_map(|name| {
            [name.as_str().into(), places.secrets().join(secret_file_name(source.id(), name))]
        });
        Ok([shared.to_owned()].into_iter().chain(own).collect())
    }
}
