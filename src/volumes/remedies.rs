//! The commands in remedies. Each must work when it is pasted into a shell.

use crate::model::{DnsName, VolumeId};

/// The command that erases a volume, whatever it holds.
pub fn format_command(id: &VolumeId, cluster: &DnsName) -> String {
    format!("kubeboot volume format {id} --confirm {cluster}")
}

/// `text` as one word of a shell.
pub fn quoted(text: &str) -> String {
    if text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c))
    {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::quoted;

    #[test]
    fn only_a_word_that_a_shell_would_change_is_quoted() {
        assert_eq!(quoted("/mnt/master-vol-0a"), "/mnt/master-vol-0a");
        assert_eq!(quoted("/srv/bob's $disk"), r"'/srv/bob'\''s $disk'");
    }
}
