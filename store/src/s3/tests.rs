//! The S3 store against a scripted server on the loopback interface.

use std::sync::Arc;

use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use object_store::client::HttpClient;

use super::{Service, endpoint::Endpoint, open, writer::PART_SIZE};
use crate::{
    Backend, CallTally, Connector, Creation, Encryption, Location, Scheme, Store,
    aws::{Aws, Platform},
    scripted::{Given, Request, Script, answer, ok},
};

const ENCRYPTION: &str = "x-amz-server-side-encryption";
const STARTED: &str =
    "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>";
const COMPLETED: &str =
    "<CompleteMultipartUploadResult><ETag>e</ETag></CompleteMultipartUploadResult>";

/// A scripted server, and a client that takes it for S3.
struct Server {
    aws: Arc<Aws>,
    calls: CallTally,
    script: Script,
}

impl Server {
    async fn answering(answers: Vec<String>) -> Self {
        let script = Script::answering(answers).await;
        let credentials = Credentials::new("id", "secret", None, None, "test");
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let service = Service::new(
            Endpoint::custom(&script.url),
            "us-east-1".to_owned(),
            SharedCredentialsProvider::new(credentials),
            HttpClient::new(http.build().unwrap()),
        );
        let aws = Aws::new(Platform::OffCloud, &Arc::<Given>::default().context());
        assert!(aws.s3.set(service).is_ok());
        Self {
            aws,
            calls: CallTally::default(),
            script,
        }
    }

    fn backend(&self, prefix: &str) -> Arc<dyn Backend> {
        let location = Location {
            scheme: Scheme::S3,
            bucket: "b".to_owned(),
            prefix: prefix.to_owned(),
        };
        open(&self.aws, &self.calls, location)
    }

    fn requests(&self) -> Vec<Request> {
        self.script.requests()
    }

    fn lines(&self) -> Vec<String> {
        self.script.lines()
    }
}

fn refusal(status: u16, code: &str) -> String {
    let body = format!(
        "<?xml version=\"1.0\"?>\n<Error><Code>{code}</Code><Message>no &amp; no</Message>\
         <RequestId>4442587F</RequestId></Error>"
    );
    answer(status, "", &body)
}

fn page(keys: &[&str], rest: &str) -> String {
    let mut body =
        r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">"#.to_owned();
    for key in keys {
        body += &format!("<Contents><Key>{key}</Key><Size>7</Size><ETag>e</ETag></Contents>");
    }
    ok(&format!("{body}{rest}</ListBucketResult>"))
}

async fn read_error(store: &dyn Store) -> String {
    format!("{:#}", store.read("k").await.unwrap_err())
}

#[tokio::test]
async fn a_buckets_region_is_kept_only_once_it_is_certain() {
    let server = Server::answering(vec![
        answer(503, "", ""),
        answer(404, "", ""),
        refusal(404, "NoSuchBucket"),
        answer(301, "x-amz-bucket-region: eu-west-3\r\n", ""),
        ok("one"),
        ok("two"),
    ])
    .await;
    let store = server.backend("").reader();
    assert!(read_error(&*store).await.contains("S3 answers 503"));
    assert!(read_error(&*store).await.contains("NoSuchBucket"));
    assert_eq!(store.read("k").await.unwrap().unwrap(), "one");
    let same_bucket = server.backend("other").reader();
    assert_eq!(same_bucket.read("k").await.unwrap().unwrap(), "two");

    let last = server.requests().pop().unwrap();
    assert_eq!(last.line, "GET /b/other/k");
    let signature = last.header("authorization").unwrap();
    assert!(signature.contains("/eu-west-3/s3/"), "{signature}");
}

