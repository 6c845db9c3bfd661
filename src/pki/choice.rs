//! Choosing the one CA that serves every cluster without CAs of its own.
//!
//! The host's comes first, then the volumes', then the state store's. A new one is made only when
//! nothing shows that one exists. A rotation overrules them all.

use std::time::Duration;

use super::{
    conditions::PkiCondition,
    observe::{HOST_CA, PemPair},
    rotation::{Rotation, Step},
    view::PkiView,
};
use crate::{
    model::{Mount, Observed, VolumeId},
    x509::{Authority, Fingerprint, Signer, Trust},
};

/// How long a volume that is on its way holds up the making of a CA.
const VOLUME_TIMEOUT: Duration = Duration::from_secs(10);

/// Which CA is to be the shared one.
pub enum CaChoice {
    /// This one, from now on.
    Existing(Box<SharedCa>),
    /// A new one, which goes into the state store at this URL. Another master's may get there
    /// first.
    NewInStore { url: String },
    /// A new one, which goes onto this volume.
    NewOnVolume { mount: Mount, is_provisional: bool },
}

/// The shared CA, and where it was found.
pub struct SharedCa {
    pub authority: Authority,
    /// The provisional or retired CA that it takes over from.
    pub replaces: Option<Fingerprint>,
    /// The CAs that the latest rotation knows.
    pub relatives: Vec<Authority>,
    /// If not, it comes from a volume or from the state store.
    pub is_on_host: bool,
    /// Whether a volume holds it or another CA of its bundle, which shows that kubeboot made it.
    pub is_on_a_volume: bool,
}

impl SharedCa {
    /// What a cluster that uses it trusts.
    pub fn trust(&self) -> Trust {
        let signer = Signer::Authority(self.authority.clone());
        Trust {
            clients: signer.clone(),
            peers: signer,
            replaces: self.replaces.clone(),
            relatives: self.relatives.clone(),
        }
    }
}

/// The error says why there is no CA to use, and none may be made.
pub fn choose(view: &PkiView) -> Result<CaChoice, PkiCondition> {
    let Some(rotation) = &view.rotation() else {
        return choose_by_rank(view);
    };
    let mut ca = match choose_by_rank(view) {
        Ok(CaChoice::Existing(ca)) if !rotation.overrules(&ca.authority) => ca,
        Err(condition) if !is_host_key_known(view, rotation) => return Err(condition),
        // The host's two files, or the volumes' copies, may be of different steps.
        _ => Box::new(of_rotation(view, rotation)),
    };
    ca.relatives = rotation.cas().cloned().collect();
    // A volume that is brought back from a snapshot may still be pinned to the old CA.
    if rotation.step >= Step::Drop && ca.authority.fingerprint == rotation.new.fingerprint {
        ca.replaces = Some(rotation.old.fingerprint.clone());
    }
    Ok(CaChoice::Existing(ca))
}

/// Also true if the host has no key.
fn is_host_key_known(view: &PkiView, rotation: &Rotation) -> bool {
    let Some(key) = &view.files.host_ca.key else {
        return true;
    };
    let mut cas = rotation.cas();
    cas.any(|ca| Authority::parse(&ca.bundle.pem(), key).is_ok())
}

fn of_rotation(view: &PkiView, rotation: &Rotation) -> SharedCa {
    let authority = rotation.authority();
    let on_host = view.files.host_ca.authority().ok().flatten();
    SharedCa {
        replaces: None,
        relatives: Vec::new(),
        is_on_host: on_host.as_ref() == Some(&authority),
        is_on_a_volume: true,
        authority,
    }
}

fn choose_by_rank(view: &PkiView) -> Result<CaChoice, PkiCondition> {
    let provisional = view
        .readable_volumes()
        .find_map(|volume| Some(&volume.provisional.as_ref()?.fingerprint));
    let on_volumes = cas_on_volumes(view, provisional);
    let in_store = view.store.as_ref().and_then(|(_, found)| found.present());
    let fallback = on_volumes.first().map(|(_, ca)| *ca).or(in_store);

    let on_host = ca_on_host(&view.files.host_ca, provisional, fallback)?;
    let is_on_host = on_host.is_some();
    let authority = match (on_host, fallback) {
        (Some(ca), _) => ca,
        (None, Some(ca)) => {
            check_volumes_agree(&on_volumes)?;
            ca.clone()
        }
        (None, None) => return choose_new(view),
    };
    let bundle = &authority.bundle.fingerprints;
    Ok(CaChoice::Existing(Box::new(SharedCa {
        relatives: Vec::new(),
        replaces: provisional
            .filter(|provisional| **provisional != authority.fingerprint)
            .cloned(),
        is_on_host,
        is_on_a_volume: on_volumes
            .iter()
            .any(|(_, ca)| bundle.contains(&ca.fingerprint)),
        authority,
    })))
}

