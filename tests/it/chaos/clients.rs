//! Clients that read and write a few registers through every address: in both etcd clusters, and as
//! ConfigMaps.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::{join, join_all};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ListParams, Patch, PatchParams};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::DropGuard;

use super::claims::{self, Claims};
use super::history::{Call, Operation};
use crate::lab::{Endpoint, Etcd, Lab};

const REGISTERS: u8 = 3;
const PAUSE: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(3);

/// What a client talks to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Main,
    Events,
    Api,
}

/// The calls on each register of each service.
pub type Histories = BTreeMap<(Service, u8), Vec<Call>>;

/// They run until this is dropped.
pub struct Clients {
    pub services: &'static [Service],
    pub claims: Arc<Mutex<Claims>>,
    record: Arc<Mutex<Record>>,
    _stop: DropGuard,
}

/// Each round has registers of its own, so that no history grows too long to check.
#[derive(Default)]
struct Record {
    round: u64,
    histories: Histories,
    last_value: u64,
}

impl Clients {
    pub fn start(lab: &Lab, has_control_plane: bool) -> Self {
        rustls::crypto::aws_lc_rs::default_provider()
            .install_default()
            .ok();
        let services: &[_] = match has_control_plane {
            true => &[Service::Main, Service::Events, Service::Api],
            false => &[Service::Main],
        };
        let record = Arc::<Mutex<Record>>::default();
        let claims = Arc::<Mutex<Claims>>::default();
        let mut clients = Vec::new();
        let mut watchers = Vec::new();
        for endpoint in lab.endpoints() {
            for &service in services {
                let client = Client {
                    service,
                    endpoint: endpoint.clone(),
                    record: record.clone(),
                    claims: claims.clone(),
                };
                clients.push(client.run());
            }
            watchers.push(claims::watch(endpoint, claims.clone()));
        }
        Self {
            services,
            claims,
            record,
            _stop: lab.run_clients(join(join_all(clients), join_all(watchers))),
        }
    }

    /// Those of this round's registers.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        let round = self.record.lock().unwrap().round;
        (0..REGISTERS).map(move |register| key(round, register))
    }

    /// Gives the round's calls, and moves the clients on to new registers.
    pub fn end_round(&self) -> Histories {
        let mut record = self.record.lock().unwrap();
        record.round += 1;
        std::mem::take(&mut record.histories)
    }
}

/// One service, through one address.
struct Client {
    service: Service,
    endpoint: Endpoint,
    record: Arc<Mutex<Record>>,
    claims: Arc<Mutex<Claims>>,
}

enum Connection {
    Etcd(Box<etcd_client::Client>),
    Api(Box<Api<ConfigMap>>),
}

impl Client {
    async fn run(self) {
        loop {
            if let Ok(Ok(mut connection)) = timeout(TIMEOUT, self.connect()).await {
                while self.read_and_write(&mut connection).await.is_ok() {}
            }
            sleep(2 * PAUSE).await;
        }
    }

    async fn connect(&self) -> Result<Connection> {
        let port = match self.service {
            Service::Main => Etcd::MAIN,
            Service::Events => Etcd::EVENTS,
            Service::Api => {
                let client = self.endpoint.api().await?;
                return Ok(Connection::Api(Api::namespaced(client, "default").into()));
            }
        };
        Ok(Connection::Etcd(self.endpoint.etcd(port).await?.into()))
    }

    /// The read comes first, since an old value is likeliest from a server that has just started.
    async fn read_and_write(&self, connection: &mut Connection) -> Result<()> {
        let read = self.read(connection).await;
        sleep(PAUSE).await;
        self.write(connection).await?;
        sleep(PAUSE).await;
        read
    }

    async fn read(&self, connection: &mut Connection) -> Result<()> {
        let register = fastrand::u8(..REGISTERS);
        let round = self.record.lock().unwrap().round;
        let start = Instant::now();
        let value = timeout(TIMEOUT, connection.read(&key(round, register))).await??;
        let mut record = self.record.lock().unwrap();
        if record.round == round {
            let calls = record.histories.entry((self.service, register));
            calls.or_default().push(Call {
                operation: Operation::Read(value),
                start,
                end: Some(Instant::now()),
                through: self.endpoint.number,
            });
        }
        Ok(())
    }

    /// It is recorded before it is sent, since another client may read it before it is answered.
    async fn write(&self, connection: &mut Connection) -> Result<()> {
        let register = fastrand::u8(..REGISTERS);
        let place = (self.service, register);
        let (round, value, index) = {
            let mut record = self.record.lock().unwrap();
            record.last_value += 1;
            let (round, value) = (record.round, record.last_value);
            let calls = record.histories.entry(place).or_default();
            calls.push(Call {
                operation: Operation::Write(value),
                start: Instant::now(),
                end: None,
                through: self.endpoint.number,
            });
            (round, value, calls.len() - 1)
        };
        timeout(TIMEOUT, connection.write(&key(round, register), value)).await??;
        let mut record = self.record.lock().unwrap();
        if record.round == round {
            record.histories.get_mut(&place).unwrap()[index].end = Some(Instant::now());
        }
        let mut claims = self.claims.lock().unwrap();
        claims.note_write(self.endpoint.number, self.service);
        Ok(())
    }
}

fn key(round: u64, register: u8) -> String {
    format!("register-{round}-{register}")
}

impl Connection {
    async fn read(&mut self, key: &str) -> Result<Option<u64>> {
        let text = match self {
            Self::Etcd(etcd) => match etcd.get(key, None).await?.kvs() {
                [] => None,
                [found, ..] => Some(found.value_str()?.to_owned()),
            },
            Self::Api(api) => {
                // The API server answers a list from its cache, and a get from etcd.
                let found = if fastrand::bool() {
                    let named = ListParams::default().fields(&format!("metadata.name={key}"));
                    api.list(&named).await?.items.pop()
                } else {
                    api.get_opt(key).await?
                };
                found.and_then(|map| map.data?.remove("value"))
            }
        };
        // No client wrote 0, so the checker rejects a value that is garbled.
        Ok(text.map(|text| text.parse().unwrap_or(0)))
    }

    async fn write(&mut self, key: &str, value: u64) -> Result<()> {
        match self {
            Self::Etcd(etcd) => drop(etcd.put(key, value.to_string(), None).await?),
            Self::Api(api) => {
                let map = json!({
                    "apiVersion": "v1",
                    "kind": "ConfigMap",
                    "metadata": {"name": key},
                    "data": {"value": value.to_string()},
                });
                let manager = PatchParams::apply("chaos");
                api.patch(key, &manager, &Patch::Apply(map)).await?;
            }
        }
        Ok(())
    }
}
