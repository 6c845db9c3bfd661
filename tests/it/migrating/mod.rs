//! Taking over from kops and kubeadm, and giving the cluster back.

mod kops;
mod kubeadm;
