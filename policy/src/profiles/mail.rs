//! The two roles of a bus. Their rules name single files, so neither can read a capability.

use libc::{F_GETLK, F_SETLK, F_SETLKW, O_TRUNC};

use super::{EVERY_ROLE, INOTIFY, READ_FILES, READ_LINKS, REAL_PATHS, STAT, path};
use crate::table::Access::{Edit, Read};
use crate::table::Args::{Any, OneOf, Without};
use crate::table::{Call, Place, Ports, Profile, Side};

#[rustfmt::skip]
const READ_STORE: &[Call] = calls! {
    SYS_pread64,         Any, "the store's pages";
    SYS_fcntl,           OneOf(1, &[F_GETLK, F_SETLK, F_SETLKW]), "SQLite's locks";
    SYS_flock,           Any, "the lock that keeps a restore or a recovery out";
    SYS_clock_nanosleep, Any, "waiting for either";
    SYS_statfs,          Any, "whether SQLite is safe on that file system";
    SYS_geteuid,         Any, "whether the files are this user's";
    SYS_getpid,          Any, "SQLite notices a fork by it";
};

#[rustfmt::skip]
pub static MAILBOX: Profile = Profile {
    name: "mailbox",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_LINKS, REAL_PATHS, READ_FILES, INOTIFY, READ_STORE],
    paths: &[
        path(Read, Place::Store,       "receipts"),
        path(Read, Place::Authorities, "whose receipts a root may wait for"),
    ],
};

#[rustfmt::skip]
pub static NOTIFIER: Profile = Profile {
    name: "notifier",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_LINKS, REAL_PATHS, INOTIFY, READ_STORE, calls! {
        SYS_openat,    Without(2, O_TRUNC), "the store's files";
        SYS_pwrite64,  Any,                 "notification state";
        SYS_fsync,     Any,                 "making it durable";
        SYS_ftruncate, Any,                 "emptying the store's log";
    }],
    paths: &[
        path(Edit, Place::Store,                 "notification state"),
        path(Read, Place::Fixed("/dev/urandom"), "SQLite salts its log from it"),
    ],
};
