//! Links, modes and races in a home, in a temporary directory. The lab tests other users' files.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use nix::unistd::{getegid, mkfifo};

use super::*;

/// A rootfs with a home, and with `/other/authorized_keys`, which must stay as it is.
struct Sandbox {
    top: tempfile::TempDir,
    writer: HostWriter,
    account: Account,
}

impl Sandbox {
    fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        for directory in ["home", "other"] {
            fs::create_dir(top.path().join(directory)).unwrap();
            set_mode(&top.path().join(directory), 0o755);
        }
        fs::write(top.path().join("other/authorized_keys"), "secret").unwrap();
        let writer = HostWriter::new(Host::new(top.path(), false).unwrap());
        let account = Account {
            name: "admin".to_owned(),
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            home: HostPath::new("/home"),
        };
        Self {
            top,
            writer,
            account,
        }
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.top.path().join(relative)
    }

    fn read(&self) -> Result<KeysFile> {
        let file = self.writer.host().read_keys_file(&self.account)?;
        Ok(file.unwrap())
    }

    fn write(&self, old: &str, new: &str) -> Result<()> {
        self.writer
            .write_keys_file(&self.account, old.as_bytes(), new.as_bytes())
    }

    fn modes(&self) -> [u32; 2] {
        [SSH, KEYS].map(|it| fs::metadata(self.path(it)).unwrap().mode() & 0o777)
    }

    #[track_caller]
    fn expect_obstacle(&self, words: &str) {
        let error = self.read().unwrap_err();
        assert!(
            error.is::<Obstacle>() && error.to_string().contains(words),
            "{error}"
        );
        for old in ["", "secret"] {
            assert!(self.write(old, "new").is_err());
        }
        self.expect_other_untouched();
    }

    #[track_caller]
    fn expect_other_untouched(&self) {
        assert_eq!(fs::read(self.path(OTHER)).unwrap(), b"secret");
        assert_eq!(fs::read_dir(self.path("other")).unwrap().count(), 1);
    }
}

const SSH: &str = "home/.ssh";
const KEYS: &str = "home/.ssh/authorized_keys";
const OTHER: &str = "other/authorized_keys";

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn modes_are_made_and_mended_as_sshd_wants_them() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.read().unwrap(), KeysFile::default());
    sandbox.write("", "a").unwrap();
    assert_eq!(sandbox.modes(), [0o700, 0o600]);
    for (path, mode) in [(SSH, 0o600), (KEYS, 0o200)] {
        set_mode(&sandbox.path(path), mode);
        assert!(sandbox.read().unwrap().has_wrong_mode);
        sandbox.write("a", "a").unwrap();
        assert_eq!(sandbox.modes(), [0o700, 0o600]);
    }
    set_mode(&sandbox.path(KEYS), 0o644);
    set_mode(&sandbox.path("home"), 0o775);
    let file = sandbox.read().unwrap();
    assert!(file.home_is_shared && !file.has_wrong_mode);
    for mode in [0o664, 0o646] {
        set_mode(&sandbox.path(KEYS), mode);
        sandbox.expect_obstacle("writable by others");
    }
}

#[test]
fn no_link_leads_to_another_file() {
    let sandbox = Sandbox::new();
    symlink("../other", sandbox.path(SSH)).unwrap();
    sandbox.expect_obstacle(".ssh is a symbolic link");
    fs::remove_file(sandbox.path(SSH)).unwrap();

    sandbox.write("", "a").unwrap();
    let keys = sandbox.path(KEYS);
    for target in [
        "/other/authorized_keys",
        "../../other/authorized_keys",
        "../../other/new",
    ] {
        fs::remove_file(&keys).unwrap();
        symlink(target, &keys).unwrap();
        sandbox.expect_obstacle("authorized_keys is a symbolic link");
    }
    fs::remove_file(&keys).unwrap();
    fs::hard_link(sandbox.path(OTHER), &keys).unwrap();
    sandbox.expect_obstacle("is a hard link");
    fs::remove_file(&keys).unwrap();
    mkfifo(&keys, Mode::S_IRWXU).unwrap();
    sandbox.expect_obstacle("not a regular file");
}

#[test]
fn a_link_under_the_temporary_name_is_not_written_through() {
    let sandbox = Sandbox::new();
    sandbox.write("", "a").unwrap();
    let temporary = sandbox.path("home/.ssh/.authorized_keys.kubeboot-new");
    symlink(sandbox.path(OTHER), &temporary).unwrap();
    sandbox.write("a", "b").unwrap();
    fs::hard_link(sandbox.path(OTHER), &temporary).unwrap();
    sandbox.write("b", "c").unwrap();
    assert_eq!(sandbox.read().unwrap().content, b"c");
    sandbox.expect_other_untouched();
}

#[test]
fn a_home_that_is_anothers_is_left_alone() {
    let mut sandbox = Sandbox::new();
    sandbox.account.uid += 1;
    sandbox.expect_obstacle("/home belongs to user");
    assert_eq!(fs::read_dir(sandbox.path("home")).unwrap().count(), 0);
}

#[test]
fn a_key_that_was_added_since_the_plan_is_not_lost() {
    let sandbox = Sandbox::new();
    sandbox.write("", "a\nb\n").unwrap();
    let error = sandbox.write("a\n", "c\n").unwrap_err();
    assert!(error.to_string().contains("someone else changed it"));
    assert_eq!(sandbox.read().unwrap().content, b"a\nb\n");
    assert_eq!(fs::read_dir(sandbox.path(SSH)).unwrap().count(), 1);
}

#[test]
fn the_first_line_with_the_whole_name_is_the_account() {
    let passwd = b"admins:x:1:1::/a:\n+::::::\nadmin:x:1000:50:Jos\xe9:/home/admin/:/bin/sh\r\n\
                   admin:x:0:0::/root:\nminus:x:4294967295:1::/m:\nhomeless:x:2:2:::";
    let admin = Account::find(passwd, "admin").unwrap().unwrap();
    assert_eq!((admin.uid, admin.gid), (1000, 50));
    assert_eq!(
        admin.keys_path().as_str(),
        "/home/admin/.ssh/authorized_keys"
    );
    assert_eq!(Account::find(passwd, "adm").unwrap(), None);
    for (name, line) in [("minus", "line 5 "), ("homeless", "line 6 ")] {
        let error = Account::find(passwd, name).unwrap_err();
        assert!(error.to_string().starts_with(line), "{error}");
    }
}
