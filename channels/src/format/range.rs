//! kops' `kubernetesVersion` ranges. `semver::VersionReq` reads the same text differently.

use std::cmp::Ordering;

use semver::Version;

/// Reads `v1.34.3-eks+abc` or `1.2` as a release, without the suffixes.
pub(crate) fn release(text: &str) -> Option<Version> {
    let core = text
        .trim()
        .trim_start_matches('v')
        .split(['-', '+'])
        .next()?;
    let parts: Vec<u64> = core
        .split('.')
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let part = |index| parts.get(index).copied().unwrap_or(0);
    (parts.len() <= 3).then(|| Version::new(part(0), part(1), part(2)))
}

/// Whether `version` lies in `range`, or nothing if the range cannot be read.
pub(crate) fn contains(range: &str, version: &Version) -> Option<bool> {
    let mut any = false;
    for alternative in range.split("||") {
        let mut rest = alternative.trim();
        if rest.is_empty() {
            return None;
        }
        let mut all = true;
        while !rest.is_empty() {
            let (operator, tail) = rest.split_at(rest.find(|c| !"<>=!".contains(c))?);
            let tail = tail.trim_start();
            let (bound, tail) = tail.split_once(' ').unwrap_or((tail, ""));
            all &= compare(version, operator, bound)?;
            rest = tail.trim_start();
        }
        any |= all;
    }
    Some(any)
}

fn compare(version: &Version, operator: &str, bound: &str) -> Option<bool> {
    let wildcard = bound.ends_with(".x");
    let order = if wildcard {
        order_to_wildcard(version, bound)?
    } else {
        version.cmp_precedence(&bound.parse().ok()?)
    };
    Some(match operator {
        "" | "=" | "==" => order.is_eq(),
        // kops reads `!=1.2.x` as "below 1.2 and from 1.3", which nothing is.
        "!" | "!=" => order.is_ne() && !wildcard,
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        _ => return None,
    })
}

fn order_to_wildcard(version: &Version, bound: &str) -> Option<Ordering> {
    match bound.split('.').collect::<Vec<_>>()[..] {
        [major, "x"] | [major, "x", "x"] => Some(version.major.cmp(&major.parse().ok()?)),
        [major, minor, "x"] => {
            Some((version.major, version.minor).cmp(&(major.parse().ok()?, minor.parse().ok()?)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_as_in_kops() {
        let version = release("v1.30.2-beta.1+abc").unwrap();
        let inside = [
            ">=1.30.0",
            ">= 1.29.0 <1.31.0",
            "<1.0.0 || 1.30.2",
            "1.30.x",
            "1.x",
            "<=1.30.x",
            "!1.30.1",
            ">1.30.2-alpha",
        ];
        let outside = [
            "1.30.0",
            "<1.30.2",
            ">1.30.x",
            ">=1.29.0 <1.30.0",
            "!=1.29.x",
            "!=1.30.2",
            "<1.30.x",
        ];
        let unreadable = [
            ">=1.30",
            "^1.30.0",
            "~1.30.0",
            ">=v1.30.0",
            "(1.30.2)",
            "1.30.2 ||",
            ">=",
            "=>1.0.0",
            "1.30.2 || x",
        ];
        for (ranges, expected) in [
            (&inside[..], Some(true)),
            (&outside, Some(false)),
            (&unreadable, None),
        ] {
            for range in ranges {
                assert_eq!(contains(range, &version), expected, "{range}");
            }
        }
    }
}
