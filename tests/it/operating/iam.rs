//! The shipped IAM policies, against the calls that the simulated AWS has seen.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fixtures::*;
use crate::lab::{Call, Cloud, Fault};

const AGENT: &str = include_str!("../../../packaging/iam/kubeboot.json");
const AUDIT: &str = include_str!("../../../packaging/iam/kubeboot-audit.json");
const USER_DATA: &str = include_str!("../../../packaging/packer/user-data.yaml");
const BUCKET: &str = "example-bucket";

#[test]
fn the_policies_allow_what_the_agent_and_a_plan_call_and_nothing_else() {
    let site = Site::aws();
    let node = site.boot_master(1);
    let cloud = site.cloud();
    cloud.create_bucket(BUCKET);
    cloud.put_object(
        &format!("{BUCKET}/addons/channel.yaml"),
        "kind: Addons\nspec: {addons: []}\n",
    );
    let zone = cloud.create_zone("example.com", true);
    let user_data: Value = serde_yaml::from_str(USER_DATA).unwrap();
    let image = crate::lab::usual_etcd_image();
    let config = user_data["write_files"][0]["content"].as_str().unwrap();
    node.write(
        CONFIG,
        format!(
            "{config}etcdImage: {image}\ndns: aws-route53\napplyTaints: false\nnodeLabels: []\n"
        ),
    );
    node.write(
        "/etc/resolv.conf",
        format!("nameserver {}\n", Cloud::ADDRESS),
    );
    let api = node.start_standalone_api_server();
    node.write(
        "/etc/kubernetes/admin.conf",
        api.kubeconfig(crate::lab::User::Agent),
    );
    node.start_kubelet();

    cloud.inject(Fault::spreading().of("ChangeResourceRecordSets"));
    let mut agent = node.spawn("env RUST_LOG=trace kubeboot run");
    node.sh("kubeboot status --wait --timeout 100s");
    // An upload that fails is aborted, and what it has left is deleted.
    for action in ["UploadPart", "PutObject"] {
        cloud.inject(Fault::deny().of(action).times(1));
        node.run("kubeboot backup create main").expect_code(1);
    }
    assert_eq!(agent.terminate(), Some(0));
    assert!(!agent.logs().contains("PRIVATE KEY") && agent.logs().contains("DEBUG"));
    cloud.put_object(
        &format!("{BUCKET}/backups/main/2020-01-02T03:04:05Z-000001/etcd.backup.gz"),
        "old",
    );
    let mut agent = node.spawn("kubeboot run");
    agent.wait_for_log(&["delete 1 old backups"]);
    node.sh("kubeboot status --wait");
    assert_eq!(agent.terminate(), Some(0));
    let by_agent = cloud.calls().len();
    expect_exactly(AGENT, &cloud.calls(), &zone);

    let names = cloud
        .records(&zone)
        .into_iter()
        .filter(|record| record.kind == "A")
        .map(|record| record.name);
    let allowed = format!("*.internal.{CLUSTER}");
    assert!(
        AGENT.contains(&allowed)
            && names
                .into_iter()
                .all(|name| matches(&allowed, name.trim_end_matches('.')))
    );

    cloud.inject(Fault::read_only());
    node.run("kubeboot plan").expect_code(0);
    node.run("kubeboot backup list main").expect_code(0);
    expect_exactly(AUDIT, &cloud.calls()[by_agent..], &zone);
}

/// Every call is allowed, and every action of every statement is called for.
fn expect_exactly(policy: &str, calls: &[Call], zone: &str) {
    let policy: Value = serde_json::from_str(&policy.replace("Z0EXAMPLE", zone)).unwrap();
    let grants: Vec<_> = (policy["Statement"].as_array().unwrap().iter())
        .flat_map(|statement| strings(&statement["Action"]).map(move |action| (action, statement)))
        .collect();
    let mut unused: BTreeSet<_> = grants
        .iter()
        .map(|(action, statement)| (*action, statement["Sid"].as_str()))
        .collect();
    for call in calls {
        // Without these the call succeeds, and leaves out the headers that it is made for.
        if call.action == "HeadObject" {
            unused.retain(|(action, _)| {
                !["s3:GetObjectLegalHold", "s3:GetObjectRetention"].contains(action)
            });
        }
        let (needed, resources) = needs(call);
        for resource in resources {
            let grant = grants.iter().find(|(action, statement)| {
                *action == needed && covers(statement, &resource, call)
            });
            let (action, statement) =
                grant.unwrap_or_else(|| panic!("{needed} on {resource} is not allowed: {call:?}"));
            unused.remove(&(*action, statement["Sid"].as_str()));
        }
    }
    assert!(unused.is_empty(), "never called: {unused:?}");
}

/// The IAM action and resources of a call, as AWS documents them.
fn needs(call: &Call) -> (String, Vec<String>) {
    let ec2 = |kind: &str, parameter: &str| {
        format!("arn:aws:ec2:us-east-1:0:{kind}/{}", call.params[parameter])
    };
    let route53 = format!(
        "arn:aws:route53:::{}",
        call.path
            .split('/')
            .skip(2)
            .take(2)
            .collect::<Vec<_>>()
            .join("/")
    );
    let s3 = format!("arn:aws:s3:::{}", call.path.trim_matches('/'));
    let (service, action, resources) = match call.action.as_str() {
        name @ ("DescribeInstances" | "DescribeVolumes") => ("ec2", name, vec!["*".into()]),
        name @ "AttachVolume" => (
            "ec2",
            name,
            vec![ec2("volume", "VolumeId"), ec2("instance", "InstanceId")],
        ),
        name @ "CreateTags" => ("ec2", name, vec![ec2("volume", "ResourceId.1")]),
        name @ "ListHostedZonesByName" => ("route53", name, vec!["*".into()]),
        name @ ("ListResourceRecordSets" | "ChangeResourceRecordSets" | "GetChange") => {
            ("route53", name, vec![route53])
        }
        "HeadBucket" | "ListObjectsV2" => ("s3", "ListBucket", vec![s3]),
        "HeadObject" => ("s3", "GetObject", vec![s3]),
        "CreateMultipartUpload" | "UploadPart" | "CompleteMultipartUpload" => {
            ("s3", "PutObject", vec![s3])
        }
        name @ ("GetObject" | "PutObject" | "DeleteObject" | "AbortMultipartUpload") => {
            ("s3", name, vec![s3])
        }
        _ => panic!("no policy knows this call: {call:?}"),
    };
    (format!("{service}:{action}"), resources)
}

fn covers(statement: &Value, resource: &str, call: &Call) -> bool {
    let any =
        |patterns: &Value, text: &str| strings(patterns).any(|pattern| matches(pattern, text));
    let allowed_keys = &statement["Condition"]["ForAllValues:StringLike"]["aws:TagKeys"];
    let mut keys = call
        .params
        .iter()
        .filter(|(name, _)| name.starts_with("Tag.") && name.ends_with(".Key"));
    any(&statement["Resource"], resource) && keys.all(|(_, key)| any(allowed_keys, key))
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .expect("the policies write even one item as a list")
        .iter()
        .map(|item| item.as_str().unwrap())
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(start)
        .is_some_and(|text| (0..=text.len()).any(|skipped| matches(rest, &text[skipped..])))
}
