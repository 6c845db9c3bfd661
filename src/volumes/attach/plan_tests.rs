//! Tables of the cloud's volumes, and the plans that they lead to.

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::{
    model::{DeviceHint, Filesystem, Fill, HostPath, Instance, MemberClaim, Origin},
    reconcile::Action,
    volumes::attach::candidates::placements,
};

const SLOTS: [&str; 4] = ["/dev/xvdu", "/dev/xvdv", "/dev/xvdw", "/dev/xvdx"];

/// `"main a i-1"` at index 0 is the volume `main-a-0`, attached to `i-1` in the first slot.
fn volume(index: usize, text: &str) -> CloudVolume {
    let words: Vec<_> = text.split(' ').collect();
    let id = format!("{}-{}-{index}", words[0], words[1]);
    let claim = MemberClaim {
        member: words[1].parse().unwrap(),
        members: Some(["a".parse().unwrap(), "b".parse().unwrap()].into()),
    };
    let attachment = words.get(2).map(|instance| Attachment {
        instance: instance.to_string(),
        state: AttachmentState::Attached,
        since: None,
        is_root: false,
        dies_with_instance: false,
        device_hints: vec![DeviceHint::RequestedName(HostPath::new(SLOTS[index]))],
    });
    CloudVolume {
        id: id.parse().unwrap(),
        device_hints: vec![DeviceHint::NvmeSerial(id.replace('-', ""))],
        handle: id,
        is_in_reach: true,
        claims: Ok([(words[0].parse().unwrap(), claim)].into()),
        markers: BTreeSet::new(),
        origin: Origin::Empty,
        new_disk_reads_as: Fill::Zeros,
        is_shareable: false,
        is_ready: true,
        attachments: Vec::from_iter(attachment),
    }
}

/// What the instance `me` sees.
fn view(texts: &[&str]) -> AttachView {
    let mut volumes = Vec::new();
    let mut free_slots = Vec::from(SLOTS.map(String::from));
    for (index, text) in texts.iter().enumerate() {
        volumes.push(volume(index, text));
        if text.ends_with(" me") {
            free_slots.retain(|slot| slot != SLOTS[index]);
        }
    }
    AttachView {
        cluster: "demo".parse().unwrap(),
        instance: Instance {
            id: "me".into(),
            zone: "z".into(),
            region: "r".into(),
        },
        wording: CloudDisk::sample().wording,
        filesystem: Filesystem::Ext4,
        pinned: Vec::new(),
        volumes,
        unknown_lists: BTreeMap::new(),
        free_slots,
        local_hints: BTreeSet::new(),
        mounted: BTreeSet::new(),
        held_before: BTreeMap::new(),
        without_device: BTreeSet::new(),
        founded: BTreeSet::new(),
        markable: ["main", "events"].map(|key| key.parse().unwrap()).into(),
        unmarked: [].into(),
        requested: None,
        now: Timestamp::UNIX_EPOCH,
    }
}

/// Each volume that would be attached, with the first slot that it would try.
fn attaches(view: &AttachView) -> Vec<String> {
    let mut attaches = Vec::new();
    for (_, action) in plan(view).plan.actions {
        if let Request::Attach { slots, .. } = action.request {
            attaches.push(format!("{} {}", action.volume, slots[0]));
        }
    }
    attaches
}

/// The actions, then the conditions.
fn describe(view: &AttachView) -> String {
    let plan = plan(view).plan;
    let actions = plan.actions.iter().map(|(_, each)| each.describe().summary);
    let conditions = plan.conditions.iter().map(|(_, each)| each.to_string());
    join(actions.chain(conditions), "; ")
}

fn held(view: &AttachView) -> String {
    join(plan(view).inventory.held.keys(), ",")
}

fn first_attachment(view: &mut AttachView) -> &mut Attachment {
    &mut view.volumes[0].attachments[0]
}

fn mount_first(view: &mut AttachView) {
    view.mounted.insert(view.volumes[0].id.clone());
}

fn untag_first(view: &mut AttachView) {
    view.volumes[0].claims = Ok(BTreeMap::new());
}

