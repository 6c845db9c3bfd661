//! Every error text of etcd's API that kubeboot acts on. Those of its log are in `state::exit`.
//!
//! etcd gives many refusals one gRPC code, so only the text tells them apart.

use anyhow::{Result, anyhow};

/// A reason for which etcd turns a request away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// The revision has been compacted away.
    Compacted,
    /// etcd's own authentication is on.
    PermissionDenied,
    /// The CORRUPT alarm is raised.
    Corrupt,
    /// A member is down, or has been connected for less than five seconds.
    Unhealthy,
    PeerUrlExists,
    LearnerBehind,
    NotALearner,
    MemberNotFound,
    NotLeader,
    LeaseExists,
}

impl Refusal {
    /// Whether `error` is this refusal.
    pub fn is(self, error: &anyhow::Error) -> bool {
        // Only the end is compared, since `LearnerBehind` starts with all of `NotALearner`.
        error.to_string().ends_with(self.ending())
    }

    /// Takes this refusal for success, where it means that the change is already made.
    pub fn ignore_in(self, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if self.is(&error) => Ok(()),
            result => result,
        }
    }

    fn ending(self) -> &'static str {
        match self {
            Self::Compacted => "has been compacted",
            Self::PermissionDenied => "permission denied",
            Self::Corrupt => "corrupt cluster",
            Self::Unhealthy => "unhealthy cluster",
            Self::PeerUrlExists => "Peer URLs already exists",
            Self::LearnerBehind => "in sync with leader",
            Self::NotALearner => "can only promote a learner member",
            Self::MemberNotFound => "member not found",
            Self::NotLeader => "not leader",
            Self::LeaseExists => "lease already exists",
        }
    }
}

/// Whether the gRPC library has refused a message for its size.
pub fn is_too_large(error: &etcd_client::Error) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(status) if status.message().contains("message length too large"))
}

/// Keeps etcd's message, or the root cause, and drops the gRPC details that vary between attempts.
pub fn simplify(error: etcd_client::Error) -> anyhow::Error {
    let etcd_client::Error::GRpcStatus(status) = error else {
        return error.into();
    };
    match anyhow::Chain::new(&status).skip(1).last() {
        Some(cause) => anyhow!("{cause}"),
        None => anyhow!("{}", status.message()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// etcd 3.4 and 3.5 have the same texts.
    const SAMPLES: [(Refusal, &str); 10] = [
        (
            Refusal::Compacted,
            "mvcc: required revision has been compacted",
        ),
        (Refusal::PermissionDenied, "permission denied"),
        (Refusal::Corrupt, "corrupt cluster"),
        (Refusal::Unhealthy, "unhealthy cluster"),
        (Refusal::PeerUrlExists, "Peer URLs already exists"),
        (
            Refusal::LearnerBehind,
            "can only promote a learner member which is in sync with leader",
        ),
        (Refusal::NotALearner, "can only promote a learner member"),
        (Refusal::MemberNotFound, "member not found"),
        (Refusal::NotLeader, "not leader"),
        (Refusal::LeaseExists, "lease already exists"),
    ];

    #[test]
    fn each_text_is_one_refusal_and_no_other() {
        for (expected, text) in SAMPLES {
            let error = anyhow!("etcdserver: {text}");
            for (refusal, _) in SAMPLES {
                assert_eq!(
                    refusal.is(&error),
                    refusal == expected,
                    "{refusal:?}: {text}"
                );
            }
        }
    }
}
