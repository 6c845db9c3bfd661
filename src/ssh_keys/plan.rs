//! What to do about a user's keys. It does no I/O.

use std::collections::BTreeSet;

use super::{
    files::{Refusal, managed_keys, parse_list, with_keys},
    key::{Flaw, Key},
};
use crate::{
    host::{Account, KeysFile, Obstacle},
    model::{HostPath, Observed, join},
    reconcile::{Action, Assessment, Change, Condition, Plan, Subject, diff},
};

/// How many keys a log line names, of those that come and of those that go.
const NAMED_KEYS: usize = 5;

/// The one action of this loop.
#[derive(Clone, Debug)]
pub struct WriteKeys {
    pub account: Account,
    /// What the file must still hold.
    pub old: Vec<u8>,
    pub new: Vec<u8>,
    source: String,
}

/// Why the keys are, or are not, in step.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeysCondition {
    #[error("{} from {url} in {path}", count(*keys))]
    InStep {
        keys: usize,
        url: String,
        path: HostPath,
    },
    #[error("for /etc/passwd to list the user {0}")]
    NoUser(String),
    #[error("for the home directory {0} to exist")]
    NoHome(HostPath),
    #[error("{0} does not exist; the keys stay as they are")]
    NoSource(String),
    #[error("{0}; the keys stay as they are")]
    Unreadable(String),
    #[error("{0}: {1}; the keys stay as they are")]
    Refused(String, Refusal),
    #[error("{0}; the keys stay as they are")]
    Obstructed(Obstacle),
    #[error("the keys are in place, but sshd may ignore them: others may write to {0}")]
    SharedHome(HostPath),
}

impl Condition for KeysCondition {
    fn assess(&self) -> Assessment {
        match self {
            Self::InStep { .. } => Assessment::Ok,
            Self::NoUser(name) => Assessment::waiting(format!(
                "correct authorizedKeys' user, or create it: useradd --create-home {name}"
            )),
            Self::NoHome(_) => Assessment::waiting("create it, with the user as its owner"),
            Self::NoSource(_) => Assessment::blocked(
                "put public keys there, one a line, or correct authorizedKeys' from",
            ),
            Self::Unreadable(_) => Assessment::failed(
                "check that this node may read it, and that it is UTF-8 text of up to 1 MiB",
            ),
            Self::Refused(_, Refusal::Line(_, Flaw::Private)) => Assessment::blocked(
                "replace that key, since others may have read it, and list only .pub files",
            ),
            Self::Refused(_, Refusal::Line(..)) => Assessment::blocked(
                "remove that line, or make it a plain public key as in a .pub file",
            ),
            Self::Refused(_, Refusal::Empty) => Assessment::blocked(
                "list at least one key; to revoke the last, put a new one in its place",
            ),
            Self::Refused(_, Refusal::TooMany) => Assessment::blocked("list fewer keys"),
            Self::Obstructed(obstacle) => Assessment::blocked(&obstacle.remedy),
            Self::SharedHome(home) => Assessment::blocked(format!("chmod go-w {home}")),
        }
    }
}

/// `list` is the text at `url`. Only a whole and valid list leads to a write.
pub fn plan(
    account: &Account,
    file: KeysFile,
    url: &str,
    list: Observed<String>,
) -> Plan<WriteKeys, KeysCondition> {
    let only = |condition| Plan::noting(Subject::SshKeys, condition);
    let url = url.to_owned();
    let keys = match list {
        Observed::Absent => return only(KeysCondition::NoSource(url)),
        Observed::Unknown(why) => return only(KeysCondition::Unreadable(why)),
        Observed::Present(text) => match parse_list(&text) {
            Ok(keys) => keys,
            Err(refusal) => return only(KeysCondition::Refused(url, refusal)),
        },
    };
    let new = with_keys(&file.content, &keys);
    if new != file.content || file.has_wrong_mode {
        let write = WriteKeys {
            account: account.clone(),
            old: file.content,
            new,
            source: url,
        };
        let mut plan = Plan::default();
        plan.act(Subject::SshKeys, write);
        return plan;
    }
    if file.home_is_shared {
        return only(KeysCondition::SharedHome(account.home.clone()));
    }
    only(KeysCondition::InStep {
        keys: keys.len(),
        url,
        path: account.keys_path(),
    })
}

fn count(keys: usize) -> String {
    format!("{keys} {}", if keys == 1 { "key" } else { "keys" })
}

/// Names those of `keys` that `others` lacks, after `verb`.
fn only_in(verb: &str, keys: &[Key], others: &[Key]) -> Option<String> {
    let others: BTreeSet<_> = others.iter().map(Key::fingerprint).collect();
    let found = Vec::from_iter(
        keys.iter()
            .filter(|key| !others.contains(&key.fingerprint())),
    );
    let named = join(found.iter().take(NAMED_KEYS).map(|key| key.label()), ", ");
    match found.len() {
        0 => None,
        1..=NAMED_KEYS => Some(format!("{verb} {named}")),
        all => Some(format!("{verb} {named} and {} more", all - NAMED_KEYS)),
    }
}

impl Action for WriteKeys {
    /// The user's own lines are never shown: their options may hold secrets.
    fn describe(&self) -> Change {
        let (old, new) = (managed_keys(&self.old), managed_keys(&self.new));
        let changes = [only_in("adds", &new, &old), only_in("drops", &old, &new)];
        let changes = join(changes.iter().flatten(), "; ");
        let reason = if self.old == self.new {
            "sshd would ignore it, for its mode or its directory's".to_owned()
        } else if changes.is_empty() {
            format!("the block differs from {}", self.source)
        } else {
            format!("{} {changes}", self.source)
        };
        let path = self.account.keys_path();
        let summary = format!("write {} to {path}", count(new.len()));
        let change = Change::new("write", summary, reason);
        if old == new {
            return change;
        }
        let labels = |keys: &[Key]| join(keys.iter().map(|key| key.label() + "\n"), "");
        change.with_diff(diff(&labels(&old), &labels(&new)))
    }

    fn remedy(&self) -> String {
        let home = &self.account.home;
        format!("check that root can write to {home}, and that its filesystem has room")
    }
}
