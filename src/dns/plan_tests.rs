//! Tables of hosts files, zones and look-ups, and the plans that they lead to.

use super::*;
use crate::{
    model::{MemberNames, PeerName, RecordSet, join},
    reconcile::Action,
};

const OWN: &str = "10.0.0.1";
const PEER: &str = "10.0.0.2";

/// This node is `etcd-a.x` at [`OWN`], and its one peer is `etcd-b.x`.
fn wanted(peer_address: Option<&str>, complete: bool) -> Wanted {
    let peer = PeerName {
        address: peer_address.map(|text| text.parse().unwrap()),
        published: true,
    };
    let names = MemberNames {
        own: ("etcd-a.x".parse().unwrap(), OWN.parse().unwrap()),
        peers: [("etcd-b.x".parse().unwrap(), peer)].into(),
        is_withheld: false,
        former: [].into(),
        complete,
    };
    Wanted::new(&[("main".parse().unwrap(), names)].into(), None, [].into())
}

fn files(hosts: &str, etcd_copy: &str) -> HostsFiles {
    HostsFiles {
        hosts: Some(HostsFile(hosts.into())),
        etcd_copy: Some(HostsFile(etcd_copy.into())),
        detached: Vec::new(),
    }
}

fn addresses(texts: &[&str]) -> Addresses {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn found(texts: &[&str]) -> InZone {
    let set = RecordSet {
        ttl: 10,
        addresses: Vec::from_iter(addresses(texts)),
    };
    InZone::Found(ZoneEntry {
        zone: "x".to_owned(),
        sets: vec![set],
    })
}

/// The actions, then the conditions.
fn describe(planned: &NamesPlan) -> String {
    let plan = &planned.plan;
    let actions = plan.actions.iter().map(|(_, each)| each.describe().summary);
    let conditions = plan.conditions.iter().map(|(_, each)| each.to_string());
    join(actions.chain(conditions), "; ")
}

/// The file that the plan's only action writes, to /etc/hosts and to etcd's copy.
fn written(planned: NamesPlan) -> HostsFile {
    let [(_, action)] = &planned.plan.actions[..] else {
        panic!("no single action")
    };
    let DnsAction::WriteHosts { new, with_copy, .. } = action else {
        panic!("no write")
    };
    assert!(with_copy);
    new.clone()
}

fn addresses_in(file: &HostsFile) -> String {
    join(file.entries().iter().map(|entry| entry.address), " ")
}

#[test]
fn a_peer_whose_address_is_unknown_keeps_its_line_when_the_hosts_file_is_replaced() {
    let files = files(
        "127.0.0.1 localhost\n",
        "10.0.0.2 etcd-b.x # kubeboot:main\n",
    );
    let new = written(in_hosts_file(&wanted(None, true), &files));
    assert_eq!(addresses_in(&new), "10.0.0.1 10.0.0.2");
}

#[test]
fn a_line_is_dropped_only_once_it_is_known_to_be_wrong() {
    let old = "10.0.0.8 etcd-b.x # kubeboot:main\n10.0.0.9 etcd-c.x # kubeboot:main\n";
    for (peer, complete, expected) in [
        (None, false, "10.0.0.1 10.0.0.8 10.0.0.9"),
        (None, true, "10.0.0.1 10.0.0.8"),
        (Some(PEER), false, "10.0.0.1 10.0.0.2 10.0.0.9"),
        (Some(PEER), true, "10.0.0.1 10.0.0.2"),
    ] {
        let new = written(in_hosts_file(&wanted(peer, complete), &files(old, old)));
        assert_eq!(addresses_in(&new), expected);
    }
}

#[test]
fn our_name_is_published_once_both_hosts_files_have_every_member() {
    let wanted = wanted(Some(PEER), true);
    let block = written(in_hosts_file(&wanted, &files("", ""))).excerpt(false);
    let block = block.as_str();
    for (hosts, copy, expected, is_published) in [
        ("", block, "write kubeboot's block in /etc/hosts", false),
        (
            block,
            "",
            "copy /etc/hosts to /etc/kubernetes/etcd-hosts",
            false,
        ),
        (block, block, "2 names in /etc/hosts", true),
    ] {
        let planned = in_hosts_file(&wanted, &files(hosts, copy));
        assert_eq!(describe(&planned), expected);
        assert_eq!(!planned.published.is_empty(), is_published);
    }
}

#[test]
fn our_name_is_published_once_the_whole_zone_has_it() {
    let unkeepable = InZone::Unkeepable("it is a CNAME".to_owned());
    let spreading = "for the change to etcd-a.x to reach all of the zone's servers";
    for (entry, expected, is_published) in [
        (found(&[]), "point etcd-a.x at 10.0.0.1", false),
        (found(&[OWN, "::1"]), "point etcd-a.x at 10.0.0.1", false),
        (InZone::Spreading, spreading, false),
        (unkeepable, "cannot keep etcd-a.x: it is a CNAME", false),
        (found(&[OWN]), "2 names in the zone", true),
    ] {
        let zone = [("etcd-a.x".parse().unwrap(), entry)].into();
        let wanted = wanted(Some(PEER), true);
        let planned = in_zone(&wanted, Some(&zone), &files("", ""), &Lookups::new());
        assert_eq!(describe(&planned), expected);
        assert_eq!(!planned.published.is_empty(), is_published);
    }
}

#[test]
fn a_peers_name_is_checked_in_the_hosts_file_and_then_at_the_resolver() {
    let in_place = "2 names left to someone else";
    for (hosts, lookup, expected) in [
        ("", Ok(addresses(&[PEER])), in_place),
        ("", Ok(addresses(&[PEER, "::2"])), in_place),
        ("10.0.0.2 etcd-b.x\n", Ok(addresses(&[])), in_place),
        (
            "",
            Ok(addresses(&[])),
            "for etcd-b.x to resolve to 10.0.0.2: it is stale, and gives nothing",
        ),
        (
            "",
            Err("no answer".to_owned()),
            "cannot check how etcd-b.x resolves: no answer",
        ),
        (
            "10.0.0.9 etcd-b.x # kubeboot:main\n",
            Ok(addresses(&[PEER])),
            "etcd-b.x is shadowed: line 1 of /etc/hosts says 10.0.0.9, in conflict with 10.0.0.2",
        ),
    ] {
        let lookups = [("etcd-b.x".parse().unwrap(), lookup)].into();
        let wanted = wanted(Some(PEER), true);
        let planned = in_zone(&wanted, None, &files(hosts, hosts), &lookups);
        assert_eq!(describe(&planned), expected);
    }
}

#[test]
fn the_apis_name_is_left_as_it_is_while_no_master_is_known() {
    let wanted = Wanted::new(&[].into(), Some(&"api.x".parse().unwrap()), [].into());
    let zone = BTreeMap::new();
    let planned = in_zone(&wanted, Some(&zone), &files("", ""), &Lookups::new());
    assert_eq!(
        describe(&planned),
        "for a master to point api.x at; until then it stays as it is"
    );
}
