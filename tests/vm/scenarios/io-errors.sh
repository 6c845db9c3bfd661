# shellcheck shell=bash disable=SC2016  # the guest expands the scripts
# The disk under a busy etcd fails every request, and is then mended.

start_writer main
break_disk main read write write-zeroes
check "a disk that fails every request is never ok, and status says to mend it" '
  is_never_ok main
  says main "^failed: the disk under /mnt/master-main is failing.*mend the disk"'
mend_disk main
check "once it is mended, the node converges by itself" converges
expect_nothing_lost "after failed reads and writes"
