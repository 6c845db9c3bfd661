# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# A disk is disks/NAME.img behind the loop device in NAME.loop, which it keeps until the lab goes down.
# NAME.plug holds "N DEVICE [SERIAL | LINK...]" while it is plugged into node N.

disk() {
  local disk=$state/disks/$1
  truncate -s ">$2" "$disk.img"
  if [[ -s $disk.loop ]]; then
    losetup --set-capacity "$(<"$disk.loop")"
  else
    losetup --find --show "$disk.img" >"$disk.loop"
  fi
  echo "$disk.img"
}

# The disk's loop device lies on a second one, in NAME.lower.loop. While that is empty, all I/O fails.
fallible-disk() {
  local disk=$state/disks/$1
  truncate -s "$2" "$disk.img"
  losetup --find --show "$disk.img" >"$disk.lower.loop"
  losetup --find --show --direct-io=on "$(<"$disk.lower.loop")" >"$disk.loop"
}

fail() { limit_loop "$(<"$state/disks/$1.lower.loop")" 1; }

mend() { limit_loop "$(<"$state/disks/$1.lower.loop")" 0; }

# limit_loop DEVICE BYTES: 0 lifts the limit. losetup cannot change it on a device that is set up.
limit_loop() {
  /usr/bin/python3 - "$@" <<'END'
import fcntl, struct, sys
SET_STATUS, GET_STATUS, SIZE_LIMIT_OFFSET = 0x4C04, 0x4C05, 32
with open(sys.argv[1], "rb") as device:
    status = bytearray(232)
    fcntl.ioctl(device, GET_STATUS, status)
    struct.pack_into("Q", status, SIZE_LIMIT_OFFSET, int(sys.argv[2]))
    fcntl.ioctl(device, SET_STATUS, status)
END
}

plug() {
  local disk=$state/disks/$1
  [[ -s $disk.loop ]] || die "there is no disk $1"
  lock_node "$2"
  # The kernel would let two nodes mount one loop device.
  (set -o noclobber && echo "${*:2}" >"$disk.plug") 2>/dev/null || die "disk $1 is already plugged: $(<"$disk.plug")"
  ! is_up "$2" || show_device "$1"
}

