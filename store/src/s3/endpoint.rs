//! The URLs of buckets and keys.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Cause;

/// What a signature of version 4 wants encoded.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// The domain of each partition that is not under `amazonaws.com`, by how its regions start.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
];

/// Where requests go.
#[derive(PartialEq)]
pub enum Endpoint {
    /// AWS's own servers in the bucket's region.
    Aws { fips: bool, dual_stack: bool },
    /// The server at this URL, whatever the region.
    Custom(String),
}

impl Endpoint {
    /// kops' guides give the endpoint without a scheme.
    pub fn custom(url: &str) -> Self {
        let url = url.trim().trim_end_matches('/');
        if url.contains("://") {
            Self::Custom(url.to_owned())
        } else {
            Self::Custom(format!("https://{url}"))
        }
    }

    pub fn is_plain_http(&self) -> bool {
        matches!(self, Self::Custom(url) if url.starts_with("http://"))
    }

    /// Has no slash at its end.
    pub fn bucket_url(&self, bucket: &str, region: &str) -> Result<String, Cause> {
        match self {
            // S3-compatible servers seldom have a DNS name for each bucket.
            Self::Custom(url) => Ok(format!("{url}/{}", encode(bucket))),
            Self::Aws { .. } if bucket.ends_with("--x-s3") => Err(Cause::Other(
                "directory buckets (S3 Express) are not supported".to_owned(),
            )),
            Self::Aws { fips, dual_stack } => {
                let host = aws_host(region, *fips, *dual_stack)?;
                // AWS's certificates cover one label before the host, so a dot rules that out.
                if is_dns_label(bucket) {
                    Ok(format!("https://{bucket}.{host}"))
                } else {
                    Ok(format!("https://{host}/{}", encode(bucket)))
                }
            }
        }
    }
}

fn aws_host(region: &str, fips: bool, dual_stack: bool) -> Result<String, Cause> {
    if !is_dns_label(region) {
        return Err(Cause::Other(format!("{region:?} is not a region's name")));
    }
    let service = if fips { "s3-fips" } else { "s3" };
    let stack = if dual_stack { ".dualstack" } else { "" };
    let domain = PARTITIONS
        .iter()
        .find(|(start, _)| region.starts_with(start))
        .map_or("amazonaws.com", |(_, domain)| domain);
    Ok(format!("{service}{stack}.{region}.{domain}"))
}

fn is_dns_label(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&text.len())
        && text.chars().all(is_allowed)
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// For one segment of a path, or one value of a query.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buckets_url_follows_its_name_its_partition_and_the_settings() {
        let aws = |fips, dual_stack| Endpoint::Aws { fips, dual_stack };
        let url = |endpoint: Endpoint, bucket, region| endpoint.bucket_url(bucket, region).unwrap();
        assert_eq!(
            url(aws(false, false), "state", "eu-west-1"),
            "https://state.s3.eu-west-1.amazonaws.com"
        );
        assert_eq!(
            url(aws(false, false), "state.example.com", "cn-north-1"),
            "https://s3.cn-north-1.amazonaws.com.cn/state.example.com"
        );
        assert_eq!(
            url(aws(false, true), "Old_Name", "us-east-1"),
            "https://s3.dualstack.us-east-1.amazonaws.com/Old_Name"
        );
        assert_eq!(
            url(aws(true, true), "state", "us-gov-west-1"),
            "https://state.s3-fips.dualstack.us-gov-west-1.amazonaws.com"
        );
        assert_eq!(
            url(Endpoint::custom("store.example.com/"), "state", "any"),
            "https://store.example.com/state"
        );
        assert!(aws(false, false).bucket_url("state", "a.test/").is_err());
    }
}
