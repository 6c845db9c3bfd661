# shellcheck shell=bash disable=SC2016  # the guest expands the scripts
# The power fails while etcd acknowledges writes, and while the agent formats another disk.

# shellcheck disable=SC2154  # ../run sets $vm
has_begun_mkfs() { (($(du --block-size 1K "$vm/spare.img" | cut -f1) > 64)); }

plug spare
slow_disk spare
start_writer main
check "a new disk is added" '
  eventually test -b "${NVME}spare"
  add_volume "{id: spare, device: ${NVME}spare}"'
on_host "the agent starts to format it" has_begun_mkfs
cut_power
power_on
check "after a power cut the node converges by itself, and the format that was cut short is done again" '
  converges
  changes spare format | grep interrupted
  touch /mnt/master-spare/usable'
resume_writer
expect_nothing_lost "after a power cut"
