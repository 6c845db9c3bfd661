//! The archive of `kubeboot support-bundle`. Nothing gets into it but through the redactor.

mod config;
mod logs;
mod redact;

use anyhow::{Result, anyhow};
pub use config::censor_config;
use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
pub use logs::{pod_logs, unit_log};
pub use redact::Redactor;
use serde::Serialize;
use serde_json::{Value, json};

use crate::host::PRIVATE;

const FORMAT_VERSION: u32 = 1;
const DIRECTORY: &str = "kubeboot-support";
/// Before compression. The logs have limits of their own, which add up to less.
const SIZE_LIMIT: usize = 48 << 20;

/// The files that have been collected, and those that could not be.
pub struct Bundle {
    redactor: Redactor,
    files: Vec<(String, String)>,
    pub missing: Vec<Missing>,
}

/// A file that the bundle lacks.
#[derive(Serialize)]
pub struct Missing {
    pub name: String,
    pub reason: String,
}

impl Bundle {
    pub fn new(redactor: Redactor) -> Self {
        Self {
            redactor,
            files: Vec::new(),
            missing: Vec::new(),
        }
    }

    pub fn add_text(&mut self, name: &str, text: Result<String>) {
        let cleaned = text.map(|text| self.redactor.clean(&text));
        self.add(name, cleaned);
    }

    pub fn add_json(&mut self, name: &str, document: Result<Value>) {
        let cleaned = document.map(|mut document| {
            self.redactor.clean_json(&mut document);
            format!("{document:#}\n")
        });
        self.add(name, cleaned);
    }

    fn add(&mut self, name: &str, cleaned: Result<String>) {
        let used: usize = self.files.iter().map(|(_, text)| text.len()).sum();
        let error = match cleaned {
            Ok(text) if used + text.len() <= SIZE_LIMIT => {
                return self.files.push((name.to_owned(), text));
            }
            Ok(_) => anyhow!("the bundle is at its limit of {} MiB", SIZE_LIMIT >> 20),
            Err(error) => error,
        };
        self.missing.push(Missing {
            name: name.to_owned(),
            reason: self.redactor.clean(&format!("{error:#}")),
        });
    }

    pub fn names(&self) -> Vec<&str> {
        self.files.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// A gzipped tar file, which starts with a list of what it holds and lacks.
    pub fn pack(&self, now: Timestamp) -> Result<Vec<u8>> {
        let contents = json!({
            "formatVersion": FORMAT_VERSION,
            "time": now,
            "files": self.names(),
            "missing": self.missing,
        });
        let contents = ("contents.json".to_owned(), format!("{contents:#}\n"));
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (name, text) in [&contents].into_iter().chain(&self.files) {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(PRIVATE);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(now.as_second().try_into().unwrap_or_default());
            archive.append_data(&mut header, format!("{DIRECTORY}/{name}"), text.as_bytes())?;
        }
        Ok(archive.into_inner()?.finish()?)
    }
}
