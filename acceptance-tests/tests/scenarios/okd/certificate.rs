//! `harmony_okd_ingress_certificate`.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        shared_lifecycle_restores_the_generated_certificate: both,
        existing_trust_stays_and_a_wrong_certificate_touches_nothing,
        an_ignored_certificate_keeps_a_renewal_and_never_meets_another_key,
        a_wrong_key_or_chain_is_refused_at_validate,
    ]
}

const ADDRESS: &str = "harmony_okd_ingress_certificate.this";
const OPERATOR: &str = "openshift-ingress-operator";
/// A cluster has one default router.
static ROUTER: Mutex<()> = Mutex::new(());

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str, issuer: Option<&Authority>) -> Result<Authority> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(match issuer {
        Some(issuer) => CertifiedIssuer::signed_by(params, KeyPair::generate()?, issuer)?,
        None => CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
    })
}

/// A certificate that lasts until the start of a year, and its key.
fn leaf(issuer: &Authority, name: &str, year: i32) -> Result<[String; 2]> {
    let (mut params, key) = (
        CertificateParams::new([name.to_owned()])?,
        KeyPair::generate()?,
    );
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    Ok([params.signed_by(&key, issuer)?.pem(), key.serialize_pem()])
}

fn wildcard(issuer: &Authority) -> Result<[String; 2]> {
    leaf(issuer, &format!("*.{APPS_DOMAIN}"), 2100)
}

fn arguments([certificate, key]: &[String; 2], version: u32, root: Option<&str>) -> String {
    let [certificate, key] = [certificate, key].map(|text| quoted(text));
    let root = root.map_or("null".to_owned(), quoted);
    format!(
        "certificate = {certificate};private_key_wo = {key};private_key_wo_version = {version};ca_certificate = {root}"
    )
}

/// The Proxy's bundle, by name and text.
fn trust(kubectl: &Kubectl) -> Result<[String; 2]> {
    let name =
        text(&kubectl.get(kind::PROXY, "", "cluster")?["spec"]["trustedCA"]["name"]).to_owned();
    let map = if name.is_empty() {
        Value::Null
    } else {
        kubectl.get(kind::CONFIG_MAP, "openshift-config", &name)?
    };
    Ok([name, text(&map["data"]["ca-bundle.crt"]).to_owned()])
}

/// The Secret that the controller names, which the routers must have rolled out with.
fn served(kubectl: &Kubectl) -> Result<String> {
    let named =
        kubectl.get(kind::INGRESS_CONTROLLER, OPERATOR, "default")?["spec"]["defaultCertificate"]["name"].clone();
    let routers = kubectl.get(kind::DEPLOYMENT, "openshift-ingress", "router-default")?;
    let mounted = text(&routers["spec"]["template"]["spec"]["volumes"][0]["secret"]["secretName"]);
    assert_eq!(named.as_str().unwrap_or("router-certs-default"), mounted);
    assert_eq!(
        [
            &routers["status"]["updatedReplicas"],
            &routers["status"]["replicas"]
        ],
        [1, 1]
    );
    Ok(mounted.to_owned())
}

fn shared_lifecycle_restores_the_generated_certificate(cx: &Context) -> Result<()> {
    let _turn = lock(&ROUTER);
    let (old, new) = (authority("old", None)?, authority("new", None)?);
    let intermediate = authority("intermediate", Some(&new))?;
    let (first, mut second) = (wildcard(&old)?, wildcard(&intermediate)?);
    second[0] += &intermediate.pem();
    let serves = |kubectl: &Kubectl, pair: &[String; 2], root: &Authority| -> Result<()> {
        let secret = served(kubectl)?;
        assert!(
            [
                kubectl.secret("openshift-ingress", &secret, "tls.crt")?,
                kubectl.secret("openshift-ingress", &secret, "tls.key")?
            ] == *pair
        );
        assert_eq!(trust(kubectl)?[1], root.pem());
        Ok(())
    };
    Lifecycle {
        address: ADDRESS,
        created: block(ADDRESS, &arguments(&first, 1, Some(&old.pem()))),
        updated: block(ADDRESS, &arguments(&second, 2, Some(&new.pem()))),
        drift: &|kubectl| {
            kubectl
                .patch(
                    kind::PROXY,
                    "",
                    "cluster",
                    &json!({ "spec": { "trustedCA": { "name": "" } } }),
                )
                .map(drop)
        },
        check_created: &|kubectl| serves(kubectl, &first, &old),
        check_updated: &|kubectl| serves(kubectl, &second, &new),
    }
    .run(cx)?;
    let kubectl = &cx.east()?.kubectl;
    assert_eq!(
        (served(kubectl)?, trust(kubectl)?),
        ("router-certs-default".to_owned(), Default::default())
    );
    assert!(
        kubectl
            .find(kind::CONFIG_MAP, "openshift-config", "harmony-trusted-ca")?
            .is_none()
    );
    Ok(())
}