/// The volumes' CAs. The provisional one is left out if there is any other.
fn cas_on_volumes<'a>(
    view: &'a PkiView,
    provisional: Option<&Fingerprint>,
) -> Vec<(&'a VolumeId, &'a Authority)> {
    let mut found: Vec<_> = view
        .readable_volumes()
        .filter_map(|volume| Some((&volume.mount.volume.id, volume.ca.as_ref()?)))
        .collect();
    let is_final = |ca: &Authority| Some(&ca.fingerprint) != provisional;
    if found.iter().any(|(_, ca)| is_final(ca)) {
        found.retain(|(_, ca)| is_final(ca));
    }
    found
}

/// `None` if the host has no CA, or has only files that `fallback` may replace.
fn ca_on_host(
    pair: &PemPair,
    provisional: Option<&Fingerprint>,
    fallback: Option<&Authority>,
) -> Result<Option<Authority>, PkiCondition> {
    // A provisional CA yields to any other.
    if let Some(provisional) = provisional
        && pair.fingerprints() == std::slice::from_ref(provisional)
        && fallback.is_some_and(|ca| ca.fingerprint != *provisional)
    {
        return Ok(None);
    }
    match pair.authority() {
        Ok(found) => Ok(found),
        Err(_) if fallback.is_some_and(|ca| is_half_of(pair, ca)) => Ok(None),
        Err(error) => Err(PkiCondition::Unusable(format!(
            "{HOST_CA}.{{crt,key}}: {error:#}"
        ))),
    }
}

/// Whether the host has just one of this CA's two files, as after an interrupted install.
fn is_half_of(pair: &PemPair, ca: &Authority) -> bool {
    match (&pair.certificate, &pair.key) {
        (Some(_), None) => pair.fingerprints().contains(&ca.fingerprint),
        (None, Some(key)) => Authority::parse(&ca.bundle.pem(), key).is_ok(),
        _ => false,
    }
}

fn check_volumes_agree(on_volumes: &[(&VolumeId, &Authority)]) -> Result<(), PkiCondition> {
    let Some(((first, first_ca), others)) = on_volumes.split_first() else {
        return Ok(());
    };
    for (other, ca) in others {
        if ca.fingerprint != first_ca.fingerprint {
            return Err(PkiCondition::TwoCas((*first).clone(), (*other).clone()));
        }
    }
    Ok(())
}

/// Where a new CA goes, once no CA has been found.
fn choose_new(view: &PkiView) -> Result<CaChoice, PkiCondition> {
    if let Some((_, Observed::Unknown(why))) = &view.store {
        return Err(PkiCondition::StoreUnreadable(why.clone()));
    }
    if let Some((volume, pin)) = view.pinned_to_another(&[]) {
        return Err(PkiCondition::PinnedElsewhere { volume, pin });
    }
    let coming = view.coming_volumes();
    if !coming.is_empty() && view.waited < VOLUME_TIMEOUT {
        return Err(PkiCondition::OtherVolumes(coming));
    }
    // The store's CA is final. So while a volume is unread, only a single master goes ahead, and
    // with a provisional CA.
    let unread = view.unread_volumes();
    if let Some((url, _)) = &view.store
        && unread.is_empty()
    {
        return Ok(CaChoice::NewInStore { url: url.clone() });
    }
    if view.has_other_masters() {
        return Err(match view.store {
            Some(_) => PkiCondition::OtherVolumes(unread),
            None => PkiCondition::NeedsShared,
        });
    }
    match view.member_volumes().next() {
        Some(volume) => Ok(CaChoice::NewOnVolume {
            mount: volume.mount.clone(),
            is_provisional: !unread.is_empty(),
        }),
        None => Err(PkiCondition::Unreadable(
            "no volume can hold the CA".to_owned(),
        )),
    }
}
