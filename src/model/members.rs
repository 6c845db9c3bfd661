//! An etcd cluster's members, the tags that name them, and its ports.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use super::{ClusterKey, MemberName, join};

const ETCD_TAG_PREFIX: &str = "k8s.io/etcd/";

/// etcd's own advice is seven at most; this leaves room to swap members.
const MAX_MEMBERS: usize = 9;

/// Which member a volume holds, and who the cluster's members are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberSpec {
    pub member: MemberName,
    pub members: BTreeSet<MemberName>,
}

impl MemberSpec {
    /// Refuses a list that is too long, repeats a name or lacks `member`.
    pub fn new(member: MemberName, listed: Vec<MemberName>) -> Result<Self, String> {
        let members = Self::check_list(listed)?;
        if !members.contains(&member) {
            return Err(format!(
                "member {member} is not among the listed members [{}]",
                join(&members, ", ")
            ));
        }
        Ok(Self { member, members })
    }

    /// Refuses a list that is too long or repeats a name.
    pub fn check_list(listed: Vec<MemberName>) -> Result<BTreeSet<MemberName>, String> {
        let mut members = BTreeSet::new();
        for name in listed {
            if let Some(twice) = members.replace(name) {
                return Err(format!("member {twice} is listed twice"));
            }
        }
        if members.len() > MAX_MEMBERS {
            return Err(format!(
                "{} members are listed; the limit is {MAX_MEMBERS}",
                members.len()
            ));
        }
        Ok(members)
    }
}

/// Reads a tag's value, `a/a,b,c`.
impl FromStr for MemberSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (member, listed) = text
            .split_once('/')
            .ok_or("expected MEMBER/MEMBER,MEMBER,… such as a/a,b,c")?;
        let member = member.parse()?;
        let listed: Result<_, _> = listed.split(',').map(str::parse).collect();
        Self::new(member, listed?)
    }
}

impl fmt::Display for MemberSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.member, join(&self.members, ","))
    }
}

/// The etcd members that a volume's tags assign to it, in the notation of AWS and the config file.
pub fn claims_from_tags(
    tags: &BTreeMap<String, String>,
) -> Result<BTreeMap<ClusterKey, MemberSpec>, String> {
    let mut claims = BTreeMap::new();
    for (tag, value) in tags {
        let Some(key) = tag.trim().strip_prefix(ETCD_TAG_PREFIX) else {
            continue;
        };
        let named = |problem: String| format!("tag {tag:?} = {value:?}: {problem}");
        let key = key.parse().map_err(named)?;
        let spec = value.parse().map_err(named)?;
        if claims.insert(key, spec).is_some() {
            return Err(named("another tag names the same etcd cluster".to_owned()));
        }
    }
    Ok(claims)
}

/// The ports of one etcd cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports {
    pub client: u16,
    pub peer: u16,
    /// Plain HTTP on loopback, for kubelet's probes and for metrics.
    pub metrics: u16,
}

impl Ports {
    /// Client and peer ports are kops'.
    pub const WELL_KNOWN: [(&str, Self); 4] = [
        (
            "main",
            Self {
                client: 4001,
                peer: 2380,
                metrics: 3980,
            },
        ),
        (
            "events",
            Self {
                client: 4002,
                peer: 2381,
                metrics: 3981,
            },
        ),
        (
            "cilium",
            Self {
                client: 4003,
                peer: 2382,
                metrics: 3982,
            },
        ),
        (
            "leases",
            Self {
                client: 4004,
                peer: 2383,
                metrics: 3983,
            },
        ),
    ];
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims(tag: &str, value: &str) -> Result<BTreeMap<ClusterKey, MemberSpec>, String> {
        claims_from_tags(&[(tag.to_owned(), value.to_owned())].into())
    }

    #[test]
    fn stray_spaces_and_order_do_not_matter() {
        assert_eq!(
            claims(" k8s.io/etcd/main ", " b / c, a ,b\r"),
            claims("k8s.io/etcd/main", "b/a,b,c")
        );
    }

    #[test]
    fn a_bad_tag_is_named_with_its_fault() {
        for (value, fault) in [
            ("a", "expected MEMBER/"),
            ("a/b", "not among"),
            ("a/a,a", "twice"),
            ("a/a,", "not a member name"),
            ("../a", "not a member name"),
        ] {
            let message = claims("k8s.io/etcd/main", value).unwrap_err();
            assert!(
                message.contains("k8s.io/etcd/main") && message.contains(fault),
                "{message}"
            );
        }
        assert!(
            claims("k8s.io/etcd/../../x", "a/a")
                .unwrap_err()
                .contains("not an etcd cluster key")
        );
    }
}
