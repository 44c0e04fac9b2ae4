//! Whom the client trusts, and which certificates it can present.

use aws_lc_rs::digest;
use harmony_kubernetes::connect::Settings;
use rcgen::KeyPair;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;
use tokio::net::TcpListener;

use crate::support::{
    pki::{self, Authority, Leaf},
    server::{Server, acceptor},
    *,
};

fn presenting(world: &World, chain: &str, key: &str) -> Settings {
    world.with_user(
        json!({ "client-certificate-data": base64(chain), "client-key-data": base64(key) }),
    )
}

#[tokio::test]
async fn the_server_name_is_sent_and_verified() {
    let world = World::named(&["api.site-a.test"]).await;
    let seen = world
        .seen(&world.with_cluster(json!({ "tls-server-name": "api.site-a.test" })))
        .await;
    assert_eq!(seen.sni.as_deref(), Some("api.site-a.test"));
    assert_eq!(
        seen.header("host").unwrap(),
        world.server.address.to_string()
    );
    world
        .seen(&Settings {
            tls_server_name: Some("api.site-a.test".into()),
            ..world.direct()
        })
        .await;

    let fault = world.fault(&world.direct()).await;
    assert_mentions(&fault.cause, &["127.0.0.1", "api.site-a.test"]);
    assert_mentions(&fault.advice, &["`tls_server_name`", "`host`"]);
    assert!(!fault.transient);
}

#[tokio::test]
async fn an_ip_san_is_enough_unless_another_name_is_asked_for() {
    let world = World::new().await;
    assert_eq!(world.seen(&world.direct()).await.sni, None);
    let fault = world
        .fault(&world.with_cluster(json!({ "tls-server-name": "api.site-b.test" })))
        .await;
    assert_mentions(
        &fault.advice,
        &["`tls-server-name` of cluster \"site\"", "kube/config"],
    );
    assert_eq!(world.server.requests().len(), 1);
}

#[tokio::test]
async fn a_configured_authority_replaces_the_systems() {
    let mut world = World::new().await;
    let system = Settings {
        cluster_ca_certificate: None,
        ..world.direct()
    };
    world.set(
        "SSL_CERT_FILE",
        world.write("roots.pem", &world.authority.pem),
    );
    world.seen(&system).await;
    assert_eq!(world.connect(&system).await.authority_sha256, None);

    let fault = world
        .fault(&Settings {
            cluster_ca_certificate: Some(Authority::new().pem),
            ..world.direct()
        })
        .await;
    assert_mentions(&fault.cause, &["not signed by a trusted authority"]);
    assert_mentions(&fault.advice, &["`cluster_ca_certificate`"]);
    assert!(!fault.transient);

    world.write("roots.pem", "");
    assert_mentions(
        &world.refusal(&system).await,
        &[&world.server.url(), "`cluster_ca_certificate`"],
    );
    world.seen(&world.direct()).await;
}

#[tokio::test]
async fn the_authoritys_digest_ignores_how_it_was_saved() {
    let world = World::new().await;
    let (own, other) = (world.authority.pem.clone(), Authority::new().pem);
    let digest_of = async |text: String| {
        let connection = world
            .connect(&Settings {
                cluster_ca_certificate: Some(text),
                ..world.direct()
            })
            .await;
        assert_eq!(status(&connection).await, 200);
        connection.authority_sha256.unwrap()
    };
    let der = CertificateDer::from_pem_slice(own.as_bytes()).unwrap();
    let expected = hex::encode(digest::digest(&digest::SHA256, &der));
    assert_eq!(
        digest_of(format!(
            "\u{feff}subject=root\r\n{}",
            own.replace('\n', "\r\n    ")
        ))
        .await,
        expected
    );
    assert_eq!(
        digest_of(format!("{}{own}{own}", pki::pem("CERTIFICATE", b"junk"))).await,
        expected
    );
    assert_eq!(
        digest_of(format!("{own}{other}")).await,
        digest_of(format!("{other}{own}")).await
    );
}

#[tokio::test]
async fn a_server_certificate_can_be_its_own_authority_but_must_fit_and_be_current() {
    let mut world = World::new().await;
    let own = |name| pki::authority_params("self", &[name]);
    let cases = [
        (Leaf::self_signed(&own("127.0.0.1")), None),
        (world.authority.issue(&["127.0.0.1"]), None),
        (Leaf::self_signed(&own("other.test")), Some("other.test")),
        (
            Leaf::self_signed(&pki::expired(own("127.0.0.1"))),
            Some("expired"),
        ),
    ];
    for (leaf, flaw) in cases {
        world.server = Server::start(Some(&leaf)).await;
        let settings = Settings {
            cluster_ca_certificate: Some(leaf.pem),
            ..world.direct()
        };
        match flaw {
            None => drop(world.seen(&settings).await),
            Some(flaw) => assert_mentions(&world.fault(&settings).await.cause, &[flaw]),
        }
    }
    world.server = Server::start(Some(&Leaf::self_signed(&own("127.0.0.1")))).await;
    let lookalike = Some(Leaf::self_signed(&own("127.0.0.1")).pem);
    let fault = world
        .fault(&Settings {
            cluster_ca_certificate: lookalike,
            ..world.direct()
        })
        .await;
    assert_mentions(&fault.cause, &["not one of the trusted ones"]);
}

