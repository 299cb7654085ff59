//! Samples, and the table that they are printed in.

use crate::harness::engine;
use std::time::Instant;

/// Seconds, one for each time that something was done.
#[derive(Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn of(count: usize, mut work: impl FnMut()) -> Self {
        let mut samples = Self::default();
        (0..count).for_each(|_| samples.time(&mut work));
        samples
    }

    /// Takes turns, so that a change in the machine's load hits both sides alike.
    pub fn in_turn(count: usize, mut ours: impl FnMut(), mut theirs: impl FnMut()) -> (Self, Self) {
        let mut samples = (Self::default(), Self::default());
        for _ in 0..count {
            samples.0.time(&mut ours);
            samples.1.time(&mut theirs);
        }
        samples
    }

    /// From a program that took turns itself, and printed a line of seconds each time.
    pub fn from_alternating_lines(output: &str) -> [Self; 2] {
        let seconds: Vec<f64> = output.lines().map(|line| line.parse().unwrap()).collect();
        [0, 1].map(|side| Self(seconds.iter().copied().skip(side).step_by(2).collect()))
    }

    pub fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let value = work();
        self.0.push(started.elapsed().as_secs_f64());
        value
    }

    fn percentile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(share * sorted.len() as f64).ceil() as usize - 1]
    }

    pub fn median(&self) -> f64 {
        self.percentile(0.5)
    }
}

pub enum Target {
    /// The baseline's time divided by ours.
    SpeedAtLeast(f64),
    /// Our time divided by the baseline's.
    TimeAtMost(f64),
    None,
}

pub fn heading() {
    let cores = std::thread::available_parallelism().unwrap();
    println!(
        "\n### {} {}, {cores} cores\n",
        engine::name(),
        engine::cli(&["version", "--format", "{{.Client.Version}}"])
    );
    println!("| Measure | Median | p99 | Baseline | Ratio | Target |\n|---|---|---|---|---|---|");
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        0.01.. => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{:.2} ms", seconds * 1e3),
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

/// `show` turns seconds into the row's unit.
pub fn row(
    measure: &str,
    ours: &Samples,
    (name, theirs): (&str, &Samples),
    target: Target,
    show: impl Fn(f64) -> String,
) {
    let speed = theirs.median() / ours.median();
    let (ratio, target) = match target {
        Target::SpeedAtLeast(least) => (
            format!("{speed:.2}× the speed"),
            format!("{least}×: {}", verdict(speed >= least)),
        ),
        Target::TimeAtMost(most) => (
            format!("{:.2}× the time", 1.0 / speed),
            format!("{most}×: {}", verdict(1.0 / speed <= most)),
        ),
        Target::None => (format!("{speed:.2}× the speed"), "none".into()),
    };
    let median = show(ours.median());
    let baseline = show(theirs.median());
    // With fewer samples, the 99th percentile would only be the slowest one.
    let p99 = if ours.0.len() >= 1000 {
        show(ours.percentile(0.99))
    } else {
        String::new()
    };
    println!(
        "| {measure} (n={}) | {median} | {p99} | {name}: {baseline} | {ratio} | {target} |",
        ours.0.len()
    );
}

pub fn latency(measure: &str, ours: &Samples, baseline: (&str, &Samples), target: Target) {
    row(measure, ours, baseline, target, duration);
}

pub fn throughput(measure: &str, bytes: u64, ours: &Samples, baseline: (&str, &Samples), target: Target) {
    row(measure, ours, baseline, target, |seconds| {
        format!("{:.0} MB/s", bytes as f64 / 1e6 / seconds)
    });
}

pub fn ceiling(measure: &str, value: f64, most: f64, unit: &str) {
    println!(
        "| {measure} | {value:.2} {unit} | | | | under {most} {unit}: {} |",
        verdict(value < most)
    );
}
