//! What the other tests take for granted about the lab.

use crate::lab::{Fault, Lab, Tags, VolumeOptions, eventually};

#[test]
fn nodes_reach_each_other_and_nothing_else() {
    let lab = Lab::new();
    let one = lab.boot(1);
    let two = lab.boot(2);
    assert_eq!(
        one.sh("ip route show default; ip -6 route show default"),
        ""
    );
    assert_eq!(one.sh("find /dev -type b"), "");

    let _server = two.spawn("python3 -m http.server -b :: 8080");
    let fetch = |host: &str| one.run(&format!("curl -fsgm 0.5 http://{host}:8080/"));
    eventually("n2 answers", || fetch(&two.ip()));
    eventually("over IPv6 too", || fetch(&format!("[{}]", two.ipv6())));
    one.partition_from(&two);
    assert!(!fetch(&two.ip()).succeeded());
    one.heal();
    eventually("n2 answers again", || fetch(&two.ip()));
}

#[test]
fn a_disk_outlives_its_node() {
    let lab = Lab::new();
    let disk = lab.disk("data");
    let one = lab.boot(1);
    disk.plug(&one, "/dev/xvdu");
    one.sh("mkfs.ext4 -q /dev/xvdu; mount /dev/xvdu /mnt; echo kept | tee /mnt/file /etc/file");
    one.power_off();
    one.boot();
    assert_eq!(one.sh("mount /dev/xvdu /mnt; cat /etc/file"), "kept");

    one.destroy();
    one.boot();
    assert!(!one.exists("/etc/file") && !one.exists("/dev/xvdu"));
    disk.plug(&one, "/dev/xvdv");
    assert_eq!(one.sh("mount /dev/xvdv /mnt; cat /mnt/file"), "kept");

    lab.unreadable_disk("bad").plug(&one, "/dev/xvdw");
    let read = one.run("head -c1 /dev/xvdw");
    read.expect_code(1).expect_says("Input/output error");
}

/// The cloud attaches a volume at its own time, and a power cut freezes the node first.
#[test]
fn a_frozen_node_takes_and_gives_up_disks() {
    let lab = Lab::new();
    let node = lab.boot(1);
    let old = lab.disk("old");
    old.plug(&node, "/dev/xvdu");
    node.freeze();
    old.unplug();
    lab.disk("new").plug(&node, "/dev/xvdv");
    lab.cut_power(&[&node]);
    node.boot();
    assert_eq!(node.sh("find /dev -type b"), "/dev/xvdv");
}

#[test]
fn bind_takes_only_signed_updates() {
    let node = Lab::new().boot(1);
    let key = node.start_name_server("example.com");
    let update = "server 10.77.0.1\nzone example.com\nadd a.example.com 10 A 10.77.0.7\nsend\n";
    node.run_with_input("nsupdate", update)
        .expect_says("REFUSED");
    node.run_with_input(&format!("nsupdate -k {key}"), update)
        .expect_code(0);
    assert_eq!(node.sh("dig +short @10.77.0.1 a.example.com"), "10.77.0.7");
}

#[test]
fn the_simulated_cloud_is_as_strict_as_aws() {
    let lab = Lab::new();
    let cloud = lab.cloud();
    let tags =
        |keys: &[&str]| -> Tags { keys.iter().map(|k| (k.to_string(), "1".into())).collect() };
    let node = cloud.launch(1, &tags(&["x"]));
    let aws = |service: &str, request: &str| {
        node.run(&format!(
            "curl -sS --aws-sigv4 aws:amz:us-east-1:{service} -u lab:lab $AWS_ENDPOINT_URL{request}"
        ))
    };
    let instance = node.sh(r#"imds=$AWS_EC2_METADATA_SERVICE_ENDPOINT/latest
        token=$(curl -fsX PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' $imds/api/token)
        [[ $(curl -so /dev/null -w '%{http_code}' $imds/meta-data/instance-id) == 401 ]]
        curl -fsH "X-aws-ec2-metadata-token: $token" $imds/meta-data/instance-id"#);

    let both = cloud.volume(&tags(&["x", "y"]));
    let one = cloud.volume(&tags(&["y"]));
    let far = cloud.volume_with(
        &tags(&[]),
        VolumeOptions {
            zone: 'b',
            ..Default::default()
        },
    );
    let describe = |filters: &str| aws("ec2", &format!(" -d 'Action=DescribeVolumes&{filters}'"));
    let found = describe(
        "Filter.1.Name=tag-key&Filter.1.Value.1=x&Filter.2.Name=tag-key&Filter.2.Value.1=y",
    );
    assert!(found.says(&both.id) && !found.says(&one.id), "{found}");
    cloud.set_page_size(1);
    describe("Filter.1.Name=tag-key&Filter.1.Value.1=z&Filter.1.Value.2=y")
        .expect_says("nextToken");

    let attach = |volume: &str| {
        let call = "Action=AttachVolume&Device=/dev/xvdu";
        aws(
            "ec2",
            &format!(" -d '{call}&InstanceId={instance}&VolumeId={volume}'"),
        )
    };
    cloud.inject(Fault::lost_reply().times(1));
    assert!(!attach(&both.id).succeeded());
    attach(&both.id).expect_says("VolumeInUse");
    attach(&one.id).expect_says("already in use");
    attach(&far.id).expect_says("ZoneMismatch");
    eventually("the device appears", || node.exists("/dev/nvme1n1"));
    let serial = node.sh("cat /sys/block/nvme1n1/device/serial");
    assert_eq!(serial, both.id.replace('-', ""));
    assert_eq!(cloud.count("AttachVolume"), 4);

    let public = cloud.create_zone("example.com", false);
    cloud.put_record(&public, "a.example.com", "A", &["10.77.0.7"]);
    let resolve = || node.sh("dig +short @10.77.0.254 a.example.com");
    assert_eq!(resolve(), "10.77.0.7");
    cloud.create_zone("example.com", true);
    assert_eq!(resolve(), "");
    let zones = aws(
        "route53",
        "/2013-04-01/hostedzonesbyname?dnsname=absent.com",
    );
    zones.expect_says("<NextDNSName>example.com.");

    cloud.create_bucket("state");
    let create = || {
        aws(
            "s3",
            "/state/key -X PUT -H 'If-None-Match: *' -H Content-Type: -d first",
        )
    };
    create().expect_code(0);
    create().expect_says("PreconditionFailed");
    assert_eq!(cloud.get_object("state/key").unwrap(), b"first");
    assert_eq!(cloud.list_objects("state"), ["key"]);

    cloud.terminate(&node);
    assert_eq!(cloud.attached_to(&both), None);
}
