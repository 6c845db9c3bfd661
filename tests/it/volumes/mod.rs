//! From disks to mounted filesystems. No test here needs kubelet.

mod attaching;
mod choosing;
mod formatting;
mod interruptions;
mod mounting;
