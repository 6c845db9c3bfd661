//! Telling a new `file://` store from the bare mount point of one that is not mounted.

use anyhow::Result;

use crate::{host::Host, model::HostPath};

/// These are empty on a new machine, so that says nothing about a mount.
const USUALLY_EMPTY: [&str; 4] = ["/home", "/mnt", "/opt", "/srv"];

/// What suggests that a store is not mounted.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Sign {
    #[error("{0} does not exist")]
    NoParent(HostPath),
    #[error("/etc/fstab lists {0}, and nothing is mounted there")]
    InFstab(HostPath),
    #[error("{0} is an empty directory on the root filesystem, as a bare mount point is")]
    Empty(HostPath),
}

/// A store whose emptiness is no evidence that there are no backups.
#[derive(Debug, thiserror::Error)]
#[error("{sign}; is the store mounted?")]
pub struct Unmounted {
    pub sign: Sign,
    backup_store: HostPath,
}

impl Unmounted {
    pub fn remedy(&self) -> String {
        format!(
            "mount it; or, if it is meant to be a plain directory: mkdir -p {}",
            self.backup_store
        )
    }
}

/// Why the store at `root` seems not to be mounted. One that has the cluster's directory is taken
/// to be.
pub(super) fn find_unmounted(
    host: &Host,
    root: &HostPath,
    directory: &str,
) -> Result<Option<Unmounted>> {
    let backup_store = root.join(directory);
    if host.exists(&backup_store)? {
        return Ok(None);
    }
    let parent = root.split().map_or(root.clone(), |(parent, _)| parent);
    let nearest = if host.exists(root)? { root } else { &parent };
    let Some(names) = host.list(nearest)? else {
        return Ok(Some(Unmounted {
            sign: Sign::NoParent(parent),
            backup_store,
        }));
    };
    let mounted: Vec<_> = host.mounts()?.into_iter().map(|mount| mount.path).collect();
    let fstab = host
        .read_text(&HostPath::new("/etc/fstab"))?
        .unwrap_or_default();
    let sign = judge(&host.resolve(nearest)?, names.is_empty(), &mounted, &fstab);
    Ok(sign.map(|sign| Unmounted { sign, backup_store }))
}

/// `directory` is the store's, or its parent if that has yet to be made.
fn judge(directory: &HostPath, is_empty: bool, mounted: &[HostPath], fstab: &str) -> Option<Sign> {
    // The root is always mounted, and is left out.
    let holds_it = |point: &HostPath| format!("{directory}/").starts_with(&format!("{point}/"));
    if let Some(point) =
        mount_points(fstab).find(|point| holds_it(point) && !mounted.contains(point))
    {
        return Some(Sign::InFstab(point));
    }
    let is_on_root = !mounted.iter().any(holds_it);
    let is_suspect = is_empty && is_on_root && !USUALLY_EMPTY.contains(&directory.as_str());
    is_suspect.then(|| Sign::Empty(directory.clone()))
}

fn mount_points(fstab: &str) -> impl Iterator<Item = HostPath> {
    let entries = fstab
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    entries.filter_map(|line| {
        line.split_whitespace()
            .nth(1)?
            .replace("\\040", " ")
            .parse()
            .ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FSTAB: &str =
        "/dev/sda1 / ext4\n# old /srv nfs\n/swap none swap\nfiler:/x /mnt/my\\040nfs/ nfs noauto\n";

    fn sign(directory: &str, is_empty: bool, mounted: &str) -> Option<Sign> {
        judge(
            &HostPath::new(directory),
            is_empty,
            &[HostPath::new("/"), HostPath::new(mounted)],
            FSTAB,
        )
    }

    #[test]
    fn a_mount_point_of_fstab_must_be_mounted() {
        let expected = Some(Sign::InFstab(HostPath::new("/mnt/my nfs")));
        assert_eq!(sign("/mnt/my nfs/etcd", false, "/proc"), expected);
        assert_eq!(sign("/mnt/my nfs", true, "/mnt"), expected);
        assert_eq!(sign("/mnt/my nfs", true, "/mnt/my nfs"), None);
        assert_eq!(sign("/mnt/my nfs2", false, "/proc"), None);
    }

    #[test]
    fn an_empty_directory_is_suspect_only_on_the_root_filesystem() {
        assert_eq!(
            sign("/backups", true, "/proc"),
            Some(Sign::Empty(HostPath::new("/backups")))
        );
        assert_eq!(sign("/backups/etcd", true, "/backups"), None);
        assert_eq!(sign("/srv", true, "/proc"), None);
    }
}
