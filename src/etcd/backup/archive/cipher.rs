//! Encrypting and decrypting with age, as the bytes stream through.

use std::{
    cell::Cell,
    io::{self, Read, Write},
    rc::Rc,
};

use age::{DecryptError, Decryptor, Encryptor, stream::StreamWriter, x25519::Identity};
use anyhow::Result;

use super::Damaged;
use crate::model::Recipient;

/// age reads a header of any length, in a time that grows with its square. One for the most
/// recipients that we allow has 2 KiB.
const MAX_HEADER_BYTES: u64 = 4 << 10;

/// A file is intact as far as is known, but none of the identities at hand opens it.
#[derive(Debug, thiserror::Error)]
#[error("it is encrypted, and {0}")]
pub struct NoIdentity(pub String);

/// The identities to decrypt with.
#[derive(Clone, Default)]
pub struct Identities {
    pub keys: Vec<Identity>,
    /// The operator has named them. Otherwise they are this master's own.
    pub are_given: bool,
}

impl Identities {
    /// Whether one of them belongs to one of `recipients`.
    pub fn open(&self, recipients: &[String]) -> bool {
        self.keys
            .iter()
            .any(|key| recipients.contains(&key.to_public().to_string()))
    }

    /// The error for a file that none of them opens.
    pub fn refusal(&self) -> NoIdentity {
        let why = if self.are_given {
            "no key that --identity names opens it"
        } else {
            "this machine has no key that opens it: pass --identity FILE"
        };
        NoIdentity(why.to_owned())
    }

    /// Reads the header, and gives the plain text that follows it.
    pub fn decrypt<R: Read>(&self, input: R) -> Result<impl Read + use<R>> {
        let damaged = |error: DecryptError| Damaged(format!("it does not decrypt ({error})"));
        let limit = Rc::new(Cell::new(MAX_HEADER_BYTES));
        let limited = Limited {
            input,
            remaining: limit.clone(),
        };
        let decryptor = Decryptor::new(limited).map_err(damaged)?;
        limit.set(u64::MAX);
        let keys = self.keys.iter().map(|key| key as &dyn age::Identity);
        match decryptor.decrypt(keys) {
            Ok(plain) => Ok(plain),
            Err(DecryptError::NoMatchingKeys) => Err(self.refusal().into()),
            Err(error) => Err(damaged(error).into()),
        }
    }
}

/// A reader whose limit can be lifted after it has been given away.
struct Limited<R> {
    input: R,
    remaining: Rc<Cell<u64>>,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (&mut self.input).take(self.remaining.get()).read(buffer)?;
        self.remaining.set(self.remaining.get() - length as u64);
        Ok(length)
    }
}

/// Passes on what is written to it, encrypted if there are recipients.
pub enum Sealer<W> {
    Clear(W),
    Encrypting(Box<StreamWriter<W>>),
}

impl<W: Write> Sealer<W> {
    pub fn new(recipients: &[Recipient], output: W) -> Result<Self> {
        if recipients.is_empty() {
            return Ok(Self::Clear(output));
        }
        let recipients = recipients.iter().map(|it| &it.0 as &dyn age::Recipient);
        let writer = Encryptor::with_recipients(recipients)?.wrap_output(output)?;
        Ok(Self::Encrypting(Box::new(writer)))
    }

    /// Without this the file is cut short.
    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Clear(output) => Ok(output),
            Self::Encrypting(writer) => writer.finish(),
        }
    }
}

impl<W: Write> Write for Sealer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Clear(output) => output.write(bytes),
            Self::Encrypting(writer) => writer.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Clear(output) => output.flush(),
            Self::Encrypting(writer) => writer.flush(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(deprecated, reason = "backups are encrypted to this kind of key")]
    fn a_header_for_the_most_recipients_is_within_the_limit() {
        // Sixteen, and the masters' own.
        let keys = Vec::from_iter((0..17).map(|_| Identity::generate()));
        let recipients = Vec::from_iter(keys.iter().map(|key| Recipient(key.to_public())));
        let mut sealer = Sealer::new(&recipients, Vec::new()).unwrap();
        sealer.write_all(b"text").unwrap();
        let sealed = sealer.finish().unwrap();
        let identities = Identities {
            keys,
            are_given: true,
        };
        let plain = identities.decrypt(&sealed[..]).unwrap();
        assert_eq!(io::read_to_string(plain).unwrap(), "text");
    }
}
