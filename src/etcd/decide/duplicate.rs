//! What a machine does when another one has its member's name or ID.

use std::{cmp::Reverse, net::IpAddr};

use super::{Guard, MemberStatus};
use crate::etcd::state::{Record, Site, View};

/// Holds our etcd back if another machine has its ID. Two etcds under one ID would vote twice, and
/// take each other's messages.
pub fn objection(view: &View, record: &Record) -> Option<MemberStatus> {
    if !Guard::OneMachinePerMember.applies() {
        return None;
    }
    let member = view.me().clone();
    let mut twins = view
        .own_rivals()
        .filter(|rival| rival.member_id() == Some(record.member_id));
    if let Some(twin) = twins.find(|twin| !gives_way(view, twin)) {
        return Some(MemberStatus::Displaced {
            member,
            address: twin.address,
        });
    }
    let is_connected = view
        .connected
        .as_ref()
        .is_some_and(|connected| connected.contains(&record.member_id));
    (view.is_waking && is_connected).then_some(MemberStatus::StillConnected(member))
}

/// Which of two copies of a member starts: the greater. Fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CopyRank {
    revision: Option<i64>,
    lowest_address: Reverse<IpAddr>,
}

/// Whether `twin` holds its etcd back, and ranks below us.
fn gives_way(view: &View, twin: &Site) -> bool {
    let Ok(report) = &twin.report else {
        return false;
    };
    let ours = CopyRank {
        revision: view.revisions.get(view.me()).copied(),
        lowest_address: Reverse(view.own.address),
    };
    let theirs = CopyRank {
        revision: twin.revision,
        lowest_address: Reverse(report.address),
    };
    report.diagnosis.held && twin.status().is_none() && ours > theirs
}

/// The other machine that has our place: it runs our member, or the leader's agent would give it
/// that member.
pub fn usurper(view: &View) -> Option<&Site> {
    let is_expected =
        |rival: &Site| view.expected_address == Some(rival.address) && rival.report.is_ok();
    let is_vacant = !view.disk.should_run();
    view.own_rivals().find(|rival| {
        rival.runs_listed_member(view.quorum.as_ref()) || (is_vacant && is_expected(rival))
    })
}

/// The status to show if another machine has our place.
pub fn displaced_status(view: &View) -> Option<MemberStatus> {
    let address = usurper(view)?.address;
    Some(MemberStatus::Displaced {
        member: view.me().clone(),
        address,
    })
}

/// Whether another machine has this member's place, so that this one must not publish the member's
/// name.
pub fn is_displaced(view: &View) -> bool {
    if !view.is_stopped(view.me()) {
        return false;
    }
    view.is_connected(view.me()) == Some(true) || usurper(view).is_some()
}
