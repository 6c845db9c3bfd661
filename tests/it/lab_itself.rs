//! What the other tests take for granted about the lab.

use crate::lab::{Lab, eventually};

#[test]
fn nodes_reach_each_other_and_nothing_else() {
    let lab = Lab::new();
    let (one, two) = (lab.boot(1), lab.boot(2));
    assert_eq!(one.sh("ip route show default; ip -6 route show default"), "");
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
    let (disk, one) = (lab.disk("data"), lab.boot(1));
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
