//! What holds for any labels, credentials file and cloud.config. The property tests and the fuzzer
//! both check it.

#![allow(clippy::unwrap_used, reason = "it fails as a test does")]

use super::{
    CLAIM_READERS,
    credentials::{parse_cloud_config, parse_credentials},
    labels::{Claims, Labels, marker_key, markers, volume_id},
};
use crate::model::DnsName;

/// What a label starts with, where each makes a claim of its own, and how a cloud reads them.
pub type ClaimReader = (Option<&'static str>, fn(&Labels) -> Claims);

/// Each line of `text` is a label, as `KEY=VALUE`. No claim is lost, each names a member that can
/// stand in a DNS name, and any name gives an ID that can stand in a path.
pub fn labels(text: &str) -> bool {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let labels: Labels = pairs
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    let id = volume_id(text).unwrap();
    assert!(!id.as_str().contains('/') && !id.as_str().starts_with(['.', '-']));
    let found = markers(labels.keys());
    assert_eq!(
        markers(&Vec::from_iter(found.iter().map(marker_key))),
        found
    );

    let mut is_accepted = true;
    for (prefix, read) in CLAIM_READERS {
        let claims = read(&labels).unwrap_or_default();
        if let Some(prefix) = prefix {
            let claimed = labels.keys().filter(|key| key.starts_with(prefix)).count();
            assert!(claims.is_empty() || claims.len() == claimed, "{prefix}");
        }
        for (key, claim) in &claims {
            assert!(key.etcd_name(&claim.member).parse::<DnsName>().is_ok());
            assert!(
                claim
                    .members
                    .as_ref()
                    .is_none_or(|all| all.contains(&claim.member))
            );
        }
        is_accepted &= !claims.is_empty();
    }
    is_accepted
}

/// A refusal quotes nothing, a value is a part of one line, and CRLF changes nothing.
pub fn credentials(text: &str) -> bool {
    let token = |text: &str| {
        let variables = parse_credentials(text).map_err(|error| error.to_string())?;
        Ok::<_, String>(variables.get("HCLOUD_TOKEN").map(str::to_owned))
    };
    let result = token(text);
    assert_eq!(token(&text.replace('\n', "\r\n")), result);
    match &result {
        Ok(token) => assert!(
            token
                .iter()
                .all(|it| text.lines().any(|line| line.contains(it)))
        ),
        Err(message) => assert!(message.starts_with("line ") && message.len() < 80),
    }
    matches!(result, Ok(Some(_)))
}

/// A password comes only from `[global]`, only when it is asked for, and whatever the line ending.
pub fn cloud_config(text: &str) -> bool {
    let password = |text: &str, takes_login| {
        let variables = parse_cloud_config(text, takes_login);
        variables.get("OS_PASSWORD").map(str::to_owned)
    };
    let found = password(text, true);
    assert_eq!(password(text, false), None);
    assert_eq!(password(&text.replace('\n', "\r\n"), true), found);
    assert_eq!(
        password(&format!("{text}\n[other]\npassword=x"), true),
        found
    );
    let Some(found) = found else {
        return false;
    };
    assert!(text.to_lowercase().contains("[global]") && text.contains(&found));
    true
}
