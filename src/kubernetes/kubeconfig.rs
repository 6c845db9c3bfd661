//! Reading a kubeconfig from the host.

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::Kubeconfig;

use crate::{host::Host, model::HostPath};

/// A kubeconfig with the files that it names inlined.
pub struct Loaded {
    pub path: HostPath,
    pub kubeconfig: Kubeconfig,
    /// The contents of the kubeconfig and of those files.
    pub texts: Vec<String>,
}

/// Loads the first of `candidates` that exists.
pub fn load_first(host: &Host, candidates: &[HostPath]) -> Result<Option<Loaded>> {
    for path in candidates {
        if let Some(loaded) = load(host, path)? {
            return Ok(Some(loaded));
        }
    }
    Ok(None)
}

/// Reads a kubeconfig and inlines the files it names, since those are host paths too.
fn load(host: &Host, path: &HostPath) -> Result<Option<Loaded>> {
    let Some(text) = host.read_text(path)? else {
        return Ok(None);
    };
    // The parser's message would quote the file, which holds keys.
    let mut kubeconfig = Kubeconfig::from_yaml(&text)
        .ok()
        .with_context(|| format!("{path} is not a valid kubeconfig"))?;
    let current = kubeconfig
        .contexts
        .iter()
        .find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
    let current = current
        .and_then(|named| named.context.clone())
        .with_context(|| format!("{path} has no current context"))?;

    let mut texts = vec![text];
    let mut inline = |name: Option<String>| -> Result<Option<String>> {
        let Some(name) = name else { return Ok(None) };
        let file = match path.split() {
            Some((directory, _)) if !name.starts_with('/') => directory.join(name),
            _ => HostPath::new(&name),
        };
        let content = host
            .read_text(&file)?
            .with_context(|| format!("{path} names {file}, which does not exist"))?;
        texts.push(content.clone());
        Ok(Some(content))
    };
    let clusters = kubeconfig
        .clusters
        .iter_mut()
        .filter(|named| named.name == current.cluster);
    for cluster in clusters.filter_map(|named| named.cluster.as_mut()) {
        if let Some(pem) = inline(cluster.certificate_authority.take())? {
            cluster
                .certificate_authority_data
                .get_or_insert(STANDARD.encode(pem));
        }
    }
    let users = kubeconfig
        .auth_infos
        .iter_mut()
        .filter(|named| Some(&named.name) == current.user.as_ref());
    for user in users.filter_map(|named| named.auth_info.as_mut()) {
        if let Some(pem) = inline(user.client_certificate.take())? {
            user.client_certificate_data
                .get_or_insert(STANDARD.encode(pem));
        }
        if let Some(pem) = inline(user.client_key.take())? {
            user.client_key_data
                .get_or_insert(STANDARD.encode(pem).into());
        }
        if let Some(token) = inline(user.token_file.take())? {
            user.token = Some(token.trim().into());
        }
    }
    Ok(Some(Loaded {
        path: path.clone(),
        kubeconfig,
        texts,
    }))
}
