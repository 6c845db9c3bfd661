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

fn or_unknown(name: &str, checked: Result<Vec<Finding>>) -> Vec<Finding> {
    checked.unwrap_or_else(|error| {
        vec![Finding::new(
            &subject(name),
            Assessment::Unknown,
            format!("{error:#}"),
        )]
    })
}

/// An image may leave its config to cloud-init, and is then checked as a master's. Nothing here uses the network.
pub fn of_image(host: &Host, settings: Option<&Settings>) -> Vec<Finding> {
    let config = match settings {
        Some(_) => fine("config", "it is valid"),
        None => Finding::new(
            &subject("config"),
            Assessment::Skipped(None),
            "the image has none, so each node must be given one",
        ),
    };
    [
        vec![config],
        or_unknown("tools", tools::check(host, settings)),
        or_unknown("image", image::check(host, settings)),
    ]
    .concat()
}

pub fn of_machine(host: &Host, settings: &Settings) -> Vec<Finding> {
    let mut basics = vec![fine("config", "it is valid")];
    if settings.master && settings.backups.store.is_none() {
        basics.push(Finding::new(
            &subject("config"),
            Assessment::Skipped(None),
            "no --etcd-backup-store is named, so no backups are taken",
        ));
    }
    [
        basics,
        or_unknown("tools", tools::check(host, Some(settings))),
        or_unknown("volumes", missing_devices(host, settings)),
        or_unknown("kernel", tools::kernel(host, settings)),
        or_unknown("privileges", permissions::on_host(host)),
    ]
    .concat()
}

/// What a dry run could not read, and what will not mend by itself. Work that is merely to come is no fault.
pub fn of_dry_run(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.retain(|finding| {
        matches!(
            finding.state,
            State::Blocked | State::Failed | State::Unknown
        )
    });
    // It reads all that the agent reads: the cloud, the stores, the zone and the channels.
    if findings
        .iter()
        .all(|finding| finding.state != State::Unknown)
    {
        let detail = "a dry run could read all that it needs; writes to the cloud were not tried";
        findings.insert(0, fine("access", detail));
    }
    findings
}

/// A dry run only waits for these, as it does for a busy device or an attachment, and gives no remedy.
fn missing_devices(host: &Host, settings: &Settings) -> Result<Vec<Finding>> {
    let (Cloud::Metal { volumes, .. }, true) = (&settings.cloud, settings.master) else {
        return Ok(Vec::new());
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
