//! The ways of logging in to Keystone.

use serde_json::json;

use super::project::{KEYSTONE, PASSWORD, Project, kops_metadata, text};
use super::volumes::wait_for_markers;
use crate::lab::{Lab, Node, Output, Volume};

const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud.config";
const CREDENTIALS: &str = "/etc/kubeboot/credentials";
const CA: &str = "/share/lab-ca.crt";
/// Leaves no credentials, and no trust in the lab's CA.
const FORGET: &str = "unset ${!OS_@} SSL_CERT_FILE";

/// A master that has yet to attach its volume.
struct Master {
    project: Project,
    node: Node,
    volume: Volume,
}

impl Master {
    fn new() -> Self {
        let project = Project::start(&Lab::new(), "cinder");
        Self {
            volume: project.volume("a/a"),
            node: project.boot_master(1),
            project,
        }
    }

    fn plan_after(&self, script: &str) -> Output {
        self.node.run(&format!("{script}\nkubeboot plan"))
    }

    #[track_caller]
    fn expect_login(&self, script: &str) {
        let plan = self.plan_after(script).expect_code(1);
        plan.expect_says("attach").expect_says(&self.volume.id);
    }

    #[track_caller]
    fn expect_unknown(&self, script: &str, reason: &str) -> Output {
        let plan = self.plan_after(script).expect_code(2);
        plan.expect_says("unknown").expect_says(reason)
    }

    /// Its ID and its secret.
    fn application_credential(&self, name: &str) -> [String; 2] {
        let user = &self.project.user_id;
        let url = format!("{KEYSTONE}/users/{user}/application_credentials");
        let request = json!({"application_credential": {"name": name}});
        let created = self.project.call_as("kops", "POST", &url, request);
        ["id", "secret"].map(|field| text(&created["application_credential"][field]))
    }
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn keystone_takes_each_kind_of_credential_and_a_refusal_names_the_variable() {
    let master = Master::new();
    a_password_serves_with_the_projects_name_or_id(&master);
    an_application_credential_serves_beside_a_project(&master);
    the_ca_must_be_trusted(&master);
    kops_cloud_config_is_enough(&master);
    the_credentials_file_is_enough(&master);
    a_wrong_region_is_not_an_empty_cloud(&master);
    a_wrong_secret_is_not_shown(&master);
}

fn a_password_serves_with_the_projects_name_or_id(master: &Master) {
    master.expect_login("");
    let id = &master.project.id;
    master.expect_login(&format!("unset OS_PROJECT_NAME; export OS_TENANT_ID={id}"));
    master.expect_login("export OS_AUTH_URL=${OS_AUTH_URL%/v3}");
}

/// Keystone refuses one that comes with a scope.
fn an_application_credential_serves_beside_a_project(master: &Master) {
    let [id, secret] = master.application_credential("variables");
    master.expect_login(&format!(
        "unset OS_USERNAME OS_PASSWORD
         export OS_APPLICATION_CREDENTIAL_ID={id} OS_APPLICATION_CREDENTIAL_SECRET={secret}"
    ));
}

fn the_ca_must_be_trusted(master: &Master) {
    master.expect_unknown("unset SSL_CERT_FILE", "certificate");
    master.expect_login(&format!("unset SSL_CERT_FILE; export OS_CACERT={CA}"));
}

fn kops_cloud_config_is_enough(master: &Master) {
    let config = format!(
        r#"[global]
auth-url="{KEYSTONE}"
username="kops"
password="{PASSWORD}"
region="lab"
tenant-id=""
tenant-name="kops"
domain-name="Default"
domain-id=""
application-credential-id=""
application-credential-secret=""
ca-file="{CA}"

[BlockStorage]
bs-version=
ignore-volume-az=false
"#
    );
    master.node.write(CLOUD_CONFIG, config);
    master.expect_login(FORGET);
    master.node.sh(&format!("rm {CLOUD_CONFIG}"));
}

fn the_credentials_file_is_enough(master: &Master) {
    master.expect_unknown(FORGET, "OS_AUTH_URL");
    let [id, secret] = master.application_credential("file");
    let lines = format!(
        "OS_AUTH_URL={KEYSTONE}\nOS_REGION_NAME=lab\nOS_CACERT={CA}\n\
         OS_APPLICATION_CREDENTIAL_ID={id}\nOS_APPLICATION_CREDENTIAL_SECRET={secret}\n"
    );
    master.node.write(CREDENTIALS, lines);
    master.expect_login(&format!("chmod 600 {CREDENTIALS}; {FORGET}"));
    master.node.sh(&format!("rm {CREDENTIALS}"));
}

fn a_wrong_secret_is_not_shown(master: &Master) {
    let [id, _] = master.application_credential("mistyped");
    let application = format!("OS_APPLICATION_CREDENTIAL_ID={id} OS_APPLICATION_CREDENTIAL_SECRET");
    for (setting, named) in [
        ("OS_PASSWORD", "OS_PASSWORD"),
        (application.as_str(), "OS_APPLICATION_CREDENTIAL_SECRET"),
    ] {
        let plan = master.expect_unknown(&format!("export {setting}=mistyped-secret"), named);
        assert!(!plan.says("mistyped-secret"), "{plan}");
    }
}

fn a_wrong_region_is_not_an_empty_cloud(master: &Master) {
    master.expect_unknown("export OS_REGION_NAME=nowhere", "OS_REGION_NAME");
    master.expect_unknown("unset OS_REGION_NAME", "OS_REGION_NAME");
}

#[test]
#[ignore = "slow: run `make test-full`"]
fn a_revoked_token_is_replaced_and_the_markers_that_kops_removed_come_back() {
    let Master {
        project,
        node,
        volume,
    } = Master::new();
    node.start_kubelet();
    let agent = node.spawn("kubeboot run");
    wait_for_markers(&project, &volume);
    assert_eq!(project.requests("cinder", &node, "\" 401 "), 0);

    // Setting a password, even the same, revokes all of the user's tokens.
    let user = format!("{KEYSTONE}/users/{}", project.user_id);
    let same = json!({"user": {"password": PASSWORD}});
    project.call_as("admin", "PATCH", &user, same);
    // That includes those of the rest of this second.
    node.sh("sleep 1");
    let path = format!("volumes/{}/metadata", volume.id);
    project.cinder("PUT", &path, json!({"metadata": kops_metadata("a/a")}));

    wait_for_markers(&project, &volume);
    assert!(project.requests("cinder", &node, "\" 401 ") > 0);
    // Every Fernet token starts like this.
    for secret in [PASSWORD, "gAAAAA"] {
        assert!(!agent.logs().contains(secret));
    }
}
