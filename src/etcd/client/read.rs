//! Asking one etcd member.

use std::{collections::BTreeMap, io::ErrorKind, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use etcd_client::{
    Certificate, Client, ConnectOptions, GetOptions, HashKvResponse, Identity, SnapshotStreaming,
    TlsOptions,
};
use tokio::{net::TcpStream, time::timeout};

use super::{Refusal, errors::simplify};
use crate::etcd::{
    backup::archive::Chunks,
    pod::Credential,
    state::{Addressing, EtcdStatus, Id, KvHash, Member, Probe, Quorum, UnmanagedMember},
};

/// Long enough for a handshake across zones on a busy machine, and a hung member costs no more.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// For requests that make etcd read its whole database.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

/// A member's client port. It is dialled by address, so that stale DNS cannot mislead the agent.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The name that its certificate must have.
    pub name: String,
    /// `None` for plain HTTP.
    pub credential: Option<Credential>,
}

/// What one member said.
pub struct ProbeResult {
    pub etcd: Probe,
    /// Only if it could show that it is in touch with a quorum.
    pub quorum: Option<Quorum>,
}

impl Endpoint {
    pub(super) async fn connect(&self) -> Result<Client> {
        let mut scheme = "http";
        let mut options = ConnectOptions::new();
        if let Some(credential) = &self.credential {
            let identity = Identity::from_pem(&credential.identity, &credential.identity);
            let tls = TlsOptions::new()
                .domain_name(&self.name)
                .ca_certificate(Certificate::from_pem(&credential.authorities))
                .identity(identity);
            scheme = "https";
            options = options.with_tls(tls);
        }
        let url = format!("{scheme}://{}", self.address);
        Client::connect([url], Some(options))
            .await
            .map_err(simplify)
    }

    pub async fn status(&self) -> Result<EtcdStatus> {
        let (_, status) = within(ANSWER_TIMEOUT, self.connect_with_status()).await?;
        Ok(status)
    }

    async fn connect_with_status(&self) -> Result<(Client, EtcdStatus)> {
        let mut client = self.connect().await?;
        let status = status(&mut client).await?;
        Ok((client, status))
    }

    /// Each member's name in etcd, by its ID.
    pub async fn member_names(&self) -> Result<BTreeMap<Id, String>> {
        let list = async { self.connect().await?.member_list().await.map_err(simplify) };
        let listed = within(ANSWER_TIMEOUT, list).await?;
        let members = listed.members().iter();
        Ok(members
            .map(|member| (Id(member.id()), member.name().to_owned()))
            .collect())
    }

    /// The current revision, and how many keys there are now or were at an earlier one.
    pub async fn count_keys(&self, revision: Option<i64>) -> Result<(i64, i64)> {
        let options = GetOptions::new()
            .with_all_keys()
            .with_count_only()
            .with_revision(revision.unwrap_or(0));
        let count = async {
            let mut client = self.connect().await?;
            client.get("", Some(options)).await.map_err(simplify)
        };
        let reply = within(STALL_TIMEOUT, count).await?;
        let current = reply.header().map_or(0, |header| header.revision());
        Ok((current, reply.count()))
    }

    /// etcd reads its whole database for this.
    pub async fn hash(&self, revision: i64) -> Result<KvHash> {
        let reply = within(STALL_TIMEOUT, self.request_hash(revision)).await?;
        Ok(KvHash {
            compact_revision: reply.compact_version(),
            hash: reply.hash(),
        })
    }

    async fn request_hash(&self, revision: i64) -> Result<HashKvResponse> {
        let mut client = self.connect().await?;
        let compacted = match client.hash_kv(revision).await.map_err(simplify) {
            Err(error) if Refusal::Compacted.is(&error) => error,
            reply => return reply,
        };
        // An idle cluster may be compacted right up to its newest revision. That one is asked for
        // as 0.
        let reply = client.hash_kv(0).await.map_err(simplify)?;
        match reply.header() {
            Some(header) if header.revision() == revision => Ok(reply),
            _ => Err(compacted),
        }
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        let mut client = self.connect().await?;
        let open = async { client.snapshot().await.map_err(simplify) };
        let stream = within(STALL_TIMEOUT, open).await?;
        Ok(Snapshot {
            stream,
            _client: client,
        })
    }

    /// Asks for the member's status and then, if it has a leader, for the member list.
    pub async fn ask(&self, addressing: &Addressing) -> ProbeResult {
        let answer = timeout(ANSWER_TIMEOUT, self.connect_with_status()).await;
        let (mut client, mut status) = match answer.context("no answer").flatten() {
            Ok(answer) => answer,
            Err(error) => {
                let etcd = self.explain_silence(error.to_string()).await;
                return ProbeResult { etcd, quorum: None };
            }
        };
        let mut quorum = None;
        // Without a leader the read could only time out, and a learner refuses it.
        if status.leader != Id(0) && !status.learner {
            let read = read_quorum(&mut client, &status, addressing);
            match within(ANSWER_TIMEOUT, read).await {
                Ok(found) => quorum = Some(found),
                Err(error) => status.denies_us = Refusal::PermissionDenied.is(&error),
            }
        }
        status.serving = quorum.is_some();
        ProbeResult {
            etcd: Probe::Answers(status),
            quorum,
        }
    }