fn existing_trust_stays_and_a_wrong_certificate_touches_nothing(cx: &Context) -> Result<()> {
    let _turn = lock(&ROUTER);
    let (kubectl, proxy) = (&cx.east()?.kubectl, Proxy::start(&cx.east()?.admin)?);
    let (root, company) = (authority("root", None)?, authority("company", None)?);
    let theirs = [
        "company-ca".to_owned(),
        format!("# Company\r\n{}", company.pem().trim_end()),
    ];
    let object = |kind, namespace, name: &str, data| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "namespace": namespace, "name": name }, "data": data });
    kubectl.apply(&object(
        "ConfigMap",
        "openshift-config",
        &theirs[0],
        json!({ "ca-bundle.crt": theirs[1] }),
    ))?;
    kubectl.apply(&object("Secret", "openshift-ingress", "by-hand", json!({})))?;
    let point = |bundle: &str, secret: Value| {
        kubectl.patch(
            kind::PROXY,
            "",
            "cluster",
            &json!({ "spec": { "trustedCA": { "name": bundle } } }),
        )?;
        kubectl
            .patch(
                kind::INGRESS_CONTROLLER,
                OPERATOR,
                "default",
                &json!({ "spec": { "defaultCertificate": secret } }),
            )
            .map(drop)
    };
    point(&theirs[0], json!({ "name": "by-hand" }))?;

    let (good, ws) = (wildcard(&root)?, cx.workspace_on(&proxy.access)?);
    let config =
        |pair: &[String; 2], version| block(ADDRESS, &arguments(pair, version, Some(&root.pem())));
    ws.write(config(&leaf(&root, &format!("*.{APPS_DOMAIN}"), 2020)?, 1))?
        .fails(&["plan"])?
        .complains(&["expired at 2020-01-01"])?;
    ws.write(config(&leaf(&root, "*.east.example.test", 2100)?, 1))?
        .fails(&["apply"])?
        .complains(&[&format!("serves *.{APPS_DOMAIN}")])?;
    ws.write(block(ADDRESS, &arguments(&good, 1, None)))?
        .fails(&["apply"])?
        .complains(&["would not trust", "ca_certificate"])?;
    assert!(proxy.take_writes().is_empty());

    let ws = ws.traced().env("TF_VAR_key", &good[1]);
    let variable = "variable \"key\" {\nephemeral = true\n}\n";
    ws.write(config(&good, 1).replace(&quoted(&good[1]), "var.key") + variable)?
        .plan()?;
    ws.apply()?;
    let secrets = [
        good[1].lines().nth(2).unwrap_or_default().to_owned(),
        BASE64_STANDARD.encode(&good[1]),
    ];
    for (place, record) in ws.records()? {
        assert!(
            !secrets.iter().any(|secret| record.contains(secret)),
            "{place} has the key"
        );
    }
    assert_eq!(
        trust(kubectl)?,
        [theirs[0].clone(), format!("{}\n{}", theirs[1], root.pem())]
    );
    assert_eq!(ws.resource(ADDRESS)?["not_after"], "2100-01-01T00:00:00Z");
    ws.write(config(&wildcard(&root)?, 1))?
        .fails(&["plan"])?
        .complains(&["for another key"])?;

    ws.write(config(&good, 1))?.destroy()?;
    assert_eq!(
        (served(kubectl)?, trust(kubectl)?),
        ("by-hand".to_owned(), theirs)
    );
    point("", Value::Null)
}

