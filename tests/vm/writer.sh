# shellcheck shell=bash disable=SC2154  # ./run sets $vm
# A client that writes to one etcd cluster while faults strike. The cluster's volume has the same name.

# start_writer CLUSTER
start_writer() {
  written_to=$1
  identity=$(inside bash -eo pipefail -c "identity $1")
  resume_writer
}

# A power cut ends it.
resume_writer() {
  inside systemd-run --quiet --unit writer --setenv BASH_ENV=/root/guest.sh bash -c "write_keys $written_to"
  await_writes
}

acknowledged() { grep "^written/$written_to/" "$vm/acknowledged" || true; }
has_acknowledged() { (($(acknowledged | wc -l) >= $1)); }
await_writes() { on_host "etcd $written_to acknowledges writes" has_acknowledged $(($(acknowledged | wc -l) + 2)); }

# expect_nothing_lost OCCASION: it also stops the writer.
expect_nothing_lost() {
  await_writes
  inside systemctl stop writer
  check "$1: etcd takes writes, and has all $(acknowledged | wc -l) that it acknowledged" "holds $written_to $(acknowledged | xargs)"
  check "$1: it is the same member, on the same filesystem" "[[ \$(identity $written_to) == '$identity' ]]"
}
