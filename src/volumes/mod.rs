//! From tagged or listed volumes to mounted filesystems.
//!
//! `attach` decides which volumes this node holds (on metal the config file does), and `disk` runs
//! once for each of them.

pub mod attach;
mod device;
pub mod disk;
mod remedies;
