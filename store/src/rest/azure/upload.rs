//! A blob that is sent in blocks, and appears with the list of them.

use anyhow::Result;
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use kubeboot_rest::Method;

use super::{Container, WRITE};
use crate::{
    rest::{LONG_TIMEOUT, parts::Sink},
    retry_transient,
};

pub struct Blocks {
    container: Container,
    name: String,
    /// Keeps these blocks apart from those of another upload to the same name.
    began: Timestamp,
    ids: Vec<String>,
}

impl Blocks {
    pub fn new(container: Container, name: &str) -> Self {
        Self {
            container,
            name: name.to_owned(),
            began: Timestamp::now(),
            ids: Vec::new(),
        }
    }

    async fn put(&self, query: &[(&'static str, &str)], body: Bytes) -> Result<()> {
        let put = || {
            let mut request = self.container.blob(Method::PUT, WRITE, &self.name);
            for (name, value) in query {
                request = request.query(name, value);
            }
            request.body(body.clone()).timeout(LONG_TIMEOUT).send()
        };
        retry_transient(put).await.map(drop)
    }
}

#[async_trait]
impl Sink for Blocks {
    async fn send(&mut self, part: Bytes, _: bool) -> Result<()> {
        if part.is_empty() {
            return Ok(());
        }
        // All of a blob's IDs must be of one length.
        let id = format!("{:024}{:06}", self.began.as_nanosecond(), self.ids.len());
        let id = BASE64_STANDARD.encode(id);
        self.put(&[("comp", "block"), ("blockid", &id)], part)
            .await?;
        self.ids.push(id);
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        let mut list = r#"<?xml version="1.0" encoding="utf-8"?><BlockList>"#.to_owned();
        for id in &self.ids {
            list += &format!("<Latest>{id}</Latest>");
        }
        list += "</BlockList>";
        self.put(&[("comp", "blocklist")], list.into()).await
    }

    /// There is no such request. Azure drops the blocks after a week.
    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
