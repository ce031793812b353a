//! Taking samples in turns, and judging them against the targets.

use std::process::Command;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use procfs::{CpuInfo, Current, KernelVersion, LoadAverage};

const WARM_UP_ROUNDS: usize = 3;

/// A name, and a way to take one sample.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> Duration);

pub struct Median {
    name: String,
    ms: f64,
}

/// Samples every contender once a round, so that the machine's drift reaches all alike.
pub fn interleave<const N: usize>(rounds: usize, contenders: [Contender; N]) -> [Median; N] {
    let mut runs = contenders.map(|(name, sample)| (name, sample, Vec::new()));
    for round in 0..WARM_UP_ROUNDS + rounds {
        for index in order(round, N) {
            let (_, sample, samples) = &mut runs[index];
            let ms = sample().as_secs_f64() * 1e3;
            if round >= WARM_UP_ROUNDS {
                samples.push(ms);
            }
        }
    }
    runs.map(|(name, _, samples)| Median::printed(name, samples))
}

/// For what has no peer, and needs no warming up.
pub fn sample(name: &str, rounds: usize, mut take: impl FnMut() -> Duration) -> Median {
    Median::printed(name, (0..rounds).map(|_| take().as_secs_f64() * 1e3).collect())
}

impl Median {
    fn printed(name: &str, mut samples: Vec<f64>) -> Median {
        samples.sort_by(f64::total_cmp);
        let rounds = samples.len();
        let percentile = |percent: usize| samples[(rounds * percent).div_ceil(100) - 1];
        let (ms, p99) = (percentile(50), percentile(99));
        println!("   {name:<52} median {ms:8.3} ms   p99 {p99:8.3} ms   n={rounds}");
        Median { name: name.to_owned(), ms }
    }

    pub fn ms(&self) -> f64 {
        self.ms
    }
}

/// Rotates and mirrors, so that nobody always goes first or always follows the same neighbour.
fn order(round: usize, count: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..count);
    order.rotate_left(round / 2 % count);
    if round % 2 == 1 {
        order.reverse();
    }
    order
}

/// How long a command takes from its start to its exit, and what it prints.
#[track_caller]
pub fn timed(command: &mut Command) -> (Duration, String) {
    let started = Instant::now();
    let output = command.output().expect("a program to run");
    let elapsed = started.elapsed();
    assert!(output.status.success(), "{command:?}: {output:?}");
    (elapsed, String::from_utf8(output.stdout).expect("text"))
}

/// Upper bounds on a figure.
#[derive(Clone, Copy)]
pub struct Target {
    pub must_reach: Option<f64>,
    pub aim: Option<f64>,
}

impl Target {
    pub const fn must_reach(bound: f64) -> Target {
        Target { must_reach: Some(bound), aim: None }
    }

    pub const fn aim(bound: f64) -> Target {
        Target { must_reach: None, aim: Some(bound) }
    }

    pub const fn with_aim(self, bound: f64) -> Target {
        Target { aim: Some(bound), ..self }
    }

    /// A figure that is only reported.
    pub const NONE: Target = Target { must_reach: None, aim: None };
}

#[derive(Default)]
pub struct Report {
    must_reach: Vec<bool>,
    aims: Vec<bool>,
}

impl Report {
    pub fn ratio(&mut self, ours: &Median, peer: &Median, target: Target) {
        let what = format!("{} / {}", ours.name, peer.name);
        self.figure(&what, ours.ms / peer.ms, "x", target);
    }

    pub fn excess(&mut self, ours: &Median, peer: &Median, target: Target) {
        let what = format!("{} - {}", ours.name, peer.name);
        self.figure(&what, ours.ms - peer.ms, " ms", target);
    }

    pub fn figure(&mut self, what: &str, value: f64, unit: &str, target: Target) {
        print!("   => {what}: {value:.2}{unit}");
        for (kind, bound, verdicts) in [
            ("must reach", target.must_reach, &mut self.must_reach),
            ("aim", target.aim, &mut self.aims),
        ] {
            let Some(bound) = bound else { continue };
            let holds = value <= bound;
            verdicts.push(holds);
            print!("; {kind} {bound}{unit}: {}", if holds { "holds" } else { "MISSED" });
        }
        println!();
    }

    pub fn print_summary(&self) {
        println!();
        for (kind, verdicts) in [("Must reach", &self.must_reach), ("Aim", &self.aims)] {
            let held = verdicts.iter().filter(|holds| **holds).count();
            println!("{kind}: {held} of {} hold.", verdicts.len());
        }
    }
}

pub fn print_machine() {
    let cpus = CpuInfo::current().expect("/proc/cpuinfo");
    let kernel = KernelVersion::current().expect("the kernel's version");
    println!(
        "{} cores ({}), Linux {}.{}, load average {}",
        available_parallelism().expect("a core count"),
        cpus.model_name(0).unwrap_or("unnamed"),
        kernel.major,
        kernel.minor,
        LoadAverage::current().expect("/proc/loadavg").one,
    );
}
