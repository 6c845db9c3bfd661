//! Reading a TSIG key from a file as `tsig-keygen` writes it.

use anyhow::{Context, Result, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use hickory_proto::rr::{Name, TSigner, rdata::tsig::TsigAlgorithm};

/// How far the clocks may differ, in seconds, as RFC 8945 advises.
const FUDGE: u16 = 300;

/// No error quotes the text, since it holds the secret.
pub fn parse_key(text: &str) -> Result<TSigner> {
    let code = text
        .lines()
        .map(str::trim_start)
        .filter(|line| !line.starts_with('#') && !line.starts_with("//"));
    let words: Vec<_> = code
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"{};".contains(c)))
        .filter(|word| !word.is_empty())
        .collect();
    let name = Name::from_ascii(word_after(&words, "key")?)
        .ok()
        .context("the key's name is not a DNS name")?;
    let secret = STANDARD
        .decode(word_after(&words, "secret")?)
        .ok()
        .context("its secret is not base64")?;
    let algorithm = Name::from_ascii(word_after(&words, "algorithm")?.to_ascii_lowercase())
        .ok()
        .map(TsigAlgorithm::from_name);
    let signer = algorithm.and_then(|algorithm| TSigner::new(secret, algorithm, name, FUDGE).ok());
    signer.context("its algorithm is not hmac-sha256, hmac-sha384 or hmac-sha512")
}

fn word_after<'a>(words: &[&'a str], keyword: &str) -> Result<&'a str> {
    for pair in words.windows(2) {
        if pair[0].eq_ignore_ascii_case(keyword) {
            return Ok(pair[1]);
        }
    }
    bail!(
        "it has no `{keyword}`; \
         expected: key \"NAME\" {{ algorithm hmac-sha256; secret \"BASE64\"; }};"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_and_a_bad_one_is_not_quoted() {
        let text = "# our key\r\nkey \"lab\" {\r\n\talgorithm HMAC-SHA256;\r\n\
                    \tsecret \"c2VjcmV0\";\r\n};";
        let key = parse_key(text).unwrap();
        assert_eq!(
            (key.key(), key.signer_name().to_ascii().as_str()),
            (&b"secret"[..], "lab.")
        );
        for (text, fault) in [
            ("c2VjcmV0", "no `key`"),
            (
                "key k { algorithm hmac-md5; secret c2VjcmV0; }",
                "algorithm",
            ),
            (
                "key k { algorithm hmac-sha256; secret c2VjcmV0!; }",
                "base64",
            ),
        ] {
            let message = parse_key(text).err().unwrap().to_string();
            assert!(
                message.contains(fault) && !message.contains("c2Vj"),
                "{message}"
            );
        }
    }
}
