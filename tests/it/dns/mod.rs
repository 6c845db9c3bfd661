//! Publishing the members' names and the API's, and checking that they resolve.

mod hosts;
pub mod rfc2136;
mod route53;

use crate::lab::{Node, eventually};

pub const API_NAME: &str = "api.internal.demo.example.com";

/// The sorted addresses that a program on the node gets for `name`.
pub fn resolve(node: &Node, name: &str) -> Vec<String> {
    let script = format!(
        "python3 -Sc 'import socket; print(*{{a[4][0] for a in socket.getaddrinfo(\"{name}\", 0)}})'"
    );
    let mut addresses: Vec<_> = node
        .run(&script)
        .stdout
        .split_whitespace()
        .map(str::to_owned)
        .collect();
    addresses.sort();
    addresses
}

#[track_caller]
pub fn wait_until_resolving(node: &Node, name: &str, addresses: &[String]) {
    eventually(
        &format!("{name} resolves to {addresses:?} on {}", node.name()),
        || {
            let found = resolve(node, name);
            if found == addresses {
                Ok(())
            } else {
                Err(format!("it resolves to {found:?}"))
            }
        },
    );
}
