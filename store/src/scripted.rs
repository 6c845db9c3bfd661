//! A server on the loopback interface that follows a script, and variables that lead to it.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use kubeboot_rest::{Context, Environment, Variables};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::CallTally;

/// A request that the server received.
#[derive(Clone)]
pub struct Request {
    /// The method and the target.
    pub line: String,
    pub headers: Vec<String>,
    /// `None` if it broke off.
    pub body: Option<Vec<u8>>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let start = format!("{name}: ");
        self.headers
            .iter()
            .find_map(|header| header.strip_prefix(&start))
    }
}

/// Gives its answers in order, one on each connection.
pub struct Script {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Script {
    pub async fn answering(answers: Vec<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = requests.clone();
        tokio::spawn(async move {
            for answer in answers {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let request = receive(&mut stream).await;
                log.lock().unwrap().push(request);
                stream.write_all(answer.as_bytes()).await.ok();
            }
        });
        Self { url, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|sent| sent.line).collect()
    }
}

async fn receive(stream: &mut BufReader<TcpStream>) -> Request {
    let mut headers = Vec::new();
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await.unwrap();
        if line.trim().is_empty() {
            break;
        }
        headers.push(line.trim().to_owned());
    }
    let line = headers.remove(0).replace(" HTTP/1.1", "");
    let mut request = Request {
        line,
        headers,
        body: None,
    };
    request.body = match request.header("transfer-encoding") {
        Some(_) => receive_chunks(stream).await,
        None => {
            let length = request.header("content-length").unwrap_or("0");
            receive_bytes(stream, length.parse().unwrap()).await
        }
    };
    request
}

async fn receive_bytes(stream: &mut BufReader<TcpStream>, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await.ok()?;
    Some(bytes)
}

async fn receive_chunks(stream: &mut BufReader<TcpStream>) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await.ok()?;
        let length = usize::from_str_radix(line.trim(), 16).ok()?;
        body.extend(&receive_bytes(stream, length + 2).await?[..length]);
        if length == 0 {
            return Some(body);
        }
    }
}

/// The body ends with the connection, so no length is given.
pub fn answer(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}etag: e\r\n\r\n{body}")
}

pub fn ok(body: &str) -> String {
    answer(200, "", body)
}

/// Variables that a test can change.
#[derive(Default)]
pub struct Given(Mutex<Variables>);

impl Given {
    pub fn set(&self, name: &str, value: &str) {
        self.0.lock().unwrap().set(name, value);
    }

    pub fn context(self: &Arc<Self>) -> Context {
        Context::new(self.clone(), CallTally::default())
    }
}

impl Environment for Given {
    fn variables(&self) -> Result<Variables> {
        Ok(self.0.lock().unwrap().clone())
    }

    fn read_file(&self, path: &str) -> Result<String> {
        bail!("there is no {path}")
    }
}
