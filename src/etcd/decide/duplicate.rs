//! What a machine does when another one has its member's name or ID.

use std::cmp::Reverse;

use super::{Guard, MemberStatus};
use crate::etcd::state::{Record, Site, View};

/// Two etcds under one ID would vote twice, and take each other's messages.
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

/// Of two copies that both hold back, the one with the newer data starts, and then the one with the lower address.
fn gives_way(view: &View, twin: &Site) -> bool {
    let Ok(report) = &twin.report else {
        return false;
    };
    let ours = (
        view.revisions.get(view.me()).copied(),
        Reverse(view.own.address),
    );
    report.diagnosis.held
        && twin.status().is_none()
        && ours > (twin.revision, Reverse(report.address))
}

/// The other machine that has our place: it runs our member, or the leader's agent would give it that member.
pub fn usurper(view: &View) -> Option<&Site> {
    let is_expected =
        |rival: &Site| view.expected_address == Some(rival.address) && rival.report.is_ok();
    let is_vacant = !view.disk.should_run();
    view.own_rivals().find(|rival| {
        rival.runs_listed_member(view.quorum.as_ref()) || (is_vacant && is_expected(rival))
    })
}

/// Whether another machine has this member's place, so that this one must not publish the member's name.
pub fn is_displaced(view: &View) -> bool {
    if !view.is_stopped(view.me()) {
        return false;
    }
    view.is_connected(view.me()) == Some(true) || usurper(view).is_some()
}
