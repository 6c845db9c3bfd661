//! A zone on a server that takes RFC 2136 updates signed with TSIG.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use hickory_proto::{
    op::{Message, OpCode, Query, ResponseCode, UpdateMessage},
    rr::{DNSClass, Name, RData, Record, RecordType},
};
use jiff::Timestamp;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::tsig::parse_key;
use crate::{
    host::{Host, blocking},
    model::{DnsName, HostPath, RECORD_TTL, RecordChange, RecordSet, ZoneEntry},
};

const TIMEOUT: Duration = Duration::from_secs(5);
const ADDRESS_TYPES: [RecordType; 2] = [RecordType::A, RecordType::AAAA];

#[derive(Clone)]
pub struct NameServer {
    pub host: Host,
    pub address: SocketAddr,
    pub zone: Option<DnsName>,
    pub key_file: HostPath,
}

fn absolute(name: impl std::fmt::Display) -> Result<Name> {
    Ok(Name::from_ascii(format!("{name}."))?)
}

impl NameServer {
    /// The inner error says why kubeboot cannot keep this name.
    pub async fn read(&self, name: &DnsName) -> Result<Result<ZoneEntry, String>> {
        let [v4, v6] = ADDRESS_TYPES;
        let (v4, v6, soa) = tokio::try_join!(
            self.query(name, v4),
            self.query(name, v6),
            self.query(name, RecordType::SOA)
        )?;
        if v4
            .answers
            .iter()
            .any(|record| record.record_type() == RecordType::CNAME)
        {
            return Ok(Err("it is a CNAME".to_owned()));
        }
        let apex = soa
            .all_sections()
            .find(|record| record.record_type() == RecordType::SOA && soa.authoritative);
        let Some(zone) = self
            .zone
            .clone()
            .or(apex.and_then(|record| record.name.to_ascii().parse().ok()))
        else {
            return Ok(Err(format!(
                "{} serves no zone that holds it",
                self.address
            )));
        };
        if !name.is_within(&zone) {
            return Ok(Err(format!("it lies outside the zone {zone}")));
        }
        let set = |reply: Message| {
            let addresses = reply
                .answers
                .iter()
                .filter_map(|record| record.data.ip_addr())
                .collect();
            Some(RecordSet {
                ttl: reply.answers.first()?.ttl,
                addresses,
            })
        };
        Ok(Ok(ZoneEntry {
            zone: zone.to_string(),
            sets: [v4, v6].into_iter().filter_map(set).collect(),
        }))
    }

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
        let exchange = async {
            let mut stream = TcpStream::connect(self.address).await?;
            stream
                .write_all(&[&u16::try_from(request.len())?.to_be_bytes()[..], &request].concat())
                .await?;
            let mut reply = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut reply).await?;
            anyhow::Ok(reply)
        };
        timeout(TIMEOUT, exchange)
            .await
            .ok()
            .context("no answer")
            .flatten()
            .with_context(|| format!("the name server {}", self.address))
    }
}

/// The writing side of a name server.
pub struct Updater(pub NameServer);

impl Updater {
    /// Replaces the addresses of a name, all at once.
    pub async fn update(
        &self,
        RecordChange {
            name,
            addresses,
            found,
        }: &RecordChange,
    ) -> Result<()> {
        let (mut message, name) = (Message::query(), absolute(name)?);
        message.metadata.op_code = OpCode::Update;
        message.add_zone(Query::query(absolute(&found.zone)?, RecordType::SOA));
        for kind in ADDRESS_TYPES {
            let mut deletion = Record::update0(name.clone(), 0, kind);
            deletion.dns_class = DNSClass::ANY;
            message.add_update(deletion);
        }
        message.add_updates(
            addresses
                .iter()
                .map(|address| Record::from_rdata(name.clone(), RECORD_TTL, RData::from(*address))),
        );

        let NameServer {
            host,
            key_file,
            address,
            ..
        } = self.0.clone();
        let key = blocking(move || {
            parse_key(&host.read_text(&key_file)?.context("it does not exist")?).context(key_file)
        })
        .await?;
        let verifier = message.finalize(&key, Timestamp::now().as_second().unsigned_abs())?;
        let reply = self.0.exchange(&message).await?;
        match Message::from_vec(&reply)?.response_code {
            ResponseCode::NoError => {}
            ResponseCode::NotAuth => bail!(
                "{address} does not accept the TSIG key {}, or the zone; check the key and both clocks",
                key.signer_name()
            ),
            ResponseCode::Refused => {
                bail!(
                    "{address} refuses the update; its update-policy must grant it to the key {}",
                    key.signer_name()
                )
            }
            code => bail!("{address} answers the update with: {code}"),
        }
        verifier
            .map(|mut verifier| verifier.verify(&reply))
            .transpose()
            .context("the reply is not signed with the key")?;
        Ok(())
    }
}
