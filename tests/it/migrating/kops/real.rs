//! Beside the real etcd-manager, whose program is named by `KUBEBOOT_ETCD_MANAGER`.

use std::{
    env,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{fixture::Kops, manifest::EntryPoint};
use crate::{
    fixtures::{CLUSTER, Masters, Platform},
    lab::{Writer, eventually, eventually_within},
};

const ALL: &str = "a,b,c";
/// It makes many RSA keys, and waits out cycles of ten seconds and more.
const PATIENCE: Duration = Duration::from_secs(400);

fn masters() -> Kops {
    let kops = Kops::new(Masters::on(Platform::Metal), ALL, "3.5.16");
    ALL.split(',').for_each(|member| import(&kops, member));
    kops
}

fn import(kops: &Kops, member: &str) {
    kops.import_real_manager(member, &env::var("KUBEBOOT_ETCD_MANAGER").unwrap());
}

fn wait_until_serving(kops: &Kops, members: &str) {
    for member in members.split(',') {
        let etcd = kops.masters.etcd(member);
        eventually_within(PATIENCE, &format!("{member} serves"), || etcd.is_serving());
    }
}

/// Gives the member a blank volume on a new machine, on which no pod runs yet.
fn wipe(kops: &mut Kops, member: &str) {
    kops.masters.replace_node_and_disks(member);
    kops.prepare(member);
    import(kops, member);
}

/// Changes the image of each master in turn, and gives the longest time without a write.
fn roll(kops: &Kops, writer: &Writer, order: [&str; 3], start: impl Fn(&str)) -> Duration {
    let began = Instant::now();
    for member in order {
        let process = || kops.masters.node(member).run("pgrep -x etcd").stdout;
        let before = process();
        start(member);
        eventually_within(PATIENCE, "etcd has been replaced", || {
            ![&before, ""].contains(&process().as_str())
        });
        wait_until_serving(kops, member);
        // kops validates the cluster before it goes on.
        sleep(Duration::from_secs(3));
    }
    writer.expect_all_in(&kops.masters.etcd("a"));
    writer.longest_gap(began)
}

#[test]
#[ignore = "needs the real etcd-manager"]
fn its_cluster_is_adopted_repaired_restored_and_handed_back_with_no_write_lost() {
    let mut kops = masters();
    ALL.split(',')
        .for_each(|member| kops.start_real_manager(member));
    wait_until_serving(&kops, ALL);
    let ids = kops.masters.wait_for_voters(ALL);
    let writer = Writer::start_brisk(kops.masters.node("a"));

    // The leader is second, where only our agent can have moved the leadership away from it.
    kops.masters.make_leader("b", ALL);
    let adopt = |member: &str| kops.start_kubeboot(member, "main", EntryPoint::GoRunner);
    eprintln!(
        "longest gap while adopting: {:?}",
        roll(&kops, &writer, ["a", "b", "c"], adopt)
    );
    kops.wait_until_converged(ALL, "main");
    assert_eq!(kops.masters.wait_for_voters(ALL), ids);
    // The oldest backup is etcd-manager's.
    let listed = kops.exec("a", "main", "backup list main -o json").json();
    let oldest = listed["backups"][0]["name"].as_str().unwrap();
    kops.exec("a", "main", &format!("backup verify main {oldest}"))
        .expect_code(0);

    wipe(&mut kops, "c");
    kops.start_kubeboot("c", "main", EntryPoint::GoRunner);
    assert_ne!(kops.masters.wait_for_voters(ALL)["c"], ids["c"]);
    writer.expect_all_in(&kops.masters.etcd("c"));
    eprintln!("{} writes before the restore", writer.count());
    kops.masters.etcd("a").put("kept", "yes");
    drop(writer);

    kops.exec("b", "main", "backup create main").expect_code(0);
    kops.exec(
        "b",
        "main",
        &format!("backup restore main latest --confirm {CLUSTER}"),
    )
    .expect_code(0);
    kops.wait_until_converged(ALL, "main");
    let ids = kops.masters.wait_for_voters(ALL);

    let writer = Writer::start_brisk(kops.masters.node("a"));
    kops.masters.make_leader("a", ALL);
    let hand_back = |member: &str| kops.start_real_manager(member);
    eprintln!(
        "longest gap while handing back: {:?}",
        roll(&kops, &writer, ["a", "b", "c"], hand_back)
    );
    // The leading manager has been through its loop twice, and found nothing to change.
    let loops = || {
        let log = kops
            .masters
            .node("a")
            .sh("cat /var/log/pods/*etcd-manager-main*/*/*.log");
        log.matches("controller loop complete").count()
    };
    let before = loops();
    eventually_within(PATIENCE, "etcd-manager is content", || {
        loops() >= before + 2
    });
    assert_eq!(kops.masters.wait_for_voters(ALL), ids);
    assert_eq!(kops.masters.etcd("c").get("kept"), "yes");
    writer.expect_all_in(&kops.masters.etcd("c"));
    eprintln!("{} writes after the restore", writer.count());
}

/// What one of the two programs took.
struct Figures {
    founding: Duration,
    replacing: Duration,
    resident_kib: u64,
}

/// Each time runs from the manifest to a write through each of the members that start.
fn measure(process: &str, start: impl Fn(&Kops, &str)) -> Figures {
    let mut kops = masters();
    let time = |kops: &Kops, members: &str| {
        let began = Instant::now();
        members.split(',').for_each(|member| start(kops, member));
        let writer = Writer::start_probing(kops.masters.node("a"));
        for member in members.split(',') {
            let node = kops.masters.node(member);
            while writer.count_through(node) == 0 {
                assert!(began.elapsed() < PATIENCE);
                sleep(Duration::from_millis(10));
            }
        }
        began.elapsed()
    };
    wait_for_kubelets(&kops, ALL);
    let founding = time(&kops, ALL);
    sleep(Duration::from_secs(60));
    let resident = kops
        .masters
        .node("a")
        .sh(&format!("ps -o rss= -p $(pgrep -f '^{process}')"));
    wipe(&mut kops, "c");
    wait_for_kubelets(&kops, "c");
    Figures {
        founding,
        replacing: time(&kops, "c"),
        resident_kib: resident.parse().unwrap(),
    }
}

fn wait_for_kubelets(kops: &Kops, members: &str) {
    for member in members.split(',') {
        eventually("kubelet runs", || {
            kops.masters.node(member).fetch(10255, "/pods")
        });
    }
    sleep(Duration::from_secs(5));
}

#[test]
#[ignore = "a benchmark, which needs the real etcd-manager"]
fn benchmark() {
    let theirs = measure("/usr/local/bin/etcd-manager", |kops, member| {
        kops.start_real_manager(member)
    });
    let ours = measure("/go-runner", |kops, member| {
        kops.start_kubeboot(member, "main", EntryPoint::GoRunner)
    });
    for (name, figures) in [("etcd-manager", &theirs), ("kubeboot", &ours)] {
        let Figures {
            founding,
            replacing,
            resident_kib,
        } = figures;
        eprintln!(
            "{name}: founding {founding:.1?}, replacing {replacing:.1?}, idle {:.1} MiB",
            *resident_kib as f64 / 1024.0
        );
    }
    eprintln!(
        "our share of its time: founding {:.3}, replacing {:.3}",
        ours.founding.div_duration_f64(theirs.founding),
        ours.replacing.div_duration_f64(theirs.replacing)
    );
}
