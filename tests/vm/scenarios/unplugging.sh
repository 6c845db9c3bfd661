# shellcheck shell=bash disable=SC2016  # the guest expands the scripts
# The disk is pulled out from under a busy etcd. A blank disk that is not in the config arrives before it returns.

start_writer main
device_before=$(inside bash -c 'realpath "${NVME}main"')
unplug main
check "an unplugged disk is never ok, its etcd is stopped, and status says to bring it back" '
  is_never_ok main
  says main "^failed: .* is gone.*bring the disk back"
  [[ ! $(findmnt /mnt/master-main) && ! $(ls -A /mnt/master-main) ]]
  while [[ $(ss --no-header --listening --tcp sport 4001) ]]; do sleep 2; done'

plug stranger
check "another disk arrives" 'eventually test -b "${NVME}stranger"'
plug main
check "the disk returns under another name, and the node converges by itself" "
  converges
  [[ \$(realpath \"\${NVME}main\") != $device_before ]]"
expect_nothing_lost "after unplugging"
check "nothing was written to the other disk" '[[ $(blkid --probe "${NVME}stranger") == "" ]]
  read -ra counters <"/sys/class/block/$(basename "$(realpath "${NVME}stranger")")/stat"
  ((counters[4] == 0))'
