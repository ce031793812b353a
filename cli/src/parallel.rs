use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, thread};

/// In order. Fewer than `share` inputs are not worth a thread. Each thread takes one share at a
/// time, so that none waits for a slower one.
pub fn map<T: Sync, U: Send>(inputs: &[T], share: usize, work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    if inputs.len() < 2 * share {
        return inputs.iter().map(work).collect();
    }
    let taken = AtomicUsize::new(0);
    let next = || {
        let place = taken.fetch_add(1, Ordering::Relaxed);
        Some((place, Vec::from_iter(inputs.chunks(share).nth(place)?.iter().map(&work))))
    };
    let run = || Vec::from_iter(iter::from_fn(next));
    let threads = thread::available_parallelism().map_or(1, usize::from).min(inputs.len() / share);
    let mut parts = thread::scope(|scope| {
        let others = Vec::from_iter((1..threads).map(|_| scope.spawn(run)));
        let mut parts = run();
        for other in others {
            parts.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        parts
    });
    parts.sort_unstable_by_key(|(place, _)| *place);
    parts.into_iter().flat_map(|(_, outputs)| outputs).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_input_gives_one_output_in_order() {
        for count in [0, 1, 5, 6, 7, 1000] {
            let inputs = Vec::from_iter(0..count);
            assert_eq!(super::map(&inputs, 3, |it| *it), inputs);
        }
    }
}
