//! A block of kubeboot's lines, in a file that others write to as well.
//!
//! Each of its lines carries a mark of its own, so a block whose markers are damaged can be
//! mended without guessing which of the other lines are ours.

/// How to recognise our lines in one kind of file. The file need not be UTF-8.
pub struct MarkedBlock {
    pub begin: &'static str,
    pub end: &'static str,
    /// Whether a line carries our mark.
    pub is_entry: fn(&[u8]) -> bool,
}

impl MarkedBlock {
    /// Whether a line is one of our entries, or begins or ends our block.
    pub fn owns(&self, line: &[u8]) -> bool {
        let markers = [self.begin, self.end].map(str::as_bytes);
        (self.is_entry)(line) || markers.contains(&line.trim_ascii())
    }

    /// `file` with a block of exactly these entries, where the block was, and every other byte
    /// kept. With no entries it has no block.
    pub fn replace(&self, file: &[u8], entries: &[String]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut lines = file.split_inclusive(|byte| *byte == b'\n');
        for line in lines.by_ref().take_while(|line| !self.owns(line)) {
            bytes.extend_from_slice(line);
        }
        if !entries.is_empty() {
            if bytes.last().is_some_and(|last| *last != b'\n') {
                bytes.push(b'\n');
            }
            let block = format!("{}\n{}\n{}\n", self.begin, entries.join("\n"), self.end);
            bytes.extend(block.bytes());
        }
        for line in lines.filter(|line| !self.owns(line)) {
            bytes.extend_from_slice(line);
        }
        bytes
    }
}
