//! What must change for kubelet to run the pod that a record calls for.

use std::time::Duration;

use super::{
    Credentials, Files,
    render::{self, AUTHORITIES, CONFIG, IDENTITIES},
};
use crate::{
    etcd::{
        disk::Layout,
        state::{Phase, Record},
    },
    host::FileEdit,
};

/// A founding etcd opens its peer port, asks its peers in order whether it has run before, and only then answers.
/// Founders that start together wait a second for each other's answer. One that is ahead answers the rest at once.
const HEAD_START: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub enum PodStep {
    Write(FileEdit),
    CreateDataDirectory,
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
    /// Stops the pod, replaces its manifest and starts it again.
    Restart {
        manifest: FileEdit,
        client_port: u16,
    },
}

/// `is_stopped` means that nothing listens on etcd's port.
pub fn plan_pod(
    record: &Record,
    layout: &Layout,
    files: &Files,
    credentials: Option<&Credentials>,
    is_stopped: bool,
    has_quorum: bool,
) -> Vec<PodStep> {
    let (path, write) = (
        |name| layout.pod_files().join(name),
        |edit: FileEdit| PodStep::Write(edit.on(&layout.mount)),
    );
    let mut steps = Vec::new();
    if let Some(Credentials {
        clients,
        peers,
        flaws,
        ..
    }) = credentials.filter(|_| record.addressing.tls)
    {
        for (side, credential) in [clients, peers].into_iter().enumerate() {
            if files.text(AUTHORITIES[side]) != Some(&credential.authorities) {
                steps.push(write(FileEdit::certificate(
                    path(AUTHORITIES[side]),
                    credential.authorities.clone(),
                    "etcd trusts these CAs",
                )));
            }
            if let Some(flaw) = &flaws[side] {
                steps.push(write(FileEdit::secret(
                    path(IDENTITIES[side]),
                    credential.identity.clone(),
                    flaw,
                )));
            }
        }
    }
    let config = config(record, files, is_stopped, has_quorum);
    if files.text(CONFIG) != Some(&config) {
        steps.push(write(FileEdit::text(
            path(CONFIG),
            files.text(CONFIG),
            config,
            "etcd reads it at its next start",
        )));
    }

    let link = |reason| PodStep::Link {
        reason,
        after: start_delay(record),
    };
    let old = files.manifest.as_deref();
    let inherited = files
        .inherited_manifest
        .clone()
        .filter(|_| record.pod.inherited);
    if let Some(theirs) = old.filter(|old| {
        record.pod.inherited && inherited.is_none() && render::is_current(old, record, layout)
    }) {
        steps.push(write(FileEdit::certificate(
            layout.inherited_manifest(),
            theirs.to_owned(),
            "a copy of protokube's pod, to go back to",
        )));
    }
    if !old.is_some_and(|old| render::is_current(old, record, layout)) {
        let reason = if old.is_some() {
            "the pod's settings have changed"
        } else {
            "the member has no pod yet"
        };
        let manifest = FileEdit::text(
            layout.manifest(),
            old,
            inherited.unwrap_or_else(|| render::manifest(record, layout)),
            reason,
        )
        .on(&layout.mount);
        if old.is_some() && (files.link.is_some() || !is_stopped) {
            steps.push(PodStep::Restart {
                manifest,
                client_port: record.addressing.client_port,
            });
        } else {
            steps.extend([
                PodStep::Write(manifest),
                link("kubelet starts etcd from it"),
            ]);
        }
    } else if !files.is_linked(layout) {
        steps.push(link("kubelet starts etcd from it"));
    } else if is_stopped && !files.linked_since_boot {
        steps.push(link(
            "the link led nowhere when kubelet started, and a new one is noticed at once",
        ));
    }
    steps
}

/// Members that start together would each wait 7 s for every other one to answer its check, and a damaged member
/// would keep a sound one down. So the check at start is left out until there is a quorum to compare with.
fn config(record: &Record, files: &Files, is_stopped: bool, has_quorum: bool) -> String {
    let unchecked = render::config(record, false);
    let is_cold_start = record.agreed_members.len() > 1 && !has_quorum;
    if is_cold_start && (is_stopped || files.text(CONFIG) == Some(&unchecked)) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        etcd::state::sample,
        host::Entry,
        model::{Filesystem, HostPath, LocalVolume, Mount, Source},
        reconcile::Action,
    };

    #[test]
    fn a_running_pod_of_the_first_release_gets_the_checks_in_its_file_and_no_restart() {
        let record =
            include_str!("../../../tests/formats/0.1.0/volume/kubeboot/etcd/main/record.yaml");
        let config =
            include_str!("../../../tests/formats/0.1.0/volume/kubeboot/etcd/main/pod/etcd.yaml");
        let manifest =
            include_str!("../../../tests/formats/0.1.0/volume/k8s.io/manifests/etcd.manifest");
        let path = HostPath::new("/mnt/master-main");
        let source = Source::Directory(path.clone());
        let volume = LocalVolume {
            id: "main".parse().unwrap(),
            source,
            filesystem: Filesystem::Ext4,
            claims: [].into(),
        };
        let layout = Layout::new(
            &Mount {
                volume,
                path,
                device: 1,
            },
            &"main".parse().unwrap(),
        );
        let files = Files {
            texts: [(CONFIG, config.to_owned())].into(),
            manifest: Some(manifest.to_owned()),
            link: Some(Entry::Symlink(layout.manifest().to_string())),
            ..Files::default()
        };

        let steps = plan_pod(
            &serde_yaml::from_str(record).unwrap(),
            &layout,
            &files,
            None,
            false,
            true,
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
        let checks = |was_checking, is_stopped, has_quorum| {
            let files = Files {
                texts: [(CONFIG, render::config(&record, was_checking))].into(),
                ..Files::default()
            };
            config(&record, &files, is_stopped, has_quorum).contains("initial-corrupt-check: true")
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
