//! Logging in to OpenStack, and finding a service in its catalog.

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Access, Login, Token};
use crate::{Allowance, Client, Context, Refusal, Route, Variables, variables::parse_endpoint};

const APPLICATION: &str = "OS_APPLICATION_CREDENTIAL_ID";

/// The service that has one of these types in the catalog, with the `OS_…` variables' credentials.
pub struct Keystone(pub &'static [&'static str]);

#[derive(Deserialize)]
struct Reply {
    token: Issued,
}

#[derive(Deserialize)]
struct Issued {
    expires_at: Option<Timestamp>,
    #[serde(default)]
    catalog: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    r#type: String,
    #[serde(default)]
    endpoints: Vec<CatalogEndpoint>,
}

#[derive(Deserialize)]
struct CatalogEndpoint {
    interface: String,
    region: Option<String>,
    region_id: Option<String>,
    url: String,
}

#[async_trait]
impl Login for Keystone {
    async fn log_in(&self, context: &Context) -> Result<Access> {
        let variables = context.variables().await?;
        let url = parse_endpoint(variables.require("OS_AUTH_URL")?).context("OS_AUTH_URL")?;
        let has_version = url.path().trim_end_matches('/').ends_with("/v3");
        let path: &[&str] = if has_version {
            &["auth", "tokens"]
        } else {
            &["v3", "auth", "tokens"]
        };
        let route = route(context, &variables).await?;
        let (source, auth) = credentials(&variables)?;
        let keystone = Access::anonymous(url, route.clone());
        let answer = Client::new(context, "keystone", keystone, Allowance::UNLIMITED)
            .request(Method::POST, "Keystone", path)
            .json(&json!({"auth": auth}))
            .send()
            .await
            .map_err(|error| explain(error, source))?;
        let secret = answer.header("x-subject-token");
        let secret = secret.context("Keystone's answer has no token; check OS_AUTH_URL")?;
        let issued = answer.parse::<Reply>()?.token;
        let time_left = |end: Timestamp| end.duration_since(Timestamp::now()).try_into();
        Ok(Access {
            token: Some(Token {
                header: "x-auth-token",
                prefix: "",
                secret: secret.to_owned(),
                source,
            }),
            lifetime: issued.expires_at.and_then(|end| time_left(end).ok()),
            ..Access::anonymous(self.find(&issued.catalog, &variables)?, route)
        })
    }
}

impl Keystone {
    fn find(&self, catalog: &[Service], variables: &Variables) -> Result<Url> {
        let region = variables.get("OS_REGION_NAME");
        let interface = variables.first(&["OS_INTERFACE", "OS_ENDPOINT_TYPE"]);
        let interface = interface.unwrap_or("public").trim_end_matches("URL");
        for kind in self.0 {
            let services = catalog.iter().filter(|service| service.r#type == *kind);
            let mut found = Vec::from_iter(services.flat_map(|service| &service.endpoints));
            found.retain(|endpoint| endpoint.interface == interface && endpoint.is_in(region));
            match found[..] {
                [] => {}
                // In the wrong region, there would seem to be no volumes and no backups.
                [_, _, ..] if region.is_none() => {
                    bail!("the catalog has several {kind} endpoints; set OS_REGION_NAME")
                }
                [first, ..] => {
                    return parse_endpoint(&first.url)
                        .with_context(|| format!("the catalog's {kind} endpoint"));
                }
            }
        }
        bail!(
            "the catalog has no {interface} endpoint of type {} in {}; check OS_REGION_NAME",
            self.0.join(" or "),
            region.unwrap_or("any region")
        )
    }
}

impl CatalogEndpoint {
    fn is_in(&self, region: Option<&str>) -> bool {
        region.is_none() || region == self.region.as_deref() || region == self.region_id.as_deref()
    }
}

/// Keystone does not say which part of a login is wrong. An unknown credential's ID gets 404.
fn explain(error: anyhow::Error, source: &str) -> anyhow::Error {
    let status = Refusal::of(&error).map(|refusal| refusal.status.as_u16());
    let advice = match (status, source) {
        (Some(401 | 404), APPLICATION) => " (check it, and OS_APPLICATION_CREDENTIAL_SECRET)",
        (Some(401), _) => " (check it, OS_PASSWORD, and the project's and the domain's variables)",
        _ => "",
    };
    error.context(format!("cannot log in as {source}{advice}"))
}

async fn route(context: &Context, variables: &Variables) -> Result<Route> {
    if let Some(path) = variables.get("OS_CACERT") {
        let pem = context.read_file(path).await.context("OS_CACERT")?;
        return Ok(Route::Trusting(pem));
    }
    match variables.get("KOPS_OS_TLS_INSECURE_SKIP_VERIFY") {
        Some("true" | "1") => Ok(Route::Unverified),
        _ => Ok(Route::Usual),
    }
}

/// The variable that says who logs in, and the request's `auth`.
fn credentials(variables: &Variables) -> Result<(&'static str, Value)> {
    if let Some(id) = variables.get(APPLICATION) {
        let secret = variables.require("OS_APPLICATION_CREDENTIAL_SECRET")?;
        // It has a project of its own, and Keystone refuses it with a scope.
        let identity = json!({
            "methods": ["application_credential"],
            "application_credential": {"id": id, "secret": secret},
        });
        return Ok((APPLICATION, json!({"identity": identity})));
    }
    let Some(name) = variables.get("OS_USERNAME") else {
        bail!("neither {APPLICATION} nor OS_USERNAME is set");
    };
    let user = json!({
        "name": name,
        "password": variables.require("OS_PASSWORD")?,
        "domain": domain(variables, &["OS_USER_DOMAIN", "OS_DOMAIN", "OS_PROJECT_DOMAIN"]),
    });
    let auth = json!({
        "identity": {"methods": ["password"], "password": {"user": user}},
        "scope": {"project": project(variables)?},
    });
    Ok(("OS_USERNAME", auth))
}

fn project(variables: &Variables) -> Result<Value> {
    if let Some(id) = variables.first(&["OS_PROJECT_ID", "OS_TENANT_ID"]) {
        return Ok(json!({"id": id}));
    }
    let name = variables.first(&["OS_PROJECT_NAME", "OS_TENANT_NAME"]);
    let name = name.context("neither OS_PROJECT_ID nor OS_PROJECT_NAME is set")?;
    let domain = domain(
        variables,
        &["OS_PROJECT_DOMAIN", "OS_DOMAIN", "OS_USER_DOMAIN"],
    );
    Ok(json!({"name": name, "domain": domain}))
}

/// From the first of these stems that is set with `_ID` or `_NAME`.
fn domain(variables: &Variables, stems: &[&str]) -> Value {
    for stem in stems {
        if let Some(id) = variables.get(&format!("{stem}_ID")) {
            return json!({"id": id});
        }
        if let Some(name) = variables.get(&format!("{stem}_NAME")) {
            return json!({"name": name});
        }
    }
    json!({"id": "default"})
}
