use super::Site;
use crate::{
    Creation, Lock, Scheme,
    rest::parts::PART_SIZE,
    scripted::{answer, ok},
};

async fn site(answers: Vec<String>) -> Site {
    Site::new(Scheme::Azure, "account", "c/p q", answers).await
}

fn refusal(status: u16, code: &str) -> String {
    let body = format!("<Error><Code>{code}</Code><Message>No.\nRequestId:7</Message></Error>");
    answer(status, &format!("x-ms-error-code: {code}\r\n"), &body)
}

fn page(names: &[&str], marker: &str) -> String {
    let properties = "<Properties><Content-Length>7</Content-Length><Etag/></Properties>";
    let blob = |name| format!("<Blob><Name>{name}</Name>{properties}</Blob>");
    ok(&format!(
        "\u{feff}<?xml version=\"1.0\"?><EnumerationResults ContainerName=\"c\"><Blobs>{}</Blobs>\
         <NextMarker>{marker}</NextMarker></EnumerationResults>",
        String::from_iter(names.iter().map(blob))
    ))
}

#[tokio::test]
async fn the_accounts_variable_decides_which_form_a_url_has() {
    let no_container = || refusal(404, "ContainerNotFound");
    let site = site(vec![
        refusal(404, "BlobNotFound"),
        no_container(),
        no_container(),
    ])
    .await;
    assert_eq!(site.reader().read("k").await.unwrap(), None);
    site.variables.set("AZURE_STORAGE_ACCOUNT", "account");
    assert_eq!(
        site.read_error().await,
        "azureblob://account/c/p q/k: the container is taken to be \"account\", since \
         AZURE_STORAGE_ACCOUNT is set: containers/blobs/read: ContainerNotFound: No."
    );
    assert_eq!(
        site.store.lines()[..2],
        ["GET /c/p%20q/k", "GET /account/c/p%20q/k"]
    );

    site.variables.set("AZURE_STORAGE_ACCOUNT", "a.test/");
    assert!(
        site.read_error()
            .await
            .contains("not a storage account's name")
    );
    let bare = Site::new(Scheme::Azure, "account", "", Vec::new()).await;
    assert!(bare.read_error().await.contains("names no container"));
}

#[tokio::test]
async fn a_listing_is_whole_or_an_error_with_or_without_the_later_version() {
    let site = site(vec![
        page(&["p q/d/a&amp;b"], "m"),
        page(&["p q/d/z"], ""),
        refusal(400, "InvalidHeaderValue"),
        page(&[], ""),
        ok("<html><Blobs/></html>"),
        ok("<EnumerationResults><Blobs/>"),
    ])
    .await;
    assert_eq!(site.list("0").await.unwrap(), ["a&b=7", "z=7"]);
    assert_eq!(site.list("0").await.unwrap(), [""; 0]);
    site.list("").await.unwrap_err();
    site.list("").await.unwrap_err();
    let sent = site.sent("x-ms-version");
    assert!(sent[1].ends_with("&marker=m&startFrom=p%20q%2Fd%2F0 2026-02-06"));
    assert!(sent[3].ends_with("&prefix=p%20q%2Fd%2F&maxresults=1000 2021-12-02"));
}

#[tokio::test]
async fn a_hold_and_a_policy_are_locks() {
    let policy = "x-ms-immutability-policy-until-date: Tue, 01 Jan 2030 00:00:00 GMT\r\n";
    let site = site(vec![
        answer(200, "x-ms-legal-hold: false\r\n", ""),
        answer(200, "x-ms-legal-hold: true\r\n", ""),
        answer(200, policy, ""),
        refusal(404, "BlobNotFound"),
    ])
    .await;
    let until = Lock::Until("2030-01-01T00:00:00Z".parse().unwrap());
    for expected in [None, Some(Lock::LegalHold), Some(until), None] {
        assert_eq!(site.reader().lock("k").await.unwrap(), expected);
    }
}

#[tokio::test]
async fn not_every_conflict_means_that_the_blob_exists() {
    let conflicts = ["BlobAlreadyExists", "ContainerBeingDeleted"];
    let site = site(conflicts.map(|code| refusal(409, code)).into()).await;
    let writer = site.writer();
    let create = || writer.create("k", String::new());
    assert_eq!(create().await.unwrap(), Creation::Existed);
    create().await.unwrap_err();
    assert_eq!(site.sent("if-none-match")[0], "PUT /c/p%20q/k *");
}

#[tokio::test]
async fn an_upload_repeats_a_failed_block_and_lists_each_once() {
    let busy = refusal(503, "ServerBusy");
    let site = site(vec![page(&[], ""), busy, ok(""), ok(""), ok("")]).await;
    let mut upload = site.writer().upload("k").await.unwrap();
    upload.write(vec![0; PART_SIZE + 1]).await.unwrap();
    upload.finish().await.unwrap();
    let sent = site.store.requests();
    assert_eq!(sent[1].line, sent[2].line);
    assert_eq!(sent[3].body, Some(vec![0]));
    let id = |index: usize| sent[index].line.split_once("&blockid=").unwrap().1;
    let list = String::from_utf8(sent[4].body.clone().unwrap()).unwrap();
    let blocks = format!("<Latest>{}</Latest><Latest>{}</Latest>", id(2), id(3));
    assert!(
        list.ends_with(&format!("<BlockList>{blocks}</BlockList>")),
        "{list}"
    );
}
