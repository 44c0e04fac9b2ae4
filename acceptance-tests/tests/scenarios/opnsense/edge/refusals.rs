//! What `validate` refuses of the edge's arguments.

use super::tls::Identity;
use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        each_wrong_rule_is_refused,
        each_wrong_name_address_or_certificate_is_refused
    ]
}

/// `common` is what every case has.
fn refuses(
    cx: &Context,
    kind: &str,
    common: &str,
    cases: &[(impl AsRef<str>, &str)],
) -> Result<()> {
    let body = |case: &str| format!("{common};{case}").replace(';', "\n");
    let cases: Vec<_> = cases
        .iter()
        .map(|(case, phrase)| (body(case.as_ref()), *phrase))
        .collect();
    Workspace::new(cx.cli)?.expect_invalid(kind, &cases)
}

fn each_wrong_rule_is_refused(cx: &Context) -> Result<()> {
    let pass = |ends| rule("pass", "wan", ends);
    let web = pass(["any", "wanip", "443"]);
    let without = |line: &str| web.replace(line, "");
    let alias = |body: &str| format!("alias {{;{body};}};");
    let forward = |more: &str| {
        format!(
            r#"port_forward {{;interface = "wan";source = ["any"];target = "192.0.2.3";{more};}}"#
        )
    };
    let many: Vec<_> = (1..=101).map(|port| port.to_string()).collect();
    let cases = [
        (String::new(), "at least one"),
        (without(r#"source = ["any"]"#), "source"),
        (without(r#"destination = ["wanip"]"#), "destination"),
        (without(r#"protocol = "tcp""#), "protocol"),
        (without(r#"interface = "wan""#), "interface"),
        (without(r#"ports = ["443"]"#), r#"or write ["any"]"#),
        (web.replace(r#"["any"]"#, "[]"), r#"or write ["any"]"#),
        (web.replace("\"wan\"", "\"\""), "identifier"),
        (web.replace("\"wan\"", "\"lan,wan\""), "identifier"),
        (web.replace("\"tcp\"", "\"icmp\""), "Only TCP and UDP"),
        (web.repeat(2), "repeats"),
        (pass(["", "wanip", "443"]), "not valid"),
        (pass(["any,lan", "wanip", "443"]), "only entry"),
        (pass(["!lan,192.0.2.1", "wanip", "443"]), "only entry"),
        (pass(["!any", "wanip", "443"]), "not valid"),
        (
            pass(["192.0.2.5/24", "wanip", "443"]),
            "192.0.2.0/24 for the network",
        ),
        (
            pass(["office.example.com", "wanip", "443"]),
            "goes into an alias",
        ),
        (
            pass(["2001:db8::/32", "192.0.2.1", "443"]),
            "other IP version",
        ),
        (pass(["any", "wanip", "0"]), "from 1 to 65535"),
        (pass(["any", "wanip", "90-80"]), "from 1 to 65535"),
        (pass(["any", "wanip", ""]), "from 1 to 65535"),
        (pass(["any", "wanip", &many.join(",")]), "101 rules"),
        (
            alias(r#"name = "lan";addresses = []"#),
            "means an interface",
        ),
        (alias(r#"name = "a-b";addresses = []"#), "31 letters"),
        (alias(r#"name = "a""#), "either"),
        (alias(r#"name = "a";ports = []"#), "at least one port"),
        (
            alias(r#"name = "a";addresses = ["192.0.2.1,192.0.2.2"]"#),
            "not valid",
        ),
        (
            alias(r#"name = "a";addresses = ["192.0.2.0/24", "a.example.com"]"#),
            "beside host names",
        ),
        (
            alias(r#"name = "a";ports = ["80"]"#) + &pass(["a", "wanip", "443"]),
            "holds ports",
        ),
        (
            forward(r#"protocol = "any";destination = "wanip";port = "80""#),
            "is for `tcp`",
        ),
        (
            forward(r#"protocol = "tcp";destination = "2001:db8::1";port = "80""#),
            "IP version",
        ),
        (
            forward(r#"protocol = "tcp";destination = "wanip";port = "80-90";target_port = 65530"#),
            "beyond 65535",
        ),
    ];
    refuses(cx, RULES, r#"name = "a""#, &cases)
}

fn each_wrong_name_address_or_certificate_is_refused(cx: &Context) -> Result<()> {
    let named = r#"name = "a""#;
    let (a, wildcard) = (
        record("a.apps.example.com", &["192.0.2.1"]),
        record("*.apps.example.com", &["192.0.2.1"]),
    );
    let forward = |domain: &str, server: &str| {
        format!(r#"forward {{;domain = "{domain}";servers = ["{server}"];}};"#)
    };
    let dns = [
        (wildcard.clone() + &a, "lies below the wildcard"),
        (
            wildcard.clone() + &record("apps.example.com", &["192.0.2.2"]),
            "itself too",
        ),
        (
            wildcard + &forward("x.apps.example.com", "192.0.2.53"),
            "none would be forwarded",
        ),
        (a.repeat(2), "block already"),
        (record("a.*.example.com", &["192.0.2.1"]), "not a host name"),
        (record("*.a_b.example.com", &["192.0.2.1"]), "underscore"),
        (
            record("a.example.com", &["192.0.2.0/24"]),
            "no prefix length",
        ),
        (record("a.example.com", &[]), "at least one"),
        (forward("example.com", "dns.example.com"), "takes no name"),
    ];
    refuses(cx, DNS, named, &dns)?;

    let range = |body: &str| format!(r#"range {{;interface = "lan";{body};}};"#);
    let pool = range(r#"start = "192.0.2.10";end = "192.0.2.90""#);
    let dhcp = [
        (
            range(r#"start = "192.0.2.90";end = "192.0.2.10""#),
            "below 192.0.2.90",
        ),
        (
            range(r#"start = "192.0.2.10";end = "192.0.2.90";network = "192.0.2.0/28""#),
            "does not hold",
        ),
        (range(""), "only `network`"),
        (pool.repeat(2), "overlaps"),
        (
            format!(r#"unbound = "hosts";{}"#, host("a", 1, "")),
            "Set `domain`",
        ),
        (
            format!(
                r#"unbound = "hosts";domain = "b.test";{}"#,
                host("a", 1, r#"aliases = ["*.b.test"]"#)
            ),
            "below the wildcard",
        ),
    ];
    refuses(cx, HOSTS, named, &dhcp)?;

    let addresses = [
        (r#"address = "192.0.2.10""#, "prefix length"),
        (r#"address = "192.0.2.0/24""#, "one machine"),
        (
            r#"address = "192.0.2.10/24";vhid = 1;carp {;vhid = 1;}"#,
            "for an IP alias",
        ),
        (r#"address = "192.0.2.10/24";carp {;vhid = 256;}"#, "255"),
    ];
    refuses(cx, VIRTUAL_IP, r#"interface = "lan""#, &addresses)?;

    let (ours, other) = (
        Identity::new("a.example.com")?,
        Identity::new("b.example.com")?,
    );
    let pair = |certificate: &str, key: &str| {
        format!(
            "certificate = {};private_key_wo = {}",
            quoted(certificate),
            quoted(key)
        )
    };
    let certificates = [
        (pair(&ours.certificate, &other.key), "not the key of"),
        (pair(&ours.certificate, "key.pem"), "in PEM"),
        (
            pair(&(ours.certificate.clone() + &ours.key), &ours.key),
            "holds a private key",
        ),
        (
            pair(&(ours.certificate.clone() + &other.certificate), &ours.key),
            "did not sign it",
        ),
    ];
    refuses(cx, CERTIFICATE, named, &certificates)?;

    let cluster =
        r#"name = "a";private_address = "192.0.2.1";control_plane = { a = "192.0.2.11" }"#;
    let clusters = [
        (r#"pass_on = ["wan"]"#, "needs a `public_address`"),
        (
            r#"public_hosts = ["a.example.com"]"#,
            "needs a `public_address`",
        ),
        (
            r#"public_address = "198.51.100.1";public_hosts = ["https://a.example.com"]"#,
            "not a host name",
        ),
        (
            r#"public_address = "198.51.100.1";public_hosts = ["a.example.com"];public_api = true"#,
            "by its name",
        ),
        (
            r#"public_address = "198.51.100.1";pass_on = ["WAN"]"#,
            "identifier",
        ),
    ];
    refuses(cx, OKD, cluster, &clusters)?;

    let service =
        |more: &str| format!(r#"service {{;name = "a";bind = ["192.0.2.1:443"];{more};}}"#);
    let route = r#"route {;hosts = ["a.example.com"];servers = { a = "192.0.2.21:80" };};"#;
    let services = [
        (service(""), "or a `route` block"),
        (service(&route.repeat(2)), "has a route already"),
        (
            service(&route.replace("a.example.com", "a.example.com }")),
            "not a host name",
        ),
        (
            service(&format!(r#"{route}certificates = ["shop"]"#)),
            "13 hexadecimal digits",
        ),
        (
            service(&format!(r#"{route}redirect_from = ["0.0.0.0:443"]"#)),
            "overlaps",
        ),
    ];
    refuses(cx, HAPROXY, named, &services)
}
