//! Checks of the Grafana dashboard, for the tests that have a real agent's metrics at hand.

use serde_json::{Value, json};

use crate::lab::Node;

/// Only an agent with a channel serves these.
pub const OF_ADDONS: &str = "kubeboot_addon_";

/// Each query, with its legend.
fn queries() -> Vec<(String, String)> {
    let text = include_str!("../../../packaging/prometheus/grafana-dashboard.json");
    let dashboard: Value = serde_json::from_str(text).unwrap();
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let field = |name: &str| target[name].as_str().unwrap().to_owned();
            queries.push((field("expr"), field("legendFormat")));
        }
    }
    queries
}

pub fn expect_valid_queries(node: &Node) {
    let rule = |(number, (query, _))| json!({"record": format!("query{number}"), "expr": query});
    let rules: Vec<_> = queries().into_iter().enumerate().map(rule).collect();
    let file = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    node.run_with_input("promtool check rules /dev/stdin", file.to_string())
        .expect_code(0);
}

/// Each series that `is_expected` picks must be served, with the labels that its legend names.
pub fn expect_series(metrics: &str, is_expected: impl Fn(&str) -> bool) {
    let mut checked = 0;
    for (query, legend) in queries() {
        let words = query.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        for series in words.filter(|word| word.starts_with("kubeboot_") && is_expected(word)) {
            let start = format!("{series}{{");
            let sample = metrics.lines().find(|line| line.starts_with(&start));
            let sample = sample.unwrap_or_else(|| panic!("{series} is not served:\n{metrics}"));
            for rest in legend.split("{{").skip(1) {
                let label = rest.split("}}").next().unwrap();
                // Prometheus adds that one.
                let is_there = label == "instance" || sample.contains(&format!("{label}=\""));
                assert!(is_there, "{sample} lacks {label}");
            }
            checked += 1;
        }
    }
    assert!(checked > 0);
}
