//! The roles that observe sources, those that fetch their secrets, and OpenClaw's dispatcher,
//! which needs just what a polled source does.

use libc::{
    F_DUPFD_CLOEXEC, F_GETFL, F_SETFL, IP_RECVERR, IPV6_RECVERR, SO_ERROR, SO_RCVTIMEO,
    SO_SNDTIMEO, SOCK_DGRAM, SOCK_STREAM, TCP_NODELAY,
};

use super::{EVERY_ROLE, READ_FILES, SPAWN, STAT, path};
use crate::table::Access::{Connect, Read, Run, Write};
use crate::table::Args::{Any, Internet, OneOf, Unix};
use crate::table::{Call, PathRule, Place, Ports, Profile, Side};

const FIONBIO: i32 = libc::FIONBIO as i32;
const FIONREAD: i32 = libc::FIONREAD as i32;

/// It has no way to open a socket: its one connection is made before it is confined.
pub static DBUS: Profile = Profile {
    name: "dbus",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE],
    paths: &[],
};

pub static SECRET: Profile = Profile {
    name: "secret",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, READ_FILES],
    paths: &[path(Read, Place::Secrets, "all that it is for")],
};

/// `gh auth token` inherits all this.
#[rustfmt::skip]
pub static GH: Profile = Profile {
    name: "gh",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_FILES, SPAWN, calls! {
        SYS_pipe2,             Any,                          "the token's way from `gh`";
        SYS_write,             Any,                          "the token's way from `gh`";
        SYS_fcntl,             OneOf(1, &[F_GETFL, F_SETFL, F_DUPFD_CLOEXEC]), "Go sets up its descriptors";
        SYS_futex,             Any,                          "Go's threads";
        SYS_gettid,            Any,                          "Go's threads";
        SYS_nanosleep,         Any,                          "Go's threads";
        SYS_sched_yield,       Any,                          "Go's threads";
        SYS_rt_sigreturn,      Any,                          "Go's threads";
        SYS_epoll_create1,     Any,                          "Go's waiting";
        SYS_epoll_ctl,         Any,                          "Go's waiting";
        SYS_epoll_pwait,       Any,                          "Go's waiting";
        SYS_eventfd2,          Any,                          "Go's waiting";
        SYS_socket,            Unix(SOCK_STREAM),            "the keyring, over the session bus";
        SYS_connect,           Any,                          "the keyring, over the session bus";
        SYS_sendmsg,           Any,                          "the keyring, over the session bus";
        SYS_recvmsg,           Any,                          "the keyring, over the session bus";
        SYS_getuid,            Any,                          "telling the bus who it is";
        SYS_getgid,            Any,                          "telling the bus who it is";
        SYS_getpid,            Any,                          "telling the bus who it is";
        SYS_geteuid,           Any,                          "telling the bus who it is";
    }],
    paths: &[
        path(Run,     Place::Gh,                        "the one program that it runs"),
        path(Run,     Place::Libraries,                 "its loader and libraries"),
        path(Read,    Place::Fixed("/etc/ld.so.cache"), "finding those"),
        path(Read,    Place::GhConfig,                  "the account, and the token if no keyring has it"),
        path(Connect, Place::Bus,                       "the keyring"),
        path(Write,   Place::Fixed("/dev/null"),        "its input and its errors"),
    ],
};

#[rustfmt::skip]
const FETCH: &[Call] = calls! {
    SYS_socket,      Internet(SOCK_STREAM), "a connection to its server";
    SYS_connect,     Any,                   "a connection to its server";
    SYS_ioctl,       OneOf(1, &[FIONBIO]),  "which must not block for longer than its time limit";
    SYS_setsockopt,  OneOf(2, &[SO_RCVTIMEO, SO_SNDTIMEO, TCP_NODELAY]), "time limits, and no delay of a request";
    SYS_getsockopt,  OneOf(2, &[SO_ERROR]), "why it failed";
    SYS_socket,      Internet(SOCK_DGRAM),  "libc's resolver asks a name server";
    SYS_sendmmsg,    Any,                   "libc's resolver asks a name server";
    SYS_setsockopt,  OneOf(2, &[IP_RECVERR, IPV6_RECVERR]), "and hears if there is none";
    SYS_ioctl,       OneOf(1, &[FIONREAD]), "the size of its answer";
    SYS_writev,      Any,                   "asking again over TCP, for a long one; and TLS records";
    SYS_futex,       Any,                   "one-time set-up in libc";
};

#[rustfmt::skip]
const FETCH_PATHS: &[PathRule] = &[
    path(Read, Place::Fixed("/etc/resolv.conf"),   "resolving its server's name"),
    path(Read, Place::Fixed("/etc/hosts"),         "resolving its server's name"),
    path(Read, Place::Fixed("/etc/host.conf"),     "resolving its server's name"),
    path(Read, Place::Fixed("/etc/nsswitch.conf"), "resolving its server's name"),
    path(Read, Place::Fixed("/etc/ssl/certs"),     "the system's CA store"),
    path(Read, Place::Fixed("/etc/ssl/cert.pem"),  "the same, on Alpine"),
    path(Read, Place::Fixed("/etc/ssl/ca-bundle.pem"), "the same, on SUSE"),
    path(Read, Place::Fixed("/etc/pki/ca-trust"),  "the same, on Fedora and RHEL"),
    path(Read, Place::Fixed("/etc/ca-certificates"), "the same, on Arch"),
];

const fn fetcher(name: &'static str) -> Profile {
    Profile {
        name,
        side: Side::Network,
        launches: false,
        ports: Ports::OfItsServer,
        calls: &[EVERY_ROLE, STAT, READ_FILES, FETCH],
        paths: FETCH_PATHS,
    }
}

pub static HTTP: Profile = fetcher("http");
pub static GITHUB: Profile = fetcher("github");
pub static OPENCLAW: Profile = fetcher("openclaw");

/// It can open no socket and no file: it takes its address before it is confined.
#[rustfmt::skip]
pub static WEBHOOK: Profile = Profile {
    name: "webhook",
    side: Side::Network,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, calls! {
        SYS_accept4,     Any, "a delivery's connection";
        SYS_writev,      Any, "its answer";
        SYS_shutdown,    Any, "its end";
        SYS_epoll_ctl,   Any, "waiting on several";
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait,  Any, "waiting on several";
        SYS_epoll_pwait, Any, "waiting on several";
        SYS_write,       Any, "waking its own loop";
    }],
    paths: &[],
};
