//! `/metrics`. It is built from the status registry for each request, so that no series outlives
//! its subject.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::Result;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::Monitor;
use crate::{cloud::CallTally, reconcile::StatusRegistry};

/// All metrics, in Prometheus' text format.
pub fn render(monitor: &Monitor) -> Result<String> {
    let page = Page::default();
    let build = page.gauge("kubeboot_build_info", "The agent's version.", &["version"])?;
    build
        .with_label_values(&[env!("CARGO_PKG_VERSION")])
        .set(1.0);
    page.add_passes(&monitor.registry)?;
    page.add_measurements(&monitor.registry)?;
    page.add_states(&monitor.registry)?;
    page.add_changes(&monitor.registry)?;
    page.add_cloud_calls(&monitor.cloud_calls)?;
    Ok(TextEncoder::new().encode_to_string(&page.0.gather())?)
}

/// The metrics of one response.
#[derive(Default)]
struct Page(Registry);

impl Page {
    fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        let series = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(series.clone()))?;
        Ok(series)
    }

    fn counter(&self, name: &str, help: &str, labels: &[&str]) -> Result<CounterVec> {
        let series = CounterVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(series.clone()))?;
        Ok(series)
    }

    fn add_passes(&self, registry: &StatusRegistry) -> Result<()> {
        let passes = self.counter("kubeboot_loop_passes_total", "Passes of a loop.", &["loop"])?;
        let errors = self.counter(
            "kubeboot_loop_errors_total",
            "Passes in which an observation or an action failed.",
            &["loop"],
        )?;
        let time = self.counter(
            "kubeboot_loop_duration_seconds_total",
            "Time spent in a loop's passes.",
            &["loop"],
        )?;
        let success = self.gauge(
            "kubeboot_loop_last_success_timestamp_seconds",
            "When a loop last made a pass without an error; 0 if never.",
            &["loop"],
        )?;
        for (name, status) in registry.watch().borrow().iter() {
            let labels = &[name.to_string()];
            let counts = status.counts;
            let seconds = counts.time_spent.as_secs_f64();
            let last_success = counts.last_success.map_or(0, |time| time.as_second());
            passes
                .with_label_values(labels)
                .inc_by(counts.passes as f64);
            errors
                .with_label_values(labels)
                .inc_by(counts.errors as f64);
            time.with_label_values(labels).inc_by(seconds);
            success.with_label_values(labels).set(last_success as f64);
        }
        Ok(())
    }

    fn add_measurements(&self, registry: &StatusRegistry) -> Result<()> {
        let mut registered = BTreeMap::new();
        for status in registry.watch().borrow().values() {
            for gauge in &status.gauges {
                let series = match registered.entry(gauge.metric) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let (name, label, help) = gauge.metric.definition();
                        new.insert(self.gauge(name, help, &[label])?)
                    }
                };
                series.with_label_values(&[&gauge.label]).set(gauge.value);
            }
        }
        Ok(())
    }

    fn add_states(&self, registry: &StatusRegistry) -> Result<()> {
        let states = self.gauge(
            "kubeboot_subject_state",
            "1 for each state that a subject is in.",
            &["subject", "state"],
        )?;
        for finding in registry.findings() {
            let labels = [finding.subject.to_string(), finding.state.to_string()];
            states.with_label_values(&labels).set(1.0);
        }
        Ok(())
    }

    fn add_changes(&self, registry: &StatusRegistry) -> Result<()> {
        let changes = self.counter(
            "kubeboot_changes_total",
            "Entries of the journal, by how the action ended.",
            &["action", "outcome"],
        )?;
        for ((action, outcome), count) in registry.action_counts() {
            let labels = [action.as_str(), outcome];
            changes.with_label_values(&labels).inc_by(count as f64);
        }
        Ok(())
    }

    fn add_cloud_calls(&self, cloud_calls: &CallTally) -> Result<()> {
        let calls = self.counter(
            "kubeboot_cloud_calls_total",
            "Requests to a cloud service.",
            &["service"],
        )?;
        let throttles = self.counter(
            "kubeboot_cloud_throttles_total",
            "Requests that a cloud service throttled.",
            &["service"],
        )?;
        for (service, count) in cloud_calls.borrow().iter() {
            let labels = &[service];
            calls.with_label_values(labels).inc_by(count.sent as f64);
            throttles
                .with_label_values(labels)
                .inc_by(count.throttled as f64);
        }
        Ok(())
    }
}
