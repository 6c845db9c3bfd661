//! Driving a simulated cloud.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Disk, Lab, Node, Provider};

/// The tags of an instance or a volume. On DigitalOcean each is `key:value`, or `key` if the value
/// is empty.
pub type Tags = BTreeMap<String, String>;

/// A simulated cloud. Only AWS has zones of DNS, buckets, and a name server at `Cloud::ADDRESS`.
#[derive(Clone)]
pub struct Cloud {
    pub lab: Lab,
    pub provider: Provider,
}

/// How to launch an instance.
#[derive(Serialize)]
pub struct InstanceOptions {
    pub zone: char,
    /// Otherwise volumes appear under their Xen names.
    pub nvme: bool,
    pub ipv6_only: bool,
}

/// How to create a volume.
#[derive(Serialize)]
pub struct VolumeOptions {
    /// On AWS a volume has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub zone: char,
    pub from_snapshot: bool,
    pub multi_attach: bool,
    /// On AWS, makes it the root volume of this node's instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_of: Option<u8>,
}

impl Default for InstanceOptions {
    fn default() -> Self {
        Self {
            zone: 'a',
            nvme: true,
            ipv6_only: false,
        }
    }
}

impl Default for VolumeOptions {
    fn default() -> Self {
        Self {
            name: None,
            zone: 'a',
            from_snapshot: false,
            multi_attach: false,
            root_of: None,
        }
    }
}

/// A volume, and the loop device behind it.
#[derive(Clone)]
pub struct Volume {
    pub id: String,
    pub disk: Disk,
}

/// A call that a node made.
#[derive(Debug, Deserialize, PartialEq)]
pub struct Call {
    pub node: u8,
    pub action: String,
    pub path: String,
    pub params: BTreeMap<String, String>,
    /// Whether it tried to change something.
    pub writes: bool,
    pub status: u16,
}

/// One record set in Route 53.
#[derive(Debug, Deserialize, PartialEq)]
pub struct Record {
    /// With its final dot.
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub ttl: u32,
    pub values: Vec<String>,
}

impl Cloud {
    pub const ADDRESS: &str = "10.77.0.254";

    pub(super) fn start(lab: &Lab, provider: Provider) -> Self {
        lab.script(&["cloud", provider.name()]);
        let lab = lab.clone();
        Self { lab, provider }
    }

    /// Boots node `number` as an instance in zone a. On AWS it is a Nitro one.
    pub fn launch(&self, number: u8, tags: &Tags) -> Node {
        self.launch_with(number, tags, InstanceOptions::default())
    }

    pub fn launch_with(&self, number: u8, tags: &Tags, options: InstanceOptions) -> Node {
        let mut request = json!(options);
        (request["node"], request["tags"]) = (json!(number), json!(tags));
        self.ask::<String>("launch", request);
        self.lab.boot(number)
    }

    /// Destroys the node and frees its volumes.
    pub fn terminate(&self, node: &Node) {
        self.ask("terminate", json!({"node": node.number}))
    }

    /// Attaching under these names fails, though no Describe call shows them in use.
    pub fn take_devices(&self, node: &Node, devices: &[impl Serialize]) {
        self.ask(
            "take_devices",
            json!({"node": node.number, "devices": devices}),
        )
    }

    /// A blank volume in zone a.
    pub fn volume(&self, tags: &Tags) -> Volume {
        self.volume_with(tags, VolumeOptions::default())
    }

    pub fn volume_with(&self, tags: &Tags, options: VolumeOptions) -> Volume {
        let disk = self.lab.disk(&format!("disk-{:08x}", fastrand::u32(..)));
        let mut request = json!(options);
        (request["disk"], request["tags"]) = (json!(disk.name), json!(tags));
        let id = self.ask("create_volume", request);
        Volume { id, disk }
    }

    /// Off AWS, it may be in use.
    pub fn detach(&self, volume: &Volume) {
        self.ask("detach", json!({"volume": volume.id}))
    }

    pub fn delete_volume(&self, volume: &Volume) {
        self.ask("delete_volume", json!({"volume": volume.id}))
    }

    /// `device` is AWS's or GCE's device name, or Azure's LUN. Only AWS needs one.
    pub fn attach(&self, volume: &Volume, node: &Node, device: &str) {
        self.ask(
            "attach",
            json!({"volume": volume.id, "node": node.number, "device": device}),
        )
    }

    /// The node's number and the device name that was asked for, from the start of `attaching`.
    pub fn attached_to(&self, volume: &Volume) -> Option<(u8, String)> {
        self.ask("attached_to", json!({"volume": volume.id}))
    }

