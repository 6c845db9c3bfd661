//! Scenarios that share one simulated cloud, each with a cluster and nodes of its own.

use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;

use crate::fixtures::{CONFIG, Labels, expect_good_manners, is_mounted};
use crate::lab::{
    Cloud, Fault, Lab, Node, Process, Provider, Volume, VolumeOptions, eventually, usual_etcd_image,
};

/// At its wordiest, so that a token would show.
pub const AGENT: &str = "kubeboot run --v 9";
/// A marker that could not be written, or is gone, waits for the next full pass.
pub const EAGER_AGENT: &str = "kubeboot run --v 9 --sync-interval 2s";

/// A name, which starts its cluster's, and what happens.
pub type Scenario = (&'static str, fn(&Scene));

/// One scenario's part of the cloud. No kubelet runs, so a master gets as far as its mounts.
pub struct Scene<'a> {
    pub cloud: Cloud,
    pub provider: Provider,
    pub labels: Labels,
    /// The only member, named as kops would name it.
    pub member: &'static str,
    last_node: &'a AtomicU8,
}

/// Runs each group's scenarios at once, since they mostly wait, and the groups in turn.
pub fn play(provider: Provider, groups: &[&[Scenario]]) {
    let cloud = Lab::new().cloud_of(provider);
    let last_node = AtomicU8::new(0);
    for group in groups {
        thread::scope(|scope| {
            for (name, scenario) in *group {
                let scene = Scene::new(&cloud, name, &last_node);
                let thread = thread::Builder::new().name(name.to_string());
                thread
                    .spawn_scoped(scope, move || scenario(&scene))
                    .unwrap();
            }
        });
    }
    expect_good_manners(&cloud);
}

impl<'a> Scene<'a> {
    fn new(cloud: &Cloud, name: &str, last_node: &'a AtomicU8) -> Self {
        let member = match cloud.provider {
            Provider::Hetzner | Provider::DigitalOcean => "etcd-1",
            _ => "a",
        };
        Self {
            cloud: cloud.clone(),
            provider: cloud.provider,
            labels: Labels::new(cloud, &format!("{name}.example.com")),
            member,
            last_node,
        }
    }

    /// A master with a config file. Its agent is not started.
    pub fn master(&self) -> Node {
        let number = self.last_node.fetch_add(1, Ordering::Relaxed) + 1;
        let node = self.labels.launch(number, self.member, 'a');
        self.configure(&node, &self.labels.settings(self.member));
        node
    }

    pub fn configure(&self, node: &Node, settings: &serde_json::Value) {
        let common = format!(
            "master: true\nkubeconfig: none\netcdImage: {}\n",
            usual_etcd_image()
        );
        node.write(CONFIG, common + &serde_yaml::to_string(settings).unwrap());
    }

    /// The member's blank volume of `main`.
    pub fn volume(&self) -> Volume {
        self.volume_with("main", VolumeOptions::default())
    }

    pub fn volume_with(&self, key: &str, options: VolumeOptions) -> Volume {
        self.labels
            .create_volume(key, self.member, self.member, options)
    }

    /// Attaches it behind every agent's back.
    pub fn attach(&self, volume: &Volume, node: &Node) {
        let is_aws = self.provider == Provider::Aws;
        self.cloud
            .attach(volume, node, if is_aws { "/dev/xvdu" } else { "" });
    }

    pub fn holder(&self, volume: &Volume) -> Option<u8> {
        self.cloud.attached_to(volume).map(|(node, _)| node)
    }

    /// Starts an agent, and returns once its first call of this kind waits for the fault that is
    /// returned to be lifted.
    pub fn start_until(&self, node: &Node, action: &'static str) -> (Process, Fault) {
        let hang = Fault::hang().of(action).on(node);
        self.cloud.inject(hang);
        let agent = node.spawn(AGENT);
        self.wait_until_struck(hang);
        (agent, hang)
    }

    /// The node's first listing, first attach and first marking each meet this fault.
    pub fn inject_into_each_step(&self, fault: Fault, node: &Node) -> [Fault; 3] {
        ["DescribeVolumes", "AttachVolume", "CreateTags"].map(|action| {
            let fault = fault.of(action).on(node);
            self.cloud.inject(fault.times(1));
            fault
        })
    }

    /// A fault that was injected to strike once has done so. What is left of it has `times(0)`.
    #[track_caller]
    pub fn expect_spent(&self, faults: &[Fault]) {
        assert!(faults.iter().all(|it| self.cloud.has_struck(it.times(0))));
    }

    #[track_caller]
    pub fn wait_until_struck(&self, fault: Fault) {
        eventually("a call meets the fault", || self.cloud.has_struck(fault));
    }

    /// Waits until the node has asked for the volumes this many more times.
    #[track_caller]
    pub fn wait_for_listings(&self, node: &Node, count: usize) {
        wait_for_listings(&self.cloud, node, count);
    }

    pub fn marker(&self) -> &'static str {
        match self.provider {
            Provider::Aws => "kubeboot/formatted",
            _ => "kubeboot-formatted",
        }
    }

    #[track_caller]
    pub fn wait_for_marker(&self, volume: &Volume) {
        eventually("the volume is marked", || {
            self.cloud.tags(volume).contains_key(self.marker())
        });
    }

    #[track_caller]
    pub fn expect_unused(&self, volume: &Volume, node: &Node) {
        assert!(!is_mounted(node, &volume.id));
        assert_eq!(volume.disk.filesystem(), "");
        assert!(!self.cloud.tags(volume).contains_key(self.marker()));
    }
}

#[track_caller]
pub fn wait_for_listings(cloud: &Cloud, node: &Node, count: usize) {
    let wanted = cloud.count_from(node, "DescribeVolumes") + count;
    eventually("the agent has listed the volumes again", || {
        cloud.count_from(node, "DescribeVolumes") >= wanted
    });
}
