# shellcheck shell=bash disable=SC2016  # the guest expands the scripts
# A second etcd cluster on a LUKS mapping, which nothing opens at boot.

plug encrypted
check "a LUKS disk that the config names in place of its mapping is left alone" '
  eventually test -b "${NVME}encrypted"
  head --bytes 32 /dev/urandom >/root/luks.key
  cryptsetup luksFormat --batch-mode --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --luks2-keyslots-size 1M \
    "${NVME}encrypted" /root/luks.key
  add_volume "{id: events, device: ${NVME}encrypted, tags: {k8s.io/etcd/events: a/a}}"
  eventually says events "^blocked: .*crypto_LUKS signature"
  cryptsetup open --key-file /root/luks.key "${NVME}encrypted" events'
check "a new mapping is not formatted until the operator types the remedy" '
  sed -i "s|${NVME}encrypted|/dev/mapper/events|" /etc/kubeboot/config.yaml
  sync
  systemctl restart kubeboot
  eventually says events "^blocked: .*looks random.*format it once: "
  [[ ! $(changes events format) ]]
  remedy=$(report events)
  bash -c "${remedy##*format it once: }"
  converges
  [[ $(lsblk --noheadings --output MOUNTPOINT /dev/mapper/events) == /mnt/master-events ]]'

start_writer events
cut_power
power_on
check "while the mapping is closed, status names it and the other cluster serves" '
  eventually says events "^blocked: .*/dev/mapper/events"
  use_etcd main
  eventually etcdctl put without events'
check "once it is opened, the node converges by itself" '
  cryptsetup open --key-file /root/luks.key "${NVME}encrypted" events
  converges'
resume_writer
expect_nothing_lost "after a power cut under LUKS"
