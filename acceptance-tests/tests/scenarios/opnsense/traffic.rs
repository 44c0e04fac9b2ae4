//! Connections through the real HAProxy.

use super::nodes::{Client, soon};
use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_cluster_is_installed_beside_a_hand_made_frontend,
        a_compact_cluster_drops_a_node_that_is_not_ready_or_drained,
        an_open_connection_survives_adding_a_worker,
        checks_enforce_their_status_and_use_their_port_method_and_tls,
        nodes_learn_the_clients_address,
        clients_stick_to_a_server_only_when_asked,
        ipv6_and_host_names_are_deployed,
    ]
}

const CONTROL: &[u16] = &[6443, 22623, 80, 443];
const ROUTER: &[u16] = &[80, 443, 1936];

fn a_cluster_is_installed_beside_a_hand_made_frontend(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _legacy, theirs) = (&site.fw, site.legacy()?, site.saved());
    let (control, workers) = (
        site.nodes([10, 11, 12, 13], CONTROL)?,
        site.nodes([21, 22], ROUTER)?,
    );
    let public = format!(r#"public_address = "{}""#, fw.address(2));
    site.apply(&site.cluster(
        [21, 22],
        &format!(r#"{public};bootstrap = "{}""#, fw.address(10)),
    ))?;
    for port in [6443, 22623] {
        site.reaches(fw.socket(1, port), &[10, 11, 12, 13], port)?;
        assert!(!site.listens(2, port), "{port} is public");
    }
    for (host, port) in [(1, 80), (1, 443), (2, 80), (2, 443)] {
        site.reaches(fw.socket(host, port), &[21, 22], port)?;
    }
    assert_eq!(
        site.answers(fw.socket(1, 6443), [200; 20])?.len(),
        4,
        "one client sticks to an API server"
    );
    control[1].hears("6443 tls() GET /readyz ")?;
    workers[0].hears("1936 GET /healthz/ready ")?;

    fw.reset_counts();
    site.apply(&site.cluster([21, 22], &format!("{public};public_api = true")))?;
    assert!(
        fw.counts().reloads == 1 && fw.calls().iter().all(|call| call.status == 200),
        "{:?}",
        fw.calls()
    );
    for (host, port) in [(1, 6443), (2, 6443), (1, 22623)] {
        site.reaches(fw.socket(host, port), &[11, 12, 13], port)?;
    }
    assert!(!site.listens(2, 22623));
    assert!(
        site.uuid(
            Service::Haproxy,
            "server",
            "address",
            &fw.address(10).to_string()
        )
        .is_err()
    );

    site.ws.destroy()?;
    assert_eq!(site.saved(), theirs);
    soon(|| {
        (!site.listens(1, 6443))
            .then_some(())
            .context("6443 is still open")
    })?;
    site.serves(9000, &[90])
}

fn a_compact_cluster_drops_a_node_that_is_not_ready_or_drained(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let nodes = site.nodes([11, 12, 13], &[6443, 22623, 80, 443, 25001])?;
    let pools = |hosts: &[u8]| {
        [6443, 443]
            .into_iter()
            .try_for_each(|port| site.reaches(site.fw.socket(1, port), hosts, port))
    };
    site.apply(&site.cluster([], r#"ingress_check = "node_health""#))?;
    pools(&[11, 12, 13])?;
    nodes[0].hears("25001 GET /health?check=okd_router_1936,node_ready ")?;
    nodes[0].answer_checks_with(503);
    pools(&[12, 13])?;
    nodes[0].answer_checks_with(200);
    site.apply(&site.cluster([], r#"ingress_check = "node_health";drain = ["n13"]"#))?;
    pools(&[11, 12])
}

fn an_open_connection_survives_adding_a_worker(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    each(&[Release::V25_7, Release::V26_7], |&release| {
        let site = Site::with(
            cli,
            Options {
                release,
                ..Options::default()
            },
        )?;
        let _nodes = (
            site.nodes([11, 12, 13], CONTROL)?,
            site.nodes([21, 22], ROUTER)?,
        );
        site.apply(&site.cluster([21], r#"ingress_check = "tcp""#))?;
        let mut open = Vec::new();
        for port in [6443, 443] {
            let mut client = Client::connect(&site.fw, 200, site.fw.socket(1, port))?;
            open.push((client.ask()?, client));
        }
        site.apply(&site.cluster([21, 22], r#"ingress_check = "tcp""#))?;
        site.reaches(site.fw.socket(1, 443), &[11, 12, 13, 21, 22], 443)?;
        for (node, client) in &mut open {
            assert_eq!(&client.ask()?, node);
        }
        // Neither the default of 30 s for an idle stream nor that of 60 s for an old process may end them later.
        site.deployed(&[
            "timeout client 4h",
            "timeout server 4h",
            "timeout tunnel 4h",
            "hard-stop-after 24h",
        ])
    })
}

fn checks_enforce_their_status_and_use_their_port_method_and_tls(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let nodes = site.nodes([21, 22, 23], &[8000, 8001])?;
    let service = |name, port, hosts: &[u8], check: &str| {
        site.service(
            name,
            port,
            hosts,
            &format!(
                r#"health_check {{;interval = "500ms";timeout = "5s";rise = 1;fall = 1;{check};}}"#
            ),
        )
    };
    let services = [
        service(
            "default",
            8080,
            &[21, 22, 23],
            r#"type = "http";port = 8001;path = "/up?a=1,b""#,
        ),
        service(
            "listed",
            8081,
            &[21, 22, 23],
            r#"type = "http";status = "200,301-302";method = "HEAD";tls = "tls""#,
        ),
        service(
            "named",
            8082,
            &[21],
            r#"type = "http";tls = "sni";host = "shop.test""#,
        ),
        service(
            "verified",
            8083,
            &[21],
            r#"type = "http";tls = "sni";host = "node.test";verify = true"#,
        ),
        service("tcp", 8084, &[21, 22, 23, 24], ""),
    ];
    nodes[1].answer_checks_with(302);
    nodes[2].answer_checks_with(204);
    site.apply(&resource(HAPROXY, "shop", &services.concat()))?;
    for (port, hosts) in [
        (8080, &[21, 23][..]),
        (8081, &[21, 22]),
        (8082, &[21]),
        (8084, &[21, 22, 23]),
    ] {
        site.serves(port, hosts)?;
    }
    for line in [
        "8001 GET /up?a=1,b ",
        "8000 tls() HEAD / ",
        "8000 tls(shop.test) GET / ",
    ] {
        nodes[0].hears(line)?;
    }
    soon(|| {
        site.answers(site.fw.socket(1, 8083), [200])
            .err()
            .map(drop)
            .context("a self-signed node passed `verify`")
    })?;
    nodes[1].answer_checks_with(200);
    site.serves(8080, &[21, 22, 23])
}

fn nodes_learn_the_clients_address(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    each(&[Release::V25_7, Release::V26_7], |&release| {
        let site = Site::with(
            cli,
            Options {
                release,
                ..Options::default()
            },
        )?;
        let ([node], client) = (site.nodes([21], &[8000])?, site.fw.address(200));
        let services = [
            site.service("v1", 8081, &[21], r#"proxy_protocol = "v1""#),
            site.service("v2", 8082, &[21], r#"proxy_protocol = "v2""#),
            site.service(
                "header",
                8083,
                &[21],
                r#"mode = "http";forwarded_for = true"#,
            ),
        ];
        site.apply(&resource(HAPROXY, "shop", &services.concat()))?;
        for port in 8081..=8083 {
            Client::connect(&site.fw, 200, site.fw.socket(1, port))?.get("")?;
        }
        node.hears(&format!("8000 PROXY TCP4 {client} "))?;
        node.hears(format!("8000 PROXY v2 {:?}", client.octets()).trim_end_matches(']'))?;
        node.hears(&format!("8000 x-forwarded-for: {client}"))?;
        site.ws.expect_no_changes().map(drop)
    })
}

fn clients_stick_to_a_server_only_when_asked(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _nodes) = (&site.fw, site.nodes([21, 22], &[8000])?);
    let services = [
        site.service("default", 8080, &[21, 22], ""),
        site.service("source", 8081, &[21, 22], r#"persistence = "source""#),
        site.service(
            "cookie",
            8082,
            &[21, 22],
            r#"mode = "http";persistence = "cookie""#,
        ),
        site.service("drained", 8083, &[21, 22], r#"drain = ["n21"]"#),
    ];
    site.apply(&resource(HAPROXY, "shop", &services.concat()))?;
    assert_eq!(site.answers(fw.socket(1, 8080), [200; 10])?.len(), 2);
    assert_eq!(site.answers(fw.socket(1, 8081), [200; 10])?.len(), 1);
    site.serves(8081, &[21, 22])?;
    site.serves(8083, &[22])?;

    let get = |headers: &str| Client::connect(fw, 200, fw.socket(1, 8082))?.get(headers);
    let first = get("")?;
    let cookie = first
        .lines()
        .find_map(|line| line.strip_prefix("set-cookie: ")?.split(';').next());
    let cookie = format!(
        "cookie: {}\r\n",
        cookie.with_context(|| format!("no cookie in {first}"))?
    );
    for _ in 0..4 {
        assert_eq!(get(&cookie)?.lines().last(), first.lines().last());
    }
    Ok(())
}

fn ipv6_and_host_names_are_deployed(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _node = site.nodes([21], &[8000])?;
    site.fw.resolve("web.lab.test", site.fw.address(21));
    let services = r#"
        service {;name = "six";bind = ["[::]:8080"];servers = { a = "[2001:DB8:0::21]:8000" };}
        service {;name = "named";bind = ["*:8081"];servers = { a = "web.lab.test:8000" };}"#;
    site.apply(&resource(HAPROXY, "shop", services))?;
    site.deployed(&["bind [::]:8080", "2001:db8::21"])?;
    site.serves(8081, &[21])?;
    site.ws.expect_no_changes().map(drop)
}
