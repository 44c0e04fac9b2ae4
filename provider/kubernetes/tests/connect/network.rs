//! Server addresses, and what goes wrong on the way to them.

use harmony_kubernetes::connect::Settings;
use serde_json::json;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpSocket},
};

use crate::support::{
    server::{Server, acceptor},
    *,
};

#[tokio::test]
async fn a_server_may_have_a_path_prefix_or_no_scheme() {
    let world = World::new().await;
    let (url, address) = (world.server.url(), world.server.address);
    let cases = [
        (format!("{url}/"), ""),
        (format!("{url}/k8s/clusters/c-1/"), "/k8s/clusters/c-1"),
        (format!("{url}/k8s?x=y#z"), "/k8s"),
        (format!("HTTPS://{address}"), ""),
        (address.to_string(), ""),
    ];
    for (server, prefix) in cases {
        let settings = world.with_cluster(json!({ "server": server }));
        assert_eq!(
            world.seen(&settings).await.uri,
            format!("{prefix}/version?a=b")
        );
        assert_eq!(
            world.connect(&settings).await.server,
            format!("{url}{prefix}")
        );
    }
    let plain = Settings {
        host: Some("localhost:8001".into()),
        ..east()
    };
    assert_eq!(world.connect(&plain).await.server, "http://localhost:8001");
}

#[tokio::test]
async fn an_ipv6_address_is_verified_against_an_ip_san() {
    // Through a proxy, so that the test needs no IPv6 on this machine.
    let world = World::named(&["2001:db8::1"]).await;
    let proxy = proxy::Proxy::start(proxy::Kind::Http(world.server.address), None).await;
    let cluster = json!({ "server": "https://[2001:db8::1]:6443", "proxy-url": format!("http://{}", proxy.address) });
    assert_eq!(
        world
            .seen(&world.with_cluster(cluster))
            .await
            .header("host"),
        Some("[2001:db8::1]:6443")
    );
    assert_mentions(&proxy.asked().concat(), &["CONNECT [2001:db8::1]:6443 "]);
}

#[tokio::test]
async fn requests_reuse_one_connection() {
    let world = World::new().await;
    let connection = world.connect(&world.direct()).await;
    for _ in 0..5 {
        status(&connection.clone()).await;
    }
    assert!(
        world
            .server
            .requests()
            .iter()
            .all(|seen| seen.peer_port == world.server.last().peer_port)
    );
}

#[tokio::test]
async fn a_refused_connection_is_transient_and_names_the_setting() {
    let world = World::new().await;
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = closed.local_addr().unwrap();

    let fault = world
        .fault(&world.with_cluster(json!({ "server": format!("https://{address}") })))
        .await;
    assert_eq!(
        (fault.cause.as_str(), fault.transient),
        ("the connection was refused", true)
    );
    assert_mentions(
        &fault.advice,
        &["`server` of cluster \"site\"", "kube/config"],
    );

    let fault = world
        .fault(&Settings {
            proxy_url: Some(format!("socks5://{address}")),
            ..world.direct()
        })
        .await;
    assert_mentions(&fault.cause, &["the proxy socks5://", "refused"]);
    assert_eq!(
        (fault.advice.as_str(), fault.transient),
        ("Check `proxy_url`.", true)
    );
}

#[tokio::test]
async fn a_connection_dropped_in_the_handshake_or_after_it_is_transient() {
    let world = World::new().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = Settings {
        host: Some(listener.local_addr().unwrap().to_string()),
        ..world.direct()
    };
    let tls = acceptor(&world.authority.issue(&["127.0.0.1"]), false);
    tokio::spawn(async move {
        drop(listener.accept().await);
        tls.accept(listener.accept().await.unwrap().0)
            .await
            .unwrap()
            .read_u8()
            .await
            .unwrap();
    });
    for expected in ["handshake failed", "connection was lost"] {
        let fault = world.fault(&settings).await;
        assert_mentions(&fault.cause, &[expected]);
        assert!(fault.transient);
    }
}

#[tokio::test]
async fn https_to_a_plain_port_points_at_the_scheme() {
    let world = World::new().await;
    let plain = Server::start(None).await;
    let fault = world
        .fault(&Settings {
            host: Some(format!("https://{}", plain.address)),
            ..world.direct()
        })
        .await;
    assert_mentions(&fault.advice, &["scheme", "`host`"]);
    assert!(!fault.transient);
}

#[tokio::test]
async fn a_name_that_does_not_resolve_is_transient_and_names_the_setting() {
    // DNS cannot carry a label this long, so the lookup fails without asking a name server.
    let name = format!("{}.test", "a".repeat(64));
    let settings = Settings {
        host: Some(format!("http://{name}")),
        ..east()
    };
    let fault = World::new().await.fault(&settings).await;
    assert_eq!(fault.cause, format!("the name {name} does not resolve"));
    assert_mentions(&fault.advice, &["`host`"]);
    assert!(fault.transient);
}
