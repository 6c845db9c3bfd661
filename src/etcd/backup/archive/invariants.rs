//! What holds of backup names for any text at all. The property tests and the fuzzer both check it.

use super::name::{BackupName, Choice};

pub fn backup_name(text: &str) {
    match text.parse::<BackupName>() {
        Ok(name) => {
            assert_eq!(
                name.to_string(),
                text,
                "a backup has one name, since that is its directory"
            );
            assert!(
                text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(['/', '.', ' '])
            );
            assert_eq!(format!(" {text}/\n").parse(), Ok(Choice::Named(name)));
            assert_eq!(BackupName::at(name.time).time, name.time);
        }
        Err(message) => assert!(
            message.len() < 1000,
            "the message quotes all of a long text"
        ),
    }
}