    pub fn tags(&self, volume: &Volume) -> Tags {
        self.ask("tags", json!({"resource": volume.id}))
    }

    pub fn tag(&self, volume: &Volume, key: &str, value: &str) {
        self.ask::<String>("tag", json!({"resource": volume.id, "tags": {key: value}}));
    }

    pub fn untag(&self, volume: &Volume, key: &str) {
        self.ask("untag", json!({"resource": volume.id, "key": key}))
    }

    /// Returns the zone's ID.
    pub fn create_zone(&self, name: &str, private: bool) -> String {
        self.ask("create_zone", json!({"name": name, "private": private}))
    }

    pub fn put_record(&self, zone: &str, name: &str, kind: &str, values: &[&str]) {
        self.ask(
            "put_record",
            json!({"zone": zone, "name": name, "kind": kind, "values": values}),
        )
    }

    pub fn records(&self, zone: &str) -> Vec<Record> {
        self.ask("records", json!({"zone": zone}))
    }

    pub fn create_bucket(&self, bucket: &str) {
        self.s3("PUT", bucket, b"");
    }

    /// `path` is `<bucket>/<key>`, here and below.
    pub fn put_object(&self, path: &str, content: impl AsRef<[u8]>) {
        self.s3("PUT", path, content.as_ref());
    }

    pub fn get_object(&self, path: &str) -> Option<Vec<u8>> {
        self.s3("GET", path, b"")
    }

    pub fn delete_object(&self, path: &str) {
        self.s3("DELETE", path, b"");
    }

    pub fn list_objects(&self, bucket: &str) -> Vec<String> {
        self.ask("list_objects", json!({"bucket": bucket}))
    }

    /// The most items in a page of volumes, zones or records.
    pub fn set_page_size(&self, size: usize) {
        self.ask("set_page_size", json!({"size": size}))
    }

    /// Off AWS, no token that was given out works any more. Returns one that does.
    pub fn expire_tokens(&self) -> String {
        self.ask("expire_tokens", json!({}))
    }

    /// Off AWS, every token and password that ever worked.
    pub fn secrets(&self) -> Vec<String> {
        self.ask("secrets", json!({}))
    }

    /// The requests that were malformed, or went to another origin.
    pub fn mistakes(&self) -> Vec<String> {
        self.ask("mistakes", json!({}))
    }

    /// Off AWS, every call with its method, its body and its reply.
    pub fn exchanges(&self) -> Value {
        self.ask("exchanges", json!({}))
    }

    pub fn inject(&self, fault: super::Fault) {
        self.ask("inject", json!(fault))
    }

    /// Whether a call has met this fault since it was injected.
    pub fn has_struck(&self, fault: super::Fault) -> bool {
        self.ask("has_struck", json!(fault))
    }

    /// Ends this fault, and no other.
    pub fn lift(&self, fault: super::Fault) {
        self.ask("lift", json!(fault))
    }

    /// Also lets stuck attachments finish.
    pub fn clear_faults(&self) {
        self.ask("clear_faults", json!({}))
    }

    /// Every call so far, refused ones included. Instance metadata is not counted.
    pub fn calls(&self) -> Vec<Call> {
        self.ask("calls", json!({}))
    }

    pub fn count(&self, action: &str) -> usize {
        self.calls().iter().filter(|c| c.action == action).count()
    }

    pub fn count_from(&self, node: &Node, action: &str) -> usize {
        let is_counted = |call: &&Call| call.node == node.number && call.action == action;
        self.calls().iter().filter(is_counted).count()
    }

    pub fn writes(&self) -> Vec<Call> {
        self.calls().into_iter().filter(|c| c.writes).collect()
    }

    fn s3(&self, method: &str, path: &str, body: &[u8]) -> Option<Vec<u8>> {
        let path = format!("/{path}");
        let body = BASE64_STANDARD.encode(body);
        let request = json!({"method": method, "path": path, "body": body});
        let reply: Option<String> = self.ask("s3", request);
        reply.map(|body| BASE64_STANDARD.decode(body).unwrap())
    }

    fn ask<T: DeserializeOwned>(&self, op: &str, mut request: Value) -> T {
        request["op"] = json!(op);
        let mut socket = UnixStream::connect(self.lab.dir().join("cloud.sock")).unwrap();
        socket.write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut line = String::new();
        BufReader::new(socket).read_line(&mut line).unwrap();
        let mut reply: Value = serde_json::from_str(&line).unwrap();
        if let Some(error) = reply["error"].as_str() {
            panic!("{request}\n{error}");
        }
        serde_json::from_value(reply["result"].take()).unwrap()
    }
}
