//! Keeps credentials between requests. The SDK's providers fetch them anew each time.

use std::time::{Duration, SystemTime};

use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use kubeboot_rest::root_cause;
use object_store::aws::AwsCredential;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use crate::Cause;

/// EC2 has new credentials ready at least this long before the old ones expire.
const REFRESH_MARGIN: Duration = Duration::from_secs(5 * 60);
/// So that a provider which fails, or has nothing newer, is not asked for each request.
const SHORTEST_USE: Duration = Duration::from_secs(15);
/// Credentials that do not expire may still be replaced in their file.
const LONGEST_USE: Duration = Duration::from_secs(15 * 60);
/// Leaves a request the time to go on with the old credentials.
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(5);

/// A provider, and the last credentials that it gave.
pub struct CredentialCache {
    provider: SharedCredentialsProvider,
    /// With the time at which to ask again.
    cached: Mutex<Option<(Credentials, Instant)>>,
}

impl CredentialCache {
    pub fn new(provider: SharedCredentialsProvider) -> Self {
        let cached = Mutex::default();
        Self { provider, cached }
    }

    pub async fn get(&self) -> Result<AwsCredential, Cause> {
        let mut cached = self.cached.lock().await;
        if let Some((credentials, refresh_at)) = &*cached
            && Instant::now() < *refresh_at
        {
            return Ok(for_signing(credentials));
        }
        let (credentials, usable_for) = match (self.fetch().await, &*cached) {
            (Ok(fresh), _) => {
                let usable_for = time_until_refresh(&fresh);
                (fresh, usable_for)
            }
            // The old ones may still work, and only the server can tell.
            (Err(_), Some((old, _))) => (old.clone(), SHORTEST_USE),
            (Err(cause), None) => return Err(cause),
        };
        let signing = for_signing(&credentials);
        *cached = Some((credentials, Instant::now() + usable_for));
        Ok(signing)
    }

    async fn fetch(&self) -> Result<Credentials, Cause> {
        let problem = match timeout(PROVIDER_TIMEOUT, self.provider.provide_credentials()).await {
            Ok(Ok(credentials)) => return Ok(credentials),
            Ok(Err(error)) => root_cause(&error),
            Err(_) => Cause::Timeout(PROVIDER_TIMEOUT).to_string(),
        };
        Err(Cause::Other(format!("cannot get credentials: {problem}")))
    }
}

fn time_until_refresh(credentials: &Credentials) -> Duration {
    let Some(expiry) = credentials.expiry() else {
        return LONGEST_USE;
    };
    let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    left.saturating_sub(REFRESH_MARGIN)
        .clamp(SHORTEST_USE, LONGEST_USE)
}

fn for_signing(credentials: &Credentials) -> AwsCredential {
    AwsCredential {
        key_id: credentials.access_key_id().to_owned(),
        secret_key: credentials.secret_access_key().to_owned(),
        token: credentials.session_token().map(str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use aws_credential_types::provider::{error::CredentialsError, future};

    use super::*;

    /// Gives credentials that are named by the number of the call, and fails the third call.
    #[derive(Debug, Default)]
    struct Numbered(AtomicUsize);

    impl ProvideCredentials for Numbered {
        fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
        where
            Self: 'a,
        {
            let number = self.0.fetch_add(1, Ordering::Relaxed) + 1;
            let expiry = Some(SystemTime::now() + 2 * REFRESH_MARGIN);
            future::ProvideCredentials::ready(match number {
                3 => Err(CredentialsError::provider_error("down")),
                _ => Ok(Credentials::new(number.to_string(), "", None, expiry, "")),
            })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn credentials_are_renewed_before_they_expire_and_outlast_a_failed_renewal() {
        let cache = CredentialCache::new(SharedCredentialsProvider::new(Numbered::default()));
        for (seconds, expected) in [(0, "1"), (200, "1"), (101, "2"), (301, "2"), (16, "4")] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            assert_eq!(cache.get().await.unwrap().key_id, expected);
        }
    }
}
