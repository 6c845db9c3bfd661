//! Checks a download against its `manifestHash`.

use aws_lc_rs::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

/// The SHA-256 digest, in hex.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&SHA256, bytes))
}

/// The hash that kops gives a manifest: of the text without the white space around it.
pub(crate) fn content_hash(bytes: &[u8]) -> String {
    sha256(trimmed(bytes))
}

fn trimmed(bytes: &[u8]) -> &[u8] {
    str::from_utf8(bytes).map_or(bytes.trim_ascii(), |text| text.trim().as_bytes())
}

/// How a file compares with its `manifestHash`.
#[derive(Debug, PartialEq)]
pub(crate) enum HashCheck {
    Verified,
    /// No hash, or a token that only tells one version from another.
    NotAHash,
    Mismatch {
        actual: String,
    },
}

/// Whether this is a SHA-256 or SHA-1 in hex, and so can verify a file.
pub(crate) fn is_digest(manifest_hash: &str) -> bool {
    verify(manifest_hash, b"") != HashCheck::NotAHash
}

/// Whether it was surely meant as a digest: one that lost a digit, has a prefix, or is MD5.
pub(super) fn is_malformed_digest(manifest_hash: &str) -> bool {
    let hex_digits = manifest_hash.chars().filter(char::is_ascii_hexdigit);
    hex_digits.count() >= 32 && !is_digest(manifest_hash)
}

/// Compares the digest of the bytes, both as they are and trimmed, with `manifest_hash`.
pub(crate) fn verify(manifest_hash: &str, bytes: &[u8]) -> HashCheck {
    let expected = hex::decode(manifest_hash.trim()).unwrap_or_default();
    let algorithm = match expected.len() {
        32 => &SHA256,
        20 => &SHA1_FOR_LEGACY_USE_ONLY,
        _ => return HashCheck::NotAHash,
    };
    let actual = digest::digest(algorithm, trimmed(bytes));
    if actual.as_ref() == expected || digest::digest(algorithm, bytes).as_ref() == expected {
        HashCheck::Verified
    } else {
        HashCheck::Mismatch {
            actual: hex::encode(actual),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn either_algorithm_matches_trimmed_or_raw() {
        assert_eq!(verify(SHA256_OF_ABC, b"\n abc\r\n"), HashCheck::Verified);
        assert_eq!(
            verify(&SHA256_OF_ABC.to_uppercase(), b"abc"),
            HashCheck::Verified
        );
        assert_eq!(
            verify("a9993e364706816aba3e25717850c26c9cd0d89d", b"abc\n"),
            HashCheck::Verified
        );
        assert_eq!(verify(&sha256(b"abc\n"), b"abc\n"), HashCheck::Verified);
        assert_eq!(
            verify(&sha256(b"abcd"), b"abc"),
            HashCheck::Mismatch {
                actual: SHA256_OF_ABC.into()
            }
        );
    }

    #[test]
    fn any_other_string_is_a_token() {
        for token in ["", "v2", "abcdef", &SHA256_OF_ABC[1..]] {
            assert_eq!(verify(token, b"abc"), HashCheck::NotAHash);
        }
    }
}