fn an_ignored_certificate_keeps_a_renewal_and_never_meets_another_key(cx: &Context) -> Result<()> {
    let _turn = lock(&ROUTER);
    let (kubectl, ws) = (&cx.east()?.kubectl, cx.workspace_on(&cx.east()?.admin)?);
    let (namespace, name) = ("openshift-ingress", "harmony-default-certificate");
    let root = authority("root", None)?;
    let write = |pair: &[String; 2], version, team: &str, ignored: &str| {
        let own = arguments(pair, version, Some(&root.pem()));
        let lifecycle = format!("lifecycle {{;ignore_changes = {ignored};}}");
        ws.write(block(
            ADDRESS,
            &format!("{own};labels = {{ team = {team:?} }};{lifecycle}"),
        ))
    };
    let set_by_hand = |pair: &[String; 2]| {
        let [chain, key] = pair.each_ref().map(|text| BASE64_STANDARD.encode(text));
        let data = json!({ "data": { "tls.crt": chain, "tls.key": key } });
        kubectl.patch(kind::SECRET, namespace, name, &data)
    };
    let holds = |pair: &[String; 2]| -> Result<bool> {
        let [chain, key] = ["tls.crt", "tls.key"].map(|key| kubectl.secret(namespace, name, key));
        Ok([chain?, key?] == *pair)
    };
    let (first, other) = (wildcard(&root)?, wildcard(&root)?);
    let mut params = CertificateParams::new([format!("*.{APPS_DOMAIN}")])?;
    params.not_after = rcgen::date_time_ymd(2101, 1, 1);
    let renewal = params.signed_by(&KeyPair::from_pem(&first[1])?, &root)?;
    let renewed = [renewal.pem(), first[1].clone()];

    write(&first, 1, "a", "[certificate]")?.apply()?;
    set_by_hand(&renewed)?;
    ws.expect_no_changes()?;
    write(&first, 1, "b", "[certificate]")?
        .apply()?
        .says(&["1 changed"])?;
    assert!(holds(&renewed)?);
    assert_eq!(ws.resource(ADDRESS)?["not_after"], "2101-01-01T00:00:00Z");

    // The ignored certificate stays, so the new key would not be its key.
    write(&other, 2, "b", "[certificate]")?
        .fails(&["plan"])?
        .complains(&["not the key of", "ignore_changes"])?;

    set_by_hand(&other)?;
    write(&other, 1, "b", "[certificate]")?
        .fails(&["apply"])?
        .complains(&["not the key of", "ignore_changes"])?;
    assert!(holds(&other)?);
    write(&first, 1, "b", "[certificate]")?.apply()?;
    assert!(holds(&renewed)?);

    write(&first, 1, "b", "[]")?.apply()?;
    set_by_hand(&renewed)?;
    ws.apply()?.says(&["1 changed"])?;
    assert!(holds(&first)?);
    ws.expect_no_changes()?;
    ws.destroy().map(drop)
}

fn a_wrong_key_or_chain_is_refused_at_validate(cx: &Context) -> Result<()> {
    let root = authority("root", None)?;
    let intermediate = authority("intermediate", Some(&root))?;
    let [certificate, key] = wildcard(&intermediate)?;
    let with = |certificate: String, key: &str| arguments(&[certificate, key.to_owned()], 1, None);
    cx.workspace()?.expect_invalid(
        "harmony_okd_ingress_certificate",
        &[
            (
                with(certificate.clone(), &wildcard(&root)?[1]),
                "not the key of",
            ),
            (
                with(
                    certificate.clone(),
                    &key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
                ),
                "encrypted",
            ),
            (
                with(intermediate.pem() + &certificate, &key),
                "certificate first",
            ),
            (
                with(BASE64_STANDARD.encode(&certificate), &key),
                "not base64",
            ),
            (
                with(certificate.clone() + &key, &key),
                "would enter the state",
            ),
            (with(certificate[..200].to_owned(), &key), "cut short"),
            (
                with(
                    include_str!("../weak-certificates/sha1.crt").to_owned(),
                    &key,
                ),
                "signed with SHA-1",
            ),
            (
                with(
                    include_str!("../weak-certificates/rsa1024.crt").to_owned(),
                    &key,
                ),
                "RSA key of 1024 bits",
            ),
            // A root's own signature does not count, so the key is what is wrong here.
            (
                with(
                    include_str!("../weak-certificates/sha1-root.crt").to_owned(),
                    &key,
                ),
                "not the key of",
            ),
            (
                arguments(&[certificate, key], 1, Some(&root.pem())),
                "missing intermediate",
            ),
        ],
    )
}
