# shellcheck shell=bash disable=SC2016  # the guest expands the scripts
# The image's first boot, with a blank NVMe disk. Nobody types anything.

plug main
power_on
check "the packaged unit formats and mounts the disk, starts kubelet, and converges" '
  converges
  [[ $(findmnt --task 1 --noheadings --output SOURCE,FSTYPE /mnt/master-main) == /dev/nvme*ext4 ]]
  [[ $(changes main format) == "it is new"* ]]
  systemctl is-active kubelet
  [[ $(systemctl show -P NRestarts kubeboot) == 0 ]]'
check "etcd serves, and doctor finds nothing wrong" '
  (use_etcd main && etcdctl put first boot)
  kubeboot doctor'
