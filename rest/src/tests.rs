//! The client against scripted servers on the loopback interface.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::{
    Allowance, CallTally, Client, Context, Environment, Method, Refusal, Variables,
    login::{Endpoint, InstanceToken, Issuer, VariableToken},
};

/// Gives its answers in order, one on each connection, and keeps each request's head.
struct Server {
    url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// An answer is a status with any headers, and a body.
    async fn answering(answers: &[(&str, &str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let log = heads.clone();
        let answers = Vec::from_iter(
            answers
                .iter()
                .map(|(head, body)| format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}")),
        );
        tokio::spawn(async move {
            for answer in answers {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    stream.read_line(&mut head).await.unwrap();
                }
                log.lock().unwrap().push(head);
                stream.write_all(answer.as_bytes()).await.ok();
            }
        });
        Self { url, heads }
    }

    fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    fn endpoint(&self) -> Endpoint {
        Endpoint {
            variable: "ENDPOINT",
            default: format!("{}/v1/", self.url),
        }
    }
}

/// Variables that a test can change.
#[derive(Default)]
struct Given(Mutex<Variables>);

impl Given {
    fn set(&self, name: &str, value: &str) {
        self.0.lock().unwrap().set(name, value);
    }
}

impl Environment for Given {
    fn variables(&self) -> Result<Variables> {
        Ok(self.0.lock().unwrap().clone())
    }

    fn read_file(&self, path: &str) -> Result<String> {
        anyhow::bail!("there is no {path}")
    }
}

fn client_of(server: &Server) -> (Client, Arc<Given>) {
    let given = Arc::new(Given::default());
    given.set("TOKEN", "first-secret\r\n");
    let context = Context::new(given.clone(), CallTally::default());
    let login = VariableToken {
        variable: "TOKEN",
        endpoint: server.endpoint(),
    };
    let client = Client::new(&context, "test", login, Allowance::UNLIMITED);
    (client, given)
}

async fn failure(request: crate::Request) -> String {
    format!("{:#}", request.send().await.err().unwrap())
}

#[tokio::test]
async fn a_name_stays_one_segment_or_one_value() {
    let server = Server::answering(&[("200 OK", "")]).await;
    let (client, _) = client_of(&server);
    let request = client.get("read", &["a/../b?c"]).query("q", "x&y=z");
    request.send().await.unwrap();
    assert!(server.heads()[0].starts_with("GET /v1/a%2F..%2Fb%3Fc?q=x%26y%3Dz "));
    let dots = failure(client.get("read", &[".."])).await;
    assert_eq!(dots, "read: \"..\" cannot stand in a path");
}

#[tokio::test]
async fn a_refused_token_is_read_again_once_and_never_shown() {
    let refused = ("401 No", r#"{"id":"no","message":"not second-secret"}"#);
    let server = Server::answering(&[("200 OK", ""), refused, refused]).await;
    let (client, given) = client_of(&server);
    client.get("read", &[]).send().await.unwrap();
    given.set("TOKEN", "second-secret");
    let message = failure(client.get("read", &[])).await;
    assert_eq!(message, "read: no: not [token] (as TOKEN)");
    let heads = server.heads();
    assert!(heads[1].contains("Bearer first-secret\r\n"));
    assert!(heads[2].contains("Bearer second-secret\r\n"));
}

#[tokio::test]
async fn neither_a_link_nor_a_redirect_takes_the_token_elsewhere() {
    let other = Server::answering(&[("200 OK", "")]).await;
    let redirect = format!("307 Go\r\nlocation: {}/", other.url);
    let server = Server::answering(&[(&redirect, "")]).await;
    let (client, _) = client_of(&server);
    assert!(failure(client.get("read", &[])).await.contains("307"));
    for link in [other.url.as_str(), &other.url["http:".len()..]] {
        let message = failure(client.follow(Method::GET, "read", link)).await;
        assert!(message.contains("the token goes only to"), "{message}");
    }
    assert_eq!(other.heads(), [""; 0]);
}

#[tokio::test]
async fn throttling_is_counted_and_waited_for() {
    let server = Server::answering(&[("429 Slow\r\nretry-after: 100", "")]).await;
    let (client, _) = client_of(&server);
    assert_eq!(client.wait(), Duration::ZERO);
    assert!(failure(client.get("read", &[])).await.contains("429"));
    assert!(client.wait() > Duration::from_secs(60));
    assert_eq!(client.context().calls().borrow()["test"].throttled, 1);
}

#[tokio::test]
async fn a_logins_refusal_is_not_taken_for_the_services() {
    let server = Server::answering(&[("404 None", "")]).await;
    let given = Arc::new(Given::default());
    given.set("CLOUD_METADATA_ENDPOINT", &server.url);
    let context = Context::new(given, CallTally::default());
    let login = InstanceToken {
        issuer: Issuer::Google,
        endpoint: server.endpoint(),
    };
    let client = Client::new(&context, "test", login, Allowance::UNLIMITED);
    let error = client.get("read", &[]).send().await.err().unwrap();
    assert!(Refusal::of(&error).is_none());
    assert!(error.to_string().contains("service account"), "{error}");
}
