//! Loop devices, and their faults.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Lab, Node, Output};

/// Room for XFS, and for the two log segments that etcd allocates.
const DEFAULT_MIB: u64 = 512;

/// A loop device that at most one node sees at a time.
#[derive(Clone)]
pub struct Disk {
    lab: Lab,
    pub name: String,
}

impl Disk {
    pub(super) fn named(lab: &Lab, name: &str) -> Self {
        let lab = lab.clone();
        let name = name.to_owned();
        Self { lab, name }
    }

    pub(super) fn blank(lab: &Lab, name: &str) -> Self {
        let disk = Self::named(lab, name);
        disk.grow_to_mib(DEFAULT_MIB);
        disk
    }

    pub(super) fn unreadable(lab: &Lab, name: &str) -> Self {
        let disk = Self::fallible(lab, name);
        disk.fail();
        disk
    }

    /// A blank disk that can `fail`. It cannot grow, be yanked or be restored.
    pub fn fallible(lab: &Lab, name: &str) -> Self {
        lab.script(&["fallible-disk", name, &format!("{DEFAULT_MIB}M")]);
        Self::named(lab, name)
    }

    /// Every read and write fails until `mend`. The device stays, and keeps its size.
    #[track_caller]
    pub fn fail(&self) {
        self.lab.script(&["fail", &self.name]);
    }

    #[track_caller]
    pub fn mend(&self) {
        self.lab.script(&["mend", &self.name]);
    }

    /// A new disk, plugged in nowhere, with the bytes that this one has now. A node that has it
    /// mounted pauses meanwhile.
    #[track_caller]
    pub fn copy(&self, name: &str) -> Self {
        self.lab.script(&["copy-disk", &self.name, name]);
        Self::named(&self.lab, name)
    }

    /// Puts the bytes of `copy` on this disk. Neither may be mounted.
    #[track_caller]
    pub fn restore_from(&self, copy: &Self) {
        self.lab.script(&["restore-disk", &self.name, &copy.name]);
    }

    /// Shuts its mounted filesystem down, as the kernel does after an error. Writes that were not
    /// synced are lost.
    #[track_caller]
    pub fn shut_down_filesystem(&self) {
        self.lab.script(&["shut-down", &self.name]);
    }

    /// Freezes its mounted filesystem until the returned thread ends. A process that writes to it
    /// cannot even be killed.
    pub fn hang_for(&self, period: Duration) -> JoinHandle<()> {
        self.lab.script(&["hang", &self.name]);
        let disk = self.clone();
        thread::spawn(move || {
            thread::sleep(period);
            disk.resume();
        })
    }

    /// Freezes its mounted filesystem as soon as `script` has run on its node, until `resume` or
    /// the end of the lab.
    #[track_caller]
    pub fn hang_after(&self, script: &str) {
        self.lab.script(&["hang", &self.name, "bash", "-c", script]);
    }

    #[track_caller]
    pub fn resume(&self) {
        self.lab.script(&["resume", &self.name]);
    }

    /// Mounts its filesystem on one more node, as from a file server, until that node is powered
    /// off.
    #[track_caller]
    pub fn lend(&self, node: &Node, path: &str) {
        self.lab
            .script(&["lend", &self.name, &node.number.to_string(), path]);
    }

    /// Makes it appear on `node` as `device`, such as `/dev/xvdu`, now and after each boot.
    #[track_caller]
    pub fn plug(&self, node: &Node, device: &str) {
        let number = node.number.to_string();
        self.lab.script(&["plug", &self.name, &number, device]);
    }

    /// It must not be mounted.
    #[track_caller]
    pub fn unplug(&self) {
        self.lab.script(&["unplug", &self.name]);
    }

    /// Unplugs it even if it is mounted. When it is plugged in again, it has another device number.
    #[track_caller]
    pub fn yank(&self) {
        self.lab.script(&["yank", &self.name]);
    }

    pub fn grow_to_mib(&self, size: u64) {
        self.lab.script(&["disk", &self.name, &format!("{size}M")]);
    }

    /// Runs a shell script on this machine, with the disk's file as `$DISK`. No node may be using
    /// it.
    #[track_caller]
    pub fn prepare(&self, script: &str) -> String {
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).env("DISK", self.file());
        Output::of(shell.current_dir(self.lab.share()), b"").text()
    }

    /// Changes bytes behind the back of any node.
    pub fn overwrite(&self, offset: u64, bytes: &[u8]) {
        let file = File::options().write(true).open(self.file()).unwrap();
        file.write_all_at(bytes, offset).unwrap();
    }

    /// Makes it read as a new encrypted EBS volume does. The bytes are the same each time.
    pub fn fill_with_noise(&self) {
        self.prepare(
            r#"head -c "$(stat -c %s "$DISK")" /dev/zero |
               openssl enc -aes-128-ctr -K "$(printf %032d 1)" -iv "$(printf %032d 1)" 1<>"$DISK""#,
        );
    }

    /// A checksum of every byte.
    pub fn checksum(&self) -> String {
        self.prepare(r#"cksum <"$DISK""#)
    }

    /// The type of filesystem on it, or an empty string.
    pub fn filesystem(&self) -> String {
        self.prepare(r#"blkid -p -s TYPE -o value "$DISK" || [ $? = 2 ]"#)
    }

    /// The filesystem's UUID, which every mkfs makes anew.
    pub fn uuid(&self) -> String {
        self.prepare(r#"blkid -p -s UUID -o value "$DISK""#)
    }

    /// The UUID and the hash seed of an ext4 that has been mounted. Even a mkfs that is given the
    /// UUID changes the seed.
    pub fn used_ext4(&self) -> Option<(u128, u128)> {
        let mut superblock = [0; 256];
        File::open(self.file())
            .unwrap()
            .read_exact_at(&mut superblock, 1024)
            .unwrap();
        let mount_time = &superblock[0x2c..0x30];
        let magic = &superblock[0x38..0x3a];
        let number =
            |offset: usize| u128::from_be_bytes(*superblock[offset..].first_chunk().unwrap());
        (magic == [0x53, 0xef] && mount_time != [0; 4]).then(|| (number(0x68), number(0xec)))
    }

    fn file(&self) -> PathBuf {
        self.lab.dir().join(format!("disks/{}.img", self.name))
    }
}
