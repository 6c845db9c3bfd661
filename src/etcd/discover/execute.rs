//! Writing specs, and the records of members that are taken over.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use tokio::sync::Mutex;

use crate::{
    host::{FileEdit, HostWriter, SerialBlocking},
    model::VolumeId,
    reconcile::{Action, Change, Executor, Outcome, Timeout},
};

/// How long a write that hangs may hold up the other volumes' members.
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);

/// A write to one volume.
pub struct VolumeWrite {
    pub volume: VolumeId,
    pub edit: FileEdit,
}

impl Action for VolumeWrite {
    fn describe(&self) -> Change {
        self.edit.describe()
    }

    fn remedy(&self) -> String {
        self.edit.remedy()
    }

    fn timeout(&self) -> Timeout {
        Timeout::Within(WRITE_TIMEOUT)
    }
}

/// The writing side of the discovery loop.
pub struct DiscoveryExecutor {
    pub writer: HostWriter,
    /// A frozen volume ties up one thread, however often its write is tried again.
    pub volume_calls: Mutex<BTreeMap<VolumeId, SerialBlocking>>,
}

impl Executor<VolumeWrite> for DiscoveryExecutor {
    async fn execute(&self, write: &VolumeWrite) -> Result<Outcome> {
        let mut all = self.volume_calls.lock().await;
        let calls = all.entry(write.volume.clone()).or_default().clone();
        drop(all);
        let writer = self.writer.clone();
        let edit = write.edit.clone();
        calls.blocking(move || edit.apply(&writer)).await?;
        Ok(Outcome::Done)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::{host::Host, model::HostPath};

    #[tokio::test]
    async fn a_write_that_is_given_up_behind_a_hung_one_never_takes_a_thread() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path(), false).unwrap();
        let write = |volume: &str, path| VolumeWrite {
            volume: volume.parse().unwrap(),
            edit: FileEdit::text(HostPath::new(path), None, String::new(), "it is due"),
        };
        let calls = SerialBlocking::default();
        let (thaw, frozen) = std::sync::mpsc::channel::<()>();
        assert!(
            calls
                .blocking(move || Ok(frozen.recv()?))
                .now_or_never()
                .is_none()
        );
        let volume_calls = Mutex::new([("hung".parse().unwrap(), calls)].into());
        let executor = DiscoveryExecutor {
            writer: HostWriter::new(host.clone()),
            volume_calls,
        };

        assert!(
            executor
                .execute(&write("hung", "/given-up"))
                .now_or_never()
                .is_none()
        );
        executor.execute(&write("sound", "/beside")).await.unwrap();
        thaw.send(()).unwrap();
        executor.execute(&write("hung", "/later")).await.unwrap();
        assert_eq!(
            host.list(&HostPath::new("/")).unwrap().unwrap(),
            ["beside", "later"]
        );
    }
}
