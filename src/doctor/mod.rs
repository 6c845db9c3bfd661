//! `kubeboot doctor`: whether this machine, or an image of one, has what the agent needs.

mod image;
mod permissions;
mod tools;

use anyhow::Result;
pub use permissions::in_kubernetes;

use crate::{
    config::Settings,
    host::Host,
    reconcile::{Finding, State},
};

fn fine(subject: &str, detail: impl Into<String>) -> Finding {
    Finding::new(subject, State::Ok, detail)
}

fn fault(subject: &str, detail: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { remedy: Some(remedy.into()), ..Finding::new(subject, State::Blocked, detail) }
}

fn or_unknown(subject: &str, checked: Result<Vec<Finding>>) -> Vec<Finding> {
    checked.unwrap_or_else(|error| vec![Finding::new(subject, State::Unknown, format!("{error:#}"))])
}

/// An image may leave its config to cloud-init, and is then checked as a master's. Nothing here uses the network.
pub fn of_image(host: &Host, settings: Option<&Settings>) -> Vec<Finding> {
    let config = match settings {
        Some(_) => fine("config", "it is valid"),
        None => Finding::new("config", State::Skipped, "the image has none, so each node must be given one"),
    };
    [vec![config], or_unknown("tools", tools::check(host, settings)), or_unknown("image", image::check(host, settings))]
        .concat()
}

pub fn of_machine(settings: &Settings) -> Vec<Finding> {
    let host = &settings.host;
    let basics = vec![fine("config", "it is valid")];
    [
        basics,
        or_unknown("tools", tools::check(host, Some(settings))),
        or_unknown("kernel", tools::kernel(settings)),
        or_unknown("privileges", permissions::on_host(host)),
    ]
    .concat()
}
