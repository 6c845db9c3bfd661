//! The property that a restore to any revision gives what etcd held then, for random histories.

use std::collections::BTreeMap;

use etcd_client::{Client, DeleteOptions, GetOptions, PutOptions, Txn, TxnOp};
use fastrand::Rng;

use super::support::*;

/// Each key's value, its lease, and the seconds for which that was granted.
type State = BTreeMap<Vec<u8>, (Vec<u8>, i64, i64)>;

#[test]
fn a_restore_to_a_revision_gives_what_etcd_held_then() {
    check(300, 4);
}

mod slow {
    #[test]
    #[ignore = "slow: run `make test-full`"]
    fn a_restore_to_each_revision_gives_what_etcd_held_then() {
        super::check(40, usize::MAX);
        super::check(3000, 12);
    }
}

fn check(steps: usize, restores: usize) {
    let seed =
        std::env::var("KUBEBOOT_CHAOS_SEED").map_or(fastrand::u64(..), |it| it.parse().unwrap());
    eprintln!("KUBEBOOT_CHAOS_SEED={seed}");
    let mut random = Rng::with_seed(seed);
    let mut masters = single(with_brisk_stream());
    let node = masters.node("a").clone();
    let runtime = Runtime::on(&masters.lab);
    let mut client = Random {
        client: runtime.etcd_client(&masters, "a"),
        random: random.fork(),
        ttls: BTreeMap::new(),
    };

    // Until the stream has a piece, a new agent may start it from a later backup.
    // The first write may land in the first backup, and not in a piece.
    for key in ["first", "second"] {
        masters.etcd("a").put(key, "1");
        wait_until_stored(&node);
    }

    // Backups are taken under the writes, and a new agent has to catch up.
    let mut states = BTreeMap::new();
    for round in 0..4 {
        let backup = (round % 2 == 1).then(|| node.spawn("kubeboot backup create main"));
        let more;
        (client, more) = runtime.run(client.write(steps / 4));
        states.extend(more);
        match backup {
            Some(mut backup) => assert_eq!(backup.wait(), Some(0)),
            None => masters.start_agents("a"),
        }
    }
    wait_until_stored(&node);
    masters
        .kubeboot("a", "backup verify main")
        .expect_code(0)
        .expect_says("gives what the cluster held");

    let mut states = Vec::from_iter(states);
    random.shuffle(&mut states);
    for (revision, expected) in states.into_iter().take(restores) {
        restore(&node, &format!("--revision {revision}")).expect_code(0);
        node.sh(&format!("rm -r {}.old-*", masters.data_dir("a")));
        let restored = runtime.run(read(runtime.etcd_client(&masters, "a"))).1;
        assert_eq!(
            restored.keys().collect::<Vec<_>>(),
            expected.keys().collect::<Vec<_>>(),
            "at revision {revision}"
        );
        for (key, (value, lease, ttl)) in restored {
            let (old_value, old_lease, old_ttl) = &expected[&key];
            assert_eq!(
                (&value, lease),
                (old_value, *old_lease),
                "{key:?} at revision {revision}"
            );
            // The length of a lease that was revoked before any agent had asked is not known.
            let is_unknown = !client.ttls.contains_key(&lease) && ttl == 60;
            assert!(
                ttl == *old_ttl || is_unknown,
                "{key:?} at revision {revision}: {ttl} s"
            );
        }
    }
}

async fn read(mut client: Client) -> (i64, State) {
    let all = client
        .get("", Some(GetOptions::new().with_all_keys()))
        .await
        .unwrap();
    let mut state = State::new();
    let mut ttls = BTreeMap::from([(0, 0)]);
    for pair in all.kvs() {
        let lease = pair.lease();
        if let std::collections::btree_map::Entry::Vacant(unknown) = ttls.entry(lease) {
            unknown.insert(
                client
                    .lease_time_to_live(lease, None)
                    .await
                    .unwrap()
                    .granted_ttl(),
            );
        }
        state.insert(
            pair.key().to_vec(),
            (pair.value().to_vec(), lease, ttls[&lease]),
        );
    }
    (all.header().unwrap().revision(), state)
}

/// A client that writes at random.
struct Random {
    client: Client,
    random: Rng,
    /// Of the leases that are not revoked.
    ttls: BTreeMap<i64, i64>,
}

impl Random {
    /// Gives what etcd held after each step.
    async fn write(mut self, steps: usize) -> (Self, BTreeMap<i64, State>) {
        let mut states = BTreeMap::new();
        for _ in 0..steps {
            self.step().await;
            states.extend([read(self.client.clone()).await]);
        }
        (self, states)
    }

    async fn step(&mut self) {
        let operations = match self.random.u8(..20) {
            0 | 1 => {
                let ttl = self.random.i64(3600..7200);
                let lease = self.client.lease_grant(ttl, None).await.unwrap();
                self.ttls.insert(lease.id(), ttl);
                return;
            }
            2 => {
                if let Some(lease) = self.random.choice(self.ttls.keys()).copied() {
                    self.client.lease_revoke(lease).await.unwrap();
                    self.ttls.remove(&lease);
                }
                return;
            }
            3 => vec![TxnOp::delete(
                [self.random.u8(..4)],
                Some(DeleteOptions::new().with_prefix()),
            )],
            4..10 => (0..4).map(|group| self.operation(group)).collect(),
            _ => {
                let group = self.random.u8(..4);
                vec![self.operation(group)]
            }
        };
        self.client
            .txn(Txn::new().and_then(operations))
            .await
            .unwrap();
    }

    /// Keys and values are any bytes, and a value may be empty.
    fn operation(&mut self, group: u8) -> TxnOp {
        let key = [group, self.random.u8(250..)];
        if self.random.u8(..4) == 0 {
            return TxnOp::delete(key, None);
        }
        let length = self.random.usize(..4).pow(4);
        let value = Vec::from_iter((0..length).map(|_| self.random.u8(..)));
        let lease = self
            .random
            .choice(self.ttls.keys())
            .filter(|_| self.random.bool());
        TxnOp::put(
            key,
            value,
            lease.map(|lease| PutOptions::new().with_lease(*lease)),
        )
    }
}
