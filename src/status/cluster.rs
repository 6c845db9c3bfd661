//! Every master's status in one document, and what differs between them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{SharedSettings, Status};
use crate::{
    etcd::{Answer, Master},
    reconcile::Verdict,
};

/// What an agent says of itself to another master.
#[derive(Serialize, Deserialize)]
pub struct Profile {
    pub status: Status,
    pub settings: SharedSettings,
}

/// The document of `status --cluster`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    format_version: u32,
    pub result: Verdict,
    pub masters: Vec<Master<Profile>>,
    /// They do not bear on `result`, since every rolling change has some.
    pub differences: Vec<Difference>,
}

/// The version, or a setting, on which the masters do not agree.
#[derive(Serialize)]
pub struct Difference {
    pub key: String,
    /// The masters that have each value.
    pub values: BTreeMap<String, Vec<String>>,
}

/// The only release whose agent cannot be asked.
const FIRST_RELEASE: &str = "0.1.0";

impl ClusterStatus {
    /// Takes one or several views of the masters. Of two entries for one, an answer wins.
    pub fn new(mut masters: Vec<Master<Profile>>) -> Self {
        masters.sort_by_key(|master| {
            let rank = match master.answer {
                Answer::Given(_) => 0,
                Answer::Unsupported => 1,
                Answer::Silent { .. } => 2,
            };
            let is_unplaced = master.address.is_none();
            (master.name.clone(), is_unplaced, master.address, rank)
        });
        masters.dedup_by(|later, earlier| {
            later.name == earlier.name
                && (later.address == earlier.address || later.address.is_none())
        });
        Self {
            format_version: super::document::FORMAT_VERSION,
            result: verdict(&masters),
            differences: differences(&masters),
            masters,
        }
    }
}

impl Master<Profile> {
    /// Its name, or else its address.
    pub fn label(&self) -> String {
        match (&self.name, self.address) {
            (Some(name), _) => name.to_string(),
            (None, Some(address)) => address.to_string(),
            (None, None) => "-".to_owned(),
        }
    }

    /// `None` if it is silent.
    pub fn version(&self) -> Option<&str> {
        match &self.answer {
            Answer::Given(profile) => Some(&profile.status.version),
            Answer::Unsupported => Some(FIRST_RELEASE),
            Answer::Silent { .. } => None,
        }
    }

    fn profile(&self) -> Option<&Profile> {
        match &self.answer {
            Answer::Given(profile) => Some(profile),
            Answer::Unsupported | Answer::Silent { .. } => None,
        }
    }
}

/// As on one node, known pending work outranks an unknown.
fn verdict(masters: &[Master<Profile>]) -> Verdict {
    let result = |master: &Master<Profile>| Some(master.profile()?.status.result);
    let results: Vec<_> = masters.iter().map(result).collect();
    if results.contains(&Some(Verdict::Pending)) {
        Verdict::Pending
    } else if !results.is_empty() && results.iter().all(|it| *it == Some(Verdict::Converged)) {
        Verdict::Converged
    } else {
        Verdict::Unknown
    }
}

fn differences(masters: &[Master<Profile>]) -> Vec<Difference> {
    let mut found = Vec::from_iter(compare("version", masters, Master::version));
    let has_one_version = found.is_empty();
    let profiles = masters.iter().filter_map(Master::profile);
    let keys: BTreeSet<_> = profiles.flat_map(|it| it.settings.keys()).collect();
    for key in keys {
        found.extend(compare(key, masters, |master| {
            match master.profile()?.settings.get(key) {
                Some(value) => Some(value.as_str()),
                // Another release may not know the setting.
                None => has_one_version.then_some("none"),
            }
        }));
    }
    found
}

/// A master for which `value` gives `None` is left out.
fn compare<'a>(
    key: &str,
    masters: &'a [Master<Profile>],
    value: impl Fn(&'a Master<Profile>) -> Option<&'a str>,
) -> Option<Difference> {
    let mut values: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for master in masters {
        if let Some(value) = value(master) {
            let holders = values.entry(value.to_owned()).or_default();
            holders.push(master.label());
        }
    }
    let key = key.to_owned();
    (values.len() > 1).then_some(Difference { key, values })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn given(name: &str, version: &str, result: &str, settings: Value) -> Value {
        let status = json!({"formatVersion": 1, "version": version, "result": result,
                            "stalled": [], "conditions": []});
        json!({"name": name, "address": "10.0.0.1", "answer": "given", "status": status,
               "settings": settings})
    }

    fn view(masters: Value) -> Value {
        json!(ClusterStatus::new(serde_json::from_value(masters).unwrap()))
    }

    #[test]
    fn only_an_answer_counts_as_converged() {
        let a = |result| given("a", "0.2.0", result, json!({}));
        let silent = |name| json!({"name": name, "answer": "silent", "problem": "timed out"});
        let old = json!({"name": "b", "answer": "unsupported"});
        for (masters, result) in [
            (json!([]), "unknown"),
            (json!([a("converged")]), "converged"),
            (json!([silent("a"), a("converged")]), "converged"),
            (json!([a("converged"), silent("b")]), "unknown"),
            (json!([a("converged"), old]), "unknown"),
            (json!([a("pending"), silent("b")]), "pending"),
        ] {
            assert_eq!(view(masters.clone())["result"], result, "{masters}");
        }
    }

    #[test]
    fn a_missing_setting_differs_only_within_one_release() {
        let a = given("a", "0.2.0", "converged", json!({"dns": "hosts", "x": "1"}));
        let b = |version| given("b", version, "converged", json!({"dns": "hosts"}));
        assert_eq!(
            view(json!([a, b("0.2.0")]))["differences"],
            json!([{"key": "x", "values": {"1": ["a"], "none": ["b"]}}])
        );
        assert_eq!(
            view(json!([a, b("0.3.0")]))["differences"],
            json!([{"key": "version", "values": {"0.2.0": ["a"], "0.3.0": ["b"]}}])
        );
    }
}
