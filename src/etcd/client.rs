//! Talking to one etcd member.

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use etcd_client::{Certificate, Client, ConnectOptions, GetOptions, Identity, MemberAddOptions, TlsOptions};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{
    cluster::{Etcd, Member, Quorum, Status},
    member::Credential,
    record::{Addressing, Id},
};

/// Long enough for a handshake across zones on a busy machine, short enough that a hung member costs little.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
const CONNECT_PATIENCE: Duration = Duration::from_millis(500);
/// etcd adds a member only after five seconds of connection to all the others.
const SETTLING_PATIENCE: Duration = Duration::from_secs(7);
const SETTLING_POLL: Duration = Duration::from_millis(200);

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
    pub etcd: Etcd,
    pub quorum: Option<Quorum>,
}

impl Endpoint {
    pub async fn connect(&self) -> Result<Client> {
        let (scheme, options) = match &self.credential {
            Some(Credential { authorities, identity }) => {
                let tls = TlsOptions::new()
                    .domain_name(&self.name)
                    .ca_certificate(Certificate::from_pem(authorities))
                    .identity(Identity::from_pem(identity, identity));
                ("https", ConnectOptions::new().with_tls(tls))
            }
            None => ("http", ConnectOptions::new()),
        };
        Client::connect([format!("{scheme}://{}", self.address)], Some(options)).await.map_err(in_words)
    }

    pub async fn ask(&self, addressing: &Addressing) -> Answer {
        let first = async {
            let mut client = self.connect().await?;
            anyhow::Ok((status(&mut client).await?, client))
        };
        let (mut status, mut client) = match timeout(ANSWER_PATIENCE, first).await.context("no answer").flatten() {
            Ok(answered) => answered,
            Err(error) => return Answer { etcd: self.explain_silence(error.to_string()).await, quorum: None },
        };
        // Without a leader the read could only time out, and a learner refuses it.
        let quorum = if status.leader != Id(0) && !status.learner {
            timeout(ANSWER_PATIENCE, quorum(&mut client, &status, addressing)).await.ok().and_then(Result::ok)
        } else {
            None
        };
        status.serving = quorum.is_some();
        Answer { etcd: Etcd::Answers(status), quorum }
    }

    /// A second connection is made only now, since etcd logs each one that ends without a handshake.
    async fn explain_silence(&self, why: String) -> Etcd {
        match timeout(CONNECT_PATIENCE, TcpStream::connect(self.address)).await {
            Ok(Ok(_)) => Etcd::Mute(why),
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Etcd::Stopped,
            _ => Etcd::Unreachable(format!("{} cannot be reached", self.address)),
        }
    }
}

async fn status(client: &mut Client) -> Result<Status> {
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
        version: reply.version().to_owned(),
        revision: header.revision(),
        applied_index: reply.raft_applied_index(),
        db_size: reply.db_size(),
        learner: reply.is_learner(),
        serving: false,
        alarms,
    })
}

/// etcd 3.4 lists members from memory, so a linearizable read comes first.
async fn quorum(client: &mut Client, status: &Status, addressing: &Addressing) -> Result<Quorum> {
    client.get("health", Some(GetOptions::new().with_count_only())).await?;
    let mut quorum = Quorum {
        cluster_id: status.cluster_id,
        leader: status.leader,
        members: Default::default(),
        strangers: Vec::new(),
    };
    for listed in client.member_list().await?.members() {
        let member = Member { id: Id(listed.id()), learner: listed.is_learner(), started: !listed.name().is_empty() };
        match listed.peer_urls().iter().find_map(|url| addressing.member_at(url)) {
            Some(name) => drop(quorum.members.insert(name, member)),
            None => quorum.strangers.push((member.id, listed.peer_urls().join(","))),
        }
    }
    Ok(quorum)
}

fn in_words(error: etcd_client::Error) -> anyhow::Error {
    match error {
        etcd_client::Error::GRpcStatus(status) => {
            let cause = anyhow::Chain::new(&status).skip(1).last().map(ToString::to_string);
            anyhow!("{}", cause.unwrap_or_else(|| status.message().to_owned()))
        }
        other => other.into(),
    }
}

/// The writing side of a member. A change that is already made is no error, since its reply may have been lost.
pub struct Admin(Client);

impl Admin {
    /// Connects, and checks that the member still belongs to the cluster that the change was planned for.
    pub async fn connect(endpoint: &Endpoint, cluster_id: Id) -> Result<Self> {
        let mut client = endpoint.connect().await?;
        let found = status(&mut client).await?.cluster_id;
        ensure!(found == cluster_id, "{} now belongs to cluster {found}", endpoint.name);
        Ok(Self(client))
    }

    pub async fn add_learner(&self, peer_url: &str) -> Result<()> {
        let options = MemberAddOptions::new().with_is_learner();
        let add = || async {
            self.0.cluster_client().member_add([peer_url.to_owned()], Some(options.clone())).await.map(drop)
        };
        excusing(once_settled(add, "unhealthy cluster").await, "Peer URLs already exists")
    }

    pub async fn promote(&self, id: Id) -> Result<()> {
        let promote = || async { self.0.cluster_client().member_promote(id.0).await.map(drop) };
        // The refusal of a learner that lags starts with the same words, and goes on.
        excusing(once_settled(promote, "in sync with leader").await, "can only promote a learner member")
    }

    /// Removes `id`, provided that it is still the member at `peer_url`.
    pub async fn remove(&self, id: Id, peer_url: &str) -> Result<()> {
        let mut cluster = self.0.cluster_client();
        let listed = cluster.member_list().await.map_err(in_words)?;
        let Some(member) = listed.members().iter().find(|member| member.id() == id.0) else { return Ok(()) };
        ensure!(member.peer_urls().iter().any(|url| url == peer_url), "member {id} is no longer at {peer_url}");
        excusing(cluster.member_remove(id.0).await.map(drop).map_err(in_words), "member not found")
    }

    pub async fn move_leader(&self, to: Id) -> Result<()> {
        excusing(self.0.maintenance_client().move_leader(to.0).await.map(drop).map_err(in_words), "not leader")
    }
}

/// Repeats a request that etcd refuses, with these words, only because it comes early.
async fn once_settled<F: Future<Output = Result<(), etcd_client::Error>>>(
    request: impl Fn() -> F,
    early: &str,
) -> Result<()> {
    let deadline = Instant::now() + SETTLING_PATIENCE;
    loop {
        match request().await.map_err(in_words) {
            Err(error) if error.to_string().contains(early) && Instant::now() < deadline => sleep(SETTLING_POLL).await,
            result => return result,
        }
    }
}

fn excusing(result: Result<()>, ending: &str) -> Result<()> {
    result.or_else(|error| if error.to_string().ends_with(ending) { Ok(()) } else { Err(error) })
}
