use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Etcd, Node, eventually};

/// More than any test boots.
const NODES: u8 = 9;
const PREFIX: &str = "/written/";
const PAUSE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(1);

/// A client that keeps writing new keys to `main` through every node, present or future, and
/// remembers those that were acknowledged.
pub struct Writer {
    acknowledged: Arc<Mutex<BTreeSet<String>>>,
    _stop: DropGuard,
}

impl Writer {
    /// Uses the API server's certificate from `node`. Returns after the first write.
    pub fn start(node: &Node) -> Self {
        let read = |name: &str| node.read(&format!("/etc/kubernetes/pki/{name}"));
        let identity = Identity::from_pem(read("apiserver-etcd-client.crt"), read("apiserver-etcd-client.key"));
        let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(read("etcd/ca.crt"))).identity(identity);
        let (acknowledged, stop) = (Arc::<Mutex<_>>::default(), CancellationToken::new());
        let writer = Self { acknowledged: acknowledged.clone(), _stop: stop.clone().drop_guard() };
        node.lab.spawn_on_network(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let loops = (1..=NODES).map(|number| write_through(number, &tls, &acknowledged));
            runtime.block_on(stop.run_until_cancelled(futures::future::join_all(loops)));
        });
        writer.wait_for_a_write();
        writer
    }

    /// Waits for one more write, then checks that `etcd` holds every one so far.
    #[track_caller]
    pub fn expect_all_in(&self, etcd: &Etcd) {
        self.wait_for_a_write();
        let acknowledged = self.acknowledged.lock().unwrap().clone();
        let listing =
            eventually("the keys can be listed", || etcd.etcdctl(&format!("get {PREFIX} --prefix --keys-only")));
        let held: BTreeSet<_> = listing.stdout.lines().map(str::to_owned).collect();
        let lost: Vec<_> = acknowledged.difference(&held).collect();
        assert!(lost.is_empty(), "of {} acknowledged writes, these are lost: {lost:?}", acknowledged.len());
    }

    #[track_caller]
    fn wait_for_a_write(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let before = count();
        eventually("a write is acknowledged", || count() > before);
    }
}

async fn write_through(number: u8, tls: &TlsOptions, acknowledged: &Mutex<BTreeSet<String>>) {
    let endpoint = format!("https://10.77.0.{number}:{}", Etcd::MAIN);
    let mut connection = None;
    for sequence in 0u64.. {
        let key = format!("{PREFIX}{number}/{sequence}");
        let attempt = async {
            let mut client = match connection.take() {
                Some(client) => client,
                None => Client::connect([&endpoint], Some(ConnectOptions::new().with_tls(tls.clone()))).await?,
            };
            client.put(key.as_str(), "", None).await.map(|_| client)
        };
        if let Ok(Ok(client)) = timeout(PATIENCE, attempt).await {
            connection = Some(client);
            acknowledged.lock().unwrap().insert(key);
        }
        sleep(if connection.is_some() { PAUSE } else { PATIENCE / 2 }).await;
    }
}
