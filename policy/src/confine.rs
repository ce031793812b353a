//! The two steps that every process of the daemon takes before it reads any input.

use std::ffi::CString;

use caps::CapSet;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};

use crate::{Role, Surroundings, descriptors, files, filter};

/// Begins the name of every process of the daemon but the keeper.
pub const NAME_PREFIX: &str = "cw-";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot prepare the process: {0}")]
    Os(#[from] nix::Error),
    #[error("cannot give up capabilities: {0}")]
    Capabilities(#[from] caps::errors::CapsError),
    #[error("cannot apply Landlock: {0}")]
    Landlock(#[from] landlock::RulesetError),
    #[error("cannot build the seccomp filter: {0}")]
    Filter(#[from] seccompiler::BackendError),
    #[error("cannot apply seccomp, and the daemon does not run without it: {0}")]
    Seccomp(#[from] seccompiler::Error),
}

/// The first thing that a child of the keeper does: it keeps no stray descriptor, and does not
/// outlive its parent.
pub fn begin(name: &str) -> Result<(), Error> {
    shed_descriptors()?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    name_process(name)?;
    Ok(SigSet::empty().thread_set_mask()?)
}

pub fn name_process(name: &str) -> Result<(), Error> {
    Ok(prctl::set_name(&CString::new(format!("{NAME_PREFIX}{name}")).unwrap_or_default())?)
}

/// Only for the first lines of `main`.
pub fn shed_descriptors() -> Result<(), Error> {
    Ok(descriptors::close_inherited()?)
}

/// Applies the role's profile for good. The process must have one thread. Returns the Landlock ABI, or
/// `None` on a kernel without it, where seccomp alone keeps the roles apart.
pub fn confine(role: Role, surroundings: &Surroundings) -> Result<Option<u8>, Error> {
    prctl::set_no_new_privs()?;
    // Only a privileged process can shrink this set. `no_new_privs` makes it moot for the others.
    if caps::has_cap(None, CapSet::Effective, caps::Capability::CAP_SETPCAP)? {
        caps::clear(None, CapSet::Bounding)?;
    }
    // This empties the effective set too, and the ambient set cannot exceed either.
    for set in [CapSet::Permitted, CapSet::Inheritable] {
        // A hardened unit forbids even a change that changes nothing.
        if !caps::read(None, set)?.is_empty() {
            caps::clear(None, set)?;
        }
    }
    let landlock_abi = files::restrict(role, surroundings)?;
    seccompiler::apply_filter(&filter::compile(role)?)?;
    Ok(landlock_abi)
}
