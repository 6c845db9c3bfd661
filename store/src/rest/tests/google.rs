use serde_json::json;

use super::Site;
use crate::{
    Lock, Scheme, create_once,
    rest::parts::PART_SIZE,
    scripted::{answer, ok},
};

async fn site(answers: Vec<String>) -> Site {
    Site::new(Scheme::Google, "b", "p q", answers).await
}

fn refusal(status: u16, reason: &str) -> String {
    let error = json!({"code": status, "message": "No.", "errors": [{"reason": reason}]});
    answer(status, "", &json!({"error": error}).to_string())
}

fn page(names: &[&str], next: Option<&str>) -> String {
    let items = Vec::from_iter(names.iter().map(|name| json!({"name": name, "size": "7"})));
    ok(&json!({"kind": "storage#objects", "items": items, "nextPageToken": next}).to_string())
}

fn confirming(bytes: usize) -> String {
    answer(308, &format!("range: bytes=0-{}\r\n", bytes - 1), "")
}

fn session(url: &str) -> String {
    answer(200, &format!("location: {url}\r\n"), "")
}

#[tokio::test]
async fn only_an_object_that_is_missing_from_a_bucket_is_absent() {
    let site = site(vec![
        answer(404, "", "No such object"),
        page(&[], None),
        answer(404, "", "No such object"),
        refusal(404, "notFound"),
        refusal(403, "forbidden"),
        answer(200, "content-length: 9\r\n", "half"),
    ])
    .await;
    assert_eq!(site.reader().read("03:04+x/y").await.unwrap(), None);
    assert_eq!(
        site.sent("authorization")[0],
        "GET /download/storage/v1/b/b/o/p%20q%2F03%3A04%2Bx%2Fy?alt=media Bearer t0ken"
    );
    for expected in [
        "storage.objects.list: notFound: No.",
        "storage.objects.get: forbidden: No. (as the instance's service account)",
    ] {
        assert_eq!(site.read_error().await, format!("gs://b/p q/k: {expected}"));
    }
    assert!(site.read_error().await.contains("the download broke off"));
}

#[tokio::test]
async fn a_listing_is_whole_or_an_error() {
    let more = || page(&["p q/d/a"], Some("t+="));
    let site = site(vec![
        more(),
        page(&[], Some("u")),
        page(&["p q/d/z"], None),
        more(),
        refusal(503, "backendError"),
        more(),
        more(),
        ok("{}"),
        ok(r#"{"kind": "storage#buckets"}"#),
    ])
    .await;
    assert_eq!(site.list("0").await.unwrap(), ["a=7", "z=7"]);
    for _ in 0..4 {
        site.list("").await.unwrap_err();
    }
    let lines = site.store.lines();
    assert!(lines[1].ends_with("&startOffset=p%20q%2Fd%2F0&pageToken=t%2B%3D"));
    assert_eq!(lines.len(), 9);
}

#[tokio::test]
async fn holds_and_the_later_of_two_retentions_are_locks() {
    let (early, late) = ("2030-01-01T00:00:00Z", "2031-01-01T00:00:00.5Z");
    let until = Some(Lock::Until(late.parse().unwrap()));
    let both = json!({"retentionExpirationTime": early, "retention": {"retainUntilTime": late}});
    for (object, expected) in [
        (json!({"temporaryHold": false}), None),
        (json!({"temporaryHold": true}), Some(Lock::LegalHold)),
        (json!({"eventBasedHold": true}), Some(Lock::LegalHold)),
        (json!({"retentionExpirationTime": late}), until),
        (both, until),
    ] {
        let site = site(vec![ok(&object.to_string())]).await;
        assert_eq!(site.reader().lock("k").await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_secret_is_sent_only_after_the_store_has_refused_a_second_probe() {
    let exists = || refusal(412, "conditionNotMet");
    for (answers, names, is_stored) in [
        (vec![ok(""), exists(), ok("")], "probe probe k", true),
        (vec![exists(), exists()], "probe k", true),
        (vec![ok(""), ok(""), ok("")], "probe probe", false),
        (
            vec![refusal(412, "orgPolicyConstraintFailed")],
            "probe",
            false,
        ),
    ] {
        let site = site(answers).await;
        let result = create_once(&*site.writer(), "d/k", "secret".to_owned()).await;
        assert_eq!(result.is_ok(), is_stored, "{result:?}");
        let expected = names.split(' ').map(|name| {
            format!(
                "POST /upload/storage/v1/b/b/o?uploadType=media&name=p%20q%2Fd%2F{name}\
                 &ifGenerationMatch=0"
            )
        });
        assert_eq!(site.store.lines(), Vec::from_iter(expected));
    }
}

#[tokio::test]
async fn an_upload_repeats_a_failed_part_and_sends_again_what_was_not_kept() {
    let site = site(vec![
        page(&[], None),
        session("/s"),
        refusal(503, "backendError"),
        confirming(1 << 18),
        confirming(PART_SIZE),
        ok("{}"),
    ])
    .await;
    let mut upload = site.writer().upload("k").await.unwrap();
    upload.write(vec![0; 2 * PART_SIZE]).await.unwrap();
    upload.flush().await.unwrap();
    upload.finish().await.unwrap();
    assert_eq!(
        site.sent("content-range")[2..],
        [
            "PUT /s bytes 0-8388607/*",
            "PUT /s bytes 0-8388607/*",
            "PUT /s bytes 262144-8388607/*",
            "PUT /s bytes 8388608-16777215/16777216",
        ]
    );
}

#[tokio::test]
async fn an_upload_fails_unless_it_is_confirmed_and_stays_at_its_origin() {
    let site = site(vec![
        page(&[], None),
        session("/s"),
        answer(308, "", ""),
        answer(499, "", ""),
        page(&[], None),
        session("http://127.0.0.1:1/s"),
    ])
    .await;
    for expected in ["does not confirm", "the token goes only to"] {
        let mut upload = site.writer().upload("k").await.unwrap();
        upload.write(vec![0]).await.unwrap();
        let error = upload.finish().await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(upload.abort().await.is_ok(), expected == "does not confirm");
    }
    assert_eq!(site.store.lines()[3], "DELETE /s");
}
