//! The kinds that the scratch API server has, and reading their objects.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{Client, api::ListParams, core::Request};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::time::timeout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);
/// An object has up to 1.5 MiB, and an answer may have 128.
const PAGE: u32 = 50;
/// The kinds that Kubernetes stores under another name than their own.
const STORED_AS: [(&str, &str, &str); 7] = [
    ("", "endpoints", "services/endpoints"),
    ("", "nodes", "minions"),
    ("", "replicationcontrollers", "controllers"),
    ("", "services", "services/specs"),
    ("networking.k8s.io", "ingresses", "ingress"),
    (
        "apiextensions.k8s.io",
        "customresourcedefinitions",
        "apiextensions.k8s.io/customresourcedefinitions",
    ),
    (
        "apiregistration.k8s.io",
        "apiservices",
        "apiregistration.k8s.io/apiservices",
    ),
];

/// A kind that can be listed, at its group's preferred version if that has it.
#[derive(Clone)]
pub struct Kind {
    pub group: String,
    pub api_version: String,
    pub name: String,
    pub plural: String,
    short_names: Vec<String>,
    pub is_namespaced: bool,
}

/// The core group comes first.
pub async fn discover(client: &Client) -> Result<Vec<Kind>> {
    let mut kinds = Vec::new();
    add(
        &mut kinds,
        "",
        ask(client.list_core_api_resources("v1")).await?,
    );
    for group in ask(client.list_api_groups()).await?.groups {
        for version in group.preferred_version.iter().chain(&group.versions) {
            let resources = ask(client.list_api_group_resources(&version.group_version)).await;
            add(
                &mut kinds,
                &group.name,
                resources.with_context(|| version.group_version.clone())?,
            );
        }
    }
    Ok(kinds)
}

fn add(kinds: &mut Vec<Kind>, group: &str, list: APIResourceList) {
    for resource in list.resources {
        let is_known = kinds
            .iter()
            .any(|kind| kind.group == group && kind.plural == resource.name);
        let can = |verb: &str| resource.verbs.iter().any(|it| it == verb);
        // What cannot be created is not stored, and is made up from live answers.
        if is_known || resource.name.contains('/') || !can("list") || !can("create") {
            continue;
        }
        kinds.push(Kind {
            group: group.to_owned(),
            api_version: list.group_version.clone(),
            name: resource.kind,
            plural: resource.name,
            short_names: resource.short_names.unwrap_or_default(),
            is_namespaced: resource.namespaced,
        });
    }
}

async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = timeout(REQUEST_TIMEOUT, request).await;
    answer
        .context("the scratch API server does not answer")?
        .map_err(|error| match error {
            kube::Error::Api(status) => anyhow!(status.message.clone()),
            other => other.into(),
        })
}

impl Kind {
    pub fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.plural == "namespaces"
    }

    /// By its kind, its plural or a short name, with or without the group. `word` is in lower case.
    pub fn is_called(&self, word: &str) -> bool {
        let (name, group) = word.split_once('.').unwrap_or((word, &self.group));
        let is_named = self.name.eq_ignore_ascii_case(name)
            || self.plural == name
            || self.short_names.iter().any(|it| it == name);
        is_named && group == self.group
    }

    /// Where its objects are in etcd, below the API server's prefix. Discovery does not tell a
    /// custom resource, whose group is part of that, from a built-in one. So both are given.
    pub fn directories(&self) -> [String; 2] {
        let irregular = STORED_AS
            .iter()
            .find(|(group, plural, _)| self.group == *group && self.plural == *plural);
        let built_in = irregular.map_or(self.plural.as_str(), |(_, _, directory)| directory);
        [
            format!("{}/{}", self.group, self.plural),
            built_in.to_owned(),
        ]
    }

    fn request(&self, namespace: Option<&str>) -> Request {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let within = namespace
            .map(|it| format!("namespaces/{it}/"))
            .unwrap_or_default();
        Request::new(format!(
            "/{root}/{}/{within}{}",
            self.api_version, self.plural
        ))
    }

    pub async fn get(
        &self,
        client: &Client,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Value>> {
        let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
        let request = hyper::Request::get(format!("{}/{name}", self.request(namespace).url_path));
        let request = request.body(Vec::new())?;
        let get = async {
            match client.request(request).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                answer => answer.map(Some),
            }
        };
        ask(get)
            .await
            .with_context(|| format!("cannot read {self}"))
    }

    pub async fn list(
        &self,
        client: &Client,
        namespace: Option<&str>,
        found: &mut dyn FnMut(Value) -> Result<()>,
    ) -> Result<()> {
        let mut parameters = ListParams::default().limit(PAGE);
        loop {
            let request = self.request(namespace).list(&parameters)?;
            let page = ask(client.request::<Value>(request)).await;
            let mut page = page.with_context(|| format!("cannot list {self}"))?;
            if let Some(Value::Array(items)) = page.get_mut("items").map(Value::take) {
                items.into_iter().try_for_each(&mut *found)?;
            }
            match page["metadata"]["continue"].as_str() {
                Some(token) if !token.is_empty() => parameters = parameters.continue_token(token),
                _ => return Ok(()),
            }
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(format!("{}.{}", self.plural, self.group).trim_end_matches('.'))
    }
}
