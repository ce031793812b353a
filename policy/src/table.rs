//! The vocabulary of the sandbox tables.

use std::fmt;
use std::str::FromStr;

use ipc::launch::Worker;
use serde::{Serialize, Serializer};

use crate::profiles;

macro_rules! roles {
    ($($role:ident => $profile:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Role { $($role,)* }

        impl Role {
            pub const ALL: [Self; [$(Role::$role,)*].len()] = [$(Self::$role,)*];

            pub fn profile(self) -> &'static Profile {
                match self { $(Self::$role => &profiles::$profile,)* }
            }
        }
    };
}

roles! {
    Keeper => KEEPER,
    NetworkLauncher => NETWORK_LAUNCHER,
    Broker => BROKER,
    Files => FILES,
    Poll => POLL,
    Proc => PROC,
    Content => CONTENT,
    Turns => TURNS,
    Codex => CODEX,
    Pane => PANE,
    Dbus => DBUS,
    Secret => SECRET,
    Gh => GH,
    Mailbox => MAILBOX,
    Notifier => NOTIFIER,
    Http => HTTP,
    Github => GITHUB,
    Webhook => WEBHOOK,
    Openclaw => OPENCLAW,
}

/// No process is on both sides: one has Unix sockets, the other the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Local,
    Network,
}

impl Role {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.profile().name == name)
    }

    /// They are Unix sockets on the local side, and the network's on the other.
    pub fn opens_sockets(self) -> bool {
        let mut calls = self.profiles().flat_map(|it| it.calls).copied().flatten();
        calls.any(|call| call.number == libc::SYS_socket)
    }

    /// The role's own profile and, as a sandbox is inherited, those of the roles that it starts.
    pub fn profiles(self) -> impl Iterator<Item = &'static Profile> {
        let own = self.profile();
        let is_started =
            move |other: &&Profile| own.launches && !other.launches && other.side == own.side;
        std::iter::once(own).chain(Self::ALL.into_iter().map(Self::profile).filter(is_started))
    }
}

impl From<Worker> for Role {
    fn from(worker: Worker) -> Self {
        match worker {
            Worker::Files => Self::Files,
            Worker::Poll => Self::Poll,
            Worker::Proc => Self::Proc,
            Worker::Content => Self::Content,
            Worker::Turns(_) | Worker::Usage => Self::Turns,
            Worker::Codex(_) | Worker::Headless(_) => Self::Codex,
            Worker::Pane(_) => Self::Pane,
            Worker::Dbus(_) => Self::Dbus,
            Worker::Secret(_) | Worker::GatewaySecret(_) => Self::Secret,
            Worker::Gh(_) => Self::Gh,
            Worker::Mailbox(_) => Self::Mailbox,
            Worker::Notifier(_) => Self::Notifier,
            Worker::Http(..) => Self::Http,
            Worker::Github(..) => Self::Github,
            Worker::Webhook(..) => Self::Webhook,
            Worker::Openclaw(..) => Self::Openclaw,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.profile().name)
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::named(name).ok_or("there is no such role")
    }
}

impl Serialize for Role {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Debug)]
pub struct Profile {
    pub name: &'static str,
    pub side: Side,
    /// Whether it starts the other roles of its side.
    pub launches: bool,
    /// Any other system call fails with `ENOSYS`, which makes libc fall back rather than die.
    pub calls: &'static [&'static [Call]],
    /// No other file can be opened, listed, created, removed or run.
    pub paths: &'static [PathRule],
    pub ports: Ports,
}

/// Which TCP and UDP ports Landlock leaves to a role, on a kernel that can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ports {
    None,
    /// It may connect to its server's port, and to a name server's.
    OfItsServer,
    /// Its children's are not known when it is confined.
    Any,
}

#[derive(Debug)]
pub struct Call {
    pub name: &'static str,
    pub number: libc::c_long,
    pub args: Args,
    /// With the names of its constants.
    pub args_as_written: &'static str,
    pub why: &'static str,
}

/// Conditions on arguments, which are counted from 0.
#[derive(Clone, Copy, Debug)]
pub enum Args {
    Any,
    /// The argument is one of these.
    OneOf(u8, &'static [i32]),
    /// The argument has none of these bits.
    Without(u8, i32),
    /// A Unix socket of this type.
    Unix(i32),
    /// An IPv4 or IPv6 socket of this type.
    Internet(i32),
}

#[derive(Debug)]
pub struct PathRule {
    pub access: Access,
    pub place: Place,
    pub why: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    List,
    Read,
    /// Read, write, create, remove, and rename within one folder.
    Write,
    /// Read, write and truncate a file that is there.
    Edit,
    Run,
    MakeFolders,
    Connect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Fixed(&'static str),
    /// Our own programs, as they were when the daemon started.
    Programs,
    /// The folders of the dynamic loader and the libraries that we run on.
    Libraries,
    Trees,
    /// The folders that hold the trees and our state, in which those can be made anew.
    Parents,
    /// The folders of the files that the operator lets wakes read.
    GrantedFolders,
    Monitors,
    Grants,
    Sources,
    Registry,
    Notes,
    Rollouts,
    /// Codex's folder of the locks that say which process has which thread.
    WriterLocks,
    Tmux,
    /// The folder that holds tmux, which an upgrade replaces.
    TmuxFolder,
    /// The `lib` folder beside that one.
    TmuxLibraries,
    /// The files that hold one source's secrets.
    Secrets,
    Gh,
    GhFolder,
    GhConfig,
    /// The socket of the user's session bus.
    Bus,
    /// A mail bus's database, with its log, its lock and its bell.
    Store,
    /// The receipt authority files that are granted for that bus.
    Authorities,
}
