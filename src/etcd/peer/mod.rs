//! Agent to agent: HTTP/1.1 and JSON, under mutual TLS with etcd's peer certificates.
//!
//! Version 1 has five requests: `POST /v1/report/<key>`, `/v1/fence/<key>`, `/v1/ca-rotation/<key>`,
//! `/v1/control-plane/<key>` and `/v1/status/<key>`. `readers` has two more for those who are no
//! member. Within a version, fields may be added, and those that are not known are ignored. A change
//! of meaning takes a new path, served beside the old.

mod addresses;
mod client;
mod readers;
mod roster;
mod routes;
mod server;
mod tls;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

pub use addresses::AddressBook;
pub use client::PeerClient;
pub use readers::{Query, QueryHandler, ReaderClient};
pub use roster::{Answer, Master, Roster};
pub use routes::{CallerReports, PeerRoute, PeerRoutes, RotationHandler};
use serde::{Deserialize, Serialize};
pub use server::PeerServer;
pub use tls::PeerTls;

use super::state::Report;
use crate::model::MemberName;

const REPORT_PATH: &str = "/v1/report/";
const CONTROL_PLANE_PATH: &str = "/v1/control-plane/";
const ROTATION_PATH: &str = "/v1/ca-rotation/";
const FENCE_PATH: &str = "/v1/fence/";
const STATUS_PATH: &str = "/v1/status/";
/// Every release answers an unknown path with these words.
const UNKNOWN_ROUTE: &str = "this agent speaks version 1 of the peer protocol";
/// A status has a row for each addon.
const STATUS_LIMIT: usize = 1 << 20;
/// A report is under 8 KiB.
const BODY_LIMIT: usize = 64 << 10;

/// What the asking agent says of itself.
///
/// It only wakes the other agent and makes it ask back. No decision rests on a request.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportRequest {
    /// A dry run sends none.
    pub report: Option<Report>,
    /// Stands in for `report` until its member may start. Release 0.1.0 would take a report's
    /// address on trust.
    pub claim: Option<Report>,
    /// Whether it has work or a wait pending.
    pub waiting: bool,
}

/// The answer to a [`ReportRequest`].
#[derive(Serialize, Deserialize)]
pub struct ReportReply {
    pub report: Report,
    /// From its database file.
    pub revision: Option<i64>,
    /// Where it looks for each member.
    #[serde(default)]
    pub addresses: BTreeMap<MemberName, IpAddr>,
    /// The machines that have called it as the holder of a member.
    #[serde(default)]
    pub claims: BTreeSet<(MemberName, IpAddr)>,
}
