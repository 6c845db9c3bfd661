//! Google's resumable upload. The object appears with the last part.

use anyhow::{Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use kubeboot_rest::{Answer, Client, Method, StatusCode};

use super::CREATE;
use crate::{
    Refusal,
    rest::{LONG_TIMEOUT, parts::Sink},
    retry_transient,
};

/// Here it means "go on", and is no redirect.
const INCOMPLETE: StatusCode = StatusCode::PERMANENT_REDIRECT;
/// The answer to a cancellation that has worked.
const CANCELLED: u16 = 499;

pub struct Session {
    client: Client,
    /// It lets anyone write the object, so no message may quote it.
    url: String,
    /// How many bytes the server has confirmed.
    stored: u64,
    is_whole: bool,
}

impl Session {
    pub fn new(client: Client, url: &str) -> Self {
        Self {
            client,
            url: url.to_owned(),
            stored: 0,
            is_whole: false,
        }
    }

    async fn put(&self, bytes: &Bytes, is_last: bool) -> Result<Answer> {
        let end = self.stored + bytes.len() as u64;
        let range = match (bytes.is_empty(), is_last) {
            (true, _) => format!("bytes */{end}"),
            (false, true) => format!("bytes {}-{}/{end}", self.stored, end - 1),
            (false, false) => format!("bytes {}-{}/*", self.stored, end - 1),
        };
        let put = || {
            (self.client.follow(Method::PUT, CREATE, &self.url))
                .header("content-range", &range)
                .body(bytes.clone())
                .accepting(INCOMPLETE)
                .timeout(LONG_TIMEOUT)
                .send()
        };
        retry_transient(put).await
    }
}

/// From a header such as `Range: bytes=0-262143`.
fn confirmed_bytes(answer: &Answer) -> Option<u64> {
    let last = answer.header("range")?.strip_prefix("bytes=0-")?;
    last.parse::<u64>().ok()?.checked_add(1)
}

#[async_trait]
impl Sink for Session {
    /// The server may keep only the start of what it is sent.
    async fn send(&mut self, mut part: Bytes, is_last: bool) -> Result<()> {
        loop {
            let answer = self.put(&part, is_last).await?;
            if answer.status != INCOMPLETE {
                self.is_whole = true;
                if is_last {
                    return Ok(());
                }
                bail!("{CREATE}: the server ended the upload before its last part");
            }
            let gain = confirmed_bytes(&answer).and_then(|all| all.checked_sub(self.stored));
            let Some(gain) = gain.filter(|gain| (1..=part.len() as u64).contains(gain)) else {
                bail!("{CREATE}: the server does not confirm the part that it was sent");
            };
            self.stored += gain;
            part = part.slice(gain as usize..);
            if part.is_empty() && !is_last {
                return Ok(());
            }
        }
    }

    async fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    async fn abort(&mut self) -> Result<()> {
        if self.is_whole {
            return Ok(());
        }
        let cancel = self.client.follow(Method::DELETE, CREATE, &self.url);
        match cancel.body("").send().await {
            Err(error) if Refusal::of(&error).is_none_or(|it| it.status != CANCELLED) => Err(error),
            _ => Ok(()),
        }
    }
}
