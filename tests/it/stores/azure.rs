//! `azureblob://`, on Microsoft's Azurite.

use super::everything_works;
use crate::fixtures::*;
use crate::lab::{Node, Provider};

/// Puts `body` at `path` in the account, with the instance's token.
#[track_caller]
fn put(node: &Node, path: &str, body: &str) {
    let script = format!(
        r#"token=$(curl -fsS -H 'Metadata: true' \
             "$CLOUD_METADATA_ENDPOINT/metadata/identity/oauth2/token?api-version=2018-02-01&resource=https://storage.azure.com" |
             cut -d'"' -f4)
           curl -fsS -X PUT -H "Authorization: Bearer $token" -H 'x-ms-blob-type: BlockBlob' \
             -H 'Content-Type: text/plain' --data-binary @- "$AZURE_STORAGE_ENDPOINT/{path}""#
    );
    node.run_with_input(&script, body).expect_code(0);
}

#[test]
fn everything_works_and_both_forms_of_a_url_name_one_place() {
    let masters = Masters::in_cloud(Provider::Azure);
    masters.lab.start_azurite();
    let desk = masters.cloud().launch(20, &Default::default());
    put(&desk, "kops?restype=container", "");
    let put = |node: &Node, name: &str, text: &str| put(node, &format!("kops/p/{name}"), text);
    let masters = everything_works(masters, "azureblob://devstoreaccount1/kops/p", &put);

    let node = masters.node("a");
    let newest = crate::backups::names(node).pop().unwrap();
    let list = |variables: &str, store: &str| {
        node.run(&format!(
            "{variables} kubeboot backup list main --etcd-backup-store 'azureblob://{store}/p/a b+c'"
        ))
    };
    let old_form = "AZURE_STORAGE_ACCOUNT=devstoreaccount1";
    list(old_form, "kops").expect_code(0).expect_says(&newest);
    list(old_form, "devstoreaccount1/kops")
        .expect_code(1)
        .expect_says("since AZURE_STORAGE_ACCOUNT is set");
    list("", "devstoreaccount1/missing")
        .expect_code(1)
        .expect_says("ContainerNotFound");
    list(
        "AZURE_STORAGE_ENDPOINT=https://10.77.0.254:10001",
        "devstoreaccount1/kops",
    )
    .expect_code(1)
    .expect_says("containers/blobs/read: https://10.77.0.254:10001");
}
