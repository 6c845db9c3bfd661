//! Standard error, with a priority on each line where it leads to journald.

use std::io::{self, Write, stderr};

use nix::sys::stat::fstat;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// Makes the writers of log lines.
pub struct StandardError {
    is_journal: bool,
}

/// Writes whole messages of one level.
pub struct LevelWriter {
    /// syslog's number for the level. `None` off the journal.
    priority: Option<u8>,
}

impl StandardError {
    /// A child whose output goes elsewhere inherits `JOURNAL_STREAM` too, so it must match.
    pub fn new() -> Self {
        let stream = fstat(stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
        let named = std::env::var("JOURNAL_STREAM");
        Self {
            is_journal: named.is_ok_and(|named| stream == Ok(named)),
        }
    }

    pub fn at(&self, level: Level) -> LevelWriter {
        let priority = match level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        LevelWriter {
            priority: self.is_journal.then_some(priority),
        }
    }
}

impl MakeWriter<'_> for StandardError {
    type Writer = LevelWriter;

    fn make_writer(&self) -> LevelWriter {
        self.at(Level::INFO)
    }

    fn make_writer_for(&self, event: &Metadata) -> LevelWriter {
        self.at(*event.level())
    }
}

impl Write for LevelWriter {
    /// journald makes an entry of each line, so each needs the prefix.
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        let mut lines = Vec::new();
        for line in message.split_inclusive(|byte| *byte == b'\n') {
            if let Some(priority) = self.priority {
                write!(lines, "<{priority}>")?;
            }
            lines.extend(line);
        }
        stderr().write_all(&lines)?;
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        stderr().flush()
    }
}
