//! Values for unit tests to vary.

use std::time::Duration;

use super::{
    Addressing, Desired, DiskState, Fence, Id, Pod, Probe, Record, Report, Retirement,
    RetirementStage, View,
};
use crate::{
    etcd::decide::{place, restored_record},
    model::{MemberSpec, Observed},
};

/// The fence of a restore that was begun on member a.
pub fn fence(epoch: u32) -> Fence {
    Fence {
        token: format!("token-{epoch}"),
        epoch,
        cluster_id: Id(epoch.into()),
        founder: "a".parse().unwrap(),
        purpose: "a restore".into(),
    }
}

/// The retirement of a member whose ID was 3.
pub fn retirement(member: &str, stage: RetirementStage) -> Retirement {
    Retirement {
        member: member.parse().unwrap(),
        begun_at: jiff::Timestamp::UNIX_EPOCH,
        stage,
        member_id: Some(Id(3)),
        address: Some([10, 0, 0, 3].into()),
        node: None,
    }
}

/// Member a's record, in the cluster of `fence(epoch)`.
pub fn record(epoch: u32) -> Record {
    let view = blank_view();
    restored_record(
        &view,
        &fence(epoch),
        view.desired.pod.image.clone(),
        [].into(),
    )
}

/// What a sees while it holds `record(epoch)`, no etcd runs, and the agents of b and c are silent.
pub fn view(epoch: u32) -> View {
    let disk = DiskState {
        record: Some(record(epoch)),
        has_files: true,
        has_log: true,
        has_data: true,
        ..DiskState::default()
    };
    View {
        disk,
        ..blank_view()
    }
}

fn blank_view() -> View {
    let desired = Desired {
        list_is_remembered: false,
        cluster: "x".parse().unwrap(),
        addressing: Addressing {
            key: "main".parse().unwrap(),
            tls: true,
            suffix: "x".parse().unwrap(),
            client_port: 1,
            peer_port: 2,
            metrics_port: 3,
            members: [].into(),
        },
        pod: Pod {
            image: "etcd:3.5.16".parse().unwrap(),
            heartbeat_ms: 100,
            election_ms: 1000,
            quota_bytes: None,
            auto_compaction: None,
            extra_config: [].into(),
            trust: None,
            inherited: false,
        },
        image_is_set: true,
        inherited: None,
        kops: None,
        ca: None,
        learner_timeout: Duration::ZERO,
        restart_timeout: Duration::ZERO,
    };
    let spec: MemberSpec = "a/a,b,c".parse().unwrap();
    let own = Report::new(
        &spec,
        &desired,
        &DiskState::default(),
        [10, 0, 0, 1].into(),
        true,
    );
    View {
        etcds: spec
            .members
            .into_iter()
            .map(|member| (member, Probe::Stopped))
            .collect(),
        earlier_cluster: Observed::Absent,
        ..View::new(
            desired,
            DiskState::default(),
            own,
            &[].into(),
            place(Vec::new()),
        )
    }
}
