//! What must hold for any input. `fuzz/run` searches for an input that breaks it, and the test here
//! replays those in `fuzz/seeds/`.
#![forbid(unsafe_code)]

mod codex_message;
mod cron;
mod duration;
mod gateway_frame;
mod github_runs;
mod grants;
mod history;
mod hook_input;
mod ipc_from_broker;
mod ipc_to_broker;
mod job_document;
mod log_line;
mod record;
mod request;
mod reread;
mod rollout;
mod screen;
mod selector;
mod source_text;
mod timestamp;

use arbitrary::{Arbitrary, Unstructured};

pub type Target = fn(&[u8]);

macro_rules! targets {
    ($($name:ident: $input:ident,)*) => {
        pub const TARGETS: &[(&str, Target)] =
            &[$((stringify!($name), |bytes| $input(bytes).into_iter().for_each($name::check)),)*];
    };
}

targets! {
    codex_message: text,
    cron: text,
    duration: text,
    gateway_frame: text,
    github_runs: bytes,
    grants: bytes,
    history: arbitrary,
    hook_input: text,
    ipc_from_broker: bytes,
    ipc_to_broker: bytes,
    job_document: text,
    log_line: bytes,
    record: bytes,
    request: bytes,
    rollout: bytes,
    screen: bytes,
    selector: text,
    source_text: text,
    timestamp: text,
}

fn bytes(input: &[u8]) -> Option<&[u8]> {
    Some(input)
}

fn text(input: &[u8]) -> Option<&str> {
    str::from_utf8(input).ok()
}

fn arbitrary<'a, T: Arbitrary<'a>>(input: &'a [u8]) -> Option<T> {
    T::arbitrary_take_rest(Unstructured::new(input)).ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    fn seeds(path: &Path) -> Vec<Vec<u8>> {
        match fs::read_dir(path) {
            Ok(entries) => entries.flat_map(|it| seeds(&it.unwrap().path())).collect(),
            Err(_) => vec![fs::read(path).unwrap_or_else(|_| panic!("{path:?} is missing"))],
        }
    }

    #[test]
    fn every_seed_passes_also_when_it_is_cut_short() {
        for (name, check) in super::TARGETS {
            for seed in seeds(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../seeds").join(name)) {
                (0..=seed.len())
                    .rev()
                    .step_by(1 + seed.len() / 50)
                    .for_each(|end| check(&seed[..end]));
            }
        }
    }
}
