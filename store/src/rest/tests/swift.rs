use std::time::Duration;

use super::Site;
use crate::{
    Creation, Scheme,
    scripted::{answer, ok},
};

async fn site(answers: Vec<String>) -> Site {
    Site::new(Scheme::Swift, "my c", "p", answers).await
}

fn not_found() -> String {
    answer(404, "", "<html><h1>Not Found</h1></html>")
}

#[tokio::test]
async fn a_missing_container_is_not_a_missing_object() {
    let site = site(vec![
        not_found(),
        ok("[]"),
        not_found(),
        not_found(),
        not_found(),
        not_found(),
    ])
    .await;
    assert_eq!(site.reader().read("k").await.unwrap(), None);
    assert_eq!(site.sent("x-newest")[0], "GET /v1/AUTH_p/my%20c/p/k true");
    assert!(site.read_error().await.contains("does not exist"));
    site.writer().delete("k").await.unwrap_err();
}

#[tokio::test]
async fn an_object_that_is_listed_is_never_taken_for_absent() {
    let site = site(vec![not_found(), ok(r#"[{"name": "p/k", "bytes": 7}]"#)]).await;
    assert!(site.read_error().await.contains("the store lists it"));
}

#[tokio::test]
async fn only_an_empty_page_ends_a_listing() {
    let page = |name| ok(&format!(r#"[{{"name": "p/d/{name}", "bytes": 7}}]"#));
    let site = site(vec![
        page("a"),
        page("b"),
        answer(204, "", ""),
        page("a"),
        ok(""),
    ])
    .await;
    assert_eq!(site.list("0").await.unwrap(), ["a=7", "b=7"]);
    site.list("").await.unwrap_err();
    let lines = site.store.lines();
    assert!(lines[0].ends_with("&marker=p%2Fd%2F0") && lines[2].ends_with("&marker=p%2Fd%2Fb"));
}

#[tokio::test]
async fn an_object_that_was_just_created_is_read_again_since_a_rival_may_replace_it() {
    let created = |second: u8, body| {
        let headers = format!(
            "x-object-meta-kubeboot-created: once\r\n\
             etag: {body}\r\n\
             last-modified: Tue, 01 Jan 2030 00:00:00 GMT\r\n\
             date: Tue, 01 Jan 2030 00:00:0{second} GMT\r\n"
        );
        answer(200, &headers, body)
    };
    let answers = vec![
        ok(""),
        created(0, "ours"),
        created(2, "theirs"),
        created(3, "theirs"),
    ];
    let site = site(answers).await;
    let creation = site.writer().create("k", "ours".to_owned()).await;
    assert_eq!(creation.unwrap(), Creation::Made);
    assert!(site.sent("x-object-meta-kubeboot-created")[0].ends_with("once"));
    assert!(site.read_error().await.contains("just replaced"));
    assert_eq!(site.reader().read("k").await.unwrap().unwrap(), "theirs");
}

#[tokio::test]
async fn an_upload_is_one_request_which_ends_only_when_it_is_finished() {
    let site = site(vec![
        ok("[]"),
        ok(""),
        ok("[]"),
        answer(413, "", ""),
        ok("[]"),
        ok(""),
    ])
    .await;
    let start = || async {
        let mut upload = site.writer().upload("k").await.unwrap();
        for byte in 0..64 {
            upload.write(vec![byte; 1 << 16]).await.unwrap();
        }
        upload.write(Vec::new()).await.unwrap();
        upload.write(vec![1]).await.unwrap();
        upload
    };
    start().await.finish().await.unwrap();
    let error = start().await.finish().await.unwrap_err();
    assert!(error.to_string().contains("413"), "{error}");
    start().await.abort().await.unwrap();
    while site.store.requests().len() < 6 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let sent = site.store.requests();
    assert_eq!(sent[1].body.as_ref().unwrap().len(), (64 << 16) + 1);
    assert!(sent[5].body.is_none());
}
