//! A client that checks that no acknowledged write is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Etcd, Node, Output, eventually};

/// More than any test boots.
const NODES: u8 = 9;
const PREFIX: &str = "/written/";
const PAUSE: Duration = Duration::from_millis(200);
const BRISK_PAUSE: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(1);

/// A client that keeps writing new keys to `main` through every node, present or future, and
/// remembers those that were acknowledged.
pub struct Writer {
    acknowledged: Arc<Mutex<Acknowledged>>,
    _stop: DropGuard,
}

/// Each key, with the ID of the cluster that took it, and when.
type Acknowledged = BTreeMap<String, (u64, Instant)>;

impl Writer {
    /// Uses the API server's certificate from `node`. Returns after the first write.
    pub fn start(node: &Node) -> Self {
        let writer = Self::start_early(node).expect("the node has no client certificate");
        writer.wait_for_a_write();
        writer
    }

    /// For a cluster that may not serve yet. `None` until `node` has the certificate.
    pub fn start_early(node: &Node) -> Option<Self> {
        Self::start_with(node, PAUSE, None)
    }

    /// For servers whose certificates lack their addresses. It writes often enough to time a gap.
    pub fn start_brisk(node: &Node) -> Self {
        let writer = Self::start_probing(node);
        writer.wait_for_a_write();
        writer
    }

    /// Like `start_brisk`, for a cluster that may not serve yet.
    pub fn start_probing(node: &Node) -> Self {
        Self::start_with(node, BRISK_PAUSE, Some("127.0.0.1")).unwrap()
    }

    fn start_with(node: &Node, pause: Duration, server_name: Option<&str>) -> Option<Self> {
        let read = |name: &str| {
            Some(node.run(&format!("cat /etc/kubernetes/pki/{name}")))
                .filter(Output::succeeded)
                .map(Output::text)
        };
        let identity = Identity::from_pem(
            read("apiserver-etcd-client.crt")?,
            read("apiserver-etcd-client.key")?,
        );
        let mut tls = TlsOptions::new()
            .ca_certificate(Certificate::from_pem(read("etcd/ca.crt")?))
            .identity(identity);
        if let Some(name) = server_name {
            tls = tls.domain_name(name);
        }
        let acknowledged = Arc::<Mutex<_>>::default();
        let stop = CancellationToken::new();
        let writer = Self {
            acknowledged: acknowledged.clone(),
            _stop: stop.clone().drop_guard(),
        };
        node.lab.spawn_on_network(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            let loops = (1..=NODES).map(|number| write_through(number, pause, &tls, &acknowledged));
            runtime.block_on(stop.run_until_cancelled(futures::future::join_all(loops)));
        });
        Some(writer)
    }

    /// Waits for one more write, then checks that `etcd` holds every one so far.
    #[track_caller]
    pub fn expect_all_in(&self, etcd: &Etcd) {
        self.wait_for_a_write();
        let lost = self.missing_from(etcd);
        assert!(
            lost.is_empty(),
            "of {} acknowledged writes, these are lost: {lost:?}",
            self.count()
        );
    }

    /// The acknowledged keys that `etcd` does not hold.
    #[track_caller]
    pub fn missing_from(&self, etcd: &Etcd) -> Vec<String> {
        let acknowledged = self.acknowledged.lock().unwrap().clone();
        let listing = eventually("the keys can be listed", || {
            etcd.etcdctl(&format!("get {PREFIX} --prefix --keys-only"))
        });
        let held: BTreeSet<_> = listing.stdout.lines().collect();
        acknowledged
            .into_keys()
            .filter(|key| !held.contains(key.as_str()))
            .collect()
    }

    /// Of the acknowledged writes.
    pub fn count(&self) -> usize {
        self.acknowledged.lock().unwrap().len()
    }

    /// The IDs of the clusters that have acknowledged a write.
    pub fn clusters(&self) -> BTreeSet<u64> {
        self.acknowledged
            .lock()
            .unwrap()
            .values()
            .map(|(cluster, _)| *cluster)
            .collect()
    }

    /// The longest time since `start` in which no node has acknowledged a write.
    pub fn longest_gap(&self, start: Instant) -> Duration {
        let acknowledged = self.acknowledged.lock().unwrap();
        let mut times = BTreeSet::from([start, Instant::now()]);
        times.extend(
            acknowledged
                .values()
                .map(|(_, time)| *time)
                .filter(|time| *time > start),
        );
        let gaps = times
            .iter()
            .zip(times.iter().skip(1))
            .map(|(one, next)| *next - *one);
        gaps.max().unwrap()
    }

    /// Of the writes that this node's address has acknowledged.
    pub fn count_through(&self, node: &Node) -> usize {
        let prefix = format!("{PREFIX}{}/", node.number);
        self.acknowledged
            .lock()
            .unwrap()
            .keys()
            .filter(|key| key.starts_with(&prefix))
            .count()
    }

    /// Waits for one more write through each of them.
    #[track_caller]
    pub fn wait_for_writes_through(&self, nodes: &[&Node]) {
        let count = |node: &&Node| self.count_through(node);
        let before: Vec<_> = nodes.iter().map(count).collect();
        eventually("each node acknowledges a write", || {
            nodes
                .iter()
                .map(count)
                .zip(&before)
                .all(|(now, then)| now > *then)
        });
    }

    #[track_caller]
    fn wait_for_a_write(&self) {
        let before = self.count();
        eventually("a write is acknowledged", || self.count() > before);
    }
}

async fn write_through(
    number: u8,
    pause: Duration,
    tls: &TlsOptions,
    acknowledged: &Mutex<Acknowledged>,
) {
    let address = format!("10.77.0.{number}:{}", Etcd::MAIN);
    let endpoint = format!("https://{address}");
    let mut connection = None;
    for sequence in 0u64.. {
        let key = format!("{PREFIX}{number}/{sequence}");
        let attempt = async {
            let mut client = match connection.take() {
                Some(client) => client,
                None => {
                    // Most numbers have no node, and setting up TLS for each would keep a core
                    // busy.
                    TcpStream::connect(&address).await?;
                    Client::connect(
                        [&endpoint],
                        Some(ConnectOptions::new().with_tls(tls.clone())),
                    )
                    .await?
                }
            };
            client
                .put(key.as_str(), "", None)
                .await
                .map(|reply| (client, reply))
        };
        if let Ok(Ok((client, reply))) = timeout(TIMEOUT, attempt).await {
            connection = Some(client);
            acknowledged
                .lock()
                .unwrap()
                .insert(key, (reply.header().unwrap().cluster_id(), Instant::now()));
        }
        sleep(if connection.is_some() {
            pause
        } else {
            pause * 5 / 2
        })
        .await;
    }
}
