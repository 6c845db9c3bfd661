//! Whether the other members' versions allow an upgrade.

use semver::Version;

use crate::{
    etcd::state::{
        View,
        version::{check_alone, minor, of_image, parse},
    },
    model::{Image, MemberName},
};

/// For a minor version, the least version that every member must run before any moves to it.
const UPGRADE_PREREQUISITES: [((u64, u64), Version); 2] = [
    ((3, 6), Version::new(3, 5, 32)),
    ((3, 7), Version::new(3, 6, 11)),
];

/// The version that a member's etcd reports, or else the one in its image's tag.
pub fn version_of(view: &View, member: &MemberName) -> Option<Version> {
    let running = view
        .status(member)
        .and_then(|status| parse(&status.version));
    running.or_else(|| of_image(view.report(member)?.image.as_ref()?))
}

/// Checks that our member may change from one image to the other.
pub fn check(view: &View, from: &Image, to: &Image) -> Result<(), String> {
    let Some((old, new)) = check_alone(from, to)? else {
        return Ok(());
    };
    if minor(&new) > minor(&old) {
        check_next_minor(view, &old, &new)
    } else if new < old {
        check_lower_patch(view, &new)
    } else {
        Ok(())
    }
}

/// The oldest version that may run beside this one, if that is not simply any of the minor before.
fn prerequisite_of(version: &Version) -> Option<Version> {
    UPGRADE_PREREQUISITES
        .into_iter()
        .find(|(target, _)| *target == minor(version))
        .map(|(_, least)| least)
}

fn check_next_minor(view: &View, old: &Version, new: &Version) -> Result<(), String> {
    let least = prerequisite_of(new).unwrap_or(Version::new(old.major, old.minor, 0));
    for member in &view.own.members {
        // A member that has yet to join runs no version.
        if view.is_vacant(member) {
            continue;
        }
        let running = if member == view.me() {
            Some(old.clone())
        } else {
            version_of(view, member)
        };
        let lack = match running {
            Some(version) if version >= least => continue,
            Some(version) => format!("{member} runs {version}"),
            None => format!("{member}'s version is unknown"),
        };
        return Err(format!(
            "{new} needs every member at {least} or later first, and {lack}"
        ));
    }
    Ok(())
}

/// Halfway through an upgrade, the members that are behind must still meet its prerequisite.
fn check_lower_patch(view: &View, new: &Version) -> Result<(), String> {
    for member in view.listed_peers() {
        let Some(theirs) = version_of(view, member) else {
            continue;
        };
        if let Some(least) = prerequisite_of(&theirs)
            && minor(&least) == minor(new)
            && *new < least
        {
            return Err(format!(
                "{member} runs {theirs}, which needs every member at {least} or later"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::state::{Report, RestartState, sample};

    fn image(version: &str) -> Image {
        format!("etcd:{version}").parse().unwrap()
    }

    fn beside(version: &str) -> View {
        let mut view = sample::view(1);
        let report = Report {
            member: "b".parse().unwrap(),
            image: Some(image(version)),
            ..view.own.clone()
        };
        view.reports.insert(report.member.clone(), Ok(report));
        view
    }

    #[test]
    fn a_lower_patch_passes_unless_a_member_on_the_next_minor_needs_more() {
        let lower = |view: &View, to| check(view, &image("3.5.33"), &image(to));
        assert_eq!(lower(&beside("3.5.33"), "3.5.16"), Ok(()));
        assert_eq!(lower(&beside("3.6.5"), "3.5.32"), Ok(()));
        assert!(
            lower(&beside("3.6.5"), "3.5.31")
                .unwrap_err()
                .contains("b runs 3.6.5")
        );
    }

    #[test]
    fn a_member_that_wants_a_lower_patch_queues_for_its_turn() {
        let mut view = sample::view(1);
        view.desired.pod.image = image("3.5.15");
        let report = Report::new(
            &"a/a,b,c".parse().unwrap(),
            &view.desired,
            &view.disk,
            view.own.address,
            true,
        );
        assert_eq!(report.restart, RestartState::Wanted);
    }
}
