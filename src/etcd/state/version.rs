//! Which changes of etcd's version are safe.

use semver::Version;

use crate::model::Image;

/// The etcd version in an image's tag, such as `v3.5.16` or `3.5.16-0`.
pub fn of_image(image: &Image) -> Option<Version> {
    let name = image.as_str().split('@').next()?.rsplit('/').next()?;
    parse(name.split_once(':')?.1)
}

/// Reads a version, ignoring a leading `v` and any suffix.
pub fn parse(text: &str) -> Option<Version> {
    text.trim_start_matches('v')
        .split(['-', '+', '_'])
        .next()?
        .parse()
        .ok()
}

/// The major and minor numbers, for comparing release series.
pub fn minor(version: &Version) -> (u64, u64) {
    (version.major, version.minor)
}

/// The checks that need nothing from other members. Returns the old and the new version, if the
/// image changes.
pub fn check_alone(from: &Image, to: &Image) -> Result<Option<(Version, Version)>, String> {
    if from == to {
        return Ok(None);
    }
    let version = |image| {
        of_image(image).ok_or_else(|| {
            format!("the tag of {image} shows no etcd version, so the change cannot be checked")
        })
    };
    let old = version(from)?;
    let new = version(to)?;
    // etcd's storage changes only between minors, so a bad patch can be backed out.
    if minor(&new) < minor(&old) {
        Err(format!(
            "{new} would be a downgrade from {old}; only the patch may be lowered"
        ))
    } else if new.major != old.major || new.minor - old.minor > 1 {
        Err(format!(
            "{new} would skip a minor version; upgrade from {old} to {}.{} first",
            old.major,
            old.minor + 1
        ))
    } else {
        Ok(Some((old, new)))
    }
}

/// Whether this image's etcd can take a database that this version wrote, as far as both are known.
pub fn check_can_read(image: &Image, written_by: Option<&str>) -> Result<(), String> {
    match of_image(image).zip(written_by.and_then(parse)) {
        Some((ours, theirs)) if minor(&theirs) > minor(&ours) => Err(format!(
            "the backup is from etcd {theirs}, which {image} is too old to read; pass an \
             --etcd-image of {}.{} or later",
            theirs.major, theirs.minor
        )),
        _ => Ok(()),
    }
}

/// The name under which a record holds the etcd that kops' pod has in /opt.
pub fn bundled_image(version: &Version) -> Result<Image, String> {
    format!("etcd:v{version}").parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_patch_or_the_next_minor_passes() {
        let check =
            |from: &str, to: &str| check_alone(&from.parse().unwrap(), &to.parse().unwrap());
        assert!(check("host:5000/etcd:3.4.23-0", "other/etcd:v3.5.16@sha256:ab").is_ok());
        assert!(check("etcd:latest", "etcd:latest").is_ok());
        assert!(
            check("etcd:3.5.16", "etcd:3.4.23")
                .unwrap_err()
                .contains("downgrade")
        );
        assert!(check("etcd:3.5.33", "registry.k8s.io/etcd:v3.5.31").is_ok());
        assert!(
            check("etcd:4.0.0", "etcd:3.7.1")
                .unwrap_err()
                .contains("downgrade")
        );
        assert!(
            check("etcd:3.4.23", "etcd:3.6.5")
                .unwrap_err()
                .contains("to 3.5 first")
        );
        assert!(
            check("etcd:3.5.16", "host:5000/etcd")
                .unwrap_err()
                .contains("no etcd version")
        );
    }
}
