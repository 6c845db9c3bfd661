//! Whose SSH keys are kept in step, and with what.

use std::str::FromStr;

use kubeboot_store::Location;
use serde::Deserialize;

use super::{AuthorizedKeysSettings, Fragment};
use crate::model::{StoreUrl, deserialize_from_str};

/// The config file's `authorizedKeys`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the keys `user` and `from`")]
pub struct AuthorizedKeysEntry {
    user: Option<UserName>,
    from: Option<KeySource>,
}

/// A login name, which is safe in a command that a remedy suggests.
#[derive(Clone, Debug)]
pub struct UserName(String);

impl FromStr for UserName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if (1..=32).contains(&text.len()) && !text.starts_with('-') && text.chars().all(is_allowed)
        {
            return Ok(Self(text.to_owned()));
        }
        Err(format!(
            "{text:?} is not one user's name: use up to 32 letters, digits, '.', '_' and '-'"
        ))
    }
}

deserialize_from_str!(UserName);

/// A file of the host, or an object.
#[derive(Clone, Debug)]
pub struct KeySource(StoreUrl);

impl FromStr for KeySource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The usual message would quote it.
        if text.contains("PRIVATE KEY") {
            return Err("this is a private key; name a file of public keys".to_owned());
        }
        let url = text.parse()?;
        let is_bucket =
            matches!(&url, StoreUrl::Bucket(url) if Location::from(url.clone()).prefix.is_empty());
        if is_bucket || text.ends_with('/') {
            return Err(format!(
                "{text:?} names no single file: add a name such as admins.pub"
            ));
        }
        Ok(Self(url))
    }
}

deserialize_from_str!(KeySource);

/// `None` if neither half is given. Each flag overrides its own half of the file's entry.
pub fn authorized_keys(given: &Fragment) -> Result<Option<AuthorizedKeysSettings>, &'static str> {
    let entry = given.authorized_keys.clone().unwrap_or_default();
    let user = given.authorized_keys_user.clone().or(entry.user);
    let from = given.authorized_keys_from.clone().or(entry.from);
    match (user, from) {
        (Some(UserName(user)), Some(KeySource(from))) => {
            Ok(Some(AuthorizedKeysSettings { user, from }))
        }
        (None, None) => Ok(None),
        (None, Some(_)) => Err("authorizedKeys needs `user` too, or --authorized-keys-user"),
        (Some(_), None) => Err("authorizedKeys needs `from` too, or --authorized-keys-from"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{invariants::read, parse_file};

    #[test]
    fn it_is_off_by_default_and_a_flag_overrides_its_own_half() {
        assert!(read("cloud: metal").unwrap().authorized_keys.is_none());
        let file = parse_file("", "authorizedKeys: {user: admin, from: /a.pub}").unwrap();
        let flags = Fragment {
            authorized_keys_user: "core".parse().ok(),
            ..Fragment::default()
        };
        let merged = authorized_keys(&flags.or(file)).unwrap().unwrap();
        assert_eq!(merged.user, "core");
        assert_eq!(Ok(merged.from), "file:///a.pub".parse());
    }

    #[test]
    fn each_mistake_is_named() {
        for (value, expected) in [
            (": {user: admin}", "needs `from` too"),
            (": {from: /a.pub}", "needs `user` too"),
            (": {user: 'a, b', from: /a.pub}", "not one user's name"),
            (": {user: -R, from: /a.pub}", "not one user's name"),
            (": {user: a, from: 's3://bucket'}", "names no single file"),
            (": {user: a, from: 's3://b/keys/'}", "names no single file"),
            (
                ": {user: a, from: 'https://a.test/k'}",
                "is neither file://",
            ),
            (": {user: a, from: BEGIN PRIVATE KEY x}", "is a private key"),
            (": {user: a, form: /a.pub}", "nearest known key is \"from\""),
            (": /a.pub", "the keys `user` and `from`"),
            ("User: a", "nearest known key is \"authorizedKeys\""),
        ] {
            let message = read(&format!("cloud: metal\nauthorizedKeys{value}")).unwrap_err();
            assert!(message.contains(expected), "{value}: {message}");
        }
    }
}
