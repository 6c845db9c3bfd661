//! Makes the keys and certificates that a plan calls for, and writes them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kubeboot_store::{Store, StoreWriter, create_once};
use tokio::sync::OnceCell;

use super::{
    STORED_CA,
    actions::{NewFile, PkiAction},
    observe::{API_CLIENT, PemPair, Provisional},
    planner::read_stored_ca,
    rotation::Rotation,
};
use crate::{
    host::{Host, HostWriter, blocking},
    reconcile::{Executor, Outcome},
    x509::{Authority, generate_key},
};

/// The writing side of the loop.
pub struct PkiExecutor {
    host: Host,
    writer: HostWriter,
    store: Option<Arc<dyn StoreWriter>>,
    /// A process makes at most one CA, so that a note which names it stays true across a retry.
    new_ca: OnceCell<Authority>,
}

impl PkiExecutor {
    /// `store` is the state store, if there is one.
    pub fn new(host: Host, writer: HostWriter, store: Option<Arc<dyn StoreWriter>>) -> Self {
        Self {
            host,
            writer,
            store,
            new_ca: OnceCell::new(),
        }
    }

    async fn new_ca(&self) -> Result<&Authority> {
        let generate = || async { Authority::generate(Timestamp::now()) };
        self.new_ca.get_or_try_init(generate).await
    }

    async fn content_of(&self, file: &NewFile) -> Result<String> {
        match file {
            NewFile::Ca(_) => Ok(self.new_ca().await?.combined_pem()),
            NewFile::ProvisionalNote(_) => {
                let fingerprint = self.new_ca().await?.fingerprint.clone();
                Ok(serde_yaml::to_string(&Provisional::new(fingerprint))?)
            }
            NewFile::ApiKey { .. } => generate_key(),
            NewFile::ApiCertificate { ca, spec, .. } => {
                // An earlier action of the same plan may have written the key.
                let host = self.host.clone();
                let path = PemPair::key_path(API_CLIENT);
                let key = blocking(move || {
                    host.read_text(&path)?
                        .with_context(|| format!("{path} does not exist"))
                });
                ca.certify(spec, &key.await?, Timestamp::now())
            }
        }
    }

    async fn share(&self, ca: Option<&Authority>) -> Result<()> {
        let store = self.store.as_ref().context("no state store is set")?;
        let ca = match ca {
            Some(ca) => ca,
            None => self.new_ca().await?,
        };
        create_once(&**store, STORED_CA, ca.combined_pem()).await
    }
}

/// Puts the CA of a rotation's step in the state store, so that a blank master can join meanwhile.
pub async fn follow_in_store(
    store: &dyn Store,
    writer: &dyn StoreWriter,
    rotation: &Rotation,
) -> Result<()> {
    let url = store.url(STORED_CA);
    let wanted = rotation.authority();
    match read_stored_ca(store).await? {
        // A command that is behind must not bring a retired key back.
        Some(stored) if stored == wanted || rotation.step_of(&stored) > Some(rotation.step) => {
            return Ok(());
        }
        Some(stored) => ensure!(
            rotation.knows(&stored.fingerprint),
            "{url} holds the CA {}, which is not this cluster's; see `kubeboot status`",
            stored.fingerprint
        ),
        None => {}
    }
    let put = writer.put(STORED_CA, wanted.combined_pem().into_bytes());
    put.await
        .with_context(|| format!("cannot replace {url}; allow that, and run this again"))
}

impl Executor<PkiAction> for PkiExecutor {
    async fn execute(&self, action: &PkiAction) -> Result<Outcome> {
        match action {
            PkiAction::Write(edit) => self.writer.execute(edit).await,
            PkiAction::Generate(file) => {
                let edit = file.edit(self.content_of(file).await?);
                self.writer.execute(&edit).await
            }
            PkiAction::CopyRotation { rotation, volume } => {
                self.writer.execute(&rotation.edit(volume)?).await
            }
            PkiAction::Confirm { volume, note } => {
                let writer = self.writer.clone();
                let volume = volume.clone();
                let note = note.clone();
                blocking(move || writer.on(&volume).remove(&note)).await?;
                Ok(Outcome::Done)
            }
            PkiAction::Share { ca, .. } => {
                self.share(ca.as_ref()).await?;
                Ok(Outcome::Done)
            }
        }
    }
}
