//! kubeboot turns a bare machine into a Kubernetes control-plane node, and keeps it one.
//!
//! This library is the `kubeboot` program. It has no interface for other Rust code.

mod addons;
mod allocator;
mod app;
mod cli;
mod cloud;
mod config;
mod control_plane;
mod cri;
mod dns;
mod doctor;
mod etcd;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod http;
mod images;
mod kubelet;
mod kubernetes;
mod model;
mod node;
mod peers;
mod pki;
mod reconcile;
mod ssh_keys;
mod static_pod;
mod status;
mod volumes;
mod x509;

use std::process::ExitCode;

/// The loops mostly wait, and whatever blocks has a thread of its own.
const WORKER_THREADS: usize = 2;
/// An unoptimised build moves the SDK's large futures through the stack. Only the pages that are touched cost memory.
const STACK_SIZE: usize = 16 << 20;

/// Runs the command that the arguments name.
#[doc(hidden)]
pub fn main() -> anyhow::Result<ExitCode> {
    allocator::favour_memory();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .thread_stack_size(STACK_SIZE)
        .enable_all()
        .build()?;
    let code = runtime.block_on(cli::main());
    // A read of a hung device must not keep the process from ending.
    runtime.shutdown_background();
    Ok(code)
}
