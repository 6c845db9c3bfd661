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
