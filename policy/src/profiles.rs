//! The sandbox of every role. Enforcement and `docs/sandbox.md` both derive from here.

use libc::{
    CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER,
    CLONE_NEWUTS, F_DUPFD_CLOEXEC, F_GETFD, F_GETFL, F_OFD_GETLK, F_OFD_SETLK, F_SETFD, F_SETFL,
    O_ACCMODE, O_CREAT, O_TRUNC, PR_CAPBSET_DROP, PR_CAPBSET_READ, PR_SET_NAME,
    PR_SET_NO_NEW_PRIVS, PR_SET_PDEATHSIG, PROT_EXEC, SIGKILL, SO_PEERCRED, SOCK_SEQPACKET,
    SOCK_STREAM,
};

use crate::table::Access::{Connect, List, MakeFolders, Read, Run, Write};
use crate::table::Args::{Any, OneOf, Unix, Without};
use crate::table::{Access, Call, PathRule, Place, Ports, Profile, Side};

macro_rules! calls {
    ($($(#[$only:meta])? $number:ident, $args:expr, $why:literal;)*) => {
        &[$($(#[$only])? Call {
            name: stringify!($number).split_at("SYS_".len()).1,
            number: libc::$number,
            args: $args,
            args_as_written: stringify!($args),
            why: $why,
        },)*]
    };
}

mod mail;
mod sources;

pub use self::mail::{MAILBOX, NOTIFIER};
pub use self::sources::{DBUS, GH, GITHUB, HTTP, OPENCLAW, SECRET, WEBHOOK};

const fn path(access: Access, place: Place, why: &'static str) -> PathRule {
    PathRule { access, place, why }
}

const NAMESPACES: i32 = CLONE_NEWNS
    | CLONE_NEWCGROUP
    | CLONE_NEWUTS
    | CLONE_NEWIPC
    | CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNET;

#[rustfmt::skip]
pub const EVERY_ROLE: &[Call] = calls! {
    SYS_brk,             Any,                   "the allocator";
    SYS_mmap,            Without(2, PROT_EXEC), "the allocator; no new code";
    SYS_mremap,          Any,                   "the allocator";
    SYS_munmap,          Any,                   "the allocator";
    SYS_getrandom,       Any,                   "hash seeds, file names and WebSocket masks";
    SYS_clock_gettime,   Any,                   "the time, where the vDSO cannot tell it";
    #[cfg(target_arch = "x86_64")]
    SYS_poll,            Any,                   "waiting";
    SYS_ppoll,           Any,                   "waiting";
    SYS_restart_syscall, Any,                   "waiting again after a stop or a suspend";
    SYS_recvfrom,        Any,                   "messages on sockets that it was given";
    SYS_sendto,          Any,                   "messages on sockets that it was given, which cannot be re-aimed";
    SYS_close,           Any,                   "releasing descriptors";
    SYS_fcntl,           OneOf(1, &[F_GETFD]),  "Rust checks a descriptor before closing it";
    SYS_sigaltstack,     Any,                   "Rust takes down its signal stack on exit";
    SYS_exit_group,      Any,                   "exiting";
};

#[rustfmt::skip]
const STAT: &[Call] = calls! {
    SYS_statx,      Any, "a file's type, size and time";
    SYS_newfstatat, Any, "the same, as libc asks for it";
    SYS_fstat,      Any, "the same, of an open file";
};

#[rustfmt::skip]
const READ_LINKS: &[Call] = calls! {
    #[cfg(target_arch = "x86_64")]
    SYS_readlink,   Any, "resolving a path";
    SYS_readlinkat, Any, "resolving a path";
};

#[rustfmt::skip]
const REAL_PATHS: &[Call] = calls! {
    SYS_faccessat2, OneOf(2, &[libc::F_OK]), "realpath checks a folder before `..` or a last `/`";
};

#[rustfmt::skip]
const READ_FILES: &[Call] = calls! {
    SYS_openat, Without(2, O_ACCMODE | O_CREAT | O_TRUNC), "opening the listed paths, for reading only";
    SYS_read,   Any,                                       "reading them";
    SYS_lseek,  Any,                                       "moving about in them";
};

#[rustfmt::skip]
const INOTIFY: &[Call] = calls! {
    SYS_inotify_add_watch, Any, "file events";
    SYS_inotify_rm_watch,  Any, "file events";
    SYS_read,              Any, "file events";
};

/// Starting a program, and its way to `main`.
#[rustfmt::skip]
const SPAWN: &[Call] = calls! {
    SYS_clone,           Without(0, NAMESPACES),        "starting a child";
    #[cfg(target_arch = "x86_64")]
    SYS_dup2,            Any,                           "placing its descriptors";
    SYS_dup3,            Any,                           "placing its descriptors";
    SYS_openat,          Without(2, O_CREAT | O_TRUNC), "/dev/null as its output";
    SYS_execve,          Any,                           "running one of the listed programs";
    SYS_exit,            Any,                           "a child that could not";
    SYS_wait4,           Any,                           "reaping it";
    SYS_rt_sigaction,    Any,                           "signal set-up in libc and Rust";
    SYS_rt_sigprocmask,  Any,                           "signal set-up in libc and Rust";
    SYS_mmap,            Any,                           "the loader maps libraries";
    SYS_mprotect,        Any,                           "the loader seals relocations";
    SYS_pread64,         Any,                           "the loader reads headers";
    #[cfg(target_arch = "x86_64")]
    SYS_arch_prctl,      Any,                           "thread-local storage";
    SYS_set_tid_address, Any,                           "libc's start-up";
    SYS_prlimit64,       OneOf(0, &[0]),                "its own stack and descriptor limits";
};

/// Serving the broker, and all that a child does until it has confined itself.
#[rustfmt::skip]
const LAUNCH: &[Call] = calls! {
    SYS_recvmsg,                 Any,                          "requests, and descriptors from the keeper";
    SYS_socketpair,              Unix(SOCK_SEQPACKET),         "a new child's link";
    SYS_sendmsg,                 Any,                          "passing that link to the broker";
    SYS_kill,                    OneOf(1, &[SIGKILL]),         "ending a child";
    SYS_close_range,             Any,                          "shedding inherited descriptors";
    SYS_fcntl,                   OneOf(1, &[F_DUPFD_CLOEXEC]), "taking over its link";
    SYS_prctl,                   OneOf(0, &[PR_SET_NAME, PR_SET_PDEATHSIG, PR_SET_NO_NEW_PRIVS, PR_CAPBSET_READ, PR_CAPBSET_DROP]),
                                                               "its name, dying with its parent, and giving up privileges";
    SYS_capget,                  Any,                          "giving up capabilities";
    SYS_capset,                  Any,                          "giving up capabilities";
    SYS_landlock_create_ruleset, Any,                          "confining itself";
    SYS_landlock_add_rule,       Any,                          "confining itself";
    SYS_landlock_restrict_self,  Any,                          "confining itself";
    SYS_seccomp,                 Any,                          "confining itself";
};

#[rustfmt::skip]
const CONNECT: &[Call] = calls! {
    SYS_socket,     Unix(SOCK_STREAM),        "a connection to Codex or tmux";
    SYS_connect,    Any,                      "a connection to Codex or tmux";
    SYS_getsockopt, OneOf(2, &[SO_PEERCRED]), "who is at its other end";
    SYS_geteuid,    Any,                      "whether that is this user";
};

#[rustfmt::skip]
const LIST_FOLDERS: &[Call] = calls! {
    SYS_getdents64, Any,                                    "listing a folder";
    SYS_fcntl,      OneOf(1, &[F_GETFL, F_SETFD]), "libc's way to open one for that";
};

#[rustfmt::skip]
pub static KEEPER: Profile = Profile {
    name: "keeper",
    side: Side::Local,
    launches: true,
    ports: Ports::None,
    calls: &[EVERY_ROLE, SPAWN, LAUNCH, CONNECT, calls! {
        SYS_socket, Unix(SOCK_SEQPACKET), "asking systemd's unit for a headless Codex";
        SYS_setpgid, OneOf(0, &[0]), "the helper that runs `gh` leads a group, which ends with it";
        SYS_inotify_init1, Any, "an observer, before it confines itself, sets up its waiting";
        SYS_epoll_create1, Any, "an observer, before it confines itself, sets up its waiting";
        SYS_flock, Any, "a dispatcher, before it confines itself, takes a lease on our own app-server";
        #[cfg(target_arch = "x86_64")]
        SYS_mkdir, Any, "and makes the folders of Codex's that a rule is about to name";
    }],
    paths: &[
        path(Run,         Place::Programs,             "its children"),
        path(Run,         Place::Libraries,            "their loader"),
        path(Run,         Place::TmuxFolder,           "tmux, for the pane dispatcher"),
        path(Run,         Place::GhFolder,             "`gh`, for the helper that asks it for a token"),
        path(Write,       Place::Fixed("/dev/null"),   "their output"),
        path(Read,        Place::Fixed("/"),           "a Codex home can be granted anywhere, at any time"),
        path(Connect,     Place::Fixed("/"),           "and its socket is made later, wherever Codex likes"),
        path(MakeFolders, Place::Fixed("/"),           "children make our folders again when they have been deleted"),
        path(Write,       Place::Parents,              "a rule follows its inode, and a tree can be cloned anew"),
        path(Write,       Place::Fixed("/tmp"),        "so can the folder of notes"),
    ],
};

#[rustfmt::skip]
pub static NETWORK_LAUNCHER: Profile = Profile {
    name: "launcher",
    side: Side::Network,
    launches: true,
    ports: Ports::Any,
    calls: &[EVERY_ROLE, SPAWN, LAUNCH, STAT, READ_FILES, calls! {
        SYS_bind,          Any, "a listener, before it confines itself, takes its address";
        SYS_listen,        Any, "a listener, before it confines itself, takes its address";
        SYS_setsockopt,    OneOf(2, &[libc::SO_REUSEADDR]), "even just after an earlier one has had it";
        SYS_epoll_create1, Any, "and sets up its waiting";
        SYS_eventfd2,      Any, "and sets up its waiting";
        SYS_fcntl,         OneOf(1, &[F_GETFL]), "for which tokio checks that its sockets do not block";
    }],
    paths: &[
        path(Run,   Place::Programs,                  "its children"),
        path(Run,   Place::Libraries,                 "their loader and libraries"),
        path(Read,  Place::Fixed("/etc"),             "finding those; and a rule follows its inode, while the resolver's files are replaced"),
        path(Read,  Place::Fixed("/run/systemd/resolve"), "`resolv.conf` can be a link to here"),
        path(Read,  Place::Fixed("/run/NetworkManager"),  "or here"),
        path(Read,  Place::Fixed("/run/resolvconf"),      "or here"),
        path(Read,  Place::Fixed("/mnt/wsl"),             "or here"),
        path(Write, Place::Fixed("/dev/null"),        "their output"),
    ],
};

#[rustfmt::skip]
pub static BROKER: Profile = Profile {
    name: "broker",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_LINKS, REAL_PATHS, LIST_FOLDERS, INOTIFY, calls! {
        SYS_openat,          Without(2, O_TRUNC),    "records; no file is ever changed in place";
        SYS_write,           Any,                    "records, verdicts and the log";
        SYS_fsync,           Any,                    "making a transition durable";
        SYS_renameat,        Any,                    "committing it";
        SYS_renameat2,       Any,                    "committing a new file without replacing one";
        SYS_unlinkat,        Any,                    "older copies and served requests";
        SYS_mkdirat,         Any,                    "the spool's folders";
        SYS_fcntl,           OneOf(1, &[F_OFD_SETLK, F_OFD_GETLK]), "a root's lock";
        SYS_symlinkat,       Any,                    "notes for the drop folders that it finds";
        SYS_utimensat,       Any,                    "the same";
        SYS_geteuid,         Any,                    "the folder of notes must be ours";
        SYS_inotify_init1,   Any,                    "file events";
        SYS_timerfd_create,  Any,                    "deadlines";
        SYS_timerfd_settime, Any,                    "deadlines";
        SYS_clock_nanosleep, Any,                    "waiting for a root's lock";
        SYS_recvmsg,         Any,                    "a new worker's link";
    }],
    paths: &[
        path(Write, Place::Trees,    "the spool and drop folders, which `git clean` removes and we make again"),
        path(Write, Place::Monitors, "the health files"),
        path(Write, Place::Notes,    "where drop folders are announced"),
        path(Read,  Place::Grants,   "what the operator allows"),
        path(Read,  Place::Sources,  "the sources that the operator has defined, which hold no secret"),
        path(Read,  Place::Registry, "the roots that the operator has enrolled"),
    ],
};

#[rustfmt::skip]
pub static FILES: Profile = Profile {
    name: "files",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_LINKS, INOTIFY, calls! {
        SYS_lseek, Any, "rereading the mount table, which it opened beforehand";
    }],
    paths: &[],
};

