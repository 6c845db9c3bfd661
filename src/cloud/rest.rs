//! The steps that the adapters on the shared REST client have in common.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use kubeboot_rest::{Client, Refusal, StatusCode};
use tokio::time::{Instant, sleep};

use super::{AttachOutcome, CloudVolume, VolumeList};

const MAX_PAGES: usize = 100;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// An operation is followed only to report its error. The next list shows what it has done.
const FOLLOW_LIMIT: Duration = Duration::from_secs(16);

/// One text from a metadata service.
pub async fn metadata_text(metadata: &Client, path: &str) -> Result<String> {
    let request = metadata.get("the metadata service", &Vec::from_iter(path.split('/')));
    let read = async { anyhow::Ok(str::from_utf8(&request.send().await?.body)?.to_owned()) };
    let text = read.await.with_context(|| format!("cannot read /{path}"))?;
    Ok(text.trim().to_owned())
}

/// Every item, or an error. `read_page` is given what the page before named as its next.
pub async fn all_pages<T, F>(read_page: impl Fn(Option<String>) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<(Vec<T>, Option<String>)>>,
{
    let mut all = Vec::new();
    let mut next = None;
    for _ in 0..MAX_PAGES {
        let (items, following) = read_page(next).await?;
        all.extend(items);
        next = following.filter(|it| !it.is_empty());
        if next.is_none() {
            return Ok(all);
        }
    }
    bail!("the list of volumes has more than the limit of {MAX_PAGES} pages")
}

/// Leaves out the volumes that have nothing to do with etcd, and any that two pages have both shown.
pub fn volume_list(mut volumes: Vec<CloudVolume>) -> VolumeList {
    volumes.retain(|volume| {
        !volume.markers.is_empty() || !volume.claims.as_ref().is_ok_and(BTreeMap::is_empty)
    });
    volumes.sort_by(|one, other| (&one.id, &one.handle).cmp(&(&other.id, &other.handle)));
    volumes.dedup_by(|one, other| one.handle == other.handle);
    VolumeList {
        volumes,
        free_slots: Vec::new(),
    }
}

/// Asks for each instance by itself. It fails only if there is an error and no address at all.
pub async fn each_address<F>(
    instances: Vec<String>,
    look_up: impl Fn(String) -> F,
) -> Result<BTreeMap<String, IpAddr>>
where
    F: Future<Output = Result<Option<IpAddr>>>,
{
    let answers = join_all(instances.iter().cloned().map(look_up)).await;
    let mut addresses = BTreeMap::new();
    let mut failure = None;
    for (instance, answer) in instances.into_iter().zip(answers) {
        match answer {
            Ok(address) => addresses.extend(address.map(|address| (instance, address))),
            Err(error) if has_status(&error, StatusCode::NOT_FOUND) => {}
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) if addresses.is_empty() => Err(error),
        _ => Ok(addresses),
    }
}

/// The name at the end of a resource's URL or ID.
pub fn last_segment(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or_default()
}

pub fn has_status(error: &anyhow::Error, status: StatusCode) -> bool {
    Refusal::of(error).is_some_and(|refusal| refusal.status == status)
}

/// What a failed request to attach has done. Only a 4xx shows that it has done nothing.
pub fn failed_attach(
    error: anyhow::Error,
    is_in_use: impl Fn(&Refusal) -> bool,
) -> Result<AttachOutcome> {
    match Refusal::of(&error) {
        Some(refusal) if is_in_use(refusal) => Ok(AttachOutcome::InUse),
        Some(refusal) if refusal.status.is_client_error() => Ok(AttachOutcome::Refused(error)),
        _ => Err(error),
    }
}

/// Asks less and less often until `look` gives the operation's end. `None` if it is still running.
pub async fn follow<T, F>(look: impl Fn() -> F) -> Result<Option<T>>
where
    F: Future<Output = Result<Option<T>>>,
{
    let deadline = Instant::now() + FOLLOW_LIMIT;
    let mut pause = FIRST_PAUSE;
    while Instant::now() + pause < deadline {
        sleep(pause).await;
        if let Some(end) = look().await? {
            return Ok(Some(end));
        }
        pause *= 2;
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[tokio::test]
    async fn a_list_that_never_ends_is_an_error() {
        let endless = all_pages(async |_| Ok((vec![1], Some("again".to_owned()))));
        assert!(endless.await.unwrap_err().to_string().contains("limit"));
    }

    #[tokio::test]
    async fn one_instances_failure_hides_no_other() {
        let look_up = async |id: String| Ok(Some(id.parse().map_err(|_| anyhow!("down"))?));
        let found = each_address(vec!["bad".into(), "10.0.0.1".into()], look_up).await;
        assert_eq!(Vec::from_iter(found.unwrap().into_keys()), ["10.0.0.1"]);
        assert!(each_address(vec!["bad".into()], look_up).await.is_err());
    }
}
