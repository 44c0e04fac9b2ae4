//! Which certificates each kind of trust accepts.

#![cfg(test)]

use harmony_transport::tls::{Authorities, Trust, Verifier};
use harmony_transport::x509::Certificate;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;

/// A self-signed certificate for `gate.test`.
fn valid_until(year: i32) -> rcgen::Certificate {
    let mut params = rcgen::CertificateParams::new(["gate.test".to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    params
        .self_signed(&rcgen::KeyPair::generate().unwrap())
        .unwrap()
}

fn accepts(verifier: &Verifier, certificate: &rcgen::Certificate, host: &str) -> bool {
    let host = host.try_into().unwrap();
    let verdict = verifier.verify_server_cert(certificate.der(), &[], &host, &[], UnixTime::now());
    assert_eq!(verifier.presented().refusal.is_some(), verdict.is_err());
    verdict.is_ok()
}

#[test]
fn a_listed_certificate_must_fit_and_be_current_unless_it_is_pinned() {
    let (current, expired, unlisted) = (valid_until(4000), valid_until(2001), valid_until(4000));
    let verifier = |pins_certificates, server_name: Option<&'static str>| {
        let mut authorities = Authorities::new([current.der().clone(), expired.der().clone()]);
        authorities.pins_certificates = pins_certificates;
        authorities.server_name = server_name.map(|name| name.try_into().unwrap());
        Verifier::new(Trust::Authorities(authorities))
    };
    let strict = verifier(false, None);
    assert!(accepts(&strict, &current, "gate.test"));
    assert!(!accepts(&strict, &current, "other.test"));
    assert!(!accepts(&strict, &expired, "gate.test"));

    assert!(accepts(&verifier(true, None), &expired, "other.test"));
    assert!(accepts(
        &verifier(true, Some("gate.test")),
        &expired,
        "other.test"
    ));
    assert!(!accepts(
        &verifier(true, Some("other.test")),
        &current,
        "gate.test"
    ));
    assert!(!accepts(&verifier(true, None), &unlisted, "gate.test"));
}

#[test]
fn a_fingerprint_accepts_its_certificate_and_no_other() {
    let (expired, other) = (valid_until(2001), valid_until(4000));
    let insecure = Verifier::new(Trust::Anyone);
    assert!(accepts(&insecure, &expired, "other.test"));
    let pinned = Verifier::new(Trust::Fingerprint(insecure.presented().sha256));
    assert!(accepts(&pinned, &expired, "other.test"));
    assert!(!accepts(&pinned, &other, "gate.test"));
}

#[test]
fn the_layout_of_pem_text_makes_no_difference() {
    let pem = valid_until(4000).pem().replace('\r', "");
    for line_end in ["\n", "\r\n", "\n    ", "\n\n"] {
        let text = format!("\u{feff}{}", pem.replace('\n', line_end));
        assert_eq!(Certificate::from_pem(&text).unwrap().pem(), pem);
        assert_eq!(Certificate::all_in(&text)[0].pem(), pem);
    }
    assert_eq!(Certificate::from_pem(&pem[..200]), None);
}
