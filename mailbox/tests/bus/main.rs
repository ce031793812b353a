//! The store's rules, with a clock that the test sets.

mod limits;
mod model;
mod notices;
mod pruning;
mod support;
