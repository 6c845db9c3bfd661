//! A store, made of a service's single requests.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use kubeboot_rest::{StatusCode, root_cause};
use reqwest::Response;

use super::{Mode, Query, Service};
use crate::{
    Backend, Creation, Download, Encryption, Location, Lock, OnObject, Refusal, Store, StoreWriter,
    Upload, text,
};

const PAGE_SIZE: usize = 1000;

pub fn open(location: Location, service: impl Service + 'static) -> Arc<dyn Backend> {
    let service = Arc::new(service);
    Arc::new(Bucket { location, service })
}

#[derive(Clone)]
struct Bucket {
    location: Location,
    service: Arc<dyn Service>,
}

impl Bucket {
    /// Whether a listing shows `name`. It fails unless the bucket exists, and may be listed.
    async fn check(&self, name: &str) -> Result<bool> {
        let query = Query {
            start: name,
            after: None,
            cursor: None,
            limit: 1,
        };
        let page = self.service.list(&query).await?;
        Ok(page.objects.iter().any(|(key, _)| *key == page.start))
    }

    /// `None` if the object `name` is missing.
    async fn found<T>(&self, name: &str, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) => self.check_refusal(name, error).await.map(|_| None),
        }
    }

    /// Passes `error` on unless it is about a missing object, and then gives whether that is listed.
    /// Only Azure says what is missing. From the others a bucket, or a wrong endpoint, gives the same 404.
    async fn check_refusal(&self, name: &str, error: anyhow::Error) -> Result<bool> {
        match Refusal::of(&error) {
            Some(refusal) if refusal.code() == "BlobNotFound" => Ok(false),
            Some(refusal) if refusal.status == StatusCode::NOT_FOUND => self.check(name).await,
            _ => Err(error),
        }
    }

    async fn read_text(&self, name: &str) -> Result<Option<String>> {
        let error = match self.service.get(name).await {
            Ok(response) => return text::read(Body(response)).await.map(Some),
            Err(error) => error,
        };
        // Swift can answer 404 while the servers that hold the object are down.
        ensure!(
            !self.check_refusal(name, error).await?,
            "the store lists it, but says that it is missing"
        );
        Ok(None)
    }
}

impl Backend for Bucket {
    fn reader(&self) -> Arc<dyn Store> {
        Arc::new(self.clone())
    }

    /// These services encrypt as the bucket is set up to.
    fn writer(&self, _: Encryption) -> Arc<dyn StoreWriter> {
        Arc::new(self.clone())
    }
}

#[async_trait]
impl Store for Bucket {
    fn url(&self, name: &str) -> String {
        self.location.url(name)
    }

    async fn list_after(
        &self,
        directory: &str,
        after: &str,
        found: &mut OnObject<'_>,
    ) -> Result<()> {
        let start = format!("{directory}/");
        let after = (!after.is_empty()).then(|| format!("{start}{after}"));
        let mut cursor = None;
        loop {
            let query = Query {
                start: &start,
                after: after.as_deref(),
                cursor: cursor.as_deref(),
                limit: PAGE_SIZE,
            };
            let page = self.service.list(&query).await?;
            for (key, size) in &page.objects {
                if let Some(name) = key.strip_prefix(&page.start) {
                    found(name, *size);
                }
            }
            if page.cursor.is_none() {
                return Ok(());
            }
            ensure!(page.cursor != cursor, "the listing repeats a page");
            cursor = page.cursor;
        }
    }

    async fn read(&self, name: &str) -> Result<Option<String>> {
        self.read_text(name).await.with_context(|| self.url(name))
    }

    async fn open(&self, name: &str) -> Result<Box<dyn Download>> {
        Ok(Box::new(Body(self.service.get(name).await?)))
    }

    async fn lock(&self, name: &str) -> Result<Option<Lock>> {
        let lock = self.found(name, self.service.lock(name).await).await;
        Ok(lock.with_context(|| self.url(name))?.flatten())
    }
}

#[async_trait]
impl StoreWriter for Bucket {
    async fn create(&self, name: &str, content: String) -> Result<Creation> {
        let exists = |error: &_| Refusal::of(error).is_some_and(|it| self.service.says_exists(it));
        match self.service.put(name, content.into(), Mode::Create).await {
            Ok(()) => Ok(Creation::Made),
            Err(error) if exists(&error) => Ok(Creation::Existed),
            Err(error) => Err(error),
        }
    }

    async fn put(&self, name: &str, content: Vec<u8>) -> Result<()> {
        self.service.put(name, content, Mode::Replace).await
    }

    /// The caller opens etcd's snapshot next, so the store must first show that it answers.
    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        self.check(name).await?;
        self.service.upload(name).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let deleted = self.service.delete(name).await;
        self.found(name, deleted).await.map(drop)
    }
}

/// The content of an object, as it arrives.
struct Body(Response);

#[async_trait]
impl Download for Body {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let chunk = self.0.chunk().await;
        chunk.map_err(|error| anyhow!(root_cause(&error)).context("the download broke off"))
    }
}