fn remove_member_lists(view: &mut AttachView) {
    for volume in &mut view.volumes {
        for claim in volume.claims.as_mut().unwrap().values_mut() {
            claim.members = None;
        }
    }
}

/// A change to a view, and the plan that follows, as [`describe`] gives it.
type Case = (fn(&mut AttachView), &'static str);

fn check(volumes: &[&str], cases: &[Case]) {
    for (change, expected) in cases {
        let mut view = view(volumes);
        change(&mut view);
        assert_eq!(describe(&view), *expected);
    }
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
fn attaches_that_run_side_by_side_start_from_different_slots() {
    assert_eq!(
        attaches(&view(&["main a me", "events a", "leases a"])),
        ["events-a-1 /dev/xvdv", "leases-a-2 /dev/xvdw"]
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
fn a_stale_list_never_leads_to_a_second_member() {
    let mut requested = view(&["main a old", "main b"]);
    requested.requested = Some("a".parse().unwrap());
    assert!(attaches(&requested).is_empty());

    let mut with_device = view(&["main a old", "main b"]);
    with_device.local_hints = [DeviceHint::NvmeSerial("maina0".into())].into();
    assert!(attaches(&with_device).is_empty());
}

#[test]
fn of_two_claims_to_one_member_only_a_pinned_or_used_one_counts() {
    let mut copies = view(&["main a", "main a"]);
    assert!(attaches(&copies).is_empty());
    copies.pinned = vec!["main-a-1".parse().unwrap()];
    assert_eq!(attaches(&copies), ["main-a-1 /dev/xvdu"]);
    assert_eq!(held(&view(&["main a me", "main a"])), "main-a-0");
    assert!(attaches(&view(&["main a other", "main a"])).is_empty());
}

#[test]
fn a_pin_outranks_an_attachment_but_not_a_mount() {
    let mut copies = view(&["main a me", "main a"]);
    copies.pinned = vec!["main-a-1".parse().unwrap()];
    assert_eq!(held(&copies), "");
    mount_first(&mut copies);
    assert_eq!(held(&copies), "main-a-0");
}

#[test]
fn of_two_members_attached_here_the_mounted_one_is_kept() {
    let mut both = view(&["main a me", "main b me"]);
    both.mounted = ["main-b-1".parse().unwrap()].into();
    assert_eq!(held(&both), "main-b-1");
    assert!(matches!(
        plan(&both).plan.conditions[..],
        [(_, AttachCondition::OtherMember { .. })]
    ));
}

#[test]
fn a_data_disk_that_inherited_the_instances_tags_holds_nothing_up() {
    let mut with_data_disk = view(&["data x me", "main a"]);
    untag_first(&mut with_data_disk);
    assert_eq!(attaches(&with_data_disk), ["main-a-1 /dev/xvdv"]);
    with_data_disk.founded = ["main".parse().unwrap()].into();
    assert!(attaches(&with_data_disk).is_empty());
}

#[test]
fn a_copy_on_another_instance_does_not_contest_the_volume_that_is_attached_here() {
    assert_eq!(held(&view(&["main a other", "main a me"])), "main-a-1");
}

#[test]
fn an_untagged_disk_that_dies_with_the_instance_is_not_even_mounted() {
    let mut with_data_disk = view(&["data x me"]);
    untag_first(&mut with_data_disk);
    assert_eq!(plan(&with_data_disk).inventory.held.len(), 1);
    first_attachment(&mut with_data_disk).dies_with_instance = true;
    assert!(plan(&with_data_disk).inventory.held.is_empty());
    mount_first(&mut with_data_disk);
    assert_eq!(plan(&with_data_disk).inventory.held.len(), 1);
}

#[test]
fn without_a_member_list_a_volume_is_attached_and_held_but_gives_no_spec() {
    let without_list = |volumes: [&str; 2]| {
        let mut view = view(&volumes);
        remove_member_lists(&mut view);
        view.unknown_lists = [("main".parse().unwrap(), "no spec".to_owned())].into();
        view
    };
    let described = describe(&without_list(["main a", "main b"]));
    assert!(described.contains("attach main-a-0") && described.contains("for the member list"));

    let mut view = without_list(["main a me", "main b other"]);
    let (_, held) = plan(&view).inventory.held.pop_first().unwrap();
    assert!(held.claims.is_empty() && !held.is_untagged());
    view.founded.insert("main".parse().unwrap());
    assert!(describe(&view).contains("stays as it is on the volume: no spec"));
}

#[test]
fn a_free_volume_that_the_setting_leaves_out_is_not_taken() {
    let mut view = view(&["main a", "main b"]);
    for claim in view.volumes[0].claims.as_mut().unwrap().values_mut() {
        claim.members = None;
    }
    let described = describe(&view);
    assert!(described.contains("attach main-b-1") && described.contains("does not name"));
}

#[test]
fn a_volume_that_cannot_be_used_says_why() {
    let cases: [Case; 6] = [
        (|_| {}, "attach main-b-1 as /dev/xvdu"),
        (
            |view| view.volumes[1].is_in_reach = false,
            "for a free volume of cluster demo in zone z: main-a-0 is on other",
        ),
        (
            |view| view.volumes[0].is_shareable = true,
            "attach main-b-1 as /dev/xvdu; \
             it has sharing enabled, so attaching it would not keep other nodes off it",
        ),
        (
            |view| view.volumes[0].claims = Err("a bad tag".into()),
            "attach main-b-1 as /dev/xvdu; a bad tag",
        ),
        (
            untag_first,
            "attach main-b-1 as /dev/xvdu; it has no claim-<key> tag",
        ),
        (|view| view.free_slots.clear(), "attach main-b-1"),
    ];
    check(&["main a other", "main b"], &cases);
}

#[test]
fn a_volume_that_is_attached_here_is_waited_for_and_then_marked() {
    let cases: [Case; 7] = [
        (|_| {}, ""),
        (
            |view| first_attachment(view).state = AttachmentState::Attaching,
            "for the cloud to attach it",
        ),
        (
            |view| {
                first_attachment(view).state = AttachmentState::Attaching;
                first_attachment(view).since = Some(view.now);
                view.now += SignedDuration::from_secs(ATTACH_TIMEOUT + 1);
            },
            "it has been attaching for more than 1 min, since 1970-01-01T00:00:00Z",
        ),
        (
            |view| first_attachment(view).state = AttachmentState::Detaching,
            "for the cloud to finish detaching it",
        ),
        (
            |view| view.without_device = [view.volumes[0].id.clone()].into(),
            "the cloud calls it attached, but this node has no device for it",
        ),
        (mount_first, "tag main-a-0 with formatted"),
        (
            |view| {
                mount_first(view);
                view.volumes[0].markers.insert(Marker::Formatted);
                view.founded.insert("main".parse().unwrap());
            },
            "tag main-a-0 with founded-main",
        ),
    ];
    check(&["main a me"], &cases);
}

#[test]
fn the_name_of_a_slot_is_trusted_only_once_the_attachment_is_complete() {
    for (state, hints) in [
        (AttachmentState::Attaching, 1),
        (AttachmentState::Attached, 2),
    ] {
        let mut view = view(&["main a me"]);
        first_attachment(&mut view).state = state;
        let (_, volume) = plan(&view).inventory.held.pop_first().unwrap();
        assert_eq!(volume.cloud_disk().unwrap().device_hints.len(), hints);
    }
}

#[test]
fn a_mounted_volume_outlasts_a_list_that_lacks_it_or_its_attachment() {
    let before = plan(&view(&["main a me"])).inventory.held;
    for volumes in [&[][..], &["main a"]] {
        let mut view = view(volumes);
        view.held_before = before.clone();
        assert_eq!(held(&view), "");
        view.mounted = before.keys().cloned().collect();
        assert_eq!(plan(&view).inventory.held, before);
    }
}

#[test]
fn a_peer_is_whoever_holds_a_usable_volume_in_any_zone() {
    let mut view = view(&["main a leaving", "main b far", "events a me", "events b"]);
    first_attachment(&mut view).state = AttachmentState::Detaching;
    view.volumes[1].is_in_reach = false;
    remove_member_lists(&mut view);
    let holders = placements(&view).into_iter().map(|each| each.instance);
    assert_eq!(join(holders, ","), "far,me");
}
