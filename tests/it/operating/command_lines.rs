//! protokube's flags, the man pages and the completions.

use crate::fixtures::*;

#[test]
fn protokubes_flags_work_warn_or_name_the_alternative() {
    let node = Site::metal().boot_master(1);
    let plan = |flags: &str| node.run(&format!("kubeboot --dry-run {flags}"));
    plan("-master=true -containerized=false -cluster-id=demo.example.com -dns-internal-suffix=.internal.demo.example.com -v=4")
        .expect_code(1)
        .expect_says("format /dev/main");
    plan("--manage-etcd=true --tls-auth=true --dns-update-interval=5 --bootstrap-master-node-labels=true --zone='*/*'")
        .expect_code(1)
        .expect_says("--tls-auth is ignored")
        .expect_says("format /dev/main");
    // What kops gives a worker.
    plan("--master=false --manage-etcd=false --initialize-rbac=true")
        .expect_code(0)
        .expect_says("addon of --channels");
    for (flags, alternative) in [
        ("--dns=gossip", "use hosts with --dns-api-name"),
        ("-gossip-secret=hunter2", "use --dns hosts"),
        ("--cloud=linode", "use metal"),
        ("--manage-etcd=false", "channels apply channel"),
        (
            "--config /dev/null --master=true",
            "pass --cloud aws or --cloud metal",
        ),
    ] {
        assert!(
            !plan(flags)
                .expect_code(2)
                .expect_says(alternative)
                .says("hunter2")
        );
    }
}

#[test]
fn man_pages_and_completions_cover_both_programs() {
    let node = crate::lab::Lab::new().boot(1);
    node.sh("kubeboot manuals /tmp/share; for program in kubeboot channels; do bash -n /tmp/share/bash-completion/completions/$program; done");
    assert!(
        node.read("/tmp/share/man/man1/kubeboot-backup-restore.1")
            .contains("undo")
    );
    let page = node.read("/tmp/share/man/man1/kubeboot.1");
    assert!(
        ["\n.SH \"EXIT STATUS\"\n", "\n.SH FILES\n", CONFIG]
            .iter()
            .all(|part| page.contains(part)),
        "{page}"
    );
    assert!(node.exists("/tmp/share/man/man1/channels-apply-channel.1"));
}
