//! What must change for kubelet to run the pod that a record calls for.

use std::{sync::Arc, time::Duration};

use super::{
    Credentials, Files,
    certificates::{CertificateRequest, Leaf, Replacement},
    render::{self, CLIENT_FILES, CONFIG, PEER_FILES, TlsFiles},
};
use crate::{
    etcd::{
        disk::Layout,
        state::{Phase, Record},
    },
    host::FileEdit,
    model::HostPath,
    static_pod::Runner,
};

/// How much later than the first founder the others start.
///
/// A new etcd opens its peer port, asks its peers in order whether it has run before, and only then
/// answers. Founders that start together wait a second for each other. One that is ahead answers
/// the rest at once.
const HEAD_START: Duration = Duration::from_millis(200);

/// One change to the pod's files or its link.
#[derive(Clone)]
pub enum PodStep {
    Write(Box<FileEdit>),
    /// Issues a certificate, and writes it with its key.
    Issue {
        path: HostPath,
        request: Arc<CertificateRequest>,
        reason: String,
    },
    CreateDataDirectory,
    /// Brings etcd-manager's `state` file in line with the record.
    CorrectManagerState,
    Link {
        reason: &'static str,
        after: Duration,
    },
    Unlink {
        reason: &'static str,
    },
    /// Like `Unlink`, unless kubelet has started etcd meanwhile.
    Hold {
        client_port: u16,
    },
    /// Stops etcd and keeps it down, while its pod stays.
    Pause {
        reason: &'static str,
    },
    Restart(Box<RestartPod>),
}

/// Stops etcd, writes the manifest and starts etcd again.
#[derive(Clone)]
pub struct RestartPod {
    pub manifest: FileEdit,
    /// The configuration that ends a pause. It is written once no container is left that could
    /// have the old data mounted.
    pub config: Option<FileEdit>,
    /// Whether the pod can stay, with only its process changing.
    pub in_place: bool,
    pub client_port: u16,
}

/// `is_stopped` means that nothing listens on etcd's port. `can_compare` means that there is a
/// quorum, and that its hashes are not in dispute.
pub fn plan_pod(
    record: &Record,
    layout: &Layout,
    files: &Files,
    credentials: Option<&Credentials>,
    is_stopped: bool,
    can_compare: bool,
) -> Vec<PodStep> {
    let mut steps = Vec::new();
    if record.addressing.tls
        && let Some(credentials) = credentials
    {
        steps.extend(plan_tls(&credentials.clients, CLIENT_FILES, layout, files));
        steps.extend(plan_tls(&credentials.peers, PEER_FILES, layout, files));
    }
    let config = config(record, files, is_stopped, can_compare);
    if files.text(CONFIG) != Some(&config) {
        let path = layout.pod_files().join(CONFIG);
        let reason = "etcd reads it at its next start";
        let edit = FileEdit::text(path, files.text(CONFIG), config, reason).on(&layout.mount);
        if files.is_paused(layout) {
            steps.push(restart(record, layout, files, Some(edit)));
            return steps;
        }
        steps.push(PodStep::Write(edit.into()));
    }
    steps.extend(plan_manifest(record, layout, files, is_stopped));
    steps
}

/// Restarts etcd under the manifest that it already has.
pub fn restart_again(record: &Record, layout: &Layout, files: &Files) -> PodStep {
    restart(record, layout, files, None)
}

fn restart(record: &Record, layout: &Layout, files: &Files, config: Option<FileEdit>) -> PodStep {
    PodStep::Restart(Box::new(RestartPod {
        manifest: new_manifest(record, layout, files),
        config,
        in_place: files.pod_can_stay(layout) && !record.pod.inherited,
        client_port: record.addressing.client_port,
    }))
}

/// The CAs and the certificate of one listener.
fn plan_tls(leaf: &Leaf, names: TlsFiles, layout: &Layout, files: &Files) -> Vec<PodStep> {
    let mut steps = Vec::new();
    let authorities = &leaf.credential.authorities;
    if files.text(names.authorities) != Some(authorities) {
        let path = layout.pod_files().join(names.authorities);
        let edit = FileEdit::certificate(path, authorities.clone(), "etcd trusts these CAs");
        steps.push(PodStep::Write(edit.on(&layout.mount).into()));
    }
    let path = layout.pod_files().join(names.identity);
    match leaf.replacement.clone() {
        Some(Replacement::Copy { reason }) => {
            let edit = FileEdit::secret(path, leaf.credential.identity.clone(), reason);
            steps.push(PodStep::Write(edit.on(&layout.mount).into()));
        }
        Some(Replacement::Issue { reason, request }) => steps.push(PodStep::Issue {
            path,
            request,
            reason,
        }),
        None => {}
    }
    steps
}

/// The manifest, and the link to it.
fn plan_manifest(
    record: &Record,
    layout: &Layout,
    files: &Files,
    is_stopped: bool,
) -> Vec<PodStep> {
    let link = |reason| PodStep::Link {
        reason,
        after: start_delay(record),
    };
    let old = files.manifest.as_deref();
    let Some(current) = old.filter(|old| render::is_current(old, record, layout)) else {
        if old.is_some() && (files.link.is_some() || !is_stopped) {
            return vec![restart(record, layout, files, None)];
        }
        return vec![
            PodStep::Write(new_manifest(record, layout, files).into()),
            link(starts_it(layout)),
        ];
    };

    let mut steps = Vec::new();
    if record.pod.inherited && files.inherited_manifest.is_none() {
        let reason = "a copy of protokube's pod, to go back to";
        let edit = FileEdit::certificate(layout.inherited_manifest(), current.to_owned(), reason);
        steps.push(PodStep::Write(edit.on(&layout.mount).into()));
    }
    if !files.is_linked(layout) {
        steps.push(link(starts_it(layout)));
    } else if is_stopped && !files.linked_since_boot {
        steps.push(link(
            "the link led nowhere when kubelet started, and a new one is noticed at once",
        ));
    }
    steps
}

