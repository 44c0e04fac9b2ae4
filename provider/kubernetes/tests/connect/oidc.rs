//! The `oidc` auth-provider, against an issuer that lets each refresh token be spent once.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use harmony_kubernetes::connect::Settings;
use jiff::Timestamp;
use serde_json::json;

use crate::support::{server::Server, *};

fn jwt(seconds_left: i64) -> String {
    let claims = json!({ "exp": Timestamp::now().as_second() + seconds_left });
    format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// Trades `refresh-N` for `id_token` and `refresh-N+1`, for a request that holds `login`.
async fn issuer(world: &World, id_token: &str, login: &str) -> Server {
    let issuer = Server::start(Some(&world.authority.issue(&["127.0.0.1"]))).await;
    let (url, id_token, login, mut serial) =
        (issuer.url(), id_token.to_owned(), login.to_owned(), 0);
    issuer.answer(move |seen| {
        if seen.uri == "/realm/.well-known/openid-configuration" {
            return (
                200,
                json!({ "token_endpoint": format!("{url}/token") }).to_string(),
            );
        }
        let is_client = seen
            .header("authorization")
            .unwrap_or(&seen.body)
            .contains(&login);
        if !is_client
            || !seen.body.starts_with(&format!(
                "grant_type=refresh_token&refresh_token=refresh-{serial}"
            ))
        {
            return (
                400,
                json!({ "error": "invalid_grant", "error_description": seen.body }).to_string(),
            );
        }
        serial += 1;
        (
            200,
            json!({ "id_token": id_token, "refresh_token": format!("refresh-{serial}") })
                .to_string(),
        )
    });
    issuer
}

fn signed_in(world: &World, issuer: &Server, id_token: &str, refresh_token: &str) -> Settings {
    let config = json!({
        "idp-issuer-url": format!("{}/realm/", issuer.url()),
        "idp-certificate-authority-data": base64(&world.authority.pem),
        "client-id": "cli",
        "client-secret": SECRET,
        "id-token": id_token,
        "refresh-token": refresh_token,
    });
    let text = world.kubeconfig(
        json!({}),
        json!({ "auth-provider": { "name": "oidc", "config": config } }),
    );
    world.saved(format!("# not-refresh-0\n{text}"))
}

#[tokio::test]
async fn a_current_id_token_is_used_until_it_is_refused() {
    let world = World::new().await;
    let (old, new) = (jwt(600), jwt(900));
    let issuer = issuer(&world, &new, &base64(format!("cli:{SECRET}"))).await;
    let settings = signed_in(&world, &issuer, &old, "refresh-0");
    assert_eq!(world.seen(&settings).await.token().unwrap(), old);
    assert!(issuer.requests().is_empty());

    world.server.accept_only(&new);
    assert_eq!(world.seen(&settings).await.token().unwrap(), new);
}

#[tokio::test]
async fn a_rotated_refresh_token_is_spent_once_and_saved_with_nothing_else_changed() {
    let world = World::new().await;
    let (old, new) = (jwt(-600), jwt(900));
    let issuer = issuer(
        &world,
        &new,
        &format!("client_id=cli&client_secret={SECRET}"),
    )
    .await;
    let settings = signed_in(&world, &issuer, &old, "refresh-0");
    let before = world.read("kube/config");
    world.server.accept_only(&new);

    let (one, other) = (
        world.connect(&settings).await,
        world.connect(&settings).await,
    );
    assert_eq!(tokio::join!(status(&one), status(&other)), (200, 200));
    assert_eq!(
        world.read("kube/config"),
        before
            .replace(&old, &new)
            .replace("\"refresh-0", "\"refresh-1")
    );
}

#[cfg(unix)]
#[tokio::test]
async fn saving_tokens_replaces_the_file_whole_and_keeps_its_mode_and_links() {
    use std::fs::{self, File, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    let world = World::new().await;
    let issuer = issuer(&world, &jwt(900), "").await;
    let settings = signed_in(&world, &issuer, &jwt(-600), "refresh-0");
    let before = world.read("kube/config");
    let (link, target) = (
        world.path("kube/config"),
        world.write("store/config", &before),
    );
    fs::set_permissions(&target, Permissions::from_mode(0o640)).unwrap();
    fs::remove_file(&link).unwrap();
    symlink("../store/config", &link).unwrap();
    let earlier_reader = File::open(&link).unwrap();

    world.seen(&settings).await;
    assert_mentions(&world.read("store/config"), &["\"refresh-1\""]);
    assert_eq!(std::io::read_to_string(earlier_reader).unwrap(), before);
    assert!(link.is_symlink());
    assert_eq!(link.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(world.path("store")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_session_that_cannot_be_refreshed_asks_for_a_new_sign_in() {
    let world = World::new().await;
    let issuer = issuer(&world, &jwt(900), "").await;
    for (refresh_token, cause) in [(SECRET, "invalid_grant"), ("", "no `refresh-token`")] {
        let fault = world
            .fault(&signed_in(&world, &issuer, &jwt(-600), refresh_token))
            .await;
        assert_mentions(&fault.cause, &[cause]);
        assert_mentions(&fault.advice, &["Sign in again", "user \"me\""]);
        assert!(!fault.transient);
    }
    issuer.answer(|_| (503, String::new()));
    assert!(
        world
            .fault(&signed_in(&world, &issuer, "", "refresh-0"))
            .await
            .transient
    );
}
