//! Compiles a role's system calls into a seccomp allowlist.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::{Args, Role};

/// The type bits of `socket`'s second argument, without `SOCK_CLOEXEC` and `SOCK_NONBLOCK`.
const SOCKET_TYPE: u64 = 0xf;

pub fn compile(role: Role) -> Result<BpfProgram, BackendError> {
    let calls = || role.profiles().flat_map(|it| it.calls).copied().flatten();
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for call in calls() {
        let alternatives = rules.entry(call.number).or_default();
        for conditions in alternatives_of(call.args)? {
            let rule = SeccompRule::new(conditions)?;
            if !alternatives.contains(&rule) {
                alternatives.push(rule);
            }
        }
    }
    // To seccompiler, a call with no rules is allowed whatever its arguments.
    for call in calls().filter(|call| matches!(call.args, Args::Any)) {
        rules.insert(call.number, Vec::new());
    }
    let otherwise = SeccompAction::Errno(libc::ENOSYS.unsigned_abs());
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, otherwise, SeccompAction::Allow, architecture)?.try_into()
}

fn alternatives_of(args: Args) -> Result<Vec<Vec<SeccompCondition>>, BackendError> {
    let word = |value: i32| u64::from(value.cast_unsigned());
    let is = |index, operator, value| SeccompCondition::new(index, Dword, operator, word(value));
    let socket = |family, kind| -> Result<_, BackendError> {
        Ok(vec![is(0, Eq, family)?, is(1, MaskedEq(SOCKET_TYPE), kind)?])
    };
    Ok(match args {
        Args::Any => Vec::new(),
        Args::OneOf(index, values) => (values.iter())
            .map(|value| Ok(vec![is(index, Eq, *value)?]))
            .collect::<Result<_, BackendError>>()?,
        Args::Without(index, bits) => vec![vec![is(index, MaskedEq(word(bits)), 0)?]],
        Args::Unix(kind) => vec![socket(libc::AF_UNIX, kind)?],
        Args::Internet(kind) => {
            // Landlock's ports bind only TCP and UDP, so no other protocol may be had.
            let named =
                if kind == libc::SOCK_STREAM { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP };
            let of = |(family, protocol)| {
                Ok([socket(family, kind)?, vec![is(2, Eq, protocol)?]].concat())
            };
            let kinds =
                [libc::AF_INET, libc::AF_INET6].into_iter().flat_map(|it| [(it, 0), (it, named)]);
            kinds.map(of).collect::<Result<_, BackendError>>()?
        }
    })
}
