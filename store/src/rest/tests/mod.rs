//! The stores that take a token, against scripted servers.

mod azure;
mod google;
mod swift;

use std::sync::Arc;

use crate::{
    Backend, Connector, Encryption, Location, Scheme, Store, StoreWriter,
    scripted::{Given, Script, answer},
};

/// A store's server, and one that gives a single token for it.
struct Site {
    store: Script,
    variables: Arc<Given>,
    connector: Connector,
    location: Location,
}

impl Site {
    async fn new(scheme: Scheme, bucket: &str, prefix: &str, answers: Vec<String>) -> Self {
        let store = Script::answering(answers).await;
        let grant = serde_json::json!({
            "access_token": "t0ken",
            "token": {"catalog": [{
                "type": "object-store",
                "endpoints": [{"interface": "public", "url": format!("{}/v1/AUTH_p", store.url)}],
            }]},
        });
        let grant = answer(200, "x-subject-token: t0ken\r\n", &grant.to_string());
        let login = Script::answering(vec![grant]).await;
        let variables = Arc::<Given>::default();
        for (name, value) in [
            ("CLOUD_METADATA_ENDPOINT", &*login.url),
            ("OS_AUTH_URL", &login.url),
            ("OS_APPLICATION_CREDENTIAL_ID", "id"),
            ("OS_APPLICATION_CREDENTIAL_SECRET", "secret"),
            ("GCS_ENDPOINT", &store.url),
            ("AZURE_STORAGE_ENDPOINT", &store.url),
        ] {
            variables.set(name, value);
        }
        Self {
            store,
            connector: Connector::off_cloud(variables.context()),
            variables,
            location: Location {
                scheme,
                bucket: bucket.to_owned(),
                prefix: prefix.to_owned(),
            },
        }
    }

    /// Opens it anew each time. That works only if the token is shared.
    fn backend(&self) -> Arc<dyn Backend> {
        self.connector.open(self.location.clone()).unwrap()
    }

    fn reader(&self) -> Arc<dyn Store> {
        self.backend().reader()
    }

    fn writer(&self) -> Arc<dyn StoreWriter> {
        self.backend().writer(Encryption::BucketDefault)
    }

    async fn read_error(&self) -> String {
        format!("{:#}", self.reader().read("k").await.unwrap_err())
    }

    /// Each object of the directory `d`, as `name=size`.
    async fn list(&self, after: &str) -> anyhow::Result<Vec<String>> {
        let mut names = Vec::new();
        let mut found = |name: &str, size: u64| names.push(format!("{name}={size}"));
        self.reader().list_after("d", after, &mut found).await?;
        Ok(names)
    }

    /// The method and the target of each request, with one of its headers.
    fn sent(&self, header: &str) -> Vec<String> {
        let requests = self.store.requests().into_iter();
        Vec::from_iter(
            requests.map(|it| format!("{} {}", it.line, it.header(header).unwrap_or("-"))),
        )
    }
}
