//! What each process may do ([`profiles`], applied by [`confine`]), and what each wake may do
//! ([`authority`], widened by [`grants`]).

pub mod authority;
mod confine;
mod descriptors;
mod files;
mod filter;
pub mod grants;
pub mod limits;
pub mod profiles;
pub mod programs;
pub mod registry;
pub mod sources;
mod table;
pub mod verify;

pub use confine::{Error, NAME_PREFIX, begin, confine, name_process, shed_descriptors};
pub use files::Surroundings;
pub use table::{Access, Args, Call, PathRule, Place, Ports, Profile, Role, Side};
