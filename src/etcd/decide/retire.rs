//! Whether `kubeboot retire` may go ahead in one cluster.

use super::{Commands, freeze};
use crate::{
    etcd::state::{Quorum, RestartState, Retirement, RetirementStage, View, majority},
    model::{MemberName, join},
};

/// The retirement that a further run of the command goes on with.
pub fn open_retirement(view: &View, member: &MemberName) -> Option<Retirement> {
    let has_id = view
        .quorum
        .as_ref()
        .and_then(|it| it.id_of(member))
        .is_some();
    let is_back = has_id || view.own.members.contains(member);
    let is_open = |retirement: &Retirement| match retirement.stage {
        RetirementStage::Begun | RetirementStage::Removed => true,
        RetirementStage::CalledOff => false,
        RetirementStage::Unlisted => !is_back,
    };
    let mut retirements = view.departures().retirements.into_iter();
    retirements.rfind(|it| it.member == *member && is_open(it))
}

/// Whether this cluster has the member, lists it, or has retired it.
pub fn knows_member(view: &View, member: &MemberName) -> bool {
    view.etcds.contains_key(member) || open_retirement(view, member).is_some()
}

/// The quorum that `member` can leave, or why it may not.
pub fn check_retirement<'a>(view: &'a View, member: &MemberName) -> Result<&'a Quorum, String> {
    if view.desired.kops.is_some() {
        return Err(
            "kops decides the members here; take this one out of etcdMembers in kops' cluster \
             spec, and run `kops update cluster`"
                .to_owned(),
        );
    }
    check_not_retired(view)?;
    if let Some(status) = freeze(view) {
        return Err(format!("the members cannot change now: {status}"));
    }
    let Some(quorum) = &view.quorum else {
        return Err(without_quorum(view, member));
    };
    if quorum.size() == 1 && quorum.voters().contains(member) {
        return Err(format!("{member} is the last member"));
    }
    if member == view.me() {
        return Err(format!(
            "this master is {member}, and could not finish once it is out; run this on another"
        ));
    }
    if !view.is_healthy(view.me()) || view.disk.active_record().is_none() {
        return Err("this master's member does not serve; run this on one that does".to_owned());
    }
    check_others(quorum, member)?;
    check_one_at_a_time(view, quorum, member)?;
    check_agents(view, quorum, member)?;
    if !quorum.can_remove(view, member) {
        return Err(costs_the_quorum(view, quorum, member));
    }
    Ok(quorum)
}

/// Refuses a command that would have a retired member serve again.
pub fn check_not_retired(view: &View) -> Result<(), String> {
    if view.is_retired() {
        return Err("this master is retired: see kubeboot status".to_owned());
    }
    Ok(())
}

fn without_quorum(view: &View, member: &MemberName) -> String {
    let commands = Commands {
        key: view.own.addressing.key.clone(),
        cluster: view.desired.cluster.clone(),
    };
    format!(
        "there is no quorum to remove {member}: {}; if none can come back, first: {}",
        view.describe(view.etcds.keys()),
        commands.etcd("recover", std::slice::from_ref(member))
    )
}

fn check_others(quorum: &Quorum, member: &MemberName) -> Result<(), String> {
    if let Some(unmanaged) = quorum.unmanaged_members.first() {
        return Err(format!(
            "the membership is left alone, since kubeboot did not add member {} at {}",
            unmanaged.id, unmanaged.url
        ));
    }
    match quorum.learner() {
        Some((learner, _)) if learner != member => Err(format!(
            "{learner} is joining; run this again once it votes"
        )),
        _ => Ok(()),
    }
}

/// A retirement cannot be called off, so the quorum may not count on a voter that is leaving.
fn check_one_at_a_time(view: &View, quorum: &Quorum, member: &MemberName) -> Result<(), String> {
    // Retiring a dead member costs no vote, and may be what lets the other one finish.
    if open_retirement(view, member).is_some() || !view.is_healthy(member) {
        return Ok(());
    }
    let is_leaving = |voter: &MemberName| {
        open_retirement(view, voter).is_some_and(|it| it.stage == RetirementStage::Begun)
    };
    match quorum.voters().into_iter().find(is_leaving) {
        Some(other) => Err(format!(
            "{other} is being retired; first finish that, with `kubeboot retire {other}`"
        )),
        None => Ok(()),
    }
}

/// An agent that does not learn of the retirement would add the member again, or rejoin.
fn check_agents(view: &View, quorum: &Quorum, member: &MemberName) -> Result<(), String> {
    if let Some(old) = view.all_reports().find(|it| it.retirements.is_none()) {
        return Err(format!(
            "the agent of {} is of a release that cannot retire a master; upgrade it first",
            old.member
        ));
    }
    for voter in quorum.voters().iter().filter(|voter| *voter != member) {
        let Some(report) = view.report(voter) else {
            if view.is_healthy(voter) {
                return Err(format!("{}; start that agent", view.describe([voter])));
            }
            continue;
        };
        if report.restart == RestartState::Claimed {
            return Err(format!("{voter} is restarting; run this again afterwards"));
        }
        if report.diagnosis.damage.is_some() || report.diagnosis.mismatch {
            return Err(format!(
                "{voter} has found damaged data, so every copy may be needed: see kubeboot status"
            ));
        }
    }
    Ok(())
}

fn costs_the_quorum(view: &View, quorum: &Quorum, member: &MemberName) -> String {
    let mut staying = quorum.voters();
    staying.remove(member);
    let down = Vec::from_iter(staying.iter().filter(|voter| !view.is_healthy(voter)));
    format!(
        "that would cost the quorum, which without {member} is {} of {}: {}; bring those back, or \
         retire them first",
        majority(staying.len()),
        join(&staying, ", "),
        view.describe(down)
    )
}
