//! What is refused before anything is sent. One run of the CLI judges a whole table, and none of them connects.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        each_wrong_argument_is_refused_and_named: both,
        near_misses_are_accepted,
        a_wrong_provider_block_is_refused,
        a_wrong_value_that_is_unknown_at_plan_is_refused_before_any_write,
    ]
}

// Each case is the arguments, and a phrase for the error to hold in its text or in the line that it points at.

const SERVICE: &[(&str, &str)] = &[
    ("bind = []", "bind"),
    (r#"bind = [":80"]"#, "bind"),
    (r#"bind = ["192.0.2.1"]"#, "bind"),
    (r#"bind = ["192.0.2.1:0"]"#, "bind"),
    (r#"bind = ["192.0.2.1:99999"]"#, "bind"),
    (r#"bind = ["2001:db8::1:443"]"#, "bind"),
    (r#"bind = ["192.0.2.1:80 ssl"]"#, "bind"),
    (r#"bind = ["192.0.2.1:80", "0.0.0.0:80"]"#, "bind"),
    (r#"servers = { a = "192.0.2.21" }"#, "servers"),
    (r#"servers = { a = "192.0.2.21:99999" }"#, "servers"),
    (r#"servers = { a = ":80" }"#, "servers"),
    (r#"servers = { a = "two words:80" }"#, "servers"),
    (r#"mode = "udp""#, "mode"),
    (r#"balance = "fastest""#, "balance"),
    (r#"balance = "uri""#, "balance"),
    (r#"persistence = "cookie""#, "persistence"),
    ("forwarded_for = true", "forwarded_for"),
    (r#"proxy_protocol = "v3""#, "proxy_protocol"),
    (r#"client_timeout = "soon""#, "client_timeout"),
    (r#"tunnel_timeout = "1h\nretries 1""#, "tunnel_timeout"),
    (r#"server_timeout = "1000h""#, "server_timeout"),
    (r#"drain = ["nobody"]"#, "drain"),
    (r#"health_check {;type = "icmp";}"#, "type"),
    ("health_check {;port = 65536;}", "port"),
    ("health_check {;rise = 0;}", "rise"),
    (r#"health_check {;interval = "0s";}"#, "interval"),
    (r#"health_check {;type = "tcp";path = "/up";}"#, "path"),
    (r#"health_check {;type = "http";path = "/a b";}"#, "path"),
    (r#"health_check {;type = "http";path = "/a\nb";}"#, "path"),
    (r#"health_check {;type = "http";path = "/a#b";}"#, "path"),
    (r#"health_check {;type = "http";path = "/a'b";}"#, "path"),
    (r#"health_check {;type = "http";path = "up";}"#, "path"),
    (
        r#"health_check {;type = "http";method = "FETCH";}"#,
        "method",
    ),
    (r#"health_check {;type = "http";status = "ok";}"#, "status"),
    (
        r#"health_check {;type = "http";status = "299-200";}"#,
        "status",
    ),
    (r#"health_check {;type = "http";tls = "sslni";}"#, "tls"),
    (r#"health_check {;type = "http";host = "a b";}"#, "host"),
];

const CLUSTER: &[(&str, &str)] = &[
    (r#"private_address = "192.0.2.1:6443""#, "private_address"),
    (r#"public_address = "192.0.2.1""#, "public_address"),
    (
        r#"private_address = "0.0.0.0";public_address = "198.51.100.7""#,
        "_address",
    ),
    ("public_api = true", "public_api"),
    ("control_plane = {}", "control_plane"),
    (
        r#"control_plane = { cp0 = "192.0.2.20:6443" }"#,
        "control_plane",
    ),
    (r#"workers = { cp0 = "192.0.2.30" }"#, "cp0"),
    (r#"workers = { wk0 = "192.0.2.20" }"#, "192.0.2.20"),
    (r#"bootstrap = """#, "bootstrap"),
    (r#"ingress_check = "ping""#, "ingress_check"),
    (r#"drain = ["nobody"]"#, "drain"),
    (r#"idle_timeout = "long""#, "idle_timeout"),
];

/// These stand beside a host `first` with the MAC 02:00:00:00:00:21 and the address 192.168.1.21.
const HOST: &[(&str, &str)] = &[
    (r#"macs = ["02-00-00-00-00-21"]"#, "02:00:00:00:00:21"),
    (r#"macs = ["0200.0000.0021"]"#, "02:00:00:00:00:21"),
    (r#"address = "192.168.1.21""#, "192.168.1.21"),
    (r#"name = "first""#, "first"),
    (r#"macs = ["02:00:00:00:22"]"#, "macs"),
    (r#"macs = ["02:00:00:00:00:zz"]"#, "macs"),
    (r#"address = "192.168.1.256""#, "address"),
    (r#"name = "First.lab.test""#, "first"),
    (r#"name = "a,b""#, "name"),
    (r#"name = null;macs = []"#, "name"),
    (r#"domain = "a b""#, "domain"),
    (r#"aliases = ["a.*.test"]"#, "aliases"),
    (r#"aliases = ["a,b"]"#, "aliases"),
];

const BOOT: &[(&str, &str)] = &[
    ("bios_file = null", "_file"),
    (r#"bios_file = """#, "bios_file"),
    (r#"uefi_file = "a.efi,b""#, "uefi_file"),
    (r#"ipxe_file = "a\nb""#, "ipxe_file"),
    (r#"server = "192.168.1.5:69""#, "server"),
];

/// The arguments, and those of `usual` that they do not set.
fn with(usual: &str, arguments: &str) -> String {
    let name = |line: &str| line.split(' ').next().map(str::to_owned);
    let kept = usual
        .split(';')
        .filter(|usual| !arguments.split(';').any(|line| name(line) == name(usual)));
    kept.chain([arguments]).collect::<Vec<_>>().join(";")
}

fn service(arguments: &str) -> (&'static str, String) {
    let usual = r#"name = "web";bind = ["192.0.2.1:80"];servers = { a = "192.0.2.21:80" }"#;
    (
        HAPROXY,
        format!("service {{;{};}};", with(usual, arguments)),
    )
}

fn two_services(second: &str) -> (&'static str, String) {
    (HAPROXY, service("").1 + &service(second).1)
}

fn cluster(arguments: &str) -> (&'static str, String) {
    (
        OKD,
        with(
            r#"private_address = "192.0.2.1";control_plane = { cp0 = "192.0.2.20" }"#,
            arguments,
        ),
    )
}

fn second_host(arguments: &str) -> (&'static str, String) {
    let usual = r#"name = "second";macs = ["02:00:00:00:00:22"];address = "192.168.1.22""#;
    (
        HOSTS,
        format!(
            r#"domain = "lab.test";{}host {{;{};}}"#,
            host("first", 21, ""),
            with(usual, arguments)
        ),
    )
}

fn files(arguments: &str) -> (&'static str, String) {
    (
        PXE,
        with(r#"server = "192.168.1.5";bios_file = "a.kpxe""#, arguments),
    )
}

fn each_wrong_argument_is_refused_and_named(cx: &Context) -> Result<()> {
    let mut table = vec![
        ((HAPROXY, String::new()), "service"),
        (two_services(r#"bind = ["192.0.2.1:81"]"#), "web"),
        (two_services(r#"name = "other""#), "192.0.2.1:80"),
        (two_services(r#"name = "other";bind = ["*:80"]"#), ":80"),
    ];
    let builders: [fn(&str) -> _; 4] = [service, cluster, second_host, files];
    for (build, cases) in builders.into_iter().zip([SERVICE, CLUSTER, HOST, BOOT]) {
        table.extend(
            cases
                .iter()
                .map(|(arguments, phrase)| (build(arguments), *phrase)),
        );
    }
    let site = Site::new(cx)?;
    let table = table
        .into_iter()
        .map(|(case, phrase)| (case, acceptance_tests::Refused::Saying(phrase)));
    site.ws
        .expect_refused(table, |label, (kind, body)| resource(kind, label, body))?;
    assert_eq!(site.fw.counts().calls, 0);
    Ok(())
}

fn near_misses_are_accepted(cx: &Context) -> Result<()> {
    let table = [
        service(r#"bind = ["0.0.0.0:80", "0.0.0.0:65535", "[2001:db8::1]:81"]"#),
        service(r#"mode = "http";balance = "uri";persistence = "cookie";forwarded_for = true"#),
        service(r#"drain = ["a"];client_timeout = "1h30m";connect_timeout = "250ms""#),
        service(r#"health_check {;type = "none";}"#),
        two_services(r#"name = "other";bind = ["192.0.2.2:80"]"#),
        cluster(r#"workers = {};drain = []"#),
        cluster(r#"private_address = "2001:db8::1";control_plane = { cp0 = "2001:db8::20" }"#),
        second_host(r#"macs = [];address = "192.168.1.21""#),
        second_host(r#"name = "first";domain = "other.test""#),
        second_host("name = null"),
        files(r#"bios_file = null;ipxe_file = "http://192.168.1.5/boot.ipxe?mac=$${net0/mac}""#),
    ];
    let site = Site::new(cx)?;
    let hcl = table.iter().enumerate().map(|(index, (kind, body))| {
        // Two resources with one bind or one host would conflict.
        let body = body
            .replace("192.0.2.", &format!("10.0.{index}."))
            .replace("0.0.0.0:80", "0.0.0.0:82")
            .replace("192.168.1.", &format!("192.168.{index}."))
            .replace("02:00:00", &format!("02:00:{index:02}"))
            .replace(".test", &format!("{index}.test"));
        resource(kind, &format!("case{index}"), &body)
    });
    site.ws
        .write(hcl.collect::<String>())?
        .run(&["plan"])?
        .says(&[&format!("{} to add", table.len())])
        .map(drop)
}

fn a_wrong_provider_block_is_refused(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, good) = (&site.fw, site.fw.block(""));
    // The environment would do, so an empty setting that fell back to it would pass.
    let ws = cx.workspace()?.on_firewall(fw);
    ws.write(site.shop(&[21], ""))?;
    for (content, phrase) in [
        (good.replace(&fw.url(), ""), "url"),
        (
            good.replace(&quoted(&fw.admin().secret), "\"\""),
            "api_secret",
        ),
        (
            good.replace(&fw.certificate_sha256(), "9f86d0"),
            "certificate_sha256",
        ),
        (fw.block("insecure = true"), "insecure"),
        (
            format!("{good};{}", fw.block("insecure = false")),
            "default",
        ),
    ] {
        configure(&ws, &content)?
            .fails(&["apply"])?
            .complains(&[phrase])?;
    }
    cx.workspace()?
        .write(site.shop(&[21], ""))?
        .fails(&["apply"])?
        .complains(&["opnsense", "HARMONY_OPNSENSE_URL"])?;
    assert_eq!(fw.counts().calls, 0);
    Ok(())
}

fn a_wrong_value_that_is_unknown_at_plan_is_refused_before_any_write(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.ws.file(
        "late.tf",
        "resource \"terraform_data\" \"late\" {\ninput = \"02-00-00-00-00-21\"\n}\n",
    )?;
    let (kind, body) = second_host("macs = [terraform_data.late.output]");
    site.ws
        .write(resource(kind, "lab", &body))?
        .run(&["plan"])?;
    site.ws
        .fails(&["apply"])?
        .complains(&["02:00:00:00:00:21"])?;
    site.expect_no_writes()
}
