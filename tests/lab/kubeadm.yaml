# What kubeadm must be told in the lab: its images are local, /usr is read-only, and the kernel is the machine's.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
imageRepository: lab.invalid
controllerManager:
  extraArgs: [{name: flex-volume-plugin-dir, value: /var/lib/flexvolume}]
dns: {disabled: true}
proxy: {disabled: true}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  imagePullPolicy: Never
  ignorePreflightErrors: [CreateJob, SystemVerification]
node:
  imagePullPolicy: Never
  ignorePreflightErrors: [SystemVerification]