show_device() {
  local disk=$state/disks/$1 n device serial links="" loop
  read -r n device serial <"$disk.plug"
  [[ $serial != /dev/* ]] || links=$serial serial=""
  loop=$(<"$disk.loop")
  # shellcheck disable=SC2016  # the node's shell expands these
  (in_files_of "$n" sh -ec '
    device=$1 real=/sys/devices/virtual/block/$2 serial=$3 entry=/sys/block/${1##*/}
    mkdir "$entry"
    ln -s "$real/dev" "$real/size" "$real/ro" "$real/queue" "$real/holders" "$entry"
    if [ "$serial" ]; then
      mkdir "$entry/device"
      printf "%-40s\n" "Amazon Elastic Block Store" >"$entry/device/model"
      printf "%-20s\n" "$serial" >"$entry/device/serial"
    fi
    mknod "$device" b $(tr : " " <"$real/dev")
    for link in $4; do
      mkdir -p "${link%/*}"
      ln -sr "$device" "$link"
    done' sh "$device" "${loop##*/}" "$serial" "$links")
}

await_unmounted() {
  local loop
  loop=$(<"$state/disks/$1.loop")
  await "disk $1 to be unmounted" test ! -e "/sys/fs/ext4/${loop##*/}" -a ! -e "/sys/fs/xfs/${loop##*/}"
}

hide_device() {
  local disk=$state/disks/$1 n device rest links=()
  read -r n device rest <"$disk.plug"
  [[ $rest != /dev/* ]] || read -ra links <<<"$rest"
  ! is_up "$n" || (in_files_of "$n" rm -rf "${links[@]}" "$device" "/sys/block/${device##*/}")
  rm "$disk.plug"
}

unplug() {
  [[ -e $state/disks/$1.plug ]] || return 0
  await_unmounted "$1"
  hide_device "$1"
}

# Whoever has the old loop device open keeps it, with no bytes in it, as after a surprise removal.
yank() {
  local disk=$state/disks/$1 old
  old=$(<"$disk.loop")
  limit_loop "$old" 1
  hide_device "$1"
  mv "$disk.loop" "$disk.yanked-${old##*/}.loop"
  losetup --find --show "$disk.img" >"$disk.loop"
}

# Prints the number of the running node that has the disk, if there is one.
running_node_of() {
  local n
  [[ -e $state/disks/$1.plug ]] || return 0
  read -r n _ <"$state/disks/$1.plug"
  ! is_up "$n" || echo "$n"
}

# Prints where node N has the disk mounted, if it has. It needs no process of the node, which may be frozen.
mount_point_of() {
  local loop
  loop=$(<"$state/disks/$1.loop")
  findmnt --task "$(<"$state/n$2/pid")" -nf -o TARGET -S "$(<"/sys/block/${loop##*/}/dev")" || true
}

# A node that runs is paused meanwhile, so that the copy is of one moment, as a snapshot is.
copy-disk() {
  local n point=
  [[ ! -e $state/disks/$2.img ]] || die "there is a disk $2 already"
  n=$(running_node_of "$1")
  [[ ! $n ]] || point=$(mount_point_of "$1" "$n")
  if [[ $point ]]; then
    if [[ $(<"$(<"$state/cgroup")/n$n/cgroup.freeze") == 0 ]]; then
      # shellcheck disable=SC2064  # $n is gone by then
      trap "thaw $n" EXIT
      freeze "$n"
    fi
    await_frozen "$n"
    # A filesystem that has been shut down cannot be synced, and writes nothing more.
    sync --file-system "/proc/$(<"$state/n$n/pid")/root$point" || true
  elif [[ ! $n ]]; then
    await_unmounted "$1"
  fi
  cp --sparse=always "$state/disks/$1.img" "$state/disks/$2.img"
  disk "$2" 0
}

restore-disk() {
  await_unmounted "$1"
  # cp keeps the file, which the loop device has open.
  cp --sparse=always "$state/disks/$2.img" "$state/disks/$1.img"
  disk "$1" 0
  blockdev --flushbufs "$(<"$state/disks/$1.loop")"
}

# Opens the disk's mounted filesystem as descriptor 7.
# The mount is found by the loop device's number, and checked again once open, so no other filesystem can be hit.
open_filesystem() {
  local n point loop
  n=$(running_node_of "$1")
  [[ $n ]] || die "disk $1 is in no running node"
  point=$(mount_point_of "$1" "$n")
  [[ $point ]] || die "disk $1 is not mounted"
  loop=$(<"$state/disks/$1.loop")
  exec 7<"/proc/$(<"$state/n$n/pid")/root$point"
  [[ $(stat -Lc %d /dev/fd/7) == "$(stat -c %r "$loop")" ]] || die "$point is not on disk $1"
}

shut-down() (
  open_filesystem "$1"
  xfs_io -x -c shutdown /dev/fd/7
)

# NAME.hung tells `down` to resume it, since a process that waits for it cannot be killed.
hang() (
  open_filesystem "$1"
  touch "$state/disks/$1.hung"
  (($# == 1)) || (on "$(running_node_of "$1")" "${@:2}") 7<&-
  fsfreeze --freeze /dev/fd/7
)

resume() (
  open_filesystem "$1"
  fsfreeze --unfreeze /dev/fd/7
  rm "$state/disks/$1.hung"
)

resume_disks() {
  local mark
  # A new process, because `||` would switch off `set -e` in a function.
  for mark in "$state"/disks/*.hung; do "$self" resume "$(basename "$mark" .hung)" || true; done
}

# The nodes share one kernel, and so one instance of the filesystem.
lend() {
  local loop
  loop=$(<"$state/disks/$1.loop")
  # shellcheck disable=SC2016  # the node's shell expands these
  (on "$2" sh -ec '
    mknod /dev/lent b $(tr : " " <"/sys/devices/virtual/block/$1/dev")
    mkdir -p "$2"
    mount /dev/lent "$2"
    rm /dev/lent' sh "${loop##*/}" "$3")
}

disks_of() {
  local plug
  for plug in "$state"/disks/*.plug; do
    [[ $(<"$plug") != "$1 "* ]] || basename "$plug" .plug
  done
}

release_disks() {
  local record loop
  for record in "$state"/disks/*.loop; do
    loop=$(<"$record")
    # A kill may have come between losetup and its output.
    [[ $loop ]] || loop=$(losetup -nO NAME -j "${record%.loop}.img")
    [[ ! $loop ]] || losetup -d "$loop" || true
  done
}
