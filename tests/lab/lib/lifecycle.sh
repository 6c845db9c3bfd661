# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# The lab as a whole. Every process of a lab is in one cgroup, and every mount in a node's namespace.

die() {
  echo "lab: $*" >&2
  exit 1
}

# await WHAT COMMAND...: retries for about a minute.
await() {
  local deadline=$((SECONDS + 60))
  until "${@:2}"; do
    ((SECONDS < deadline)) || die "gave up waiting for $1"
    sleep 0.02
  done
}

join_cgroup() { echo "$BASHPID" >"$(<"$state/cgroup")/$1/cgroup.procs"; }

remove_cgroup() {
  [[ -d $1 ]] || return 0
  echo 1 >"$1/cgroup.kill"
  await "the processes of $1 to end" grep -qx 'populated 0' "$1/cgroup.events"
  find "$1" -depth -type d -delete
}

# Replaces this shell. Nothing of the caller's environment, least of all its credentials, gets in.
exec_isolated() {
  local aws
  mapfile -t aws <"$state/aws.env"
  exec env -i HOME=/root PATH="/root/bin:/opt/kubeboot:/opt/tools/bin:/usr/sbin:/usr/bin:/sbin:/bin" "${aws[@]}" "$@"
}

outside() (exec_isolated nsenter -t "$(<"$state/network.pid")" --net "$@")

up() {
  local hierarchy program
  ((EUID == 0)) || die "the lab needs root; make runs it with sudo"
  [[ -x $tools/bin/kubelet ]] || die "nothing is installed in $tools; run make setup"
  [[ ! -e $state/cgroup ]] || die "$state already holds a lab"
  hierarchy=$(findmnt -nft cgroup2 -o TARGET) || die "the lab needs a cgroup2 mount"
  mkdir -p "$state"/{bin,disks,share}
  echo "$hierarchy/${state##*/}" >"$state/cgroup"
  mkdir "$(<"$state/cgroup")"{,/control}
  join_cgroup control
  echo AWS_EC2_METADATA_DISABLED=true >"$state/aws.env"
  for program; do ln -L "$program" "$state/bin" 2>/dev/null || cp "$program" "$state/bin"; done

  setsid unshare --net sleep infinity </dev/null &>/dev/null &
  echo $! >"$state/network.pid"
  await "the network" test ! "/proc/$!/ns/net" -ef /proc/self/ns/net
  outside ip -batch - <<END
link set lo up
link add br0 address 02:00:00:00:00:fe type bridge
addr add 10.77.0.254/24 dev br0
addr add fd77::254/64 dev br0 nodad
link set br0 up
END
}

guard() {
  trap '' HUP INT TERM PIPE
  cat >/dev/null
  down
}

down() {
  # Never delete a directory that `up` did not fill.
  if [[ ! -e $state/cgroup ]]; then
    rmdir "$state" 2>/dev/null || true
    return
  fi
  resume_disks
  remove_cgroup "$(<"$state/cgroup")"
  release_disks
  rm -rf --one-file-system "$state"
}

partition() {
  (on "$1" nft -f -) <<END
table inet partition {
  chain in { type filter hook input priority 0; ip saddr 10.77.0.$2 drop; ip6 saddr fd77::$2 drop; }
  chain out { type filter hook postrouting priority 0; ip daddr 10.77.0.$2 drop; ip6 daddr fd77::$2 drop; }
}
END
}

heal() { (on "$1" nft 'add table inet partition; delete table inet partition'); }

cloud() {
  outside env LAB_DIR="$state" KUBEBOOT_LAB_TOOLS="$tools" PYTHONPATH="$here" \
    setsid "$tools/venv/bin/python" -B -m cloud </dev/null &>"$state/cloud.log" &
  until [[ -S $state/cloud.sock ]]; do
    kill -0 $! 2>/dev/null || die "the cloud did not start: $(<"$state/cloud.log")"
    sleep 0.05
  done
  printf '%s\n' AWS_EC2_METADATA_SERVICE_ENDPOINT=http://10.77.0.254:8169 AWS_ENDPOINT_URL=http://10.77.0.254:4566 \
    >"$state/aws.env.new"
  mv "$state/aws.env.new" "$state/aws.env"
}

cloud-call() { /usr/bin/python3 "$here/cloud_call.py" "$state/cloud.sock" "$1"; }

# It checks signatures, which the simulated S3 does not.
minio() {
  local address=10.77.0.254:9000 secret=lab-secret
  outside env HOME="$state" MINIO_UPDATE=off MINIO_BROWSER=off MINIO_ROOT_USER=lab MINIO_ROOT_PASSWORD=$secret \
    setsid "$tools/minio/bin/minio" server --quiet --address $address "$state/minio" </dev/null &>"$state/minio.log" &
  until outside curl -fs http://$address/minio/health/cluster; do
    kill -0 $! 2>/dev/null || die "MinIO did not start: $(<"$state/minio.log")"
    sleep 0.1
  done
  printf '%s\n' S3_ENDPOINT=http://$address S3_ACCESS_KEY_ID=lab S3_SECRET_ACCESS_KEY=$secret >>"$state/aws.env"
}
