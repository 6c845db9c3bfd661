//! Clients for EC2, its metadata service and Route 53.
//!
//! Plain Rust types go in and come out, so nothing else depends on the SDK for these services.
//! What the tags and records mean is left to the caller. No client retries a call.

#![warn(missing_docs)]

mod answer_limit;
mod ec2;
mod failure;
mod imds;
mod route53;
mod session;
mod tally;

pub use ec2::{AttachReply, Attachment, AttachmentState, Ec2, Ec2Writer, Instance, Tags, Volume};
pub use imds::{InstanceMetadata, this_instance};
pub use route53::{AddressSet, HostedZone, RecordEdit, RecordSet, Route53, Route53Writer};
pub use session::Session;
