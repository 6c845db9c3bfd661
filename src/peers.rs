//! Where the other masters are in a cloud: a member is on the instance that holds its volume.
//!
//! The attach loop lists the volumes, and hands each list to [`PeerFinder`].

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};

use crate::{
    cloud::{Cloud, CloudVolume},
    model::{CloudWording, ClusterKey, Marker, MemberClaim, PeerAddresses},
    reconcile::publish,
};

/// The bounds of the pause between two passes that only a search for a peer brings about.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often the addresses that are known are asked for again. A worker never searches.
const RECHECK_IN_SEARCH: Duration = Duration::from_secs(30);
const RECHECK_ANYWAY: Duration = Duration::from_secs(300);

/// A volume's members, and the instance that holds it.
pub struct Placement<'a> {
    pub instance: String,
    pub claims: &'a BTreeMap<ClusterKey, MemberClaim>,
}

/// Turns each list of volumes into the masters' addresses, and publishes them.
pub struct PeerFinder {
    cloud: Arc<dyn Cloud>,
    own_address: IpAddr,
    published: watch::Sender<Option<PeerAddresses>>,
    refresh: Arc<Notify>,
    /// By instance.
    known: BTreeMap<String, IpAddr>,
    last_recheck: Instant,
    /// etcd has asked for a refresh since then.
    was_asked: bool,
    last_pass: Option<Instant>,
    /// Since when etcd has kept asking for a refresh without any address changing.
    searching_since: Option<Instant>,
}

impl PeerFinder {
    /// etcd notifies `refresh` when a peer's address is missing or in doubt.
    pub fn new(
        cloud: Arc<dyn Cloud>,
        own_address: IpAddr,
        published: watch::Sender<Option<PeerAddresses>>,
        refresh: Arc<Notify>,
    ) -> Self {
        Self {
            cloud,
            own_address,
            published,
            refresh,
            known: BTreeMap::new(),
            last_recheck: Instant::now(),
            was_asked: false,
            last_pass: None,
            searching_since: None,
        }
    }

    /// Call this before the volumes are listed, so that a list which fails is paced too.
    pub fn begin_pass(&mut self) {
        self.last_pass = Some(Instant::now());
    }

    /// Asks the cloud about holders that are new. After an error, the earlier addresses stand.
    pub async fn update(
        &mut self,
        placements: &[Placement<'_>],
        volumes: &[CloudVolume],
    ) -> Result<()> {
        let holders: BTreeSet<_> = placements.iter().map(|each| &each.instance).collect();
        self.known.retain(|instance, _| holders.contains(instance));
        let own_instance = self.cloud.instance().id.clone();
        self.known.insert(own_instance.clone(), self.own_address);
        let rechecks = self.take_turn_to_recheck();
        let mut unknown: Vec<_> = holders.into_iter().cloned().collect();
        unknown.retain(|it| *it != own_instance && (rechecks || !self.known.contains_key(it)));
        if !unknown.is_empty() {
            self.known.extend(self.cloud.addresses(unknown).await?);
        }

        let found = locate(placements, &self.known, volumes, self.cloud.wording());
        let has_changed = self.published.borrow().as_ref() != Some(&found);
        if has_changed {
            self.searching_since = None;
            publish(&self.published, Some(found));
        }
        Ok(())
    }

    /// GCE gives a lost instance's name to its replacement, which may have another address.
    fn take_turn_to_recheck(&mut self) -> bool {
        let age = self.last_recheck.elapsed();
        let search_age = self.searching_since.map(|since| since.elapsed().min(age));
        let is_sought = self.was_asked && search_age > Some(RECHECK_IN_SEARCH);
        let is_due = is_sought || age > RECHECK_ANYWAY;
        if is_due {
            self.last_recheck = Instant::now();
            self.was_asked = false;
        }
        is_due
    }

    /// Completes when etcd asks for fresh addresses. It is cancel safe.
    pub async fn refresh_requested(&self) {
        self.refresh.notified().await;
    }

    /// Keeps a long search for a peer within the cloud's allowance of requests.
    pub async fn pause_before_refresh(&mut self) {
        self.was_asked = true;
        let last_pass = self.last_pass.unwrap_or_else(Instant::now);
        // After a quiet spell, this request begins a new search.
        if last_pass.elapsed() > LONGEST_PAUSE * 2 {
            self.searching_since = None;
        }
        let since = self.searching_since.get_or_insert_with(Instant::now);
        let pause = (since.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        sleep_until(last_pass + pause).await;
    }
}

/// The members whose holders have a known address, and the clusters that any volume has held.
fn locate(
    placements: &[Placement],
    known: &BTreeMap<String, IpAddr>,
    volumes: &[CloudVolume],
    wording: &dyn CloudWording,
) -> PeerAddresses {
    let mut found = PeerAddresses::default();
    for placement in placements {
        let Some(address) = known.get(&placement.instance) else {
            continue;
        };
        for (key, claim) in placement.claims {
            let member = (key.clone(), claim.member.clone());
            found.addresses.insert(member, *address);
        }
    }
    // Even a volume that cannot be used shows that a cluster was bootstrapped before.
    for volume in volumes {
        for marker in &volume.markers {
            if let Marker::Founded(key) = marker {
                let label = wording.marker_label(marker);
                let sign = format!("volume {} has the tag {label}", volume.id);
                found.earlier_clusters.entry(key.clone()).or_insert(sign);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CloudDisk, Fill, Origin, join};

    #[test]
    fn a_member_is_at_the_address_of_its_holder_if_that_is_known() {
        let known = [("i-1".to_owned(), [10, 0, 0, 1].into())].into();
        for (instance, keys, expected) in [
            ("i-1", &["main"][..], "main/a 10.0.0.1"),
            (
                "i-1",
                &["events", "main"],
                "events/a 10.0.0.1, main/a 10.0.0.1",
            ),
            ("i-1", &[], ""),
            ("i-2", &["main"], ""),
        ] {
            let mut claims = BTreeMap::new();
            for key in keys {
                let claim = MemberClaim {
                    member: "a".parse().unwrap(),
                    members: None,
                };
                claims.insert(key.parse().unwrap(), claim);
            }
            let placement = Placement {
                instance: instance.to_owned(),
                claims: &claims,
            };
            let found = locate(&[placement], &known, &[], CloudDisk::sample().wording);
            let addresses = found.addresses.iter();
            let lines = addresses.map(|((key, member), ip)| format!("{key}/{member} {ip}"));
            assert_eq!(join(lines, ", "), expected);
        }
    }

    fn unusable(id: &str, marker: Marker) -> CloudVolume {
        CloudVolume {
            id: id.parse().unwrap(),
            handle: id.to_owned(),
            is_in_reach: false,
            claims: Err("a bad tag".to_owned()),
            markers: [marker].into(),
            origin: Origin::Unreported,
            new_disk_reads_as: Fill::Zeros,
            is_shareable: true,
            is_ready: false,
            device_hints: Vec::new(),
            attachments: Vec::new(),
        }
    }

    #[test]
    fn a_marker_on_any_volume_shows_an_earlier_cluster() {
        let main: ClusterKey = "main".parse().unwrap();
        let volumes = [
            unusable("v1", Marker::Formatted),
            unusable("v2", Marker::Founded(main.clone())),
            unusable("v3", Marker::Founded(main.clone())),
        ];
        let found = locate(&[], &[].into(), &volumes, CloudDisk::sample().wording);
        let sign = "volume v2 has the tag founded-main".to_owned();
        assert_eq!(found.earlier_clusters, [(main, sign)].into());
    }
}
