//! Whether a cluster can spare this master's member for the seconds that a switch takes.

use anyhow::{Result, bail, ensure};

use crate::{
    etcd::state::{Probe, Record, RestartState, View},
    model::join,
};

/// Fails unless every member is well, and nothing else is being changed.
pub fn check_all_well(view: &View, record: &Record) -> Result<()> {
    ensure!(!view.sides.is_split(), "{}", view.sides.describe());
    let Some(quorum) = view.quorum_of(record.cluster_id) else {
        let why = view
            .etcds
            .iter()
            .map(|(member, probe)| format!("{member}: {}", describe(probe)));
        bail!(
            "etcd cluster {} shows no quorum ({})",
            record.cluster_id,
            join(why, "; ")
        );
    };
    if let Some(other) = quorum.unmanaged_members.first() {
        bail!(
            "a member at {} is being added, or is not known here yet",
            other.url
        );
    }
    ensure!(
        quorum.voters() == view.own.members,
        "the voters are changing: now they are {}",
        join(quorum.voters(), ", ")
    );
    for member in quorum.members.keys() {
        if !view.is_healthy(member) {
            let why = view.etcds.get(member).map(describe).unwrap_or_default();
            bail!("member {member} is not well: {why}");
        }
        if let Some(alarm) = view.status(member).and_then(|status| status.alarms.first()) {
            bail!("member {member} has the alarm {alarm}");
        }
    }
    for report in view.all_reports() {
        let member = &report.member;
        let is_busy = report.restart == RestartState::Claimed || report.fence.is_some();
        ensure!(!is_busy, "a restart or a restore is under way on {member}");
        if let Some(damage) = &report.diagnosis.damage {
            bail!("member {member} is not well: {damage}");
        }
    }
    Ok(())
}

fn describe(probe: &Probe) -> &str {
    match probe {
        Probe::Answers(status) if status.learner => "it is a learner",
        Probe::Answers(_) => "it is not in touch with a quorum",
        Probe::Stopped => "its etcd is stopped",
        Probe::Unresponsive(why) | Probe::Unreachable(why) => why,
    }
}
