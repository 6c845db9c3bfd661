//! Proof that a store keeps an object that exists. Some servers take the condition of a create,
//! and overwrite all the same.

use anyhow::{Context, Result, bail};

use crate::{Creation, StoreWriter};

/// It is never deleted. So it takes no other permission than the object beside it, a lock on it
/// does no harm, and no client can spoil another's proof.
const PROBE: &str = "probe";
const CONTENT: &str = "kubeboot creates this twice, to see that the store refuses the second.\n";

/// Creates `name` unless it exists, once the store has shown that it can do so.
pub async fn create_once(store: &dyn StoreWriter, name: &str, content: String) -> Result<()> {
    let probe = match name.rsplit_once('/') {
        Some((directory, _)) => format!("{directory}/{PROBE}"),
        None => PROBE.to_owned(),
    };
    for _ in 0..2 {
        let creation = store.create(&probe, CONTENT.to_owned()).await;
        if creation.with_context(|| format!("cannot create {probe}"))? == Creation::Existed {
            return store.create(name, content).await.map(drop);
        }
    }
    bail!(
        "the store ignores conditional writes: it let {probe} be created twice, so masters could \
         overwrite each other's keys"
    )
}
