//! Channels over HTTP and from S3.

use super::fixture::*;

const OVER_HTTP: &str = "apply channel 'http://127.0.0.1:7001CHANNEL?signature=hunter2' --yes";

#[test]
fn a_download_that_breaks_off_fails_its_addon_alone() {
    let scene = Scene::new();
    let _server = scene.relay(7001, "--drop=-cut-");
    let cut = addon(config_map("b", "1") + &config_map("c", "1"))
        .hash("")
        .named("-cut");
    scene.publish(&[addon(config_map("a", "1")), cut]);
    let run = scene
        .run(OVER_HTTP)
        .expect_code(1)
        .expect_says("cannot read http://127.0.0.1:7001/srv/");
    assert!(scene.value("b").is_none() && !run.says("hunter2"), "{run}");
    assert_eq!(
        scene.record("").unwrap()["channel"],
        scene.fill("http://127.0.0.1:7001/srv/NS/channel.yaml")
    );
    scene
        .run("apply channel http://127.0.0.1:7001/srv/none.yaml --yes")
        .expect_code(1)
        .expect_says("404");
}

#[test]
fn a_server_that_is_slower_than_a_pass_is_waited_for() {
    let scene = Scene::new();
    let _server = scene.relay(7001, "--delay 3.2");
    scene.publish(&[addon(config_map("a", "1")).hash("")]);
    scene
        .run(OVER_HTTP)
        .expect_code(0)
        .expect_says("waiting for the download");
    assert!(scene.record("").is_some());
}

#[test]
fn a_proxy_for_downloads_is_not_used_for_the_api_server() {
    let scene = Scene::new();
    scene
        .node
        .sh("HTTPS_PROXY=http://127.0.0.1:7009 channels get addons --kubeconfig /root/agent.conf");
    scene
        .node
        .sh(r"sed 's|^\( *\)server:.*|&\n\1proxy-url: http://127.0.0.1:7009|' /root/agent.conf >/root/proxy.conf");
    scene
        .run("get addons --kubeconfig /root/proxy.conf")
        .expect_code(2)
        .expect_says("proxy-url is not supported");
}

#[cfg(feature = "aws")]
#[test]
fn a_channel_is_read_from_s3_with_the_instance_role() {
    let lab = crate::lab::Lab::new();
    let cloud = lab.cloud();
    let cluster = Cluster::on(cloud.launch(1, &Default::default()), lab);
    cloud.create_bucket("state");
    cloud.put_object(
        "state/addons/channel.yaml",
        include_str!("../../../channels/example/channel.yaml"),
    );
    cloud.put_object(
        "state/addons/hello/v1.yaml",
        include_str!("../../../channels/example/hello/v1.yaml"),
    );
    let run = cluster
        .channels("apply channel s3://state/addons/channel.yaml --yes")
        .expect_code(1);
    run.expect_says("cannot read s3://state/addons/node-viewer/v1.yaml: NoSuchKey");
    assert!(
        cluster
            .api
            .get("/api/v1/namespaces/hello/configmaps/hello")
            .is_some()
    );
}

/// Which credentials and which server each program uses for S3.
#[cfg(feature = "aws")]
mod s3_settings {
    use super::*;
    use crate::lab::{Cloud, Lab};

    const APPLY: &str = "channels apply channel s3://state/addons/channel.yaml --yes";
    const PLAN_ON_METAL: &str = "kubeboot plan --cloud metal --cluster-id demo.example.com \
        --kubeconfig /root/agent.conf --channels s3://state/addons/channel.yaml";
    const LIST_ON_METAL: &str = "kubeboot backup list main --etcd-backup-store s3://state/backups";
    const AWS_KEYS: &str = "AWS_ACCESS_KEY_ID=lab AWS_SECRET_ACCESS_KEY=lab";
    /// Only `S3_ENDPOINT` leads to the lab's S3. Nothing listens on the other port.
    const KOPS_ENDPOINT: &str =
        "S3_ENDPOINT=$AWS_ENDPOINT_URL AWS_ENDPOINT_URL=http://127.0.0.1:7009";
    const KOPS_KEYS: &str = "S3_ACCESS_KEY_ID=lab S3_SECRET_ACCESS_KEY=lab";

    /// An instance that counts the packets which it sends to the lab's metadata service.
    fn instance() -> Cluster {
        let lab = Lab::new();
        let cloud = lab.cloud();
        let cluster = Cluster::on(cloud.launch(1, &Default::default()), lab);
        cloud.create_bucket("state");
        cloud.put_object(
            "state/addons/channel.yaml",
            "kind: Addons\nspec: {addons: []}\n",
        );
        let table = format!(
            "table ip metadata {{
               chain out {{
                 type filter hook output priority 0
                 ip daddr {} tcp dport 8169 counter
               }}
             }}\n",
            Cloud::ADDRESS
        );
        cluster
            .node
            .run_with_input("nft -f -", table)
            .expect_code(0);
        cluster
    }

    fn run(cluster: &Cluster, variables: &str, command: &str) -> crate::lab::Output {
        let script = format!("KUBECONFIG=/root/agent.conf {variables} {command}");
        cluster.node.run(&script)
    }

    fn has_asked_for_metadata(cluster: &Cluster) -> bool {
        let table = cluster.node.sh("nft list table ip metadata");
        !table.contains("counter packets 0 ")
    }

    #[test]
    fn only_the_channels_program_asks_for_metadata_unbidden_and_only_as_a_last_resort() {
        let cluster = instance();
        for command in [PLAN_ON_METAL, LIST_ON_METAL] {
            run(&cluster, "", command).expect_says("cannot get credentials");
        }
        for command in [PLAN_ON_METAL, LIST_ON_METAL, APPLY] {
            run(&cluster, AWS_KEYS, command).expect_code(0);
            run(&cluster, KOPS_ENDPOINT, command).expect_says("cannot get credentials");
        }
        assert!(!has_asked_for_metadata(&cluster));

        run(&cluster, "", APPLY).expect_code(0);
        assert!(has_asked_for_metadata(&cluster));
    }

    #[test]
    fn kops_variables_and_a_profile_serve_backups_and_channels_alike() {
        let cluster = instance();
        let cloud = cluster.lab.cloud();
        let endpoint = cluster.node.sh("echo $AWS_ENDPOINT_URL");
        cluster.node.write(
            "/root/profiles",
            format!(
                "[profile other]\naws_access_key_id = lab\naws_secret_access_key = lab\n\
                 services = own\n[services own]\ns3 =\n  endpoint_url = {endpoint}\n"
            ),
        );
        let kops = format!("{KOPS_ENDPOINT} {KOPS_KEYS}");
        let variable = format!(
            "{AWS_KEYS} AWS_ENDPOINT_URL_S3={endpoint} AWS_ENDPOINT_URL=http://127.0.0.1:7009"
        );
        // A proxy that is down keeps a request that missed the profile's endpoint on this node.
        let profile = "env -u AWS_ENDPOINT_URL HTTPS_PROXY=http://127.0.0.1:7009 \
            AWS_CONFIG_FILE=/root/profiles AWS_PROFILE=other";
        for variables in [&kops, &variable, profile] {
            for (command, action) in [
                (PLAN_ON_METAL, "GetObject"),
                (APPLY, "GetObject"),
                (LIST_ON_METAL, "ListObjectsV2"),
            ] {
                let before = cloud.count(action);
                run(&cluster, variables, command).expect_code(0);
                assert!(cloud.count(action) > before, "{variables} {command}");
            }
        }
        assert!(!has_asked_for_metadata(&cluster));
    }
}
