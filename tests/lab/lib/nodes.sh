# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# A node has its own network, mounts, processes, /etc, /var and /dev. It shares /usr, read-only.

is_up() { [[ -e $state/n$1/pid ]]; }

# Until this command ends. The cloud plugs disks in at its own time, which may be that of a boot or a power-off.
lock_node() {
  exec 8>"$state/n$1.lock"
  flock 8
}

# Replaces this shell. It joins the node's cgroup first: runc fails outside its cgroup namespace.
on() {
  is_up "$1" || die "node $1 is off"
  join_cgroup "n$1/init"
  exec_isolated nsenter -t "$(<"$state/n$1/pid")" -n -m -u -i -p -C "${@:2}"
}

# Like `on`, but it shares only the node's files. So it runs while the node is frozen, and keeps no power-off waiting.
in_files_of() { exec_isolated nsenter -t "$(<"$state/n$1/pid")" -m "${@:2}"; }

# daemon N NAME COMMAND...: starts it in the background, logging to /var/log/NAME.log.
daemon() {
  # shellcheck disable=SC2016  # the node's shell expands these
  (on "$1" sh -c 'setsid "$@" >>"/var/log/$0.log" 2>&1 &' "${@:2}") </dev/null
}

boot() {
  local n=$1 node=$state/n$1 pid plugged
  lock_node "$n"
  ! is_up "$n" || die "node $n is already up"
  mkdir -p "$node/root" "$(<"$state/cgroup")/n$n"
  rm -f "$node/root/.booted"
  (
    join_cgroup "n$n"
    exec_isolated LAB_DIR="$state" KUBEBOOT_LAB_TOOLS="$tools" \
      setsid unshare -n -m -u -i -p -C --fork --kill-child "$self" init "$n"
  ) </dev/null &>"$node/init.log" 8>&- &
  until [[ -s $node/root/.booted ]]; do
    kill -0 $! 2>/dev/null || die "node $n did not boot: $(<"$node/init.log")"
    sleep 0.02
  done
  pid=$(<"$node/root/.booted")
  echo "$pid" >"$node/pid"
  outside ip -batch - <<END
link add v$n type veth peer name eth0 address 02:00:00:00:00:$(printf %02x "$n") netns $pid
link set v$n master br0 up
END
  (on "$n" ip -batch -) <<END
link set lo up
addr add 10.77.0.$n/24 dev eth0
addr add fd77::$n/64 dev eth0 nodad
link set eth0 up
END
  for plugged in $(disks_of "$n"); do show_device "$plugged"; done
  start_baked "$n" 8>&-
}

power-off() {
  lock_node "$1"
  is_up "$1" || return 0
  outside ip link delete "v$1"
  rm "$state/n$1/pid"
  remove_cgroup "$(<"$state/cgroup")/n$1"
}

# The nodes are frozen first, so that no process sees its filesystem die.
power-cut() {
  local n plugged
  for n; do freeze "$n"; done
  for n; do
    await_frozen "$n"
    for plugged in $(disks_of "$n"); do
      [[ ! $(mount_point_of "$plugged" "$n") ]] || shut-down "$plugged"
    done
  done
  for n; do
    power-off "$n"
    for plugged in $(disks_of "$n"); do await_unmounted "$plugged"; done
  done
}

await_frozen() { await "node $1 to pause" grep -qx 'frozen 1' "$(<"$state/cgroup")/n$1/cgroup.events"; }

freeze() { echo 1 >"$(<"$state/cgroup")/n$1/cgroup.freeze"; }

thaw() { echo 0 >"$(<"$state/cgroup")/n$1/cgroup.freeze"; }

destroy() {
  local plugged
  power-off "$1"
  for plugged in $(disks_of "$1"); do unplug "$plugged"; done
  rm -rf --one-file-system "$state/n$1"
}

# The node's PID 1. It builds a root that holds neither the machine's /etc nor its disks.
init() {
  local n=$1 root=$state/n$1/root outer_pid
  ((BASHPID == 1)) || die "init is for boot to run"
  read -r outer_pid _ </proc/self/stat
  hostname "n$n"
  mount --bind "$root" "$root"
  cd "$root" || exit
  [[ -e etc/machine-id ]] || first_boot "$n"
  mount -o bind,ro /usr usr
  mount -o bind,ro "$tools" opt/tools
  mount -o bind,ro "$state/bin" opt/kubeboot
  mount --bind "$state/share" share
  mount -t tmpfs -o mode=755 tmpfs run
  mount_kernel_filesystems
  pivot_root . .old
  cd /
  umount -l /.old
  mount --make-rshared /
  echo "$outer_pid" >/.booted
  while :; do
    sleep 3600 &
    wait $! || true
  done
}

first_boot() {
  local name
  mkdir -p usr etc/kubernetes/manifests var/{lib,log} opt/{tools,kubeboot} share run tmp proc sys dev mnt root/bin .old
  for name in bin sbin lib lib64; do ln -s "usr/$name" "$name"; done
  ln -s ../run var/run
  ln -s ../proc/self/mounts etc/mtab
  ln -s /usr/lib/os-release etc/os-release
  cp -a /etc/{alternatives,ld.so.cache,mke2fs.conf} etc
  mkdir -p etc/ssl/certs
  cp /etc/ssl/certs/ca-certificates.crt etc/ssl/certs
  cp /etc/ssl/openssl.cnf etc/ssl
  cp "$here"/etc/* etc
  echo root:x:0:0::/root:/bin/sh >etc/passwd
  echo root:x:0: >etc/group
  printf '127.0.0.1 localhost\n10.77.0.%s n%s\n' "$1" "$1" >etc/hosts
  : >etc/resolv.conf
  tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
}

mount_kernel_filesystems() {
  local device name major minor setting fake
  mount -t proc proc proc
  mount -t sysfs -o ro sysfs sys
  mount -t tmpfs -o mode=755 tmpfs sys/block
  mount -t cgroup2 cgroup2 sys/fs/cgroup
  mkdir sys/fs/cgroup/init
  echo 1 >sys/fs/cgroup/init/cgroup.procs

  mount -t tmpfs -o mode=755 tmpfs dev
  for device in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0; do
    IFS=: read -r name major minor <<<"$device"
    mknod -m 666 "dev/$name" c "$major" "$minor"
  done
  mkdir dev/{pts,shm}
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx /proc/self/fd dev
  ln -s fd/0 dev/stdin
  ln -s fd/1 dev/stdout
  ln -s fd/2 dev/stderr
  ln -s null dev/kmsg

  # kubelet would set these for the whole machine unless they already read as it wants.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    name=${setting%=*} fake=run/sysctl.${name//\//.}
    echo "${setting#*=}" >"$fake"
    mount --bind "$fake" "proc/sys/$name"
  done
}
