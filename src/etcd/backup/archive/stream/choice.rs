//! From what the operator asks for to a backup, and the changes to replay onto it.

use anyhow::{Context, Result, bail};

use super::{History, Point, Replay, Span, Target, is_streamed};
use crate::etcd::{
    backup::archive::{BackupName, BackupStore, Catalog, Choice, Summary},
    state::Id,
};

/// A snapshot as it is, or a point that changes lead to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Selection {
    Backup(Choice),
    Point(Target),
    /// A revision in the span of this backup.
    Onwards(BackupName, i64),
}

/// How to reach a point.
pub struct Recipe {
    pub backup: Summary,
    /// `None` if the backup alone is the point.
    pub changes: Option<(Span, Replay)>,
}

impl Recipe {
    pub fn replay(&self) -> Option<&Replay> {
        self.changes.as_ref().map(|(_, replay)| replay)
    }
}

impl BackupStore {
    /// `live` is the running cluster and where it is right now, if there is one.
    pub async fn recipe(
        &self,
        catalog: &Catalog,
        history: &History,
        selection: Selection,
        live: Option<(Id, Point)>,
    ) -> Result<Recipe> {
        let backup = match selection {
            Selection::Backup(choice) => self.chosen_backup(catalog, choice).await?,
            Selection::Onwards(name, revision) => {
                let mut spans = history.spans.iter();
                let span = spans.find(|span| span.bases.iter().any(|base| base.name == name));
                let span = span.with_context(|| format!("backup {name} is gone or damaged"))?;
                return self
                    .recipe_in(catalog, span, Target::Revision(revision))
                    .await;
            }
            Selection::Point(target) => match self.plain_backup(catalog, history, target).await? {
                Some(backup) => backup,
                None => {
                    return self
                        .recipe_in(catalog, history.span_for(target, live)?, target)
                        .await;
                }
            },
        };
        self.check_can_open(catalog, &backup).await?;
        Ok(Recipe {
            backup,
            changes: None,
        })
    }

    async fn recipe_in(&self, catalog: &Catalog, span: &Span, target: Target) -> Result<Recipe> {
        // A wrong identity is better explained by a backup's record than by a piece.
        if let Some(base) = span.base_near(target) {
            let backup = self.find(catalog, Choice::Named(base.name)).await?;
            self.check_can_open(catalog, &backup).await?;
        }
        let replay = self.locate(span, target).await?;
        let backup = self.find(catalog, Choice::Named(replay.base.name)).await?;
        Ok(Recipe {
            backup,
            changes: Some((span.clone(), replay)),
        })
    }

    /// A damaged backup may well restore, with wrong data. So it must be asked for by name.
    async fn chosen_backup(&self, catalog: &Catalog, choice: Choice) -> Result<Summary> {
        let backup = self.find(catalog, choice).await?;
        if choice == Choice::Latest
            && let Some(damage) = backup.damage()
        {
            bail!(
                "the latest backup, {}, is damaged: {damage}; name one",
                backup.name
            );
        }
        Ok(backup)
    }

    /// The backup that stands for `target`, where no stream comes closer.
    async fn plain_backup(
        &self,
        catalog: &Catalog,
        history: &History,
        target: Target,
    ) -> Result<Option<Summary>> {
        match target {
            // `latest` has the rules for whose backups count, and for a clock that is wrong.
            Target::Newest => {
                let latest = self.find(catalog, Choice::Latest).await?;
                if history
                    .spans
                    .iter()
                    .any(|span| span.end.time >= latest.name.time)
                {
                    return Ok(None);
                }
                self.chosen_backup(catalog, Choice::Latest).await.map(Some)
            }
            Target::Time(time) if !is_streamed(&self.key) || history.spans.is_empty() => {
                let oldest = match catalog.whole().next() {
                    Some((name, _)) => name,
                    None => self.find(catalog, Choice::Latest).await?.name,
                };
                let found = catalog
                    .whole()
                    .rfind(|(name, entry)| name.time <= time && !entry.damaged);
                let (name, _) = found.with_context(|| {
                    format!("{target} is before every backup of {}; the nearest that can be restored is {oldest}", self.key)
                })?;
                if is_streamed(&self.key) {
                    bail!(
                        "{self} holds no stream of changes; the nearest that can be restored is backup {name}"
                    );
                }
                self.find(catalog, Choice::Named(name)).await.map(Some)
            }
            Target::Time(_) | Target::Revision(_) => Ok(None),
        }
    }
}
