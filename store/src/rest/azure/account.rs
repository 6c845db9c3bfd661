//! Which account and container a URL means, and how that account is reached.

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use kubeboot_rest::{
    Access, Context, Login, Variables,
    login::{Endpoint, InstanceToken, Issuer},
};

use crate::Location;

/// If it is set, URLs have the old form, with no account. kops draws the same line: it sets this
/// for etcd-manager, and itself refuses to run with it.
pub const ACCOUNT_VARIABLE: &str = "AZURE_STORAGE_ACCOUNT";

/// A storage account's name.
pub struct Account(pub String);

/// The account, and the location with its container for a bucket.
pub fn resolve(location: &Location, variables: &Variables) -> Result<(Account, Location)> {
    let (account, container, prefix) = match variables.get(ACCOUNT_VARIABLE) {
        Some(account) => (account, &*location.bucket, &*location.prefix),
        None => {
            let path = &*location.prefix;
            let (container, prefix) = path.split_once('/').unwrap_or((path, ""));
            (&*location.bucket, container, prefix)
        }
    };
    // It becomes part of the name of the host that gets the token.
    let is_account =
        (3..=24).contains(&account.len()) && account.chars().all(|c| c.is_ascii_alphanumeric());
    let forms = format_args!(
        "use azureblob://ACCOUNT/CONTAINER/PATH, or azureblob://CONTAINER/PATH with \
         {ACCOUNT_VARIABLE}"
    );
    ensure!(
        is_account,
        "{account:?} is not a storage account's name; {forms}"
    );
    ensure!(!container.is_empty(), "the URL names no container; {forms}");
    let location = Location {
        scheme: location.scheme,
        bucket: container.to_owned(),
        prefix: prefix.trim_start_matches('/').to_owned(),
    };
    Ok((Account(account.to_ascii_lowercase()), location))
}

impl Account {
    fn endpoint(&self, variables: &Variables) -> Result<Endpoint> {
        const VARIABLE: &str = "AZURE_STORAGE_ENDPOINT";
        let environment = variables.get("AZURE_ENVIRONMENT");
        let domain = match environment.map(str::to_ascii_lowercase).as_deref() {
            None | Some("azurepubliccloud" | "azurecloud") => "windows.net",
            Some("azureusgovernmentcloud" | "azureusgovernment") => "usgovcloudapi.net",
            Some("azurechinacloud") => "chinacloudapi.cn",
            Some(_) if variables.get(VARIABLE).is_some() => "invalid",
            Some(other) => {
                bail!("AZURE_ENVIRONMENT is {other:?}, which is unknown; set {VARIABLE}")
            }
        };
        Ok(Endpoint {
            variable: VARIABLE,
            default: format!("https://{}.blob.core.{domain}", self.0),
        })
    }
}

#[async_trait]
impl Login for Account {
    async fn log_in(&self, context: &Context) -> Result<Access> {
        let login = InstanceToken {
            issuer: Issuer::Azure {
                resource: "https://storage.azure.com/".to_owned(),
            },
            endpoint: self.endpoint(&context.variables().await?)?,
        };
        login.log_in(context).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_gives_the_domain() {
        let url = |environment| {
            let mut variables = Variables::default();
            variables.set("AZURE_ENVIRONMENT", environment);
            let endpoint = Account("kops".to_owned()).endpoint(&variables);
            endpoint.map_or_else(|error| error.to_string(), |endpoint| endpoint.default)
        };
        assert_eq!(url(""), "https://kops.blob.core.windows.net");
        assert_eq!(
            url("AzureChinaCloud"),
            "https://kops.blob.core.chinacloudapi.cn"
        );
        assert_eq!(
            url("AZUREUSGOVERNMENTCLOUD"),
            "https://kops.blob.core.usgovcloudapi.net"
        );
        assert!(url("AzureStackCloud").ends_with("set AZURE_STORAGE_ENDPOINT"));
    }
}
