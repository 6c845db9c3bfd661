# shellcheck shell=bash
# What the scripts that run in the guest can call.

# shellcheck disable=SC2034  # the scripts use them
NVME=/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_ VIRTIO=/dev/disk/by-id/virtio-

# Each process costs much under emulation, so it does not ask often.
eventually() { until "$@"; do sleep 2; done; }

converges() {
  eventually systemctl is-active --quiet kubeboot
  kubeboot status --wait --timeout 4m
}

# add_volume YAML: to the config, as an operator would.
add_volume() {
  echo "  - $1" >>/etc/kubeboot/config.yaml
  sync /etc/kubeboot/config.yaml
  systemctl restart kubeboot
}

# Prints "STATE: DETAIL: REMEDY" for each condition of a volume.
report() {
  local - status
  # The whole status would flood the trace of a check that fails.
  set +x
  status=$(kubeboot status -o json) || true
  jq -r --arg subject "volume/$1" '.conditions[] | select(.subject == $subject) | "\(.state): \(.detail): \(.remedy)"' <<<"$status"
}

# says VOLUME PATTERN
says() { [[ $(report "$1") =~ $2 ]]; }

# The agent looks at a disk every 10 s. So it must notice within two looks, and hold to that for two more.
is_never_ok() {
  local lines end=$((SECONDS + 20))
  while says "$1" '^ok'; do
    ((SECONDS < end))
    sleep 2
  done
  end=$((SECONDS + 20))
  while ((SECONDS < end)); do
    lines=$(report "$1")
    [[ $lines && $lines != ok* ]]
    sleep 2
  done
  ! kubeboot status
}

# changes VOLUME ACTION: prints the reason for each time that the agent did that.
changes() {
  kubeboot history -o json |
    jq -r --arg subject "volume/$1" --arg action "$2" '.changes[] | select(.subject == $subject and .action == $action) | .reason'
}

# Prints what a format or a new etcd cluster would change: the filesystem's UUID, and the IDs of the cluster and the member.
identity() (
  use_etcd "$1"
  blkid --probe --match-tag UUID --output value "$(findmnt --noheadings --output SOURCE "/mnt/master-$1")"
  etcdctl member list --write-out fields | grep -E '^"(Cluster|Member)ID"'
)

use_etcd() {
  local exports
  exports=$(kubeboot etcd env "$1") && eval "$exports"
}

# write_keys CLUSTER: for ever. The host records each key that etcd acknowledged, where a power cut cannot reach.
write_keys() {
  local key
  eventually use_etcd "$1"
  while sleep 1; do
    key=written/$1/$SRANDOM
    if etcdctl put "$key" "$key" >/dev/null; then echo "$key" >/dev/virtio-ports/acknowledged; fi
  done
}

# holds CLUSTER KEY...
holds() {
  local key values
  use_etcd "$1"
  values=$(etcdctl get --prefix --print-value-only written/)
  for key in "${@:2}"; do [[ $values$'\n' == *"$key"$'\n'* ]]; done
}