#[tokio::test]
async fn only_a_missing_key_is_absent_and_errors_name_the_action_but_no_request() {
    let server = Server::answering(vec![
        ok(""),
        refusal(404, "NoSuchKey"),
        answer(404, "", "<html>Not here</html>"),
        refusal(403, "AccessDenied"),
        refusal(503, "SlowDown"),
        ok(&" ".repeat((1 << 20) + 1)),
        answer(200, "content-length: 9\r\n", "half"),
    ])
    .await;
    let store = server.backend("p").reader();
    assert_eq!(store.read("k").await.unwrap(), None);
    for expected in [
        "s3:GetObject or s3:ListBucket: the server answered 404 Not Found",
        "AccessDenied: the node's IAM role lacks the permission s3:GetObject or s3:ListBucket, or \
         another policy forbids it (no & no)",
        "s3:GetObject or s3:ListBucket: SlowDown: no & no",
        "it is larger than 1048576 bytes",
    ] {
        assert_eq!(read_error(&*store).await, format!("s3://b/p/k: {expected}"));
    }
    assert!(read_error(&*store).await.contains("the download broke off"));
    let calls = server.calls.borrow()["s3"];
    assert_eq!(calls.sent, 7);
    assert_eq!(calls.throttled, 1);
}

#[tokio::test]
async fn a_connection_that_fails_names_the_server() {
    let server = Server::answering(vec![ok(""), "not HTTP".to_owned()]).await;
    let error = read_error(&*server.backend("").reader()).await;
    assert!(error.contains(": http://127.0.0.1:"), "{error}");
}

#[tokio::test]
async fn a_key_is_encoded_once_and_never_resolved() {
    let server = Server::answering(vec![ok(""), ok("")]).await;
    let store = server.backend("a b//50%#~é").reader();
    store.read("03:04+[x]%20?").await.unwrap();
    assert_eq!(
        server.lines()[1],
        "GET /b/a%20b//50%25%23~%C3%A9/03%3A04%2B%5Bx%5D%2520%3F"
    );
    let store = server.backend("a/../c").reader();
    assert!(read_error(&*store).await.contains("cannot be used"));
}

#[tokio::test]
async fn a_listing_is_whole_or_an_error() {
    let truncated = "<IsTruncated>true</IsTruncated>";
    let more = format!("{truncated}<NextContinuationToken>t+=</NextContinuationToken>");
    let server = Server::answering(vec![
        ok(""),
        page(&["p q/d/a&amp;b ", "p q/d//odd/"], &more),
        page(&["p q/d/z"], "<IsTruncated>false</IsTruncated>"),
        page(&[], ""),
        page(&[], truncated),
        ok("<html><body>Sign in</body></html>"),
        ok(""),
    ])
    .await;
    let store = server.backend("p q").reader();
    let mut names = Vec::new();
    let mut found = |name: &str, size: u64| names.push(format!("{name}={size}"));
    store.list("d", &mut found).await.unwrap();
    store.list("d", &mut found).await.unwrap();
    for _ in 0..3 {
        store.list("d", &mut found).await.unwrap_err();
    }
    assert_eq!(names, ["a&b =7", "/odd/=7", "z=7"]);
    assert_eq!(
        server.lines()[2],
        "GET /b/?list-type=2&prefix=p%20q%2Fd%2F&continuation-token=t%2B%3D"
    );
}

#[tokio::test]
async fn encryption_is_asked_for_only_where_an_object_starts_and_each_body_has_its_md5() {
    for (encryption, header) in [
        (Encryption::BucketDefault, None),
        (Encryption::Aes256, Some("AES256")),
        (Encryption::Kms, Some("aws:kms")),
    ] {
        let answers = ["", "", "", STARTED, "", COMPLETED, "", ""].map(ok);
        let server = Server::answering(answers.into()).await;
        let writer = server.backend("").writer(encryption);
        writer.create("k", "x".to_owned()).await.unwrap();
        writer.put("k", "x".into()).await.unwrap();
        let mut upload = writer.upload("k").await.unwrap();
        upload.write(vec![0]).await.unwrap();
        upload.finish().await.unwrap();
        upload.abort().await.unwrap();
        writer.delete("k").await.unwrap();

        let requests = server.requests();
        let asked = Vec::from_iter(requests.iter().map(|sent| sent.header(ENCRYPTION)));
        assert_eq!(asked, [None, None, header, header, None, None, None, None]);
        assert_eq!(requests[1].header("if-none-match"), Some("*"));
        assert_eq!(requests[2].header("if-none-match"), None);
        assert_eq!(requests[7].line, "DELETE /b/k");
        let digests = Vec::from_iter(
            requests
                .iter()
                .map(|sent| sent.header("content-md5").is_some()),
        );
        assert_eq!(
            digests,
            [false, true, true, false, true, false, false, false]
        );
        for header in requests.iter().flat_map(|sent| &sent.headers) {
            assert!(!header.contains("checksum"));
            assert!(!header.contains("encryption-"), "{header}");
        }
    }
}

