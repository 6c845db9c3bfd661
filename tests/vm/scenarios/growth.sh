# shellcheck shell=bash disable=SC2016  # the guest expands the scripts
# Two disks double in size while they are mounted: an ext4 under a busy etcd, and an XFS.

plug cilium virtio-blk-pci
plug xfs virtio-blk-pci
check "two virtio disks are added" '
  add_volume "{id: xfs, device: ${VIRTIO}xfs, filesystem: xfs}"
  add_volume "{id: cilium, device: ${VIRTIO}cilium, tags: {k8s.io/etcd/cilium: a/a}}"
  converges
  echo kept >/mnt/master-xfs/file'

start_writer cilium
etcd_processes=$(inside pidof etcd)
grow_disk cilium 2
grow_disk xfs 2
check "both filesystems grow with no new mount, and the new space can be used" '
  for volume in cilium xfs; do
    eventually fallocate --length 1500M "/mnt/master-$volume/large"
    rm "/mnt/master-$volume/large"
    [[ $(changes $volume mount | wc -l) == 1 ]]
  done
  [[ $(</mnt/master-xfs/file) == kept ]]
  converges'
check "no etcd has restarted" "[[ \$(pidof etcd) == '$etcd_processes' ]]"
expect_nothing_lost "after growing"
