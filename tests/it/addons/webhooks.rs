//! Addons' own webhooks, when they stand in the way of the addons.

use serde_json::json;

use super::fixture::*;
use crate::lab::eventually;

/// Nothing serves it. It covers ConfigMaps, Secrets, Leases and Namespaces, in the whole cluster.
fn dead_webhook(kind: &str) -> String {
    format!(
        "---\napiVersion: admissionregistration.k8s.io/v1\nkind: {kind}WebhookConfiguration\nmetadata: {{name: NS}}\nwebhooks:\n\
     - name: {}.example.com\n  admissionReviewVersions: [v1]\n  sideEffects: None\n  clientConfig: {{service: {{name: none, namespace: NS}}}}\n  \
     rules: [{{apiGroups: ['', coordination.k8s.io], apiVersions: [v1], operations: ['*'], resources: [configmaps, secrets, leases, namespaces]}}]\n",
        kind.to_lowercase()
    )
}

fn expect_closed(scene: &Scene) {
    eventually("nobody is exempt", || {
        scene.get(THE_WEBHOOK).unwrap()["webhooks"][0]["matchConditions"].is_null()
    });
    eventually("others are refused", || {
        scene
            .kubectl("create configmap theirs --dry-run=server")
            .says("failed calling webhook")
    });
}

#[test]
fn a_dead_one_holds_up_no_release_record_or_lease_and_stays_closed_to_others() {
    let scene = Scene::alone();
    let hooks = dead_webhook("Validating") + &dead_webhook("Mutating");
    let release = |value| {
        [
            addon(config_map("a", value) + &config_map(&format!("only-{value}"), "1") + &hooks),
            addon(config_map("b", value)).named("-b"),
        ]
    };
    scene.install(&release("1"));
    expect_closed(&scene);
    scene.install(&release("2")).expect_says("cannot be called");
    assert_eq!(
        ["a", "b", "only-1"].map(|name| scene.value(name)),
        [Some("2".into()), Some("2".into()), None]
    );
    expect_closed(&scene);
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(0))),
        []
    );
    scene.run("rollback NS --yes").expect_code(0);
    assert_eq!(scene.value("a").unwrap(), "1");
    expect_closed(&scene);

    // As a run leaves it that is killed.
    let left = json!({"webhooks": [{"name": "validating.example.com", "matchConditions": [{"name": "channels.kubeboot.io/exempt-0", "expression": "false"}]}]});
    scene
        .kubectl(&format!(
            "patch validatingwebhookconfiguration NS --field-manager channels-exemption -p '{left}'"
        ))
        .expect_code(0);
    scene.apply().expect_code(0);
    expect_closed(&scene);

    // The release that mends it brings a condition of its own.
    let mended = hooks.replace(
        "  sideEffects",
        "  matchConditions: [{name: own, expression: 'true'}]\n  sideEffects",
    );
    scene.install(&[addon(config_map("a", "mended") + &mended)]);
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(0))),
        []
    );

    scene.publish(&[addon(config_map("a", "3"))]);
    let _daemon = scene.node.spawn(&scene.fill("channels --kubeconfig /root/agent.conf apply channel /srv/NS/channel.yaml --yes --interval 1h"));
    scene.await_value("a", "3");
    eventually("the webhook is pruned", || scene.get(THE_WEBHOOK).is_none());
}

#[test]
fn one_that_is_no_addons_is_obeyed() {
    let scene = Scene::new();
    scene.api.apply(&scene.fill(WEBHOOK));
    expect_closed(&scene);
    scene
        .fail_to_install(&[addon(config_map("a", "1"))])
        .expect_says("failed calling webhook");
    scene.send("DELETE", THE_WEBHOOK, "");
}

#[test]
fn a_policy_that_denies_the_release_which_relaxes_it_is_updated() {
    let scene = Scene::new();
    let release = |value: &str| {
        addon(
            config_map("a", value)
                + &format!(
                    "---\napiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingAdmissionPolicy\nmetadata: {{name: NS}}\nspec:\n  \
             matchConstraints: {{resourceRules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}}]}}\n  \
             validations: [{{expression: \"object.metadata.namespace != 'NS' || object.data.key == '{value}'\"}}]\n\
             ---\napiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingAdmissionPolicyBinding\nmetadata: {{name: NS}}\n\
             spec: {{policyName: NS, validationActions: [Deny]}}\n"
                ),
        )
    };
    scene.install(&[release("1")]);
    eventually("it is in force", || {
        scene
            .kubectl("create configmap x --from-literal key=2 --dry-run=server")
            .says("denied")
    });
    scene.publish(&[release("2")]);
    eventually("the release is applied", || scene.apply());
    scene.run("delete addon NS --yes").expect_code(0);
}

#[test]
fn an_injected_certificate_stays_wherever_a_manifest_has_a_placeholder() {
    let scene = Scene::new();
    let service = "service: {name: none, namespace: NS}";
    let release = |value: &str| {
        let webhook = WEBHOOK.replace(
            "clientConfig: {",
            "failurePolicy: Ignore\n  clientConfig: {caBundle: '', ",
        );
        let conversion = format!(
            "  conversion: {{strategy: Webhook, webhook: {{conversionReviewVersions: [v1], clientConfig: {{caBundle: Cg==, {service}}}}}}}\n"
        );
        addon(
            config_map("a", value)
                + &webhook
                + CRD
                + &conversion
                + &WIDGET.replace("size: 1", "tls: {caBundle: '', on: true}"),
        )
    };
    scene.install(&[release("1")]);
    let bundle = scene.node.sh("base64 -w0 /share/kube/ca.crt");
    let places = [
        (THE_WEBHOOK, "/webhooks/0/clientConfig/caBundle"),
        (
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.NS.example.com",
            "/spec/conversion/webhook/clientConfig/caBundle",
        ),
        (THE_WIDGET, "/spec/tls/caBundle"),
    ];
    for (path, pointer) in places {
        let mut object = scene.get(path).unwrap();
        object
            .pointer_mut(pointer.trim_end_matches("/caBundle"))
            .unwrap()["caBundle"] = bundle.as_str().into();
        scene.send("PUT", path, &object.to_string());
    }
    assert_eq!(
        scene.writes_during(|| drop(scene.apply().expect_code(0))),
        []
    );
    scene.install(&[release("2")]);
    for (path, pointer) in places {
        assert_eq!(scene.get(path).unwrap().pointer(pointer).unwrap(), &bundle);
    }
}