#[tokio::test]
async fn losing_the_race_to_create_is_no_error_and_nothing_is_sent_twice() {
    let server = Server::answering(vec![
        ok(""),
        refusal(412, "PreconditionFailed"),
        refusal(409, "ConditionalRequestConflict"),
        refusal(500, "InternalError"),
        ok(""),
    ])
    .await;
    let writer = server.backend("").writer(Encryption::BucketDefault);
    writer.create("k", String::new()).await.unwrap();
    writer.create("k", String::new()).await.unwrap();
    writer.create("k", String::new()).await.unwrap_err();
    assert_eq!(server.lines().len(), 4);
}

#[tokio::test]
async fn an_upload_repeats_a_failed_step_and_sees_an_error_behind_a_good_status() {
    let server = Server::answering(vec![
        ok(""),
        ok(STARTED),
        String::new(),
        ok(""),
        ok(""),
        refusal(200, "InternalError"),
        refusal(200, "InvalidPart"),
    ])
    .await;
    let writer = server.backend("").writer(Encryption::BucketDefault);
    let mut upload = writer.upload("k").await.unwrap();
    upload.write(vec![0; PART_SIZE + 1]).await.unwrap();
    let error = upload.finish().await.unwrap_err();
    assert_eq!(format!("{error:#}"), "s3:PutObject: InvalidPart: no & no");
    assert_eq!(
        server.lines()[2..],
        [
            "PUT /b/k?partNumber=1&uploadId=u",
            "PUT /b/k?partNumber=1&uploadId=u",
            "PUT /b/k?partNumber=2&uploadId=u",
            "POST /b/k?uploadId=u",
            "POST /b/k?uploadId=u",
        ]
    );
    assert_eq!(server.requests()[4].header("content-length"), Some("1"));
}

#[tokio::test]
async fn a_create_asks_for_encryption_only_if_it_is_denied_without() {
    let denied = || refusal(403, "AccessDenied");
    let server = Server::answering(vec![ok(""), denied(), ok(""), denied(), ok("")]).await;
    let create = async |encryption| {
        let writer = server.backend("").writer(encryption);
        writer.create("k", String::new()).await.ok()
    };
    assert_eq!(create(Encryption::Kms).await, Some(Creation::Made));
    assert_eq!(create(Encryption::BucketDefault).await, None);
    let requests = server.requests();
    let asked = Vec::from_iter(requests.iter().map(|sent| sent.header(ENCRYPTION)));
    assert_eq!(asked, [None, None, Some("aws:kms"), None]);
    assert_eq!(requests[2].header("if-none-match"), Some("*"));
}

#[tokio::test]
async fn a_look_alike_goes_only_where_kops_variables_say() {
    let location = Location {
        scheme: Scheme::Hetzner,
        bucket: "b".to_owned(),
        prefix: String::new(),
    };
    let refused = "hos://b/k: s3:ListBucket: hos:// needs S3_ENDPOINT, which is not set";
    // Another store of the process has settled on the SDK's endpoint.
    let sdk = Server::answering(Vec::new()).await;
    let beside_s3 = open(&sdk.aws, &sdk.calls, location.clone());
    assert_eq!(read_error(&*beside_s3.reader()).await, refused);

    let variables = Arc::<Given>::default();
    let backend = Connector::off_cloud(variables.context())
        .open(location)
        .unwrap();
    assert_eq!(read_error(&*backend.reader()).await, refused);

    let server = Script::answering(vec![ok(""), ok("")]).await;
    variables.set("S3_ENDPOINT", &server.url);
    variables.set("S3_REGION", "fsn1");
    variables.set("S3_ACCESS_KEY_ID", "id");
    variables.set("S3_SECRET_ACCESS_KEY", "secret");
    let writer = backend.writer(Encryption::Aes256);
    writer.put("k", Vec::new()).await.unwrap();
    let put = &server.requests()[1];
    assert_eq!((&*put.line, put.header(ENCRYPTION)), ("PUT /b/k", None));
    let signature = put.header("authorization").unwrap();
    assert!(signature.contains("=id/") && signature.contains("/fsn1/s3/"));
}
