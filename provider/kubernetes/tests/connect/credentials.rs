//! Tokens, passwords, impersonation, and files that change.

use harmony_kubernetes::connect::Settings;
use http::Request;
use serde_json::json;

use crate::support::{server::Server, *};

#[tokio::test]
async fn a_replaced_token_file_is_reread_and_the_request_replayed() {
    let world = World::new().await;
    world.write("kube/token", "\u{feff}first\r\n");
    let connection = world
        .connect(&world.with_user(json!({ "tokenFile": "token" })))
        .await;
    world.server.accept_only("first");
    assert_eq!(status(&connection).await, 200);

    world.write("kube/token", "second");
    world.server.accept_only("second");
    let request = Request::post("/api/v1/pods").header("content-type", "application/json");
    let response = connection
        .client
        .send(request.body(b"{\"a\":1}".to_vec().into()).unwrap())
        .await
        .unwrap();
    assert_eq!(response.status(), 200);
    let seen = world.server.last();
    assert_eq!(
        (seen.body.as_str(), seen.header("content-type")),
        ("{\"a\":1}", Some("application/json"))
    );
}

#[tokio::test]
async fn a_replaced_certificate_is_presented_on_a_new_connection() {
    let world = World::new().await;
    let save = || {
        let leaf = world.authority.issue(&["me"]);
        world.write("me.pem", leaf.key.serialize_pem() + &leaf.pem);
        let chain = leaf.chain();
        world
            .server
            .answer(move |seen| (if seen.chain == chain { 200 } else { 401 }, String::new()));
    };
    save();
    let user = json!({ "client-certificate": "../me.pem", "client-key": "~/me.pem" });
    let connection = world.connect(&world.with_user(user)).await;
    assert_eq!(status(&connection).await, 200);
    save();
    assert_eq!(status(&connection).await, 200);
}

#[tokio::test]
async fn a_refusal_that_nothing_can_mend_is_not_repeated() {
    let world = World::new().await;
    world.server.accept_only("another");
    for user in [
        json!({ "token": SECRET }),
        json!({ "tokenFile": world.write("token", SECRET) }),
    ] {
        let connection = world.connect(&world.with_user(user)).await;
        assert_eq!(status(&connection).await, 401);
        assert_mentions(
            &connection.credentials_advice(),
            &["user \"me\"", "kube/config"],
        );
    }
    assert_eq!(world.server.requests().len(), 2);
}

#[tokio::test]
async fn a_token_file_wins_over_a_token_which_wins_over_a_plugin() {
    let world = World::new().await;
    let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "./absent" });
    let settings =
        world.with_user(json!({ "token": "inline", "tokenFile": "token", "exec": exec }));
    assert_eq!(world.seen(&settings).await.token(), Some("inline"));
    world.write("kube/token", "filed");
    assert_eq!(world.seen(&settings).await.token(), Some("filed"));
}

#[tokio::test]
async fn a_password_is_sent_from_the_user_or_from_the_url() {
    let world = World::new().await;
    let expected = format!("Basic {}", base64(format!("me:{SECRET}@")));
    let user = world.with_user(json!({ "username": "me", "password": format!("{SECRET}@") }));
    assert_eq!(
        world.seen(&user).await.header("authorization").unwrap(),
        expected
    );

    let url = Settings {
        host: Some(format!("https://me:{SECRET}%40@{}", world.server.address)),
        ..world.direct()
    };
    assert_eq!(
        world.seen(&url).await.header("authorization").unwrap(),
        expected
    );
    assert_eq!(world.connect(&url).await.server, world.server.url());
    assert_secret_is_kept(&format!("{url:?}"));
}

#[tokio::test]
async fn impersonation_sends_the_user_uid_groups_and_extras() {
    let world = World::new().await;
    let user = json!({ "as": "ann", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": { "x.test/scope": ["c"] } });
    let seen = world.seen(&world.with_user(user)).await;
    assert_eq!(
        (
            seen.header("impersonate-user"),
            seen.header("impersonate-uid")
        ),
        (Some("ann"), Some("7"))
    );
    assert_eq!(
        seen.headers
            .get_all("impersonate-group")
            .iter()
            .collect::<Vec<_>>(),
        ["a", "b"]
    );
    assert_eq!(seen.header("impersonate-extra-x.test%2fscope"), Some("c"));
}

#[tokio::test]
async fn a_user_that_kubectl_refuses_is_refused_with_its_field() {
    let world = World::new().await;
    let cases = [
        (
            json!({ "token": SECRET, "username": "me" }),
            "`token` and `username`",
        ),
        (json!({ "tokenFile": "gone" }), "`tokenFile`"),
        (
            json!({ "tokenFile": world.write("blank", "\n") }),
            "is empty",
        ),
        (json!({ "as-groups": ["a"] }), "no `as`"),
        (json!({ "client-certificate": "a" }), "no `client-key`"),
        (
            json!({ "client-certificate-data": format!("%{SECRET}") }),
            "not base64",
        ),
        (
            json!({ "auth-provider": { "name": "gcp", "config": { "access-token": SECRET } } }),
            "gke-gcloud-auth-plugin",
        ),
        (
            json!({ "exec": { "command": "x", "apiVersion": "client.authentication.k8s.io/v1alpha1" } }),
            "`apiVersion`",
        ),
    ];
    for (user, cause) in cases {
        assert_mentions(
            &world.refusal(&world.with_user(user)).await,
            &["user \"me\"", cause],
        );
    }
}

#[tokio::test]
async fn credentials_do_not_cross_the_network_in_plain_http() {
    let mut world = World::new().await;
    world.server = Server::start(None).await;
    let settings = world.with_user(json!({ "token": SECRET }));
    assert_eq!(world.seen(&settings).await.token(), None);
    assert_mentions(
        &world.connect(&settings).await.credentials_advice(),
        &["plain HTTP"],
    );

    let explicit = |host| Settings {
        host: Some(host),
        token: Some(SECRET.into()),
        ..east()
    };
    assert_eq!(
        world.seen(&explicit(world.server.url())).await.token(),
        Some(SECRET)
    );
    assert_mentions(
        &world
            .refusal(&explicit("http://api.site-a.test".into()))
            .await,
        &["`host`", "https://"],
    );
}
