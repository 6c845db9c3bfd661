//! One pass of a controller: the cluster's next step, then the pod for the record that results.

use super::actions::{EtcdAction, EtcdCondition};
use crate::{
    etcd::{
        backup::{BackupJob, BackupReason},
        decide::{
            Commands, Decision, Step, Timers, decide, holds_last_copy, is_held, margin,
            relies_on_stop,
        },
        observe::Observation,
        pod::{PodStep, plan_pod},
        state::{Desired, DiskState, Record, Restart, RestartState, View},
    },
    host::Entry,
    model::{DnsName, join},
    reconcile::{Metric, Plan, Subject},
    x509::{Trust, Validity},
};

pub type EtcdPlan = Plan<EtcdAction, EtcdCondition>;

/// Why nothing may be done for this member, not even asking its peers.
pub fn objection(
    record: Option<&Record>,
    trust: Option<&Trust>,
    plain_http: bool,
) -> Option<EtcdCondition> {
    if plain_http || record.is_some_and(|record| !record.addressing.tls) {
        return record
            .is_some_and(|record| record.addressing.tls)
            .then_some(EtcdCondition::NotPlain);
    }
    let Some(trust) = trust else {
        return Some(EtcdCondition::NoCa);
    };
    let pins = record?.ca.as_ref()?;
    let mut sides = [(&pins.clients, &trust.clients), (&pins.peers, &trust.peers)].into_iter();
    let (pinned, signer) = sides.find(|(pin, signer)| {
        !signer.bundle().fingerprints.contains(pin) && trust.replaces.as_ref() != Some(pin)
    })?;
    Some(EtcdCondition::OtherCa {
        pinned: pinned.clone(),
        found: signer.pin(),
    })
}

/// A slip in `--cluster-id` would send this cluster's backups and names to another's.
pub fn other_cluster(disk: &DiskState, desired: &Desired) -> Option<EtcdCondition> {
    let record = disk.record.as_ref().filter(|_| disk.has_data)?;
    let named_by = |suffix: &DnsName| {
        suffix
            .as_str()
            .strip_prefix("internal.")?
            .parse::<DnsName>()
            .ok()
    };
    let held = match &disk.provenance {
        Some(provenance) => provenance.cluster.clone(),
        // Release 0.1.0 did not store the name, but by default the members' names end in it.
        None if named_by(&desired.addressing.suffix).as_ref() == Some(&desired.cluster) => {
            named_by(&record.addressing.suffix)?
        }
        None => return None,
    };
    (held != desired.cluster).then(|| EtcdCondition::OtherCluster {
        held,
        configured: desired.cluster.clone(),
    })
}

/// `lacks_backup` says whether a backup has yet to be attempted before a change of that kind.
pub fn plan(
    seen: &Observation,
    timers: &Timers,
    lacks_backup: impl Fn(BackupReason) -> bool,
) -> EtcdPlan {
    let Observation {
        layout,
        view,
        files,
        ..
    } = seen;
    let name = Subject::Etcd(layout.key.clone());
    if files.link == Some(Entry::Other) {
        return Plan::noting(name, EtcdCondition::ForeignManifest(layout.link()));
    }
    let mut plan = Plan::default();
    measure(seen, &mut plan);
    if files.link.is_some() && !view.disk.should_run() && !holds_last_copy(view) {
        let reason = match &view.disk {
            DiskState { fence: Some(_), .. } => "a restore is under way",
            disk if disk.lost_its_log() => "the member has lost its log",
            _ => "the volume holds no member to run",
        };
        plan.act(
            name,
            EtcdAction::Pod(layout.clone(), PodStep::Unlink { reason }),
        );
        return plan;
    }

    let is_held = is_held(view, timers);
    if is_held && files.link.is_some() {
        let client_port = view.own.addressing.client_port;
        plan.act(
            name,
            EtcdAction::Pod(layout.clone(), PodStep::Hold { client_port }),
        );
        return plan;
    }

    let mut next = view.disk.clone();
    let mut has_data_directory = files.has_data_directory;
    let mut change = None;
    match repin(view).map_or_else(|| decide(view, timers), Decision::Do) {
        Decision::Stand(standing) => {
            let commands = Commands {
                key: layout.key.clone(),
                cluster: view.desired.cluster.clone(),
            };
            plan.note(name.clone(), EtcdCondition::Cluster(standing, commands));
        }
        Decision::Do(step) => {
            if let Some(take) = occasion(view, &step)
                .filter(|occasion| lacks_backup(*occasion))
                .and_then(|occasion| BackupJob::new(seen, occasion))
            {
                change = Some(EtcdAction::Backup { take, before: step });
            } else if let Step::Store {
                record,
                fresh_start,
                ..
            } = &step
            {
                next = DiskState {
                    record: Some(*record.clone()),
                    ..if *fresh_start {
                        DiskState::default()
                    } else {
                        next
                    }
                };
                has_data_directory &= !(*fresh_start && view.disk.has_files);
                plan.actions
                    .extend(action(seen, step).map(|action| (name.clone(), action)));
            } else {
                change = action(seen, step);
            }
        }
    }
    if let Some(record) = next
        .record
        .as_ref()
        .filter(|_| next.should_run() && !is_held)
    {
        let create = (!has_data_directory).then_some(PodStep::CreateDataDirectory);
        let steps = create.into_iter().chain(plan_pod(
            record,
            layout,
            files,
            seen.credentials.as_ref(),
            view.is_stopped(view.me()),
            view.quorum.is_some(),
        ));
        plan.actions
            .extend(steps.map(|step| (name.clone(), EtcdAction::Pod(layout.clone(), step))));
    }
    // Last, so that a change that etcd refuses does not hold up a certificate's renewal.
    plan.actions
        .extend(change.map(|action| (name.clone(), action)));
    plan.conditions.extend(
        warnings(view)
            .into_iter()
            .map(|warning| (name.clone(), warning)),
    );
    plan
}

