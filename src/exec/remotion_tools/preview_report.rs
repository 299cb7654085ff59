//! What became of one command's offers to the preview server.
//!
//! Any process of the command may make an offer, with its output sent anywhere. So `helper ask` notes each result in
//! a file, which the daemon reads once the command has ended.

use crate::{
    instance::Instance,
    metrics::{Metrics, PREVIEW_REASONS},
    protocol::{ANSWERED, PREVIEW_REPORT, WORKSPACE},
    workspace::TEMPORARY,
};
use std::sync::Arc;

/// This is room for the results of thousands of stills.
const MAX_REPORT_BYTES: u64 = 64 << 10;
const MAX_EXPLANATION_CHARS: usize = 200;

pub(super) struct PreviewReport {
    /// The file's path in the workspace.
    path: String,
}

impl PreviewReport {
    pub fn new() -> Self {
        Self {
            path: format!("{TEMPORARY}/.preview-report-{}", uuid::Uuid::new_v4()),
        }
    }

    /// The variable that tells the command's processes to make offers, and where to note them.
    pub fn variable(&self) -> String {
        format!("{PREVIEW_REPORT}={WORKSPACE}/{}", self.path)
    }

    /// Counts the offers, and removes the file. Returns a warning if the server has stepped aside from any.
    pub async fn close(self, instance: &Arc<Instance>, metrics: &Metrics) -> Option<String> {
        let text = instance.with_workspace(move |workspace| {
            let text = workspace.text(&self.path, MAX_REPORT_BYTES);
            // A file that stays costs a few bytes, and is not saved with the work.
            let _ = workspace.remove(&self.path.parse()?);
            Ok(text)
        });
        count_and_explain(&text.await.ok()??, metrics)
    }
}

/// The sandbox can write anything into the report, so a label is always one of the daemon's own words.
fn count_and_explain(report: &str, metrics: &Metrics) -> Option<String> {
    let mut warning = None;
    for line in report.lines() {
        if line == ANSWERED {
            metrics.previews.with_label_values(&["answered", ""]).inc();
            continue;
        }
        let (word, explanation) = line.split_once(' ').unwrap_or((line, ""));
        let reason = PREVIEW_REASONS.into_iter().find(|reason| *reason == word);
        let reason = reason.unwrap_or("unknown");
        metrics.previews.with_label_values(&["stepped_aside", reason]).inc();
        let explanation: String = explanation.chars().take(MAX_EXPLANATION_CHARS).collect();
        warning.get_or_insert(format!(
            "the preview server stepped aside, so this ran more slowly ({reason}): {explanation}"
        ));
    }
    warning
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_reason_is_given_and_the_sandbox_can_not_make_up_labels() {
        let metrics = Metrics::new();
        let count = |labels: [&str; 2]| metrics.previews.with_label_values(&labels).get();
        assert_eq!(count_and_explain("answered\nanswered\n", &metrics), None);
        assert_eq!(count(["answered", ""]), 2);

        let report = format!("answered\nbusy {}\ninvented for a label\n", "é".repeat(900));
        let warning = count_and_explain(&report, &metrics).unwrap();
        assert!(warning.ends_with(&format!("(busy): {}", "é".repeat(200))), "{warning}");
        assert_eq!(count(["stepped_aside", "busy"]), 1);
        assert_eq!(count(["stepped_aside", "unknown"]), 1);
    }
}
