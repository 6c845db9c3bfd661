# shellcheck shell=bash disable=SC2154  # ../install sets $tools and $scratch
# QEMU, and the system that `make test-vm` boots in it.

GUEST_PACKAGES=(ca-certificates cryptsetup-bin dbus dmsetup e2fsprogs iproute2 jq kmod libseccomp2 procps
  qemu-guest-agent systemd-sysv udev xfsprogs)

virtual_machine() {
  if [[ $(dpkg --print-architecture) != amd64 ]] || ! grep -qx ID=debian /etc/os-release; then
    say "the virtual machine needs Debian on amd64"
    exit 2
  fi
  emulator
  guest_system
}

# Installing it could replace the machine's own QEMU tools.
emulator() {
  local from=$scratch/qemu packages
  [[ -d $tools/qemu ]] && return
  say "unpacking QEMU"
  apt_update
  packages=$(with_dependencies qemu-system-{x86,common,data} seabios | sort -u)
  # shellcheck disable=SC2086  # one word for each package
  unpack "$from" $packages
  rm "$from"/*.deb
  cat >"$from/run" <<'END'
#!/bin/sh
root=${0%/*}
export LD_LIBRARY_PATH="$root/usr/lib/x86_64-linux-gnu:$root/lib/x86_64-linux-gnu"
export QEMU_MODULE_DIR="$root/usr/lib/x86_64-linux-gnu/qemu"
exec "$root/usr/bin/qemu-system-x86_64" -L "$root/usr/share/seabios" -L "$root/usr/share/qemu" "$@"
END
  chmod +x "$from/run"
  mv "$from" "$tools/qemu"
}

# This machine's own release, so that programs built here run in it.
guest_system() {
  local tree=$scratch/guest mirror release
  [[ -d $tools/guest ]] && return
  system_packages mmdebstrap
  say "making the virtual machine's system with mmdebstrap"
  mirror=$(apt_mirrors | grep -E '^https?://.*/debian/$' | sed -n 1p) || true
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  unshare --mount mmdebstrap --variant=apt --include="${GUEST_PACKAGES[*]}" "$release" "$tree" ${mirror:+"$mirror"} \
    &>"$scratch/mmdebstrap.log" || { tail "$scratch/mmdebstrap.log" >&2 && false; }
  guest_kernel "$tree"
  mv "$tree" "$tools/guest"
}

# guest_kernel TREE: only unpacked, since it mounts an ext4 on NVMe without an initramfs.
guest_kernel() {
  local package modules
  apt_update
  package=$(apt-cache depends linux-image-cloud-amd64 | grep -oE 'linux-image-[0-9].*')
  unpack "$scratch/kernel" "$package"
  modules=$(find "$scratch/kernel" -type d -path '*/lib/modules')
  cp -a "$modules" "$1/usr/lib"
  cp "$scratch"/kernel/boot/vmlinuz-* "$1/boot/vmlinuz"
  chroot "$1" depmod "${package#linux-image-}"
}
