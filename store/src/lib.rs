//! Object storage for kubeboot and `channels`.
