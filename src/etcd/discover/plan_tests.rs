//! Which members get a controller, beside conflicts and failed reads.

use super::*;
use crate::{
    etcd::{
        discover::sample::{key, known, mount},
        state::sample::record,
    },
    model::HostPath,
    reconcile::{Condition, Report, Verdict},
    static_pod::PodResources,
};

/// Two empty, mounted volumes on a machine with nothing else.
fn blank_node() -> DiscoveryView {
    DiscoveryView {
        mounted: ["main", "events"]
            .map(|name| (mount(name, name), Ok(VolumeContents::default())))
            .into(),
        away: BTreeMap::new(),
        tagged: [key("main"), key("events")].into(),
        ports: known(),
        neighbours: Ok(Neighbours::default()),
        previous: BTreeMap::new(),
    }
}

fn neighbours(view: &mut DiscoveryView) -> &mut Neighbours {
    view.neighbours.as_mut().unwrap()
}

fn hold_in_main(view: &mut DiscoveryView, stored: Result<MemberFiles, Flaw>) {
    view.mounted[0]
        .1
        .as_mut()
        .unwrap()
        .clusters
        .insert(key("main"), stored);
}

fn member() -> Result<MemberFiles, Flaw> {
    Ok(MemberFiles {
        record: Some(record(1)),
        ..MemberFiles::default()
    })
}

fn add_rival(view: &mut DiscoveryView) {
    let pod = PodResources {
        names: ["etcd".to_owned()].into(),
        ..PodResources::default()
    };
    neighbours(view)
        .foreign
        .insert(HostPath::new("/etc/kubernetes/manifests/x"), pod);
}

fn local_members(view: &DiscoveryView) -> Vec<String> {
    plan(view)
        .local_members
        .keys()
        .map(ToString::to_string)
        .collect()
}

fn rows(view: &DiscoveryView) -> Vec<String> {
    plan(view)
        .plan
        .conditions
        .iter()
        .map(|(subject, condition)| format!("{subject} {}", condition.state()))
        .collect()
}

#[test]
fn a_conflict_keeps_every_new_member_off_a_machine_that_is_new_to_us() {
    let mut view = blank_node();
    neighbours(&mut view).listening.insert(3980);
    assert_eq!(rows(&view), ["etcd/main blocked", "etcd/events waiting"]);
    assert!(local_members(&view).is_empty() && plan(&view).plan.actions.is_empty());

    neighbours(&mut view)
        .links
        .insert(key("events"), HostPath::new("/mnt/master-events"));
    assert_eq!(local_members(&view), ["events"]);
}

#[test]
fn a_member_that_has_moved_here_heeds_only_its_own_conflicts() {
    let mut view = blank_node();
    hold_in_main(&mut view, member());
    neighbours(&mut view).listening.insert(4002);
    assert_eq!(local_members(&view), ["main"]);
    add_rival(&mut view);
    assert!(local_members(&view).is_empty());
}

#[test]
fn a_running_member_keeps_its_ports_and_its_controller_and_a_rival_is_reported() {
    let mut view = blank_node();
    hold_in_main(&mut view, member());
    view.previous = plan(&view).local_members;
    neighbours(&mut view).listening.extend([4001, 2380, 3980]);
    assert!(rows(&view).is_empty());

    view.previous.clear();
    neighbours(&mut view).started.insert(key("main"));
    assert!(rows(&view).is_empty());
    add_rival(&mut view);
    assert_eq!(rows(&view), ["etcd/main blocked"]);
    assert_eq!(local_members(&view), ["events", "main"]);
}

#[test]
fn only_a_member_that_exists_goes_ahead_while_kubelets_directory_is_unread() {
    let mut view = blank_node();
    hold_in_main(&mut view, member());
    view.neighbours = Err("permission denied".to_owned());
    assert_eq!(local_members(&view), ["main"]);
    assert_eq!(rows(&view), ["specs unknown"]);
}

#[test]
fn a_failed_read_keeps_the_member_but_a_damaged_file_or_another_mount_does_not() {
    let mut view = blank_node();
    view.previous = plan(&view).local_members;
    hold_in_main(&mut view, Err(Flaw::Unread("I/O error".to_owned())));
    assert_eq!(plan(&view).local_members, view.previous);
    assert_eq!(rows(&view), ["etcd/main unknown"]);
    hold_in_main(&mut view, Err(Flaw::Record("not YAML".to_owned())));
    assert_eq!(local_members(&view), ["events"]);

    view.mounted[0].1 = Err("reading it hangs".to_owned());
    assert_eq!(plan(&view).local_members, view.previous);
    assert_eq!(rows(&view), ["volume/main unknown"]);
    view.mounted[0].0.device += 1;
    assert_eq!(local_members(&view), ["events"]);
    assert_eq!(rows(&view), ["volume/main unknown", "etcd/main waiting"]);
}

#[test]
fn waiting_for_a_volume_that_cannot_be_read_is_not_known_to_be_pending_work() {
    let mut view = blank_node();
    view.mounted = vec![(mount("main", "main"), Err("I/O error".to_owned()))];
    assert_eq!(Report::of(&plan(&view).plan).verdict(), Verdict::Unknown);

    view.mounted.clear();
    view.away
        .insert(key("main"), ("main".parse().unwrap(), Absence::Coming));
    assert_eq!(Report::of(&plan(&view).plan).verdict(), Verdict::Pending);
}
