//! Faults of the simulated clouds.

use serde::Serialize;

use super::Node;

/// A failure of the simulated cloud. It strikes every call until it is narrowed:
/// `Fault::lost_reply().of("AttachVolume").times(1)`. Every cloud names its calls as AWS does.
#[derive(Clone, Copy, Serialize)]
pub struct Fault {
    kind: &'static str,
    service: Option<&'static str>,
    action: Option<&'static str>,
    node: Option<u8>,
    times: Option<u32>,
    later_pages_only: bool,
}

impl Fault {
    pub fn throttle() -> Self {
        Self::new("throttle")
    }

    pub fn unavailable() -> Self {
        Self::new("unavailable")
    }

    /// The role lacks the permission.
    pub fn deny() -> Self {
        Self::new("deny")
    }

    /// The role may only read.
    pub fn read_only() -> Self {
        Self::new("read-only")
    }

    /// Route 53's `PriorRequestNotComplete`, or S3's `ConditionalRequestConflict`.
    pub fn conflict() -> Self {
        Self::new("conflict")
    }

    /// The call succeeds, and the connection closes without a reply.
    pub fn lost_reply() -> Self {
        Self::new("lost-reply")
    }

    /// The call gets no answer until the fault is lifted.
    pub fn hang() -> Self {
        Self::new("hang")
    }

    /// A Describe call gets the answer that the same call got last time.
    pub fn stale() -> Self {
        Self::new("stale")
    }

    /// A volume stays `attaching`, and shows as having been so for ten minutes.
    pub fn stuck_attaching() -> Self {
        Self::new("stuck-attaching")
    }

    /// A volume becomes `attached`, and its device never appears.
    pub fn no_device() -> Self {
        Self::new("no-device")
    }

    /// EC2's `IncorrectState`, as while the instance is still `pending`.
    pub fn not_running() -> Self {
        Self::new("not-running")
    }

    /// EC2's `RequestExpired`, as when the role's credentials have run out.
    pub fn expired() -> Self {
        Self::new("expired")
    }

    /// Off AWS, a link to the next page leads to another origin in the lab.
    pub fn foreign_link() -> Self {
        Self::new("foreign-link")
    }

    /// Off AWS, the reply is a redirection to that other origin.
    pub fn redirect() -> Self {
        Self::new("redirect")
    }

    /// Route 53's changes stay `PENDING`.
    pub fn spreading() -> Self {
        Self::new("spreading")
    }

    /// The VPC's name server drops every query.
    pub fn silent_resolver() -> Self {
        Self::new("silent-resolver")
    }

    /// `ec2`, `route53` or `s3`.
    pub fn in_service(mut self, service: &'static str) -> Self {
        self.service = Some(service);
        self
    }

    pub fn of(mut self, action: &'static str) -> Self {
        self.action = Some(action);
        self
    }

    pub fn on(mut self, node: &Node) -> Self {
        self.node = Some(node.number);
        self
    }

    /// Spares the first page of a listing.
    pub fn on_later_pages(mut self) -> Self {
        self.later_pages_only = true;
        self
    }

    pub fn times(mut self, times: u32) -> Self {
        self.times = Some(times);
        self
    }

    fn new(kind: &'static str) -> Self {
        Self {
            kind,
            service: None,
            action: None,
            node: None,
            times: None,
            later_pages_only: false,
        }
    }
}