fn new_manifest(record: &Record, layout: &Layout, files: &Files) -> FileEdit {
    let text = match &files.inherited_manifest {
        Some(copy) if record.pod.inherited => copy.clone(),
        _ => render::manifest(record, layout),
    };
    let reason = match &files.manifest {
        Some(_) if files.is_paused(layout) => "the member may run again",
        Some(old) if render::is_current(old, record, layout) => {
            "kubelet started it from the earlier manifest"
        }
        Some(_) => "the pod's settings have changed",
        None => "the member has no pod yet",
    };
    let edit = FileEdit::text(layout.manifest(), files.manifest.as_deref(), text, reason);
    match layout.runner() {
        Runner::Kubelet => edit.on(&layout.mount),
        Runner::Agent => edit,
    }
}

/// Leaves out the corruption check at start until there is a quorum to compare with.
///
/// Members that start together would each wait 7 s for every other one to answer it, and a damaged
/// member would keep a sound one down. In a dispute, that one's hash is needed to settle it.
fn config(record: &Record, files: &Files, is_stopped: bool, can_compare: bool) -> String {
    let unchecked = render::config(record, false);
    let must_skip = record.agreed_members.len() > 1 && !can_compare;
    if must_skip && (is_stopped || files.text(CONFIG) == Some(&unchecked)) {
        unchecked
    } else {
        render::config(record, true)
    }
}

fn start_delay(record: &Record) -> Duration {
    let asked_first = record
        .initial_members
        .iter()
        .min_by_key(|member| record.addressing.peer_url(member));
    let follows =
        record.phase == Phase::Founder && !record.has_log && asked_first != Some(&record.member);
    if follows { HEAD_START } else { Duration::ZERO }
}

fn starts_it(layout: &Layout) -> &'static str {
    match layout.runner() {
        Runner::Kubelet => "kubelet starts etcd from it",
        Runner::Agent => "the agent starts etcd from it",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{etcd::state::sample, host::Entry, model::sample::stored, reconcile::Action};

    fn plan_running_pod(record: &str, config: &str, manifest: &str) -> Vec<PodStep> {
        let layout = Layout::sample("/mnt/master-main", 1);
        let files = Files {
            texts: [(CONFIG, config.to_owned())].into(),
            manifest: Some(manifest.to_owned()),
            link: Some(Entry::Symlink(layout.manifest().to_string())),
            ..Files::default()
        };
        let record = serde_yaml::from_str(record).unwrap();
        plan_pod(&record, &layout, &files, None, false, true)
    }

    #[test]
    fn a_running_pod_of_0_2_0_is_left_as_it_is() {
        let steps = plan_running_pod(
            stored!("0.2.0/volume/kubeboot/etcd/main/record.yaml"),
            stored!("0.2.0/volume/kubeboot/etcd/main/pod/etcd.yaml"),
            stored!("0.2.0/volume/k8s.io/manifests/etcd.manifest"),
        );
        assert!(steps.is_empty());
    }

    #[test]
    fn a_running_pod_of_the_first_release_gets_the_checks_in_its_file_and_no_restart() {
        let steps = plan_running_pod(
            stored!("0.1.0/volume/kubeboot/etcd/main/record.yaml"),
            stored!("0.1.0/volume/kubeboot/etcd/main/pod/etcd.yaml"),
            stored!("0.1.0/volume/k8s.io/manifests/etcd.manifest"),
        );
        let [PodStep::Write(edit)] = &steps[..] else {
            panic!("more than a write was planned")
        };
        assert!(
            edit.describe()
                .diff
                .unwrap()
                .contains("+experimental-initial-corrupt-check: true")
        );
    }

    #[test]
    fn the_check_at_start_is_left_out_from_a_cold_start_until_there_is_a_quorum() {
        let record = sample::record(1);
        let checks = |was_checking, is_stopped, can_compare| {
            let files = Files {
                texts: [(CONFIG, render::config(&record, was_checking))].into(),
                ..Files::default()
            };
            config(&record, &files, is_stopped, can_compare).contains("initial-corrupt-check: true")
        };
        assert!(!checks(true, true, false) && !checks(false, false, false));
        assert!(
            checks(false, false, true) && checks(true, true, true) && checks(true, false, false)
        );
    }

    #[test]
    fn only_a_founder_that_is_not_asked_first_waits_and_only_for_its_first_start() {
        let delay = |member: &str, phase, has_log| {
            // etcd sorts the URLs, in which `a-1.` comes before `a.`.
            let initial_members = ["a", "a-1", "b"].map(|name| name.parse().unwrap()).into();
            start_delay(&Record {
                member: member.parse().unwrap(),
                initial_members,
                phase,
                has_log,
                ..sample::record(1)
            })
        };
        assert_eq!(
            ["a", "a-1", "b"].map(|name| delay(name, Phase::Founder, false)),
            [HEAD_START, Duration::ZERO, HEAD_START]
        );
        assert_eq!(
            [
                delay("b", Phase::Founder, true),
                delay("b", Phase::Joiner, false)
            ],
            [Duration::ZERO; 2]
        );
    }
}
