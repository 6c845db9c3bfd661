//! `/metrics`, made afresh from the board for each request, so that no series outlives its subject.

use std::collections::BTreeMap;

use anyhow::Result;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::Monitor;
use crate::reconcile::{Gauge, PassCounts};

pub fn render(monitor: &Monitor) -> Result<String> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let series = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(series.clone())).map(|()| series)
    };
    let counter = |name: &str, help: &str, label: &str| {
        let series = CounterVec::new(Opts::new(name, help), &[label])?;
        registry.register(Box::new(series.clone())).map(|()| series)
    };
    gauge("kubeboot_build_info", "The agent's version.", &["version"])?
        .with_label_values(&[env!("CARGO_PKG_VERSION")])
        .set(1.0);

    let passes = counter("kubeboot_loop_passes_total", "Passes of a loop.", "loop")?;
    let errors = counter(
        "kubeboot_loop_errors_total",
        "Passes in which an observation or an action failed.",
        "loop",
    )?;
    let time = counter(
        "kubeboot_loop_duration_seconds_total",
        "Time spent in a loop's passes.",
        "loop",
    )?;
    let success = gauge(
        "kubeboot_loop_last_success_timestamp_seconds",
        "When a loop last made a pass without an error; 0 if never.",
        &["loop"],
    )?;
    let mut measured = BTreeMap::new();
    for (name, status) in monitor.registry.watch().borrow().iter() {
        let name = &name.to_string();
        let PassCounts {
            passes: count,
            errors: failed,
            time_spent,
            last_success,
        } = status.counts;
        passes.with_label_values(&[name]).inc_by(count as f64);
        errors.with_label_values(&[name]).inc_by(failed as f64);
        time.with_label_values(&[name])
            .inc_by(time_spent.as_secs_f64());
        success
            .with_label_values(&[name])
            .set(last_success.map_or(0, |time| time.as_second()) as f64);
        for Gauge {
            metric,
            label,
            value,
        } in &status.gauges
        {
            measured
                .entry(*metric)
                .or_insert_with(Vec::new)
                .push((label.clone(), *value));
        }
    }
    for (metric, values) in measured {
        let (name, label, help) = metric.definition();
        let series = gauge(name, help, &[label])?;
        values
            .iter()
            .for_each(|(label, value)| series.with_label_values(&[label]).set(*value));
    }

    let states = gauge(
        "kubeboot_subject_state",
        "1 for each state that a subject is in.",
        &["subject", "state"],
    )?;
    for finding in monitor.registry.findings() {
        states
            .with_label_values(&[finding.subject.to_string(), finding.state.to_string()])
            .set(1.0);
    }
    let help = "Entries of the journal, by how the action ended.";
    let changes = CounterVec::new(
        Opts::new("kubeboot_changes_total", help),
        &["action", "outcome"],
    )?;
    registry.register(Box::new(changes.clone()))?;
    for ((action, outcome), count) in monitor.registry.action_counts() {
        changes
            .with_label_values(&[action.as_str(), outcome])
            .inc_by(count as f64);
    }
    let calls = counter(
        "kubeboot_cloud_calls_total",
        "Requests to a cloud service.",
        "service",
    )?;
    let throttles = counter(
        "kubeboot_cloud_throttles_total",
        "Requests that a cloud service throttled.",
        "service",
    )?;
    for (service, count) in monitor.cloud_calls.borrow().iter() {
        calls
            .with_label_values(&[service])
            .inc_by(count.sent as f64);
        throttles
            .with_label_values(&[service])
            .inc_by(count.throttled as f64);
    }
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}
