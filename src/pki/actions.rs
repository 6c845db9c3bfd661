//! What the CA loop does.

use super::{
    conditions::PkiCondition,
    observe::{API_CLIENT, PemPair, VOLUME_CA, VOLUME_NOTE},
    rotation::{Rotation, VOLUME_ROTATION},
};
use crate::{
    host::FileEdit,
    model::{HostPath, Mount},
    reconcile::{Action, Change, Plan},
    x509::{Authority, LeafSpec},
};

/// The provisional note as a plan shows it, before there is a CA to name.
const NOTE_PREVIEW: &str = "formatVersion: 1\nfingerprint: (that of the new CA)\n";

/// One pass's actions and conditions.
pub type PkiPlan = Plan<PkiAction, PkiCondition>;

/// One step towards the CAs and the certificate that the node needs.
#[derive(Clone)]
pub enum PkiAction {
    /// Writes a file whose content exists already.
    Write(FileEdit),
    /// Makes a file's content, and writes it.
    Generate(NewFile),
    /// Gives a volume the rotation that another holds.
    CopyRotation {
        rotation: Box<Rotation>,
        volume: Mount,
    },
    /// Drops the note that a CA is provisional.
    Confirm { volume: Mount, note: HostPath },
    /// Puts a CA in the state store, unless one is there by then.
    Share {
        /// `None` for a new one.
        ca: Option<Authority>,
        url: String,
    },
}

/// A file whose content only the executor can make.
#[derive(Clone)]
pub enum NewFile {
    /// A new CA, on this volume.
    Ca(Mount),
    /// The note that this new CA is provisional.
    ProvisionalNote(Mount),
    /// A key for the API server's client certificate.
    ApiKey { reason: String },
    /// That certificate, for the key that is on the host by then.
    ApiCertificate {
        ca: Authority,
        spec: LeafSpec,
        reason: String,
    },
}

impl NewFile {
    /// The edit that gives this file its `content`.
    pub fn edit(&self, content: String) -> FileEdit {
        match self {
            Self::Ca(mount) => {
                let reason = "neither the host nor a volume has a CA, so one is made";
                FileEdit::secret(mount.path.join(VOLUME_CA), content, reason).on(mount)
            }
            Self::ProvisionalNote(mount) => {
                let reason = "a volume is away, and a CA that it turns out to hold will take over";
                FileEdit::text(mount.path.join(VOLUME_NOTE), None, content, reason).on(mount)
            }
            Self::ApiKey { reason } => {
                FileEdit::secret(PemPair::key_path(API_CLIENT), content, reason)
            }
            Self::ApiCertificate { reason, .. } => {
                FileEdit::certificate(PemPair::certificate_path(API_CLIENT), content, reason)
            }
        }
    }

    /// The edit as a plan shows it. Only the note's content is ever shown.
    fn preview(&self) -> FileEdit {
        match self {
            Self::ProvisionalNote(_) => self.edit(NOTE_PREVIEW.to_owned()),
            _ => self.edit(String::new()),
        }
    }
}

impl Action for PkiAction {
    fn describe(&self) -> Change {
        match self {
            Self::Write(edit) => edit.describe(),
            Self::Generate(file) => file.preview().describe(),
            Self::CopyRotation { volume, .. } => Change::new(
                "write",
                format!(
                    "write {} (secret, not shown)",
                    volume.path.join(VOLUME_ROTATION)
                ),
                "the CA's rotation must outlive any one volume",
            ),
            Self::Confirm { note, .. } => Change::new(
                "remove",
                format!("remove {note}"),
                "every volume has been seen, so the CA is final",
            ),
            Self::Share { url, .. } => Change::new(
                "share-ca",
                format!("store the CA at {url} (secret, not shown)"),
                "the state store has none",
            )
            .then("install whichever CA reached the store first"),
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::Write(edit) => edit.remedy(),
            Self::Generate(file) => file.preview().remedy(),
            Self::CopyRotation { volume, .. } | Self::Confirm { volume, .. } => {
                format!("check that {} is mounted and writable", volume.path)
            }
            Self::Share { url, .. } => {
                format!(
                    "check that the bucket exists, and that this node may create {url} and the \
                     probe beside it; if the store ignores conditional writes, use another, or \
                     unset --state-store and give every master the CA of `kubeboot pki init DIR`"
                )
            }
        }
    }
}