pub static POLL: Profile = Profile {
    name: "poll",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT],
    paths: &[],
};

#[rustfmt::skip]
pub static PROC: Profile = Profile {
    name: "proc",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_FILES, calls! {
        SYS_pidfd_open,    Any, "a handle that becomes readable when a process exits";
        SYS_epoll_ctl,     Any, "waiting on many of those";
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait,    Any, "waiting on many of those";
        SYS_epoll_pwait,   Any, "waiting on many of those";
    }],
    paths: &[path(Read, Place::Fixed("/proc"), "start times and the boot id; Landlock hides other processes' memory and environment")],
};

/// It runs the patterns that agents write, so it can only read, and nothing of Codex's.
#[rustfmt::skip]
pub static CONTENT: Profile = Profile {
    name: "content",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_LINKS, REAL_PATHS, READ_FILES, INOTIFY, calls! {
        SYS_pread64, Any, "a log, from where it left off";
        SYS_flock,   Any, "whether a job's runner still lives";
    }],
    paths: &[
        path(Read, Place::Trees,          "logs, and the results of jobs"),
        path(Read, Place::GrantedFolders, "a granted log, which rotation replaces"),
    ],
};

#[rustfmt::skip]
pub static TURNS: Profile = Profile {
    name: "turns",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_LINKS, REAL_PATHS, READ_FILES, LIST_FOLDERS, INOTIFY],
    paths: &[
        path(Read, Place::Rollouts,       "when a thread's turn ends, and whether it has read its job's result"),
        path(List, Place::WriterLocks,    "which threads are open"),
        path(Read, Place::Fixed("/proc"), "who holds those locks"),
    ],
};

