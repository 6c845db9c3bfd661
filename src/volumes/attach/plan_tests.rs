use jiff::Timestamp;

use super::*;
use crate::{cloud::aws::Attachment, model::Filesystem};

/// `"main a i-1"` is the volume `main-a`, attached to `i-1`.
fn view(volumes: &[&str]) -> AttachView {
    let volume = |(index, text): (usize, &&str)| {
        let words: Vec<_> = text.split(' ').collect();
        let attached = |instance: &&str| Attachment {
            instance: instance.to_string(),
            device: format!("/dev/sd{}", DEVICE_SLOTS[index]),
            state: AttachmentState::Attached,
            since: None,
            dies_with_instance: false,
        };
        EbsVolume {
            id: format!("{}-{}-{index}", words[0], words[1])
                .parse()
                .unwrap(),
            zone: "z".into(),
            tags: [(
                format!("k8s.io/etcd/{}", words[0]),
                format!("{}/a,b", words[1]),
            )]
            .into(),
            snapshot: None,
            multi_attach: false,
            ready: true,
            attachments: words.get(2).map(attached).into_iter().collect(),
        }
    };
    AttachView {
        cluster: "demo".parse().unwrap(),
        instance: "me".into(),
        zone: "z".into(),
        region: "r".into(),
        filesystem: Filesystem::Ext4,
        pinned: Vec::new(),
        volumes: volumes.iter().enumerate().map(volume).collect(),
        local_serials: BTreeSet::new(),
        mounted: BTreeSet::new(),
        without_device: BTreeSet::new(),
        founded: BTreeSet::new(),
        claimed: None,
        now: Timestamp::UNIX_EPOCH,
    }
}

fn attaches(view: &AttachView) -> Vec<String> {
    let attach = |(_, action)| match action {
        AttachAction::Attach {
            volume,
            device_names,
            ..
        } => Some(format!("{volume} {}", device_names[0])),
        AttachAction::Tag { .. } => None,
    };
    plan(view)
        .plan
        .actions
        .into_iter()
        .filter_map(attach)
        .collect()
}

#[test]
fn main_is_attached_first_and_wins_the_member() {
    assert_eq!(
        attaches(&view(&["events a", "main a", "main b"])),
        ["main-a-1 /dev/xvdu"]
    );
    assert_eq!(
        attaches(&view(&["main b me", "events a", "main a", "events b"])),
        ["events-b-3 /dev/xvdv"]
    );
}

#[test]
fn a_member_that_another_node_has_begun_is_left_to_it() {
    assert_eq!(
        attaches(&view(&["main a other", "events a", "main b", "events b"])),
        ["main-b-2 /dev/xvdu"]
    );
    assert!(attaches(&view(&["main a", "events a other"])).is_empty());
}

#[test]
fn a_stale_description_never_leads_to_a_second_member() {
    let stale = view(&["main a old", "main b"]);
    assert!(
        attaches(&AttachView {
            claimed: Some("a".parse().unwrap()),
            ..view(&["main a old", "main b"])
        })
        .is_empty()
    );
    assert!(
        attaches(&AttachView {
            local_serials: ["maina0".to_owned()].into(),
            ..stale
        })
        .is_empty()
    );
}

#[test]
fn of_two_claims_to_one_member_only_a_pinned_or_used_one_counts() {
    let copies = view(&["main a", "main a"]);
    assert!(attaches(&copies).is_empty());
    assert_eq!(
        attaches(&AttachView {
            pinned: vec!["main-a-1".parse().unwrap()],
            ..copies
        }),
        ["main-a-1 /dev/xvdu"]
    );
    assert_eq!(
        plan(&view(&["main a me", "main a"])).inventory.held.len(),
        1
    );
    assert!(attaches(&view(&["main a other", "main a"])).is_empty());
}

#[test]
fn of_two_members_attached_here_the_mounted_one_is_kept() {
    let outcome = plan(&AttachView {
        mounted: ["main-b-1".parse().unwrap()].into(),
        ..view(&["main a me", "main b me"])
    });
    assert_eq!(join(outcome.inventory.held.keys(), ","), "main-b-1");
    assert!(matches!(
        outcome.plan.conditions[..],
        [(_, AttachCondition::OtherMember { .. })]
    ));
}

#[test]
fn a_data_disk_that_inherited_the_instances_tags_holds_nothing_up() {
    let mut with_data_disk = view(&["data x me", "main a"]);
    with_data_disk.volumes[0].tags.clear();
    assert_eq!(attaches(&with_data_disk), ["main-a-1 /dev/xvdv"]);
    assert!(
        attaches(&AttachView {
            founded: ["main".parse().unwrap()].into(),
            ..with_data_disk
        })
        .is_empty()
    );
}

#[test]
fn a_copy_on_another_instance_does_not_contest_the_volume_that_is_attached_here() {
    assert_eq!(
        join(
            plan(&view(&["main a other", "main a me"]))
                .inventory
                .held
                .keys(),
            ","
        ),
        "main-a-1"
    );
}

#[test]
fn an_untagged_disk_that_dies_with_the_instance_is_not_even_mounted() {
    let mut with_data_disk = view(&["data x me"]);
    with_data_disk.volumes[0].tags.clear();
    assert_eq!(plan(&with_data_disk).inventory.held.len(), 1);
    with_data_disk.volumes[0].attachments[0].dies_with_instance = true;
    assert!(plan(&with_data_disk).inventory.held.is_empty());
    with_data_disk
        .mounted
        .insert(with_data_disk.volumes[0].id.clone());
    assert_eq!(plan(&with_data_disk).inventory.held.len(), 1);
}
