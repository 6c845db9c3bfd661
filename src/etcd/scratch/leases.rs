//! Keeping a scratch etcd's leases alive. Their owners are not there to do it, and a lease that ran
//! out would take its keys with it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::etcd::client::Session;

/// etcd grants no lease for less than two seconds.
const POLL: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const AT_ONCE: usize = 32;

/// Runs `work`, and lets no lease end meanwhile.
pub async fn keeping_leases<T>(
    session: &Session,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let keep = async {
        let mut due = BTreeMap::new();
        loop {
            renew_those_due(session, &mut due)
                .await
                .context("cannot keep the restored leases alive")?;
            sleep(POLL).await;
        }
    };
    tokio::select! {
        result = work => result,
        failure = keep => failure,
    }
}

async fn renew_those_due(session: &Session, due: &mut BTreeMap<i64, Instant>) -> Result<()> {
    let now = Instant::now();
    let mut leases = session.leases().await?;
    leases.retain(|lease| due.get(lease).is_none_or(|time| *time <= now));
    let renew = |lease| async move { anyhow::Ok((lease, session.renew(lease).await?)) };
    let mut renewals = stream::iter(leases).map(renew).buffer_unordered(AT_ONCE);
    while let Some((lease, ttl)) = renewals.try_next().await? {
        due.insert(lease, now + LONGEST_PAUSE.min(ttl / 4));
    }
    Ok(())
}
