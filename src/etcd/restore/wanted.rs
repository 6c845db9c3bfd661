//! What to restore from a store, and the name under which the journal keeps it.

use jiff::Timestamp;

use crate::etcd::backup::archive::{
    BackupName, Choice,
    stream::{Moment, Recipe, Selection, Target},
};

/// Part of the journal's text, which a later run reads back.
const UP_TO: &str = " up to revision ";

/// As the operator has typed it.
#[derive(Clone, Copy)]
pub enum Wanted {
    Backup(Choice),
    /// With the time of the command, so that an age means the same for every cluster.
    At(Moment, Timestamp),
    Revision(i64),
}

impl Wanted {
    pub fn resolve(self) -> Selection {
        match self {
            Self::Backup(choice) => Selection::Backup(choice),
            Self::At(moment, now) => Selection::Point(Target::at(moment, now)),
            Self::Revision(revision) => Selection::Point(Target::Revision(revision)),
        }
    }

    pub fn journal_name(self, recipe: &Recipe) -> String {
        let mut name = recipe.backup.name.to_string();
        if let Some(replay) = recipe.replay()
            && !replay.pieces.is_empty()
        {
            name += &format!("{UP_TO}{}", replay.end.revision);
        }
        name + &self.suffix()
    }

    /// What an interrupted restore with this name had chosen, if the same was typed for it. `latest`,
    /// `now` and an age go on meaning that.
    pub fn resumes(self, journal_name: &str) -> Option<Selection> {
        let chosen = journal_name.strip_suffix(&self.suffix())?;
        let backup = || {
            Some(Selection::Backup(Choice::Named(
                chosen.parse::<BackupName>().ok()?,
            )))
        };
        match (self, chosen.split_once(UP_TO)) {
            (Self::At(..), Some((name, revision))) => Some(Selection::Onwards(
                name.parse().ok()?,
                revision.parse().ok()?,
            )),
            (Self::At(..) | Self::Backup(Choice::Latest), _) => backup(),
            (Self::Backup(Choice::Named(_)) | Self::Revision(_), _) => None,
        }
    }

    fn suffix(self) -> String {
        match self {
            Self::At(moment, _) => format!(" (--at {moment})"),
            Self::Backup(_) | Self::Revision(_) => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_words_go_on_with_an_interrupted_restore() {
        let name = "2026-01-02T03:04:05Z-000001";
        let at = |text: &str| Wanted::At(text.parse().unwrap(), Timestamp::UNIX_EPOCH);
        let point = format!("{name} up to revision 7 (--at 10m)");
        let backup = Some(Selection::Backup(name.parse().unwrap()));
        assert_eq!(
            at("10m").resumes(&point),
            Some(Selection::Onwards(name.parse().unwrap(), 7))
        );
        assert_eq!(at("now").resumes(&format!("{name} (--at now)")), backup);
        assert_eq!(Wanted::Backup(Choice::Latest).resumes(name), backup);
        assert_eq!(at("11m").resumes(&point), None);
        assert_eq!(at("now").resumes(name), None);
        assert_eq!(Wanted::Backup(Choice::Latest).resumes(&point), None);
    }
}
