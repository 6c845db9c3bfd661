//! What planners measure as they observe. Each is a series of `/metrics`, so its name and label
//! must not change.

/// A kind of measurement. [`Metric::definition`] says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    QuorumMargin,
    QuotaUse,
    VolumeUse,
    BackupTime,
    VerifiedBackupTime,
    UnstoredTime,
    CertificateExpiry,
    AddonDrift,
    AddonRolloutFailure,
    AddonRollback,
}

impl Metric {
    /// Its name, its one label, and its help.
    pub fn definition(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::QuorumMargin => (
                "kubeboot_etcd_quorum_margin",
                "etcd",
                "How many more voters can fail with the quorum kept; negative without one.",
            ),
            Self::QuotaUse => (
                "kubeboot_etcd_quota_used_ratio",
                "etcd",
                "The size of this member's database against its quota.",
            ),
            Self::VolumeUse => (
                "kubeboot_etcd_volume_used_ratio",
                "etcd",
                "How full this member's volume is.",
            ),
            Self::BackupTime => (
                "kubeboot_backup_newest_timestamp_seconds",
                "etcd",
                "When the newest backup was taken; 0 if there is none.",
            ),
            Self::VerifiedBackupTime => (
                "kubeboot_backup_verified_timestamp_seconds",
                "etcd",
                "When the newest verified backup was taken; 0 if there is none.",
            ),
            Self::UnstoredTime => (
                "kubeboot_backup_unstored_seconds",
                "etcd",
                "How many seconds of writes the stream of changes lacks, and a disaster would lose.",
            ),
            Self::CertificateExpiry => (
                "kubeboot_certificate_expiry_timestamp_seconds",
                "certificate",
                "When a certificate that etcd or its clients use expires.",
            ),
            Self::AddonRolloutFailure => (
                "kubeboot_addon_rollout_failed",
                "addon",
                "1 while an addon's pods cannot start or keep crashing, or a controller has given up on them.",
            ),
            Self::AddonRollback => (
                "kubeboot_addon_rolled_back",
                "addon",
                "1 while an addon is kept at an earlier release than its channel names.",
            ),
            Self::AddonDrift => (
                "kubeboot_addon_drifted",
                "addon",
                "1 while an addon's objects differ from its manifest.",
            ),
        }
    }
}

/// One measurement.
#[derive(Clone, Debug)]
pub struct Gauge {
    pub metric: Metric,
    /// The value of the metric's one label.
    pub label: String,
    pub value: f64,
}
