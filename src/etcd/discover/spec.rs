//! `k8s.io/etcd/<key>.yaml`, which says which member a volume holds. Operators may write it by
//! hand.

use std::fmt::Display;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::model::{ClusterKey, MemberName, MemberSpec, yaml};

const FORMAT_VERSION: u32 = 1;

/// The file as it is stored.
#[derive(Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "nodeName and nodeNames"
)]
struct SpecFile {
    format_version: Option<u32>,
    /// protokube's specs repeat the key.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster_key: Option<ClusterKey>,
    node_name: MemberName,
    node_names: Vec<MemberName>,
}

pub fn spec_text(spec: &MemberSpec) -> Result<String> {
    let file = SpecFile {
        format_version: Some(FORMAT_VERSION),
        cluster_key: None,
        node_name: spec.member.clone(),
        node_names: spec.members.iter().cloned().collect(),
    };
    serde_yaml::to_string(&file).context("cannot write the spec as YAML")
}

pub fn parse_spec(path: impl Display, text: &str, key: &ClusterKey) -> Result<MemberSpec> {
    let file: SpecFile = yaml::parse_versioned(&path, text, FORMAT_VERSION)?;
    ensure!(
        file.cluster_key.is_none_or(|named| named == *key),
        "{path}: clusterKey differs from the file's name"
    );
    MemberSpec::new(file.node_name, file.node_names).map_err(|problem| anyhow!("{path}: {problem}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{join, seeded};

    fn read(text: &str) -> Result<MemberSpec, String> {
        parse_spec("main.yaml", text, &"main".parse().unwrap()).map_err(|error| error.to_string())
    }

    /// Half of them are words that YAML would take for something else.
    fn members() -> impl Strategy<Value = Vec<String>> {
        let name =
            "[a-z0-9]([a-z0-9-]{0,35}[a-z0-9])?|null|true|no|y|0|007|0x1f|0o7|1e3|2001-01-01";
        prop::collection::btree_set(name, 1..=9)
            .prop_map(Vec::from_iter)
            .prop_shuffle()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_tag_a_written_spec_and_a_typed_one_agree(names in members(), newline in " *\r?\n(# note\r?\n)?") {
            let spec: MemberSpec = format!("{}/{}", names[0], join(&names, ",")).parse().unwrap();
            prop_assert_eq!(read(&spec_text(&spec).unwrap()), Ok(spec.clone()));
            for list in [format!("\t[{}]", join(&names, " ,\t")), join(names.iter().map(|name| format!("\n- ' {name} '")), "")] {
                let typed = format!("nodeNames: {list}\nnodeName:   {}\n", names[0]).replace('\n', &newline);
                prop_assert_eq!(read(&typed), Ok(spec.clone()));
            }
        }
    }

    #[test]
    fn a_spec_that_cannot_be_taken_as_typed_is_refused_with_the_cause() {
        for (text, cause) in [
            (
                "nodename: a\nnodeNames: [a]",
                "line 1: unknown key \"nodename\"; the nearest known key is \"nodeName\"",
            ),
            (
                "nodeName: A\nnodeNames: [A]",
                "line 1: nodeName: \"A\" is not a member name: use up to 37 lowercase",
            ),
            ("nodeName: a\nnodeNames:\n\t- a", "tabs disallowed"),
            (
                "nodeName: a\nnodeNames: a,b",
                "line 2: nodeNames: invalid type: string \"a,b\", expected a sequence",
            ),
            (
                "clusterKey: events\nnodeName: a\nnodeNames: [a]",
                "differs from the file's name",
            ),
            ("", "missing field `nodeName`"),
        ] {
            let message = read(text).unwrap_err();
            assert!(
                message.starts_with("main.yaml: ") && message.contains(cause),
                "{message}"
            );
        }
    }
}
