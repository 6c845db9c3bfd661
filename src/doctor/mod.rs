//! `kubeboot doctor`: whether this machine, or an image of one, has what the agent needs.

mod image;
mod permissions;
mod tools;

use anyhow::Result;
pub use permissions::in_kubernetes;

use crate::{
    config::{Cloud, Settings},
    host::Host,
    model::Source,
    reconcile::{Assessment, Finding, State, Subject},
};

fn subject(name: &str) -> Subject {
    Subject::Other(name.to_owned())
}

fn fine(name: &str, detail: impl Into<String>) -> Finding {
    Finding::new(&subject(name), Assessment::Ok, detail)
}

fn fault(name: &str, detail: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding::new(&subject(name), Assessment::blocked(remedy), detail)
}

fn skipped(name: &str, detail: impl Into<String>) -> Finding {
    Finding::new(&subject(name), Assessment::Skipped(None), detail)
}

fn unknown(name: &str, detail: impl Into<String>) -> Finding {
    Finding::new(&subject(name), Assessment::Unknown, detail)
}

/// Turns the failure of a check into a finding, so that the other checks still run.
fn or_unknown(name: &str, checked: Result<Vec<Finding>>) -> Vec<Finding> {
    checked.unwrap_or_else(|error| vec![unknown(name, format!("{error:#}"))])
}

/// Checks an image, without the network. One that leaves its config to cloud-init is checked as a
/// master's.
pub fn of_image(host: &Host, settings: Option<&Settings>) -> Vec<Finding> {
    let config = match settings {
        Some(_) => fine("config", "it is valid"),
        None => skipped(
            "config",
            "the image has none, so each node must be given one",
        ),
    };
    [
        vec![config],
        tools::check(host, settings),
        or_unknown("image", image::check(host, settings)),
    ]
    .concat()
}

/// Checks the config, tools, devices, kernel and privileges of this machine.
pub fn of_machine(host: &Host, settings: &Settings) -> Vec<Finding> {
    let mut basics = vec![fine("config", "it is valid")];
    if settings.master && settings.backups.store.is_none() {
        basics.push(skipped(
            "config",
            "no --etcd-backup-store is named, so no backups are taken",
        ));
    }
    [
        basics,
        tools::check(host, Some(settings)),
        or_unknown("volumes", missing_devices(host, settings)),
        or_unknown("kernel", tools::kernel(host, settings)),
        or_unknown("privileges", permissions::on_host(host)),
    ]
    .concat()
}

/// Keeps what a dry run could not read, and what needs the operator. Pending work is no fault.
pub fn of_dry_run(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.retain(|finding| {
        matches!(
            finding.state,
            State::Blocked | State::Failed | State::Unknown
        )
    });
    // A dry run reads all that the agent reads: the cloud, the stores, the zone and the channels.
    if findings
        .iter()
        .all(|finding| finding.state != State::Unknown)
    {
        let detail = "a dry run could read all that it needs; writes to the cloud were not tried";
        findings.insert(0, fine("access", detail));
    }
    findings
}

/// Reports metal's volumes that do not exist. A dry run would only wait for them, with no remedy.
fn missing_devices(host: &Host, settings: &Settings) -> Result<Vec<Finding>> {
    let volumes = match &settings.cloud {
        Cloud::Metal { volumes, .. } if settings.master => volumes,
        _ => return Ok(Vec::new()),
    };
    let mut findings = Vec::new();
    for volume in volumes {
        if let Source::Device(path) | Source::Directory(path) = &volume.source
            && host.metadata(path)?.is_none()
        {
            let remedy = format!(
                "attach or create it, or correct the path of volume {} in the config file",
                volume.id
            );
            findings.push(fault("volumes", format!("{path} does not exist"), remedy));
        }
    }
    Ok(findings)
}
