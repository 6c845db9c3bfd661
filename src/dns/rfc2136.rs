//! A zone on a server that takes RFC 2136 updates signed with TSIG.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use hickory_proto::{
    op::{Message, OpCode, Query, ResponseCode, UpdateMessage},
    rr::{DNSClass, Name, RData, Record, RecordType, TSigner},
};
use jiff::Timestamp;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{Zone, ZoneWriter, tsig::parse_key};
use crate::{
    host::{Host, blocking},
    model::{DnsName, HostPath, RECORD_TTL, RecordChange, RecordSet, ZoneEntry},
};

const TIMEOUT: Duration = Duration::from_secs(5);
const ADDRESS_TYPES: [RecordType; 2] = [RecordType::A, RecordType::AAAA];

/// The reading side of a name server.
#[derive(Clone)]
pub struct NameServer {
    pub host: Host,
    pub address: SocketAddr,
    /// `None` to ask the server which zone holds each name.
    pub zone: Option<DnsName>,
    pub key_file: HostPath,
}

fn absolute(name: impl std::fmt::Display) -> Result<Name> {
    Ok(Name::from_ascii(format!("{name}."))?)
}

#[async_trait]
impl Zone for NameServer {
    async fn read(&self, name: &DnsName) -> Result<Result<ZoneEntry, String>> {
        let (v4, v6, soa) = tokio::try_join!(
            self.query(name, RecordType::A),
            self.query(name, RecordType::AAAA),
            self.query(name, RecordType::SOA)
        )?;
        let mut kinds = v4.answers.iter().map(Record::record_type);
        if kinds.any(|kind| kind == RecordType::CNAME) {
            return Ok(Err("it is a CNAME".to_owned()));
        }
        let Some(zone) = self.zone.clone().or_else(|| zone_named_in(&soa)) else {
            let address = self.address;
            return Ok(Err(format!("{address} serves no zone that holds it")));
        };
        if !name.is_within(&zone) {
            return Ok(Err(format!("it lies outside the zone {zone}")));
        }
        Ok(Ok(ZoneEntry {
            zone: zone.to_string(),
            sets: [v4, v6].iter().filter_map(record_set).collect(),
        }))
    }

    /// RFC 2136 gives no way to ask about the zone's other servers.
    async fn is_spreading(&self, _: &DnsName) -> Result<bool> {
        Ok(false)
    }

    fn writer(&self) -> Box<dyn ZoneWriter> {
        Box::new(Updater(self.clone()))
    }
}

/// The zone whose SOA record an authoritative reply holds.
fn zone_named_in(reply: &Message) -> Option<DnsName> {
    if !reply.authoritative {
        return None;
    }
    let mut records = reply.all_sections();
    let soa = records.find(|record| record.record_type() == RecordType::SOA)?;
    soa.name.to_ascii().parse().ok()
}

fn record_set(reply: &Message) -> Option<RecordSet> {
    let ttl = reply.answers.first()?.ttl;
    let records = reply.answers.iter();
    let addresses = records.filter_map(|record| record.data.ip_addr()).collect();
    Some(RecordSet { ttl, addresses })
}

impl NameServer {
    async fn query(&self, name: &DnsName, kind: RecordType) -> Result<Message> {
        let mut message = Message::query();
        message.add_query(Query::query(absolute(name)?, kind));
        let reply = Message::from_vec(&self.exchange(&message).await?)?;
        let code = reply.response_code;
        ensure!(
            matches!(code, ResponseCode::NoError | ResponseCode::NXDomain),
            "{} answers a query for {name} with: {code}",
            self.address
        );
        Ok(reply)
    }

    /// Over TCP, so that nothing is truncated or lost unnoticed.
    async fn exchange(&self, message: &Message) -> Result<Vec<u8>> {
        let request = message.to_vec()?;
        let reply = match timeout(TIMEOUT, self.send(&request)).await {
            Ok(reply) => reply,
            Err(_) => Err(anyhow!("no answer")),
        };
        reply.with_context(|| format!("the name server {}", self.address))
    }

    /// Each message follows its length.
    async fn send(&self, request: &[u8]) -> Result<Vec<u8>> {
        let mut stream = TcpStream::connect(self.address).await?;
        let length = u16::try_from(request.len())?.to_be_bytes();
        stream.write_all(&[&length[..], request].concat()).await?;
        let mut reply = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut reply).await?;
        Ok(reply)
    }
}

/// The writing side of a name server.
struct Updater(NameServer);

#[async_trait]
impl ZoneWriter for Updater {
    /// One update for each name, so that a name which is refused holds up no other.
    async fn publish(&self, zone: &str, changes: &[&RecordChange]) -> Result<()> {
        let mut outcome = Ok(());
        for change in changes {
            let result = self.update(zone, change).await;
            outcome = outcome.and(result);
        }
        outcome
    }
}

/// Replaces the addresses of a name, all at once.
fn update_message(zone: &str, change: &RecordChange) -> Result<Message> {
    let name = absolute(&change.name)?;
    let mut message = Message::query();
    message.metadata.op_code = OpCode::Update;
    message.add_zone(Query::query(absolute(zone)?, RecordType::SOA));
    if change.addresses.is_empty() {
        // Only what was read is deleted, since the name may have got a new owner since.
        for address in change.found.addresses() {
            let mut deletion = Record::from_rdata(name.clone(), 0, RData::from(address));
            deletion.dns_class = DNSClass::NONE;
            message.add_update(deletion);
        }
        return Ok(message);
    }
    for kind in ADDRESS_TYPES {
        let mut deletion = Record::update0(name.clone(), 0, kind);
        deletion.dns_class = DNSClass::ANY;
        message.add_update(deletion);
    }
    for address in &change.addresses {
        let data = RData::from(*address);
        message.add_update(Record::from_rdata(name.clone(), RECORD_TTL, data));
    }
    Ok(message)
}

impl Updater {
    /// Read for each update, so that a new key needs no restart.
    async fn read_key(&self) -> Result<TSigner> {
        let host = self.0.host.clone();
        let path = self.0.key_file.clone();
        blocking(move || {
            let text = host.read_text(&path)?.context("it does not exist")?;
            parse_key(&text).context(path)
        })
        .await
    }

    async fn update(&self, zone: &str, change: &RecordChange) -> Result<()> {
        let address = self.0.address;
        let mut message = update_message(zone, change)?;
        let key = self.read_key().await?;
        let verifier = message.finalize(&key, Timestamp::now().as_second().unsigned_abs())?;
        let reply = self.0.exchange(&message).await?;
        match Message::from_vec(&reply)?.response_code {
            ResponseCode::NoError => {}
            ResponseCode::NotAuth => bail!(
                "{address} does not accept the TSIG key {}, or the zone; \
                 check the key and both clocks",
                key.signer_name()
            ),
            ResponseCode::Refused => {
                bail!(
                    "{address} refuses the update; \
                     its update-policy must grant it to the key {}",
                    key.signer_name()
                )
            }
            code => bail!("{address} answers the update with: {code}"),
        }
        if let Some(mut verifier) = verifier {
            let verified = verifier.verify(&reply);
            verified.context("the reply is not signed with the key")?;
        }
        Ok(())
    }
}
