//! The rootfs prefix, symlinks and writes, in a temporary directory.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
};

use proptest::prelude::*;

use super::*;
use crate::model::{Filesystem, LocalVolume, Mount, Source, seeded};

/// A rootfs at `root/`, with `outside/secret` beside it.
fn sandbox() -> (tempfile::TempDir, HostWriter) {
    let top = tempfile::tempdir().unwrap();
    fs::create_dir(top.path().join("root")).unwrap();
    fs::create_dir(top.path().join("outside")).unwrap();
    fs::write(top.path().join("outside/secret"), "secret").unwrap();
    let host = Host::new(&top.path().join("root"), false).unwrap();
    (top, HostWriter::new(host))
}

#[test]
fn no_path_leaves_the_rootfs() {
    let (top, writer) = sandbox();
    symlink(top.path().join("outside"), top.path().join("root/absolute")).unwrap();
    symlink("../outside", top.path().join("root/relative")).unwrap();
    for escape in ["/absolute/secret", "/relative/secret", "/../outside/secret"] {
        let path = HostPath::new(escape);
        assert_eq!(writer.host().read_text(&path).unwrap(), None, "{escape}");
        let _ = writer.write(&path, b"overwritten", PUBLIC);
    }
    assert_eq!(
        fs::read_to_string(top.path().join("outside/secret")).unwrap(),
        "secret"
    );
    assert_eq!(fs::read_dir(top.path().join("outside")).unwrap().count(), 1);
}

/// `TOP` stands for the real directory that holds the rootfs.
const PATH: &str = r"(TOP/|/)?((\.\.|a|b|outside|root)/){0,3}(\.\.|a|b|outside|secret)";

proptest! {
    // Each case syncs several directories.
    #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

    #[test]
    fn whatever_the_symlinks_nothing_outside_is_read_or_changed(
        targets in [PATH, PATH],
        paths in prop::collection::vec(PATH, 4),
    ) {
        let (top, writer) = sandbox();
        let real = |path: &str| path.replace("TOP", top.path().to_str().unwrap());
        for (link, target) in ["root/a", "root/b"].iter().zip(&targets) {
            symlink(real(target), top.path().join(link)).unwrap();
        }
        let variants = |path: &String| ["", "/secret"].map(|end| real(path) + end);
        for path in paths.iter().flat_map(variants) {
            let path = HostPath::new(&path);
            let read = writer.host().read_text(&path).ok().flatten();
            prop_assert_ne!(read, Some("secret".to_owned()));
            let argument = writer.host().argument(&path).ok();
            prop_assert!(argument.is_none_or(|argument| argument.starts_with(&real("TOP/root"))));
            let _ = writer.rewrite_in_place(&path, b"secret", b"changed");
            let _ = writer.remove(&path);
            let _ = writer.write(&path, b"changed", PUBLIC);
            let _ = writer.rename(&path, "../escaped");
            let _ = writer.move_directory(&path, &HostPath::new("/moved"));
            let _ = writer.remove_tree(&path);
            let secret = fs::read_to_string(real("TOP/outside/secret")).ok();
            prop_assert_eq!(secret, Some("secret".to_owned()), "{}", path);
            let count = |path| fs::read_dir(real(path)).unwrap().count();
            prop_assert_eq!(["TOP", "TOP/outside"].map(count), [2, 1]);
        }
    }
}

#[test]
fn an_absolute_symlink_is_followed_inside_the_rootfs() {
    let (_top, writer) = sandbox();
    let file = HostPath::new("/real/file");
    let link = HostPath::new("/etc/link");
    writer
        .write(&file, "\u{feff}text".as_bytes(), PUBLIC)
        .unwrap();
    writer.link(&link, &file).unwrap();
    assert_eq!(writer.host().read_text(&link).unwrap().unwrap(), "text");
    assert_eq!(writer.host().resolve(&link).unwrap(), file);
    assert_eq!(
        writer.host().entry(&link).unwrap(),
        Some(Entry::Symlink("/real/file".into()))
    );
    assert_eq!(writer.host().entry(&file).unwrap(), Some(Entry::Other));
}

#[test]
fn nothing_is_written_to_a_bare_mount_point() {
    let (top, writer) = sandbox();
    let path = HostPath::new("/mnt/master-main");
    let bare = writer
        .create_directory(&path, 0o755)
        .unwrap()
        .metadata()
        .unwrap()
        .dev();
    let source = Source::Directory(path.clone());
    let volume = LocalVolume {
        id: "main".parse().unwrap(),
        source,
        filesystem: Filesystem::Ext4,
        claims: Default::default(),
    };
    let on_volume = writer.on(&Mount {
        volume,
        path: path.clone(),
        device: bare + 1,
    });
    let error = on_volume
        .write(&path.join("k8s.io/etcd/main.yaml"), b"", PUBLIC)
        .unwrap_err();
    assert!(error.to_string().contains("not on the volume"), "{error}");
    assert_eq!(
        fs::read_dir(top.path().join("root/mnt/master-main"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn rewriting_in_place_keeps_the_inode_and_yields_to_another_writer() {
    let (top, writer) = sandbox();
    let path = HostPath::new("/hosts");
    let real = top.path().join("root/hosts");
    writer.write(&path, b"one two", PUBLIC).unwrap();
    let inode = fs::metadata(&real).unwrap().ino();
    writer
        .rewrite_in_place(&path, b"one two", b"one 2 and three")
        .unwrap();
    writer
        .rewrite_in_place(&path, b"one 2 and three", b"one")
        .unwrap();
    assert!(writer.rewrite_in_place(&path, b"stale", b"lost").is_err());
    assert_eq!(
        (fs::read(&real).unwrap(), fs::metadata(&real).unwrap().ino()),
        (b"one".to_vec(), inode)
    );
}

#[test]
fn a_second_agent_is_refused_until_the_first_ends() {
    let (_top, writer) = sandbox();
    let first = writer.lock_agent(None).unwrap();
    assert!(
        writer
            .lock_agent(None)
            .unwrap_err()
            .to_string()
            .contains("already running")
    );
    first.unlock().unwrap();
    writer.lock_agent(None).unwrap();
}

#[test]
fn the_capabilities_of_this_process_can_be_read() {
    let (_top, writer) = sandbox();
    // Linux defines no capability with so high a number.
    assert!(!writer.host().has_capability(63).unwrap());
}