/// What the operator should know, though it holds nothing up.
fn warnings(view: &View) -> Vec<EtcdCondition> {
    let mut warnings = Vec::new();
    if !view.own.addressing.tls {
        warnings.push(EtcdCondition::PlainHttp {
            is_asked_for: !view.desired.addressing.tls,
        });
    } else if view.own.addressing != view.desired.addressing {
        warnings.push(EtcdCondition::FrozenAddressing(
            view.own.addressing.clone(),
            view.desired.addressing.clone(),
        ));
    }
    if view.is_healthy(view.me()) {
        let rivals = view.rivals.iter();
        warnings.extend(rivals.map(|rival| EtcdCondition::Rival {
            member: rival.member.clone(),
            address: rival.address,
        }));
    }
    let quotas: Vec<_> = view
        .all_reports()
        .filter_map(|report| Some((&report.member, report.quota_bytes?)))
        .collect();
    let is_rolling = view
        .all_reports()
        .any(|report| report.restart != RestartState::Idle);
    if !is_rolling && quotas.windows(2).any(|pair| pair[0].1 != pair[1].1) {
        let each = quotas
            .iter()
            .map(|(member, quota)| format!("{member} has {} MiB", quota >> 20));
        warnings.push(EtcdCondition::UnequalQuotas(join(each, ", ")));
    }
    warnings
}

fn measure(
    Observation {
        layout,
        view,
        credentials,
        ..
    }: &Observation,
    plan: &mut EtcdPlan,
) {
    if view.disk.record.as_ref().is_some_and(Record::has_started) {
        plan.measure(Metric::QuorumMargin, &layout.key, margin(view) as f64);
    }
    if let Some(status) = view.status(view.me()) {
        plan.measure(
            Metric::QuotaUse,
            &layout.key,
            status.db_size as f64 / view.quota() as f64,
        );
    }
    for (side, credential) in credentials
        .iter()
        .flat_map(|both| [("server", &both.clients), ("peer", &both.peers)])
    {
        if let Ok(validity) = Validity::of(&credential.identity) {
            plan.measure(
                Metric::CertificateExpiry,
                format!("etcd/{}/{side}", layout.key),
                validity.expires.as_second() as f64,
            );
        }
    }
}

/// A change of members, an upgrade, and a restart that is an outage each follow a backup.
fn occasion(view: &View, step: &Step) -> Option<BackupReason> {
    match step {
        Step::AddLearner { .. } | Step::Remove { .. } => Some(BackupReason::Membership),
        Step::Store { record, .. } if record.restart == Some(Restart::Claimed) => {
            let is_upgrade =
                view.desired.pod_replacing(&record.pod.image).image != record.pod.image;
            (is_upgrade || record.pod.inherited || record.agreed_members.len() < 3)
                .then_some(BackupReason::Restart)
        }
        _ => None,
    }
}

/// Follows a rotation of the CA. `objection` has checked that the old one is still trusted.
fn repin(view: &View) -> Option<Step> {
    let record = view
        .disk
        .record
        .as_ref()
        .filter(|record| record.addressing.tls && record.ca != view.desired.ca)?;
    Some(Step::store(
        Record {
            ca: view.desired.ca.clone(),
            ..record.clone()
        },
        "record the CA that now signs",
        "it takes over from the recorded one",
    ))
}

pub fn action(seen: &Observation, step: Step) -> Option<EtcdAction> {
    let old = seen.view.disk.record.clone().map(Box::new);
    let asked = match step {
        Step::Store {
            record,
            summary,
            reason,
            fresh_start,
            provenance,
        } => {
            let provided_stopped = relies_on_stop(&seen.view, &record);
            let move_data_aside = fresh_start && seen.view.disk.has_files;
            return Some(EtcdAction::Store {
                layout: seen.layout.clone(),
                old,
                new: record,
                summary,
                reason,
                provenance,
                move_data_aside,
                provided_stopped,
            });
        }
        Step::MoveLeader { ref from, .. } => from,
        _ => seen.view.me(),
    };
    Some(EtcdAction::Change {
        endpoint: seen.endpoints.get(asked)?.clone(),
        step,
        record: old?,
    })
}
