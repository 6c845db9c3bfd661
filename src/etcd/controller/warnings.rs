//! What the operator should know of a cluster, though it holds nothing up.

use super::conditions::EtcdCondition;
use crate::{
    etcd::state::{RestartState, RetirementStage, View},
    model::join,
};

/// The rows to show beside the member's own status.
pub fn warnings(view: &View) -> Vec<EtcdCondition> {
    let mut warnings = Vec::new();
    let used = &view.own.addressing;
    let desired = &view.desired.addressing;
    if !used.tls {
        warnings.push(EtcdCondition::PlainHttp {
            is_asked_for: !desired.tls,
        });
    } else if used != desired && !used.is_by_address() {
        warnings.push(EtcdCondition::FrozenAddressing(
            used.clone(),
            desired.clone(),
        ));
    }
    if view.is_healthy(view.me()) {
        for rival in &view.rivals {
            warnings.push(EtcdCondition::Rival {
                member: rival.member.clone(),
                address: rival.address,
            });
        }
    }
    warnings.extend(unequal_quotas(view));
    warnings.extend(open_retirements(view));
    if !view.managers.is_empty() {
        warnings.push(EtcdCondition::BesideManagers(join(&view.managers, ", ")));
    }
    if view.disk.should_run() && !used.leads_to(view.me(), view.own.address) {
        warnings.push(EtcdCondition::OtherAddress(
            used.peer_url(view.me()),
            view.own.address,
        ));
    }
    warnings
}

fn open_retirements(view: &View) -> Vec<EtcdCondition> {
    let mut open = Vec::new();
    if view.is_retired() {
        return open;
    }
    for member in view.disk.departures.names_at(RetirementStage::Begun) {
        open.push(EtcdCondition::Retiring(
            member,
            view.desired.cluster.clone(),
        ));
    }
    if let Some(own) = &view.own.retirements {
        open.extend(
            own.still_listed
                .iter()
                .cloned()
                .map(EtcdCondition::StillListed),
        );
    }
    open
}

/// Quotas differ for a while during a rolling restart, which is no cause for a warning.
fn unequal_quotas(view: &View) -> Option<EtcdCondition> {
    let mut quotas = Vec::new();
    for report in view.all_reports() {
        if report.restart != RestartState::Idle {
            return None;
        }
        if let Some(quota) = report.quota_bytes {
            quotas.push((&report.member, quota));
        }
    }
    let (_, first) = quotas.first()?;
    if quotas.iter().all(|(_, quota)| quota == first) {
        return None;
    }
    let each = quotas
        .iter()
        .map(|(member, quota)| format!("{member} has {} MiB", quota >> 20));
    Some(EtcdCondition::UnequalQuotas(join(each, ", ")))
}
