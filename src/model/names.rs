//! Names that come from tags and files. Their alphabets are so narrow that none can act as a
//! path, a command-line option or YAML syntax.

use std::{fmt, str::FromStr};

use super::deserialize_from_str;

/// Defines a string type that is normalised and validated when it is parsed.
macro_rules! name_type {
    ($(#[$doc:meta])* $type:ident, $what:literal, $rule:literal, $normalise:expr, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        pub struct $type(String);

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let name: String = $normalise(text.trim());
                if $valid(name.as_str()) {
                    Ok(Self(name))
                } else {
                    let shown: String = text.chars().take(80).collect();
                    Err(format!("{shown:?} is not {}: use {}", $what, $rule))
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        deserialize_from_str!($type);
    };
}

/// Whether `text` is at most `limit` ASCII letters and digits, with those of `inner` allowed
/// between its ends.
pub(super) fn is_word(text: &str, limit: usize, inner: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= limit
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || inner.contains(c))
}

fn is_label(text: &str, limit: usize) -> bool {
    is_word(text, limit, "-") && !text.contains(|c: char| c.is_ascii_uppercase())
}

/// Starts the name of a member that etcd knows by the rest of it alone.
const AS_IS: &str = "volume.";

/// etcd-manager names a member after its volume on Hetzner and on DigitalOcean.
fn is_volumes_name(text: &str) -> bool {
    is_label(text, 63) && (text.starts_with("vol-") || text.starts_with("kops-"))
}

name_type!(
    /// A cloud's volume ID, or the `id` of a volume in the config file.
    VolumeId, "a volume ID", "up to 64 letters, digits and inner '-', '_' or '.'",
    str::to_owned, |name| is_word(name, 64, "-_.")
);

// The two limits keep `etcd-<key>-<member>` within a DNS label's 63 characters.
name_type!(
    /// Names one etcd cluster, such as `main` or `events`.
    ClusterKey, "an etcd cluster key", "up to 20 lowercase letters, digits and inner '-'",
    str::to_owned, |name| is_label(name, 20)
);

name_type!(
    /// A member's short name, such as `a`.
    MemberName, "a member name", "up to 37 lowercase letters, digits and inner '-'",
    str::to_owned,
    |name: &str| is_label(name, 37) || name.strip_prefix(AS_IS).is_some_and(is_volumes_name)
);

name_type!(
    /// A lowercase DNS name with no dot at either end.
    DnsName, "a DNS name", "labels of letters, digits and inner '-', joined by dots",
    |name: &str| name.trim_matches('.').to_ascii_lowercase(),
    |name: &str| name.len() <= 253 && name.split('.').all(|label| is_label(label, 63))
);

name_type!(
    /// A container image reference.
    Image, "an image reference", "the form registry/name:tag",
    str::to_owned, |name| is_word(name, 512, "-_./:@+")
);

macro_rules! as_str {
    ($($type:ident),+) => {
        $(impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        })+
    };
}

as_str!(VolumeId, ClusterKey, DnsName, Image);

impl MemberName {
    /// The member that etcd-manager would name after its volume.
    pub fn as_is(name: &str) -> Result<Self, String> {
        if !is_volumes_name(name) {
            return Err(format!(
                "etcd-manager would name the member {name:?}, which is no DNS label that starts \
                 with vol- or kops-"
            ));
        }
        Ok(Self(format!("{AS_IS}{name}")))
    }
}

impl DnsName {
    /// Whether this is `zone` or a name below it.
    pub fn is_within(&self, zone: &Self) -> bool {
        self == zone || self.parent().is_some_and(|parent| parent.is_within(zone))
    }

    /// This name without its first label.
    pub fn parent(&self) -> Option<Self> {
        Some(Self(self.0.split_once('.')?.1.to_owned()))
    }
}

impl ClusterKey {
    /// Whether this is the cluster that holds the API server's objects.
    pub fn is_main(&self) -> bool {
        self.0 == "main"
    }

    /// Whether this is the cluster that kops gives to Cilium.
    pub fn is_cilium(&self) -> bool {
        self.0 == "cilium"
    }

    /// `etcd` or `etcd-<key>`: the stem of the pod's and the members' names.
    pub fn cluster_name(&self) -> String {
        if self.is_main() {
            "etcd".to_owned()
        } else {
            format!("etcd-{self}")
        }
    }

    /// The name by which etcd knows `member`.
    pub fn etcd_name(&self, member: &MemberName) -> String {
        match member.0.strip_prefix(AS_IS) {
            Some(name) => name.to_owned(),
            None => format!("{}-{member}", self.cluster_name()),
        }
    }

    /// The inverse of `cluster_name`.
    pub fn of_cluster_name(name: &str) -> Option<Self> {
        let key: Self = match name {
            "etcd" => "main".parse().ok()?,
            _ => name.strip_prefix("etcd-")?.parse().ok()?,
        };
        (key.cluster_name() == name).then_some(key)
    }

    /// The inverse of `etcd_name`.
    pub fn member_named(&self, etcd_name: &str) -> Option<MemberName> {
        let Some(name) = etcd_name.strip_prefix(&self.cluster_name()) else {
            return MemberName::as_is(etcd_name).ok();
        };
        let member = name.strip_prefix('-')?.parse().ok()?;
        (self.etcd_name(&member) == etcd_name).then_some(member)
    }

    /// Sorts `main` first, then by name.
    pub fn rank(&self) -> (bool, Self) {
        (!self.is_main(), self.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_be_a_path_an_option_or_yaml() {
        for bad in [
            "", "..", "a/b", "../x", "-a", "--force", "a b", "a\nb: c", "a,b", "{a}", "é", "$(X)",
        ] {
            assert!(bad.parse::<MemberName>().is_err(), "{bad:?}");
            assert!(bad.parse::<ClusterKey>().is_err(), "{bad:?}");
            assert!(bad.parse::<VolumeId>().is_err(), "{bad:?}");
            assert!(bad.parse::<DnsName>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn stray_spaces_case_and_dots_leave_a_dns_name() {
        assert_eq!(
            " .Internal.Example.COM. "
                .parse::<DnsName>()
                .unwrap()
                .as_str(),
            "internal.example.com"
        );
    }
}
