//! Sheds inherited descriptors.
#![allow(unsafe_code)]

use nix::errno::Errno;

/// Closes all but standard input, output and error. Only for the first lines of `main`.
pub fn close_inherited() -> nix::Result<()> {
    // SAFETY: the call takes no pointers, and this early no value in the program owns a descriptor.
    let result = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    Errno::result(result).map(drop)
}
