//! `adopt kubeadm` and `release`, on masters that real kubeadm has set up.

pub mod fixture;
mod mirror_pod;
mod one_master;
mod three_masters;
