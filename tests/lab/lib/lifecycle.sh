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
  local variables
  mapfile -t variables <"$state/environment"
  exec env -i HOME=/root PATH="/root/bin:/opt/kubeboot:/opt/tools/bin:/usr/sbin:/usr/bin:/sbin:/bin" "${variables[@]}" "$@"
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
  printf '%s\n' AWS_EC2_METADATA_DISABLED=true CLOUD_METADATA_ENDPOINT=http://10.77.0.254:8169 >"$state/environment"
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

# set_variables NAME=VALUE...: for every later command. The last value of a name counts.
set_variables() { printf '%s\n' "$@" >>"$state/environment"; }

# Makes $state/server.{crt,key} for 10.77.0.254, under /share/lab-ca.crt. Later commands trust that beside the system's CAs.
server_certificate() {
  local new=(openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256) ca=$state/share/lab-ca.crt
  [[ ! -e $state/server.crt ]] || return 0
  "${new[@]}" -subj /CN=lab -keyout "$state/ca.key" -out "$ca" 2>/dev/null
  "${new[@]}" -subj /CN=cloud -keyout "$state/server.key" -out "$state/server.crt" -CA "$ca" -CAkey "$state/ca.key" \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:10.77.0.254 2>/dev/null
  cat /etc/ssl/certs/ca-certificates.crt "$ca" >"$state/share/ca-certificates.crt"
  set_variables SSL_CERT_FILE=/share/ca-certificates.crt
}