/// It has no way to open a socket: its one connection is made before it is confined.
#[rustfmt::skip]
pub static CODEX: Profile = Profile {
    name: "codex",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_LINKS, REAL_PATHS, READ_FILES],
    paths: &[path(Read, Place::Rollouts, "whether a thread is sandboxed, which Codex tells only by loading it")],
};

/// Its tmux clients inherit all this. It builds their commands itself, from numbers and fixed text.
#[rustfmt::skip]
pub static PANE: Profile = Profile {
    name: "pane",
    side: Side::Local,
    launches: false,
    ports: Ports::None,
    calls: &[EVERY_ROLE, STAT, READ_LINKS, REAL_PATHS, READ_FILES, LIST_FOLDERS, SPAWN, CONNECT, calls! {
        SYS_pipe2,           Any,                  "a client's output, and its own signal pipe";
        SYS_fcntl,           OneOf(1, &[F_DUPFD_CLOEXEC]), "its errors go down the same pipe";
        SYS_clock_nanosleep, Any,                  "waiting for Codex to draw a paste";
        SYS_sendmsg,         Any,                  "tmux's protocol";
        SYS_recvmsg,         Any,                  "tmux's protocol";
        SYS_dup,             Any,                  "a client hands its input and output to the server";
        SYS_fcntl,           OneOf(1, &[F_SETFL]), "which must not block";
        SYS_write,           Any,                  "a client's output";
        SYS_writev,          Any,                  "a client's output";
        SYS_futex,           Any,                  "libc's one-time set-up in a client";
        SYS_getpid,          Any,                  "a client tells the server who it is";
        SYS_getuid,          Any,                  "a client tells the server who it is";
    }],
    paths: &[
        path(Run,     Place::Tmux,                      "the one program that it runs"),
        path(Run,     Place::Libraries,                 "tmux's loader and libraries"),
        path(Read,    Place::TmuxLibraries,             "the libraries of a tmux from outside the system's packages"),
        path(Read,    Place::Fixed("/etc/ld.so.cache"), "finding those"),
        path(Read,    Place::Fixed("/usr/lib/locale"),  "tmux does not start without a UTF-8 locale"),
        path(Write,   Place::Fixed("/dev/null"),        "its input"),
        path(Connect, Place::Fixed("/"),                "a tmux socket can be anywhere; only one whose server is an ancestor of the thread's Codex is used"),
        path(Read,    Place::Fixed("/proc"),            "who holds a thread's lock, on which terminal, under which tmux"),
        path(List,    Place::Fixed("/tmp"),             "listing tmux's folder of sockets, which may not exist yet"),
        path(List,    Place::WriterLocks,               "whether that Codex has other threads too"),
        path(Read,    Place::Rollouts,                  "a thread's folder and sandbox, and whether it is in a turn"),
    ],
};
