//! Certificates and keys, made anew for each test.

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, SigningKey};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::base64;

pub struct Authority {
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
}

pub struct Leaf {
    pub pem: String,
    pub key: KeyPair,
}

impl Leaf {
    pub fn self_signed(params: &CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        Self {
            pem: params.self_signed(&key).unwrap().pem(),
            key,
        }
    }

    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(self.pem.as_bytes())
            .map(Result::unwrap)
            .collect()
    }
}

pub fn params(names: &[&str]) -> CertificateParams {
    CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap()
}

pub fn authority_params(name: &str, names: &[&str]) -> CertificateParams {
    let mut params = params(names);
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

pub fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = rcgen::date_time_ymd(2001, 2, 3);
    params
}

impl Authority {
    pub fn new() -> Self {
        let params = authority_params("root", &[]);
        let Leaf { pem, key } = Leaf::self_signed(&params);
        Self {
            pem,
            issuer: Issuer::new(params, key),
        }
    }

    pub fn intermediate(&self) -> Self {
        let params = authority_params("intermediate", &[]);
        let Leaf { pem, key } = self.sign(&params, KeyPair::generate().unwrap());
        Self {
            pem,
            issuer: Issuer::new(params, key),
        }
    }

    pub fn issue(&self, names: &[&str]) -> Leaf {
        self.sign(&params(names), KeyPair::generate().unwrap())
    }

    pub fn sign(&self, params: &CertificateParams, key: KeyPair) -> Leaf {
        Leaf {
            pem: params.signed_by(&key, &self.issuer).unwrap().pem(),
            key,
        }
    }

    /// An X.509 v1 certificate: one without a version field and without extensions.
    pub fn issue_v1(&self) -> Leaf {
        let leaf = self.issue(&["old"]);
        let parts = elements(&leaf.chain()[0]);
        let signed = sequence(&elements(&parts[0])[1..7]);
        let signature = self.issuer.key().sign(&signed).unwrap();
        let signature =
            yasna::construct_der(|der| der.write_bitvec_bytes(&signature, signature.len() * 8));
        Leaf {
            pem: pem(
                "CERTIFICATE",
                &sequence(&[signed, parts[1].clone(), signature]),
            ),
            key: leaf.key,
        }
    }
}

/// The PKCS#1 or SEC1 key that a PKCS#8 one wraps.
pub fn unwrapped(key: &KeyPair) -> Vec<u8> {
    yasna::parse_der(&elements(&key.serialize_der())[2], |der| der.read_bytes()).unwrap()
}

pub fn pem(label: &str, der: &[u8]) -> String {
    format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
        wrap(&base64(der), 64, "\n")
    )
}

pub fn wrap(text: &str, width: usize, separator: &str) -> String {
    text.as_bytes()
        .chunks(width)
        .map(String::from_utf8_lossy)
        .collect::<Vec<_>>()
        .join(separator)
}

fn elements(sequence: &[u8]) -> Vec<Vec<u8>> {
    yasna::parse_der(sequence, |der| {
        der.collect_sequence_of(|element| element.read_der())
    })
    .unwrap()
}

fn sequence(elements: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|der| {
        der.write_sequence(|der| elements.iter().for_each(|one| der.next().write_der(one)))
    })
}
