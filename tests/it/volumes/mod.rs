//! From disks to mounted filesystems.

mod attaching;
mod choosing;
mod failing;
mod features;
mod formatting;
mod interruptions;
mod mounting;
mod remedies;
mod row;

const MAIN_TAG: &str = "tags: {k8s.io/etcd/main: a/a}";
const XFS_EVENTS_TAG: &str = "filesystem: xfs, tags: {k8s.io/etcd/events: a/a}";
/// The agent looks at its volumes often, so that no test waits for that.
const EAGER_AGENT: &str = "kubeboot run --sync-interval 500ms";