    /// A second connection is made only now, since etcd logs each one that ends without a
    /// handshake.
    async fn explain_silence(&self, why: String) -> Probe {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address)).await {
            Ok(Ok(_)) => Probe::Unresponsive(why),
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Probe::Stopped,
            _ => Probe::Unreachable(format!("{} cannot be reached", self.address)),
        }
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(limit, request)
        .await
        .context("etcd does not answer")?
}

/// A snapshot, as etcd streams it.
pub struct Snapshot {
    stream: SnapshotStreaming,
    _client: Client,
}

/// The hash comes after `remaining_bytes` has reached 0, so the stream is read to its end.
impl Chunks for Snapshot {
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let message = timeout(STALL_TIMEOUT, self.stream.message())
            .await
            .context("etcd has stopped sending the snapshot")?;
        let message = message
            .map_err(simplify)
            .context("the snapshot broke off")?;
        Ok(message.map(|message| message.blob().to_vec()))
    }
}

pub(super) async fn status(client: &mut Client) -> Result<EtcdStatus> {
    let reply = client.status().await.map_err(simplify)?;
    let header = reply.header().context("its status has no header")?;
    let alarm = |error: &String| Some(error.split_once("alarm:")?.1.trim().to_owned());
    let mut alarms: Vec<_> = reply.errors().iter().filter_map(alarm).collect();
    alarms.sort();
    alarms.dedup();
    Ok(EtcdStatus {
        cluster_id: Id(header.cluster_id()),
        member_id: Id(header.member_id()),
        leader: Id(reply.leader()),
        term: reply.raft_term(),
        version: reply.version().to_owned(),
        revision: header.revision(),
        applied_index: reply.raft_applied_index(),
        db_size: reply.db_size().unsigned_abs(),
        db_in_use: reply.raft_used_db_size().unsigned_abs(),
        learner: reply.is_learner(),
        serving: false,
        denies_us: false,
        alarms,
        corrupt: reply
            .errors()
            .iter()
            .filter_map(|error| corrupt_member(error))
            .collect(),
    })
}

/// From `memberID:123 alarm:CORRUPT`. The ID is left out if it is 0.
fn corrupt_member(error: &str) -> Option<Id> {
    let member = error.trim().strip_suffix("alarm:CORRUPT")?;
    let id = member
        .trim()
        .strip_prefix("memberID:")
        .and_then(|id| id.parse().ok());
    Some(Id(id.unwrap_or(0)))
}

/// etcd 3.4 lists members from memory, so a linearizable read comes first.
async fn read_quorum(
    client: &mut Client,
    status: &EtcdStatus,
    addressing: &Addressing,
) -> Result<Quorum> {
    let mut quorum = Quorum {
        cluster_id: status.cluster_id,
        leader: status.leader,
        term: status.term,
        revision: linearizable_revision(client).await?,
        members: Default::default(),
        unmanaged_members: Vec::new(),
    };
    for listed in client.member_list().await?.members() {
        let member = Member {
            id: Id(listed.id()),
            learner: listed.is_learner(),
            started: !listed.name().is_empty(),
        };
        let urls = listed.peer_urls();
        if let Some(name) = urls.iter().find_map(|url| addressing.member_at(url)) {
            quorum.members.insert(name, member);
        } else {
            quorum.unmanaged_members.push(UnmanagedMember {
                id: member.id,
                url: urls.join(","),
                learner: member.learner,
            });
        }
    }
    Ok(quorum)
}

pub(super) async fn linearizable_revision(client: &mut Client) -> Result<i64> {
    let options = GetOptions::new().with_count_only();
    match client.get("health", Some(options)).await.map_err(simplify) {
        Ok(reply) => Ok(reply
            .header()
            .context("its answer has no header")?
            .revision()),
        // etcd gives this refusal only after it has heard from a quorum.
        Err(error) if Refusal::Corrupt.is(&error) => Ok(status(client).await?.revision),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;
    use hyper::{Response, body::Bytes, server::conn::http2, service::service_fn};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use tokio::net::TcpListener;

    use super::*;

    /// The limit is the gRPC library's default, and the docs state it.
    #[tokio::test]
    async fn a_message_above_4_mib_is_refused_by_its_header() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Endpoint {
            address: listener.local_addr().unwrap(),
            name: String::new(),
            credential: None,
        };
        tokio::spawn(async move {
            let header = Bytes::from([&[0], &((4u32 << 20) + 1).to_be_bytes()[..]].concat());
            let answer = service_fn(move |_| {
                std::future::ready(anyhow::Ok(Response::new(Full::new(header.clone()))))
            });
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            http2::Builder::new(TokioExecutor::new())
                .serve_connection(stream, answer)
                .await
        });
        let refusal = endpoint.status().await.unwrap_err().to_string();
        assert!(refusal.contains("the limit is: 4194304 bytes"), "{refusal}");
    }
}
