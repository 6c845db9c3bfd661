//! The simulators, as each vendor's own SDK finds them. The scripts are in `sdks/`.

use serde_json::json;

use super::scene::{AGENT, Scene, play};
use crate::fixtures::wait_for_mount;
use crate::lab::{Provider, VolumeOptions};

pub fn check_the_simulator(provider: Provider) {
    play(provider, &[&[("sdk", drive)]]);
}

fn drive(scene: &Scene) {
    let (cloud, node, rival) = (&scene.cloud, scene.master(), scene.master());
    let main = scene.volume();
    let options = VolumeOptions {
        from_snapshot: true,
        multi_attach: true,
        ..Default::default()
    };
    let events = scene.volume_with("events", options);
    scene.attach(&events, &rival);
    cloud.set_page_size(1);

    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/clouds/sdks");
    let scripts = cloud.lab.share_copy(scripts, "sdks");
    let python = format!("PYTHONPATH=/opt/tools/cloud-sdks /usr/bin/python3 -B {scripts}");
    let facts = json!({
        "cluster": scene.labels.cluster,
        "main": main.id,
        "events": events.id,
        "labels": cloud.tags(&main),
        "rival_address": rival.ip(),
    });
    let script = format!("{python}/check_{}.py", scene.provider.name());
    node.run_with_input(&script, facts.to_string())
        .expect_code(0);
    assert_eq!(scene.holder(&main), Some(node.number));
    assert!(cloud.tags(&main).contains_key("checked"));

    if scene.provider == Provider::Gce {
        // The agent's requests are held to the description too.
        let cilium = scene.volume_with("cilium", Default::default());
        let _agent = node.spawn(AGENT);
        wait_for_mount(&node, &cilium.id);
        scene.wait_for_marker(&cilium);
        let exchanges = cloud.exchanges().to_string();
        node.run_with_input(&format!("{python}/gce_discovery.py"), exchanges)
            .expect_code(0);
    }
}
