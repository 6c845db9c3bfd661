//! A client for one service: its token, its counts and its allowance.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::Method;
use tokio::time::Instant;

use crate::{
    Access, Allowance, Cause, Context, Login, Request, allowance::Spending, target::Target,
};

/// A token is replaced this long before it expires.
const REFRESH_MARGIN: Duration = Duration::from_secs(120);
/// So that a login which has nothing newer is not repeated for each request.
const SHORTEST_USE: Duration = Duration::from_secs(10);
/// A token that does not expire may still be replaced in its file.
const LONGEST_USE: Duration = Duration::from_secs(15 * 60);

/// Makes requests to one service. Its clones share the token and the allowance.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    context: Context,
    service: &'static str,
    login: Box<dyn Login>,
    last_login: tokio::sync::Mutex<Option<LastLogin>>,
    spending: Mutex<Spending>,
}

struct LastLogin {
    access: Arc<Access>,
    stands_until: Instant,
}

impl Client {
    /// Sends nothing yet. `service` is its label in the metrics.
    pub fn new(
        context: &Context,
        service: &'static str,
        login: impl Login + 'static,
        allowance: Allowance,
    ) -> Self {
        Self(Arc::new(Shared {
            context: context.clone(),
            service,
            login: Box::new(login),
            last_login: tokio::sync::Mutex::default(),
            spending: Mutex::new(Spending::new(allowance)),
        }))
    }

    /// A request for the path of these segments, below the service's URL. Each is encoded, and so
    /// stays one segment. `action` is the permission to name if the request fails.
    pub fn request(&self, method: Method, action: &'static str, path: &[&str]) -> Request {
        let segments = path.iter().map(ToString::to_string).collect();
        Request::new(self.clone(), method, action, Target::Path(segments))
    }

    /// Like `request`, for the name of an object. Stores give `:` and `+` meanings of their own, so
    /// those are encoded too.
    pub fn object(&self, method: Method, action: &'static str, path: &[&str]) -> Request {
        let segments = path.iter().map(ToString::to_string).collect();
        Request::new(self.clone(), method, action, Target::Object(segments))
    }

    /// Short for a `request` with GET.
    pub fn get(&self, action: &'static str, path: &[&str]) -> Request {
        self.request(Method::GET, action, path)
    }

    /// A request for a URL that the service has named. It fails if that has another origin.
    pub fn follow(&self, method: Method, action: &'static str, url: &str) -> Request {
        Request::new(self.clone(), method, action, Target::Link(url.to_owned()))
    }

    /// How long a loop that polls this service must wait before its next request.
    pub fn wait(&self) -> Duration {
        self.spending().wait()
    }

    /// What it shares with the process's other clients.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) async fn access(&self) -> Result<Arc<Access>, Cause> {
        let mut last = self.0.last_login.lock().await;
        if let Some(last) = &*last
            && Instant::now() < last.stands_until
        {
            return Ok(last.access.clone());
        }
        let (access, stands_for) = match (self.0.login.log_in(self.context()).await, &*last) {
            (Ok(access), _) => {
                let usable_for = time_until_refresh(&access);
                (Arc::new(access), usable_for)
            }
            // The old token may still work, and only the service can tell.
            (Err(_), Some(last)) => (last.access.clone(), SHORTEST_USE),
            // Only as text. Otherwise the login's 404 could pass for the service's own.
            (Err(error), None) => return Err(Cause::Other(format!("{error:#}"))),
        };
        *last = Some(LastLogin {
            access: access.clone(),
            stands_until: Instant::now() + stands_for,
        });
        Ok(access)
    }

    pub(crate) async fn forget_access(&self) {
        *self.0.last_login.lock().await = None;
    }

    pub(crate) fn count_request(&self) {
        self.spending().count_request();
        let calls = self.context().calls();
        calls.send_modify(|tally| tally.entry(self.0.service).or_default().sent += 1);
    }

    pub(crate) fn count_throttling(&self, wait: Duration) {
        self.spending().throttle(wait);
        let calls = self.context().calls();
        calls.send_modify(|tally| tally.entry(self.0.service).or_default().throttled += 1);
    }

    fn spending(&self) -> MutexGuard<'_, Spending> {
        let spending = self.0.spending.lock();
        spending.unwrap_or_else(PoisonError::into_inner)
    }
}

fn time_until_refresh(access: &Access) -> Duration {
    let Some(lifetime) = access.lifetime else {
        return LONGEST_USE;
    };
    let usable_for = lifetime.saturating_sub(REFRESH_MARGIN);
    usable_for.clamp(SHORTEST_USE, LONGEST_USE)
}
