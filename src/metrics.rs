//! What the daemon counts. Every label's values are words of this program's own.

use crate::model::{Exit, Outcome};
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder, core::Collector,
};
use std::time::Duration;

/// Why a preview server may step aside.
pub const PREVIEW_REASONS: [&str; 5] = ["busy", "crashed", "memory", "unsupported", "unknown"];
const SECONDS: [f64; 14] = [
    0.002, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0,
];

pub struct Metrics {
    registry: Registry,
    /// Set when they are read.
    pub sandboxes: IntGaugeVec,
    pub pool_claims: IntCounterVec,
    pub previews: IntCounterVec,
    creates: HistogramVec,
    execs: HistogramVec,
    pub endings: IntCounterVec,
    oom_kills: IntCounter,
    pub egress_refusals: IntCounter,
    pub save_failures: IntCounter,
    pub delete_failures: IntCounter,
    pub uploaded_bytes: IntCounter,
    pub downloaded_bytes: IntCounter,
    pub output_bytes: IntCounter,
}

/// The names are constants, so neither step can fail.
fn add<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> C {
    made.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        .expect("a valid metric")
}

/// Gauges by name, help and value, in Prometheus's text format.
pub fn gauges(values: &[(&str, &str, usize)]) -> String {
    let registry = Registry::new();
    for &(name, help, value) in values {
        add(&registry, prometheus::IntGauge::new(name, help)).set(value as i64);
    }
    TextEncoder::new()
        .encode_to_string(&registry.gather())
        .unwrap_or_default()
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        let counter = |name: &str, help: &str| add(&registry, IntCounter::new(name, help));
        let counters = |name: &str, help: &str, label, values: &[&str]| {
            let counters = add(&registry, IntCounterVec::new(Opts::new(name, help), &[label]));
            // Each series exists from the start, so that a rate sees its first event too.
            for value in values {
                counters.with_label_values(&[value]);
            }
            counters
        };
        let seconds = |name: &str, help: &str, label| {
            add(
                &registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), &[label]),
            )
        };
        let bytes = counters(
            "sandbox_moved_bytes_total",
            "Bytes of files and archives in and out, and of commands' output.",
            "kind",
            &[],
        );
        let previews = Opts::new(
            "sandbox_previews_total",
            "Commands that were offered to a preview server.",
        );
        let previews = add(&registry, IntCounterVec::new(previews, &["result", "reason"]));
        previews.with_label_values(&["answered", ""]);
        for reason in PREVIEW_REASONS {
            previews.with_label_values(&["stepped_aside", reason]);
        }
        Self {
            sandboxes: add(
                &registry,
                IntGaugeVec::new(Opts::new("sandbox_sandboxes", "Sandboxes by state."), &["state"]),
            ),
            pool_claims: counters(
                "sandbox_pool_claims_total",
                "Creates that found a pooled container, or none.",
                "result",
                &["hit", "miss"],
            ),
            previews,
            creates: seconds("sandbox_create_duration_seconds", "Time to make a sandbox.", "result"),
            execs: seconds("sandbox_exec_duration_seconds", "Time that commands ran.", "outcome"),
            endings: counters(
                "sandbox_endings_total",
                "Runs that ended.",
                "reason",
                &["requested", "idle", "time_limit", "shutdown"],
            ),
            oom_kills: counter("sandbox_oom_kills_total", "Commands that failed at the memory limit."),
            egress_refusals: counter(
                "sandbox_egress_refusals_total",
                "Connections that an egress proxy refused.",
            ),
            save_failures: counter(
                "sandbox_save_failures_total",
                "Attempts to save a workspace that failed.",
            ),
            delete_failures: counter(
                "sandbox_save_delete_failures_total",
                "Attempts to delete an outdated save that failed.",
            ),
            uploaded_bytes: bytes.with_label_values(&["upload"]),
            downloaded_bytes: bytes.with_label_values(&["download"]),
            output_bytes: bytes.with_label_values(&["output"]),
            registry,
        }
    }

    pub fn count_create(&self, succeeded: bool, duration: Duration) {
        let result = if succeeded { "created" } else { "failed" };
        self.creates
            .with_label_values(&[result])
            .observe(duration.as_secs_f64());
    }

    pub fn count_exit(&self, exit: &Exit) {
        let outcome = exit
            .failure()
            .map_or("success".into(), |failure| failure.code.as_str().to_lowercase());
        self.execs
            .with_label_values(&[outcome])
            .observe(exit.duration.as_secs_f64());
        if matches!(exit.outcome, Outcome::OutOfMemory(_)) {
            self.oom_kills.inc();
        }
    }

    /// Returns all of them in Prometheus's text format.
    pub fn text(&self) -> String {
        let heap = heap_bytes().map(|bytes| {
            (
                "sandbox_heap_bytes",
                "Memory that is allocated and not yet freed.",
                bytes,
            )
        });
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .unwrap_or_default()
            + &gauges(heap.as_slice())
    }
}

/// Unlike resident memory, this does not count the free gaps between allocations. Only glibc tells it.
fn heap_bytes() -> Option<usize> {
    #[cfg(target_env = "gnu")]
    {
        /// `struct mallinfo`, of which two fields are needed.
        #[repr(C)]
        struct Counts([std::ffi::c_uint; 10]);
        const IN_MAPPED_BLOCKS: usize = 4;
        const IN_OTHER_BLOCKS: usize = 7;
        unsafe extern "C" {
            safe fn mallinfo() -> Counts;
        }
        let Counts(counts) = mallinfo();
        Some(counts[IN_MAPPED_BLOCKS] as usize + counts[IN_OTHER_BLOCKS] as usize)
    }
    #[cfg(not(target_env = "gnu"))]
    None
}
