//! `kubeboot pki init` and `export`.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::{
    Context, DONE,
    args::{Output, host_directory},
    output,
};
use crate::{
    host::{FileEdit, Host, HostWriter},
    reconcile::{Action, Executor},
    x509::{Authority, Signer},
};

pub async fn init(host: Host, directory: &Path, dry_run: bool, output: Output) -> Result<u8> {
    write(
        host,
        directory,
        &Authority::generate(Timestamp::now())?,
        dry_run,
        output,
    )
    .await
}

pub async fn export(context: &Context, directory: &Path) -> Result<u8> {
    let survey = context.survey().await?;
    let trusts = survey.trusts();
    let mut signers = trusts
        .values()
        .flat_map(|trust| [&trust.clients, &trust.peers]);
    match signers.next() {
        Some(first @ Signer::Authority(authority)) if signers.all(|other| other == first) => {
            write(
                context.host.clone(),
                directory,
                authority,
                context.dry_run,
                context.output,
            )
            .await
        }
        Some(_) => {
            bail!(
                "this node uses kops' CAs or supplied certificates, not one shared CA; copy those files instead"
            )
        }
        None => bail!("this node uses no CA yet: {}", survey.report.open_points()),
    }
}

async fn write(
    host: Host,
    directory: &Path,
    authority: &Authority,
    dry_run: bool,
    output: Output,
) -> Result<u8> {
    let directory = host_directory(directory)?;
    let [certificate, key] = ["ca.crt", "ca.key"].map(|name| directory.join(name));
    for (path, content) in [
        (&certificate, authority.bundle.pem()),
        (&key, authority.key_pem.clone()),
    ] {
        ensure!(
            host.read_text(path)?.is_none_or(|found| found == content),
            "{path} exists, and a CA is never overwritten"
        );
    }
    let reason = format!("the CA {}", authority.fingerprint);
    let edits = [
        FileEdit::secret(key, authority.key_pem.clone(), &reason),
        FileEdit::certificate(certificate, authority.bundle.pem(), &reason),
    ];
    if !dry_run {
        let writer = HostWriter::new(host);
        for edit in &edits {
            writer.execute(edit).await?;
        }
    }
    let [first, second] = edits.map(|edit| edit.describe());
    output::changes(
        output,
        dry_run,
        &[
            first,
            second.then("copy both files to /etc/kubernetes/pki/etcd on every master"),
        ],
    );
    Ok(DONE)
}
