//! Looking for phrases in a firewall's configuration, whose ids and some of whose ports are random.

use anyhow::{Result, ensure};
use regex_lite::Regex;

/// A UUID, an owner id, a digest or a rule's label.
const ID: &str = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,}";

/// Fails unless `config` has all phrases of `present` and none of `absent`. A phrase counts neither within an id nor as
/// part of a longer number.
pub fn expect_phrases(config: &str, present: &[&str], absent: &[&str]) -> Result<()> {
    let text = Regex::new(ID)?.replace_all(config, "ID");
    let is_digit = |c: char| c.is_ascii_digit();
    let has = |phrase: &str| {
        text.match_indices(phrase).any(|(start, _)| {
            let (before, after) = (&text[..start], &text[start + phrase.len()..]);
            !(phrase.starts_with(is_digit) && before.ends_with(is_digit)
                || phrase.ends_with(is_digit) && after.starts_with(is_digit))
        })
    };
    let missing = Vec::from_iter(present.iter().filter(|phrase| !has(phrase)));
    let unwanted = Vec::from_iter(absent.iter().filter(|phrase| has(phrase)));
    ensure!(
        missing.is_empty() && unwanted.is_empty(),
        "{config}\nThe configuration above lacks {missing:?} and should not have {unwanted:?}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_found_in_random_text() {
        let config = r#"port {36443} port {64430} label "0682aad1-d126-4cf1-a1bc-13d9b6443654"
            label "0682aad1-6443-4cf1-a1bc-13d9b0000654" # harmony:okd:5b31c2ad6443f940:edge"#;
        assert!(expect_phrases(config, &[], &["6443"]).is_ok());
        assert!(expect_phrases(config, &["6443"], &[]).is_err());
    }

    #[test]
    fn a_whole_port_or_address_is_found() {
        let config = "to {192.0.2.120} port {6443}";
        assert!(expect_phrases(config, &["6443", "192.0.2.120"], &["192.0.2.12"]).is_ok());
        assert!(expect_phrases(config, &[], &["6443"]).is_err());
    }
}
