# shellcheck shell=bash disable=SC2016  # the guest expands the scripts
# The disk under a busy etcd fails writes but still reads, and is then mended.

start_writer main
break_disk main write write-zeroes
check "a disk that fails only writes is never ok, and status blames the disk and not the data" '
  is_never_ok main
  eventually says main "^failed: "
  says main dmesg
  [[ $(report main) != *"volume format"* ]]'
mend_disk main
check "once it is mended, the node converges by itself" converges
expect_nothing_lost "after failed writes"
