use std::thread;

/// In order. Fewer than `least_share` inputs are not worth a thread.
pub fn map<T: Sync, U: Send>(
    inputs: &[T],
    least_share: usize,
    work: impl Fn(&T) -> U + Sync,
) -> Vec<U> {
    let run = |part: &[T]| part.iter().map(&work).collect::<Vec<_>>();
    if inputs.len() < 2 * least_share {
        return run(inputs);
    }
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let size = inputs.len().div_ceil(threads).max(least_share);
    thread::scope(|scope| {
        let (own, others) = inputs.split_at(size);
        let parts: Vec<_> = others.chunks(size).map(|part| scope.spawn(|| run(part))).collect();
        let join = |part: thread::ScopedJoinHandle<_>| {
            part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        let mut outputs = run(own);
        outputs.extend(parts.into_iter().flat_map::<Vec<U>, _>(join));
        outputs
    })
}
