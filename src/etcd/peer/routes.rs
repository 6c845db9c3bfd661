//! The requests of the peer protocol, and the members that this agent answers them for.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use anyhow::{Result, anyhow};
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{Path, State},
    http::StatusCode,
    routing::post,
};
use tokio::sync::watch;

use super::{
    BODY_LIMIT, CONTROL_PLANE_PATH, FENCE_PATH, PeerTls, Query, QueryHandler, REPORT_PATH,
    ROTATION_PATH, ReportReply, ReportRequest, STATUS_PATH, UNKNOWN_ROUTE,
};
use crate::{
    etcd::{
        disk::{Layout, fences},
        state::Report,
    },
    host::{HostWriter, SerialBlocking},
    model::{ClusterKey, MemberName},
    x509::ReaderAuthority,
};

/// Well above any cluster's size. Callers choose their own names, and forgetting one costs a
/// wake-up.
const MAX_CALLERS: usize = 32;

/// What each machine that has called last said of itself.
pub type CallerReports = BTreeMap<(MemberName, IpAddr), Report>;

/// Answers a request about a rotation of the CA, from its body. It blocks.
pub type RotationHandler = Arc<dyn Fn(&[u8]) -> Result<String> + Send + Sync>;

/// One member that this agent answers for.
#[derive(Clone)]
pub struct PeerRoute {
    /// The member's DNS name, which callers give in their handshake.
    pub name: String,
    pub tls: Option<PeerTls>,
    /// Vouches for readers. `None` without the key of a CA.
    pub readers: Option<ReaderAuthority>,
    /// Where its fences are stored.
    pub layout: Layout,
    /// Reads the volume for each request, since a remembered "blank" is no evidence.
    pub reply: Arc<dyn Fn() -> Result<ReportReply> + Send + Sync>,
    /// What the control-plane loop offers to other masters. It holds keys.
    pub offer: watch::Receiver<Option<String>>,
    /// From the CA loop. Its requests and replies hold keys.
    pub rotation: watch::Receiver<Option<RotationHandler>>,
    /// A change here wakes the controller.
    pub caller_reports: watch::Sender<CallerReports>,
    /// A volume that hangs ties up one thread, however often it is asked about.
    pub calls: SerialBlocking,
    /// Whether the controller sleeps until the next sync, unless it is woken.
    pub idle: bool,
}

/// The controllers add their members here, and the server reads it for each connection.
pub type PeerRoutes = watch::Sender<BTreeMap<ClusterKey, PeerRoute>>;

/// What one connection may do.
struct Access {
    routes: BTreeMap<ClusterKey, PeerRoute>,
    writer: HostWriter,
    queries: QueryHandler,
}

/// A status other than 200, and its text.
pub(super) type Rejection = (StatusCode, String);

/// `routes` are those that this caller may ask about.
pub fn router(
    routes: BTreeMap<ClusterKey, PeerRoute>,
    writer: HostWriter,
    queries: QueryHandler,
) -> Router {
    let unknown = (StatusCode::NOT_FOUND, UNKNOWN_ROUTE);
    Router::new()
        .route(&format!("{REPORT_PATH}{{key}}"), post(report))
        .route(&format!("{FENCE_PATH}{{key}}"), post(fence))
        .route(&format!("{CONTROL_PLANE_PATH}{{key}}"), post(control_plane))
        .route(&format!("{ROTATION_PATH}{{key}}"), post(rotation))
        .route(&format!("{STATUS_PATH}{{key}}"), post(status))
        .fallback(move || async move { unknown })
        .with_state(Arc::new(Access {
            routes,
            writer,
            queries,
        }))
}

async fn report(
    State(access): State<Arc<Access>>,
    Path(key): Path<String>,
    body: Body,
) -> Result<String, Rejection> {
    let route = access.route(&key)?;
    let body = read(body).await?;
    let calls = route.calls.clone();
    let reply = calls.blocking(move || {
        // A request from another release that does not parse costs only the early wake-up.
        route.note_caller(serde_json::from_slice(&body).unwrap_or_default());
        Ok(serde_json::to_string(&(route.reply)()?)?)
    });
    reply.await.map_err(unavailable)
}

async fn fence(
    State(access): State<Arc<Access>>,
    Path(key): Path<String>,
    body: Body,
) -> Result<String, Rejection> {
    let route = access.route(&key)?;
    let body = read(body).await?;
    let calls = route.calls.clone();
    let reply = calls.blocking(move || {
        fences::grant(
            &access.writer,
            &route.layout,
            serde_json::from_slice(&body)?,
        )?;
        route.wake_controller();
        Ok(serde_json::to_string(&())?)
    });
    reply.await.map_err(unavailable)
}

async fn control_plane(
    State(access): State<Arc<Access>>,
    Path(key): Path<String>,
) -> Result<String, Rejection> {
    let route = access.route_for_keys(&key)?;
    let offer = route.offer.borrow().clone();
    offer.ok_or_else(|| unavailable(anyhow!("its agent has no control plane ready")))
}

async fn rotation(
    State(access): State<Arc<Access>>,
    Path(key): Path<String>,
    body: Body,
) -> Result<String, Rejection> {
    let route = access.route_for_keys(&key)?;
    let body = read(body).await?;
    let handler = route.rotation.borrow().clone();
    let handler = handler.ok_or_else(|| unavailable(anyhow!("its agent manages no CA")))?;
    let reply = route.calls.blocking(move || handler(&body));
    reply.await.map_err(unavailable)
}

async fn status(
    State(access): State<Arc<Access>>,
    Path(key): Path<String>,
) -> Result<String, Rejection> {
    access.route(&key)?;
    (access.queries)(Query::Status).await.map_err(unavailable)
}

async fn read(body: Body) -> Result<Bytes, Rejection> {
    let bytes = to_bytes(body, BODY_LIMIT).await;
    bytes.map_err(|error| (StatusCode::PAYLOAD_TOO_LARGE, error.to_string()))
}

pub(super) fn unavailable(error: anyhow::Error) -> Rejection {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
}

impl Access {
    fn route(&self, key: &str) -> Result<PeerRoute, Rejection> {
        if let Ok(key) = key.parse::<ClusterKey>()
            && let Some(route) = self.routes.get(&key)
        {
            return Ok(route.clone());
        }
        let why = "its agent is not ready for this cluster, or requires TLS";
        Err((StatusCode::FORBIDDEN, why.to_owned()))
    }

    /// Another cluster than `main` may have a CA of its own, whose holders are trusted less.
    fn route_for_keys(&self, key: &str) -> Result<PeerRoute, Rejection> {
        let route = self.route(key)?;
        if route.tls.is_none() || !route.layout.key.is_main() {
            let why = "keys are given out only under the TLS of main";
            return Err((StatusCode::FORBIDDEN, why.to_owned()));
        }
        Ok(route)
    }
}

impl PeerRoute {
    fn wake_controller(&self) {
        self.caller_reports.send_modify(|_| {});
    }

    /// Keeps the caller's report, and wakes the controller if it is new.
    fn note_caller(&self, request: ReportRequest) {
        let Some(report) = request.report.or(request.claim) else {
            return;
        };
        // Two controllers that both wait would wake each other without end.
        let wakes_idle = request.waiting && self.idle;
        self.caller_reports.send_if_modified(|reports| {
            if reports.len() >= MAX_CALLERS {
                reports.clear();
            }
            let caller = (report.member.clone(), report.address);
            let is_new = reports.insert(caller, report.clone()) != Some(report);
            is_new || wakes_idle
        });
    }
}
