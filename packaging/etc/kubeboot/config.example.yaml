# Copy to /etc/kubeboot/config.yaml, then check it with `kubeboot plan`.
# Each key is also a flag and a KUBEBOOT_… variable: see `kubeboot --help`.

# aws, azure, digitalocean, gce, hetzner, openstack or metal. In a cloud, tags stand in for volumes and peers.
cloud: metal
master: true
clusterId: demo.example.com

# kubeboot formats a listed device only if it can show that the device is new.
# One that already holds an ext4 or XFS, whoever made it, is mounted and written to.
volumes:
  - id: main # mounted at /mnt/master-main
    device: /dev/disk/by-id/CHANGE-ME-1
    tags:
      k8s.io/etcd/main: "a/a" # this member / all members
  - id: events
    device: /dev/disk/by-id/CHANGE-ME-2
    tags:
      k8s.io/etcd/events: "a/a"

# For three masters, make the tags "a/a,b,c" and so on, give each master the CA that
# `kubeboot pki init` writes, and list the addresses:
# peers: {a: 10.0.0.1, b: 10.0.0.2, c: 10.0.0.3}

# Runs the API server, the controller manager and the scheduler, with the host's kubeadm.
# controlPlane: {}

# Without a store no backups are taken. s3://BUCKET/PREFIX works too.
# etcdBackupStore: file:///srv/backups
# Public keys from age-keygen. Backups are then encrypted, and hold the cluster's keys.
# etcdBackupRecipients: []

# Taints and addons wait for this file. `none` turns them off.
# kubeconfig: /etc/kubernetes/admin.conf
# channels: [/srv/addons/channel.yaml]

# Keeps a block of this user's ~/.ssh/authorized_keys in step with a file or an object.
# authorizedKeys: {user: admin, from: /etc/kubeboot/admins.pub}