#[tokio::test]
async fn chains_work_in_both_directions() {
    let mut world = World::new().await;
    let intermediate = world.authority.intermediate();
    let [server, client] = ["127.0.0.1", "me"].map(|name| {
        let leaf = intermediate.issue(&[name]);
        Leaf {
            pem: leaf.pem + &intermediate.pem,
            ..leaf
        }
    });
    world.server = Server::start(Some(&server)).await;
    assert_eq!(
        world
            .seen(&presenting(
                &world,
                &client.pem,
                &client.key.serialize_pem()
            ))
            .await
            .chain,
        client.chain()
    );
}

#[tokio::test]
async fn insecure_accepts_any_certificate_unless_it_is_overridden() {
    let mut world = World::new().await;
    world.set(
        "SSL_CERT_FILE",
        world.write("roots.pem", &world.authority.pem),
    );
    world.server = Server::start(Some(&Authority::new().issue_v1())).await;
    let settings = world.with_cluster(
        json!({ "certificate-authority-data": null, "insecure-skip-tls-verify": true }),
    );
    world.seen(&settings).await;
    assert!(
        !world
            .fault(&Settings {
                insecure: Some(false),
                ..settings
            })
            .await
            .transient
    );
    let both = world.with_cluster(json!({ "insecure-skip-tls-verify": true }));
    assert_mentions(
        &world.refusal(&both).await,
        &["`certificate-authority-data` and `insecure-skip-tls-verify`"],
    );
}

#[tokio::test]
async fn every_kind_of_key_works_in_every_format() {
    let world = World::new().await;
    let kinds = [
        (&rcgen::PKCS_RSA_SHA256, Some("RSA PRIVATE KEY")),
        (&rcgen::PKCS_ECDSA_P256_SHA256, Some("EC PRIVATE KEY")),
        (&rcgen::PKCS_ECDSA_P384_SHA384, Some("EC PRIVATE KEY")),
        (&rcgen::PKCS_ECDSA_P521_SHA512, Some("EC PRIVATE KEY")),
        (&rcgen::PKCS_ED25519, None),
    ];
    for (algorithm, label) in kinds {
        let leaf = world.authority.sign(
            &pki::params(&["me"]),
            KeyPair::generate_for(algorithm).unwrap(),
        );
        let mut keys = vec![
            leaf.key.serialize_pem(),
            leaf.pem.clone() + &leaf.key.serialize_pem(),
        ];
        if let Some(label) = label {
            let bare = pki::pem(label, &pki::unwrapped(&leaf.key));
            let parameters = pki::pem("EC PARAMETERS", b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07");
            keys.extend([
                parameters + &bare,
                bare,
                pki::pem(label, &leaf.key.serialize_der()),
            ]);
        }
        for key in keys {
            assert_eq!(
                world.seen(&presenting(&world, &leaf.pem, &key)).await.chain,
                leaf.chain()
            );
        }
    }
}

#[tokio::test]
async fn a_version_1_client_certificate_is_presented() {
    let world = World::new().await;
    let leaf = world.authority.issue_v1();
    assert_eq!(
        world
            .seen(&presenting(&world, &leaf.pem, &leaf.key.serialize_pem()))
            .await
            .chain,
        leaf.chain()
    );
}

#[tokio::test]
async fn an_unusable_key_is_named_and_not_quoted() {
    let world = World::new().await;
    let leaf = world.authority.issue(&["me"]);
    let cases = [
        (
            KeyPair::generate().unwrap().serialize_pem(),
            "not the key of the client certificate",
        ),
        (
            pki::pem("ENCRYPTED PRIVATE KEY", SECRET.as_bytes()),
            "passphrase",
        ),
        (base64(leaf.key.serialize_pem()), "base64"),
        (SECRET.to_owned(), "no private key"),
    ];
    for (key, cause) in cases {
        let message = world.refusal(&presenting(&world, &leaf.pem, &key)).await;
        assert_mentions(
            &message,
            &[
                &world.server.url(),
                "`client-key-data` of user \"me\"",
                cause,
            ],
        );
    }
    let key = base64(leaf.key.serialize_pem());
    let misplaced =
        world.with_user(json!({ "client-certificate-data": base64(&leaf.pem), "client-key": key }));
    assert!(!world.refusal(&misplaced).await.contains(&key[60..90]));
}

#[tokio::test]
async fn advice_for_a_401_says_when_the_certificate_expired() {
    let world = World::new().await;
    let leaf = world.authority.sign(
        &pki::expired(pki::params(&["me"])),
        KeyPair::generate().unwrap(),
    );
    let connection = world
        .connect(&presenting(&world, &leaf.pem, &leaf.key.serialize_pem()))
        .await;
    assert_mentions(
        &connection.credentials_advice(),
        &["user \"me\"", "expired at 2001-02-03"],
    );
}

#[tokio::test]
async fn a_server_that_insists_on_a_certificate_is_not_retried() {
    let mut world = World::new().await;
    let tls = acceptor(&world.authority.issue(&["127.0.0.1"]), true);
    world.server = Server::serve(TcpListener::bind("127.0.0.1:0").await.unwrap(), Some(tls));
    let fault = world.fault(&world.direct()).await;
    assert_mentions(&fault.advice, &["`client_certificate`"]);
    assert!(!fault.transient);
}
