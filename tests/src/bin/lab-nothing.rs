//! The benchmark's floor for starting a program.

fn main() {}
