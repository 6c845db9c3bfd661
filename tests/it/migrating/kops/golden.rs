//! The flags and variables of the manifests in kops' own tests.

use std::{env, fs};

use serde_json::Value;

use crate::lab::Lab;

/// The words that start etcd-manager in a golden manifest, behind its variables.
fn command_in(manifest: &str) -> String {
    let pod: Value = serde_yaml::from_str(manifest).unwrap();
    let container = &pod["spec"]["containers"][0];
    let texts = |key: &str| container[key].as_array().cloned().unwrap_or_default();
    let mut words = vec!["env".to_owned()];
    for variable in texts("env") {
        words.push(format!(
            "'{}={}'",
            variable["name"].as_str().unwrap(),
            variable["value"].as_str().unwrap_or("")
        ));
    }
    words.push("/root/bin/go-runner".to_owned());
    for word in texts("args") {
        // kops' tests keep their stores in memory.
        words.push(format!(
            "'{}'",
            word.as_str().unwrap().replace("memfs://", "s3://")
        ));
    }
    words.join(" ") + " --check"
}

#[test]
#[ignore = "needs a directory of kops' golden manifests, in KUBEBOOT_KOPS_MANIFESTS"]
fn every_manifest_for_our_clouds_is_taken_with_no_warning_and_any_other_is_refused_for_its_provider()
 {
    let directory = env::var("KUBEBOOT_KOPS_MANIFESTS").unwrap();
    let node = Lab::new().boot(1);
    node.sh("ln -s $(type -P kubeboot) /root/bin/go-runner");
    let mut taken = 0;
    for entry in fs::read_dir(directory).unwrap() {
        let manifest = fs::read_to_string(entry.unwrap().path()).unwrap();
        let output = node.run(&command_in(&manifest));
        let is_for = |provider| manifest.contains(&format!("--volume-provider={provider}"));
        if ["aws", "azure", "do", "gce", "hetzner", "openstack"]
            .into_iter()
            .any(is_for)
        {
            assert_eq!(output.expect_code(0).stderr, "");
            taken += 1;
        } else {
            output.expect_code(2).expect_says("only on aws");
        }
    }
    eprintln!("{taken} manifests were taken");
    assert!(taken > 0);
}
