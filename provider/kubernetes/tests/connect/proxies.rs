//! Proxies. The server's name exists only in them, so a request that arrives has gone through one.

use harmony_kubernetes::connect::Settings;
use serde_json::json;

use crate::support::{
    proxy::{Kind, Proxy},
    server::{Server, acceptor},
    *,
};

const NAME: &str = "api.site-a.test";

fn by_name(world: &World) -> Settings {
    Settings {
        host: Some(world.server.url_as(NAME)),
        ..world.direct()
    }
}

#[tokio::test]
async fn no_proxy_means_what_it_means_to_kubectl() {
    let mut world = World::new().await;
    world.set("https_proxy", "proxy.test:3128");
    let cases = [
        ("", NAME, false),
        ("*", NAME, true),
        ("other.test, ,API.site-a.test,", NAME, true),
        ("site-a.test", NAME, true),
        ("a.test", NAME, false),
        (".site-a.test", NAME, true),
        ("*.site-a.test", NAME, true),
        (".site-a.test", "site-a.test", false),
        ("site-a.test:443", NAME, true),
        ("site-a.test:6443", NAME, false),
        ("192.0.2.0/24", "192.0.2.7:6443", true),
        ("192.0.2.0/30", "192.0.2.7", false),
        ("192.0.2.7:6443", "192.0.2.7:6443", true),
        ("2.7", "192.0.2.7", false),
        ("2001:db8::/32", "[2001:db8::1]:6443", true),
        ("2001:db8::1", "[2001:db8::1]", true),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
        ("*", "192.0.2.7", true),
        ("<local>,http://x/", NAME, false),
        ("", "localhost", true),
        ("", "127.0.0.9", true),
        ("", "[::1]", true),
    ];
    for (no_proxy, host, is_direct) in cases {
        world.set("no_proxy", no_proxy);
        let connection = world
            .connect(&Settings {
                host: Some(host.into()),
                ..world.direct()
            })
            .await;
        let expected = (!is_direct).then_some("http://proxy.test:3128");
        assert_eq!(
            connection.proxy.as_deref(),
            expected,
            "NO_PROXY={no_proxy} for {host}"
        );
    }
}

#[tokio::test]
async fn a_refusing_proxy_is_named_and_no_proxy_goes_round_it() {
    // 0.0.0.0 reaches a loopback listener but does not count as loopback.
    let mut world = World::named(&["0.0.0.0"]).await;
    let settings = Settings {
        host: Some(world.server.url_as("0.0.0.0")),
        ..world.direct()
    };
    for (status, transient) in [(403, false), (407, false), (503, true)] {
        let proxy = Proxy::start(Kind::Refusing(status), None).await;
        world.set(
            "HTTPS_PROXY",
            format!("http://me:{SECRET}@{}", proxy.address),
        );
        let fault = world.fault(&settings).await;
        assert_mentions(
            &fault.cause,
            &[&proxy.address.to_string(), &status.to_string()],
        );
        assert_mentions(&fault.advice, &["HTTPS_PROXY"]);
        assert_eq!(fault.transient, transient);
    }
    assert!(world.server.requests().is_empty());
    world.set("NO_PROXY", "0.0.0.0/8");
    world.seen(&settings).await;
}

#[tokio::test]
async fn an_explicit_socks_proxy_wins_over_the_environment() {
    let mut world = World::named(&[NAME, "127.0.0.1"]).await;
    let refusing = Proxy::start(Kind::Refusing(403), None).await;
    let socks = Proxy::start(Kind::Socks(world.server.address), None).await;
    world.set("HTTPS_PROXY", refusing.address.to_string());
    world.set("NO_PROXY", "*");
    let cluster = json!({ "server": world.server.url_as(NAME), "proxy-url": format!("socks5://{}", socks.address) });
    world.seen(&world.with_cluster(cluster)).await;
    world
        .seen(&Settings {
            proxy_url: Some(format!("socks5h://me:p%40ss@{}", socks.address)),
            ..world.direct()
        })
        .await;

    let port = world.server.address.port();
    assert_eq!(
        socks.asked(),
        [
            format!("{NAME}:{port}"),
            format!("me:p@ss@127.0.0.1:{port}")
        ]
    );
    assert!(refusing.asked().is_empty());
}

#[tokio::test]
async fn http_and_https_proxies_get_their_own_login_and_not_the_clusters() {
    let mut world = World::named(&[NAME]).await;
    let tls = acceptor(&world.authority.issue(&["127.0.0.1"]), false);
    world.set("SSL_CERT_FILE", world.write("roots.pem", ""));
    for (scheme, tls) in [("http", None), ("https", Some(tls))] {
        let proxy = Proxy::start(Kind::Http(world.server.address), tls).await;
        world.set(
            "HTTPS_PROXY",
            format!("{scheme}://me:p%40ss@{}/", proxy.address),
        );
        let seen = world
            .seen(&Settings {
                token: Some(SECRET.into()),
                ..by_name(&world)
            })
            .await;
        assert_eq!(
            (seen.token(), seen.header("proxy-authorization")),
            (Some(SECRET), None)
        );

        let asked = proxy.asked().concat();
        assert_mentions(
            &asked,
            &[
                &format!("CONNECT {NAME}:"),
                &format!("Authorization: Basic {}", base64("me:p@ss")),
            ],
        );
        assert_secret_is_kept(&asked);
    }
}

#[tokio::test]
async fn a_plain_http_request_is_handed_whole_to_http_proxy() {
    let mut world = World::new().await;
    world.server = Server::start(None).await;
    world.set(
        "HTTP_PROXY",
        format!("http://me:x@{}", world.server.address),
    );
    let seen = world
        .seen(&Settings {
            host: Some(format!("http://{NAME}")),
            ..east()
        })
        .await;
    assert_eq!(seen.uri, format!("http://{NAME}/version?a=b"));
    assert_eq!(
        seen.header("proxy-authorization").unwrap(),
        format!("Basic {}", base64("me:x"))
    );
}

#[tokio::test]
async fn a_malformed_proxy_variable_matters_only_where_it_would_be_used() {
    let mut world = World::new().await;
    world.set("HTTPS_PROXY", format!("ftp://me:{SECRET}@proxy.test"));
    world.seen(&world.direct()).await;
    assert_mentions(
        &world.refusal(&by_name(&world)).await,
        &["HTTPS_PROXY", "socks5"],
    );
}
