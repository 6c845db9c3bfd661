//! Asking one etcd member.

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, anyhow};
use etcd_client::{
    Certificate, Client, ConnectOptions, GetOptions, Identity, SnapshotStreaming, TlsOptions,
};
use tokio::{net::TcpStream, time::timeout};

use crate::etcd::{
    backup::archive::Chunks,
    pod::Credential,
    state::{Addressing, Id, KvHash, Member, Probe, Quorum, Status, UnmanagedMember},
};

/// Long enough for a handshake across zones on a busy machine, short enough that a hung member costs little.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);

/// A member's client port. It is dialled by address, so that stale DNS cannot mislead the agent.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The name that its certificate must have.
    pub name: String,
    pub credential: Option<Credential>,
}

/// What a member said. It lists the members only if it could show that it is in touch with a quorum.
pub struct Answer {
    pub etcd: Probe,
    pub quorum: Option<Quorum>,
}

impl Endpoint {
    pub async fn connect(&self) -> Result<Client> {
        let (scheme, options) = match &self.credential {
            Some(Credential {
                authorities,
                identity,
            }) => {
                let tls = TlsOptions::new()
                    .domain_name(&self.name)
                    .ca_certificate(Certificate::from_pem(authorities))
                    .identity(Identity::from_pem(identity, identity));
                ("https", ConnectOptions::new().with_tls(tls))
            }
            None => ("http", ConnectOptions::new()),
        };
        Client::connect([format!("{scheme}://{}", self.address)], Some(options))
            .await
            .map_err(in_words)
    }

    pub async fn status(&self) -> Result<Status> {
        timeout(ANSWER_TIMEOUT, async {
            status(&mut self.connect().await?).await
        })
        .await
        .context("etcd does not answer")?
    }

    /// The current revision, and how many keys there are now or were at an earlier one.
    pub async fn count_keys(&self, revision: Option<i64>) -> Result<(i64, i64)> {
        let options = GetOptions::new()
            .with_all_keys()
            .with_count_only()
            .with_revision(revision.unwrap_or(0));
        let count = async {
            self.connect()
                .await?
                .get("", Some(options))
                .await
                .map_err(in_words)
        };
        let reply = timeout(STALL_TIMEOUT, count)
            .await
            .context("etcd does not answer")??;
        Ok((
            reply.header().map_or(0, |header| header.revision()),
            reply.count(),
        ))
    }

    /// etcd reads its whole database for this.
    pub async fn hash(&self, revision: i64) -> Result<KvHash> {
        let hash = async {
            let mut client = self.connect().await?;
            match client.hash_kv(revision).await.map_err(in_words) {
                // An idle cluster may be compacted right up to its newest revision, which must then be asked for as 0.
                Err(error) if error.to_string().ends_with("has been compacted") => {
                    let reply = client.hash_kv(0).await.map_err(in_words)?;
                    if reply
                        .header()
                        .is_some_and(|header| header.revision() == revision)
                    {
                        Ok(reply)
                    } else {
                        Err(error)
                    }
                }
                reply => reply,
            }
        };
        let reply = timeout(STALL_TIMEOUT, hash)
            .await
            .context("etcd does not answer")??;
        Ok(KvHash {
            compact_revision: reply.compact_version(),
            hash: reply.hash(),
        })
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        let mut client = self.connect().await?;
        let stream = timeout(STALL_TIMEOUT, client.snapshot())
            .await
            .context("etcd does not answer")?
            .map_err(in_words)?;
        Ok(Snapshot {
            stream,
            _client: client,
        })
    }

    pub async fn ask(&self, addressing: &Addressing) -> Answer {
        let first = async {
            let mut client = self.connect().await?;
            anyhow::Ok((status(&mut client).await?, client))
        };
        let (mut status, mut client) = match timeout(ANSWER_TIMEOUT, first)
            .await
            .context("no answer")
            .flatten()
        {
            Ok(answered) => answered,
            Err(error) => {
                return Answer {
                    etcd: self.explain_silence(error.to_string()).await,
                    quorum: None,
                };
            }
        };
        // Without a leader the read could only time out, and a learner refuses it.
        if status.leader == Id(0) || status.learner {
            return Answer {
                etcd: Probe::Answers(status),
                quorum: None,
            };
        }
        let read = timeout(ANSWER_TIMEOUT, quorum(&mut client, &status, addressing)).await;
        status.denies_us =
            matches!(&read, Ok(Err(error)) if error.to_string().ends_with("permission denied"));
        let quorum = read.ok().and_then(Result::ok);
        status.serving = quorum.is_some();
        Answer {
            etcd: Probe::Answers(status),
            quorum,
        }
    }

    /// A second connection is made only now, since etcd logs each one that ends without a handshake.
    async fn explain_silence(&self, why: String) -> Probe {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(self.address)).await {
            Ok(Ok(_)) => Probe::Unresponsive(why),
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Probe::Stopped,
            _ => Probe::Unreachable(format!("{} cannot be reached", self.address)),
        }
    }
}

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
        Ok(message
            .map_err(in_words)
            .context("the snapshot broke off")?
            .map(|message| message.blob().to_vec()))
    }
}

pub async fn status(client: &mut Client) -> Result<Status> {
    let reply = client.status().await.map_err(in_words)?;
    let header = reply.header().context("its status has no header")?;
    let alarm = |error: &String| Some(error.split_once("alarm:")?.1.trim().to_owned());
    let mut alarms: Vec<_> = reply.errors().iter().filter_map(alarm).collect();
    alarms.sort();
    alarms.dedup();
    Ok(Status {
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
async fn quorum(client: &mut Client, status: &Status, addressing: &Addressing) -> Result<Quorum> {
    let revision = match client
        .get("health", Some(GetOptions::new().with_count_only()))
        .await
        .map_err(in_words)
    {
        Ok(reply) => reply
            .header()
            .context("its answer has no header")?
            .revision(),
        // etcd gives this refusal only after it has heard from a quorum.
        Err(error) if error.to_string().ends_with("corrupt cluster") => {
            self::status(client).await?.revision
        }
        Err(error) => return Err(error),
    };
    let mut quorum = Quorum {
        cluster_id: status.cluster_id,
        leader: status.leader,
        term: status.term,
        revision,
        members: Default::default(),
        unmanaged_members: Vec::new(),
    };
    for listed in client.member_list().await?.members() {
        let member = Member {
            id: Id(listed.id()),
            learner: listed.is_learner(),
            started: !listed.name().is_empty(),
        };
        match listed
            .peer_urls()
            .iter()
            .find_map(|url| addressing.member_at(url))
        {
            Some(name) => drop(quorum.members.insert(name, member)),
            None => quorum.unmanaged_members.push(UnmanagedMember {
                id: member.id,
                url: listed.peer_urls().join(","),
                learner: member.learner,
            }),
        }
    }
    Ok(quorum)
}

pub fn in_words(error: etcd_client::Error) -> anyhow::Error {
    match error {
        etcd_client::Error::GRpcStatus(status) => {
            let cause = anyhow::Chain::new(&status)
                .skip(1)
                .last()
                .map(ToString::to_string);
            anyhow!("{}", cause.unwrap_or_else(|| status.message().to_owned()))
        }
        other => other.into(),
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
