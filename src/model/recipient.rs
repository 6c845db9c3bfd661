//! A public key to which backups are encrypted.

use std::str::FromStr;

use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};

/// The crate would have its post-quantum kind instead, which the `age` of most distributions cannot
/// decrypt yet.
#[allow(deprecated)]
type X25519Recipient = age::x25519::Recipient;

/// An X25519 recipient, as `age-keygen` prints it.
#[derive(Clone, Debug)]
pub struct Recipient(pub X25519Recipient);

impl std::fmt::Display for Recipient {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Recipient {
    type Err = String;

    /// No message quotes the text, which may be a private key.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.to_ascii_uppercase().contains("AGE-SECRET-KEY-") {
            return Err(
                "that is a private key: give the public one, which `age-keygen -y FILE` prints"
                    .to_owned(),
            );
        }
        match text.parse() {
            Ok(recipient) if can_agree_with(text) => Ok(Self(recipient)),
            _ => Err(
                "a recipient is a public key of 62 characters that starts with age1; SSH keys, \
                      plugins and post-quantum keys are not supported"
                    .to_owned(),
            ),
        }
    }
}

/// `age` panics on the few points with which no secret can be agreed.
fn can_agree_with(recipient: &str) -> bool {
    let (Ok((_, point)), Ok(ours)) = (bech32::decode(recipient), PrivateKey::generate(&X25519))
    else {
        return false;
    };
    agree(
        &ours,
        UnparsedPublicKey::new(&X25519, point),
        (),
        |_| Ok(()),
    )
    .is_ok()
}

super::deserialize_from_str!(Recipient);

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;
    use bech32::{Bech32, Hrp};

    use super::*;

    #[test]
    fn only_a_usable_public_key_is_taken_and_a_private_one_is_not_repeated() {
        let identity: age::x25519::Identity =
            bech32::encode_upper::<Bech32>(Hrp::parse("AGE-SECRET-KEY-").unwrap(), &[7; 32])
                .unwrap()
                .parse()
                .unwrap();
        let public = identity.to_public().to_string();
        assert_eq!(public.parse::<Recipient>().unwrap().to_string(), public);

        let private = identity.to_string();
        let refusal = private.expose_secret().parse::<Recipient>().unwrap_err();
        assert!(refusal.contains("private key") && !refusal.contains("AGE-SECRET"));
        let zero = bech32::encode::<Bech32>(Hrp::parse("age").unwrap(), &[0; 32]).unwrap();
        for text in [&zero, &public[..61], "ssh-ed25519 AAAA", ""] {
            assert!(text.parse::<Recipient>().is_err(), "{text}");
        }
    }
}
