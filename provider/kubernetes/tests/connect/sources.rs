//! Which source is used, and that none stands in for another.

use harmony_kubernetes::connect::{Exec, Settings};
use serde_json::json;

use crate::support::{pki::Authority, *};

/// A world in which the default kubeconfig and the pod's service account both lead to the server.
async fn ambient_world() -> World {
    let mut world = World::new().await;
    world.write(
        ".kube/config",
        world.kubeconfig(json!({}), json!({ "token": "home" })),
    );
    world.write("pod/token", "pod\n");
    world.write("pod/ca.crt", &world.authority.pem);
    world.environment.service_account = world.path("pod");
    world.set("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    world.set(
        "KUBERNETES_SERVICE_PORT",
        world.server.address.port().to_string(),
    );
    world
}

fn some<T: From<&'static str>>(text: &'static str) -> Option<T> {
    Some(text.into())
}

#[tokio::test]
async fn a_bad_setting_is_named_and_nothing_stands_in_for_it() {
    let world = ambient_world().await;
    let host = || Settings {
        host: some("https://api.site-a.test"),
        ..east()
    };
    let file = || Settings {
        config_path: some("~/.kube/config"),
        ..east()
    };
    let exec = Exec {
        api_version: "client.authentication.k8s.io/v1".into(),
        command: "x".into(),
        ..Exec::default()
    };
    let leaf = world.authority.issue(&["me"]);
    let cases = [
        (
            "host",
            Settings {
                host: some(""),
                ..east()
            },
        ),
        (
            "host",
            Settings {
                host: some(" "),
                ..file()
            },
        ),
        (
            "host",
            Settings {
                host: some("https://"),
                ..east()
            },
        ),
        (
            "host",
            Settings {
                host: some("https://api.site-a.test:99999"),
                ..east()
            },
        ),
        (
            "host",
            Settings {
                host: Some(format!("ftp://me:{SECRET}@api.site-a.test")),
                ..east()
            },
        ),
        (
            "host",
            Settings {
                host: Some(format!("https://me:{SECRET}/x@api.site-a.test")),
                ..east()
            },
        ),
        (
            "config_path",
            Settings {
                config_path: some(""),
                ..east()
            },
        ),
        (
            "config_path",
            Settings {
                config_path: Some(format!("users:\n- token: {SECRET}")),
                ..east()
            },
        ),
        (
            "config_paths",
            Settings {
                config_paths: Some(vec![]),
                ..east()
            },
        ),
        (
            "config_paths",
            Settings {
                config_paths: Some(vec![String::new()]),
                ..east()
            },
        ),
        (
            "config_raw",
            Settings {
                config_raw: some(""),
                ..east()
            },
        ),
        (
            "config_raw",
            Settings {
                config_raw: some("{}"),
                ..file()
            },
        ),
        (
            "config_context",
            Settings {
                config_context: some(""),
                ..east()
            },
        ),
        (
            "config_context",
            Settings {
                config_context: some("main"),
                ..host()
            },
        ),
        (
            "token",
            Settings {
                token: some(""),
                ..file()
            },
        ),
        (
            "token",
            Settings {
                token: some(SECRET),
                ..east()
            },
        ),
        (
            "token",
            Settings {
                token: Some(format!("{SECRET}\nmore").into()),
                ..host()
            },
        ),
        (
            "exec",
            Settings {
                exec: Some(exec.clone()),
                ..east()
            },
        ),
        (
            "exec",
            Settings {
                exec: Some(exec.clone()),
                token: some(SECRET),
                ..host()
            },
        ),
        (
            "exec",
            Settings {
                exec: Some(Exec {
                    command: String::new(),
                    ..exec.clone()
                }),
                ..host()
            },
        ),
        (
            "exec",
            Settings {
                exec: Some(Exec {
                    api_version: "v1".into(),
                    ..exec
                }),
                ..host()
            },
        ),
        (
            "client_key",
            Settings {
                client_key: some(SECRET),
                ..host()
            },
        ),
        (
            "client_key",
            Settings {
                client_certificate: Some(leaf.pem.clone()),
                client_key: some(SECRET),
                ..host()
            },
        ),
        (
            "client_certificate",
            Settings {
                client_certificate: Some(leaf.pem),
                ..host()
            },
        ),
        (
            "cluster_ca_certificate",
            Settings {
                cluster_ca_certificate: some(""),
                ..host()
            },
        ),
        (
            "cluster_ca_certificate",
            Settings {
                cluster_ca_certificate: some("ca.crt"),
                ..host()
            },
        ),
        (
            "insecure",
            Settings {
                insecure: Some(true),
                ..world.direct()
            },
        ),
        (
            "tls_server_name",
            Settings {
                tls_server_name: some("api.site-a.test:6443"),
                ..host()
            },
        ),
        (
            "proxy_url",
            Settings {
                proxy_url: some(""),
                ..host()
            },
        ),
        (
            "proxy_url",
            Settings {
                proxy_url: Some(format!("socks4://me:{SECRET}@proxy.test")),
                ..host()
            },
        ),
        (
            "in_cluster",
            Settings {
                in_cluster: true,
                ..file()
            },
        ),
        (
            "in_cluster",
            Settings {
                in_cluster: true,
                ..host()
            },
        ),
    ];
    for (setting, settings) in cases {
        assert_eq!(
            settings.check().unwrap_err().setting(),
            setting,
            "{settings:?}"
        );
        assert_mentions(&world.refusal(&settings).await, &[&format!("`{setting}`")]);
    }
}

#[tokio::test]
async fn a_missing_file_or_context_is_named_and_nothing_stands_in_for_it() {
    let world = ambient_world().await;
    let context = Settings {
        config_context: some("west"),
        ..east()
    };
    assert_mentions(
        &world.refusal(&context).await,
        &["\"west\"", "`config_context`", "the contexts are \"main\""],
    );
    let path = Settings {
        config_path: some("~/gone"),
        ..east()
    };
    assert_mentions(&world.refusal(&path).await, &["/gone", "`config_path`"]);
    let paths = Settings {
        config_paths: Some(vec!["~/gone".into(), "~/.kube/config".into()]),
        ..east()
    };
    assert_mentions(&world.refusal(&paths).await, &["/gone", "`config_paths`"]);
    assert_mentions(
        &world
            .refusal(&world.with_cluster(json!({ "server": "" })))
            .await,
        &["no `server`"],
    );
    let dangling = world.kubeconfig(json!({}), json!({})).replacen(
        "\"name\": \"site\"",
        "\"name\": \"other\"",
        1,
    );
    assert_mentions(
        &world.refusal(&world.saved(dangling)).await,
        &["cluster \"site\", which is not defined"],
    );
}

#[tokio::test]
async fn a_bad_variable_is_named_and_nothing_stands_in_for_it() {
    for name in ["KUBE_CONFIG_PATH", "KUBECONFIG", "HARMONY_K8S_CONTEXT"] {
        for value in ["", "~/gone"] {
            let mut world = ambient_world().await;
            world.set(name, value);
            assert_mentions(&world.refusal(&east()).await, &[name]);
        }
    }
}

#[tokio::test]
async fn a_kubeconfig_pasted_where_its_path_belongs_is_not_echoed() {
    for name in ["KUBE_CONFIG_PATH", "KUBECONFIG"] {
        let mut world = World::new().await;
        let text = world.kubeconfig(json!({}), json!({ "token": SECRET }));
        for value in [base64(&text), text] {
            world.set(name, &value);
            let message = world.refusal(&east()).await;
            assert!(
                message.contains(name) && !message.contains(&value[100..130]),
                "{message}"
            );
        }
    }
}

#[tokio::test]
async fn the_service_account_is_used_only_when_asked_for() {
    let mut world = ambient_world().await;
    std::fs::remove_file(world.path(".kube/config")).unwrap();
    assert_mentions(
        &world.refusal(&east()).await,
        &[".kube/config", "`in_cluster`"],
    );

    let in_cluster = Settings {
        in_cluster: true,
        ..east()
    };
    assert_eq!(world.seen(&in_cluster).await.token(), Some("pod"));
    world.set("KUBERNETES_SERVICE_HOST", "fd00::1");
    assert_eq!(
        world.connect(&in_cluster).await.server,
        world.server.url_as("[fd00::1]")
    );
    world.set("KUBERNETES_SERVICE_HOST", "");
    assert_mentions(
        &world.refusal(&in_cluster).await,
        &["`in_cluster`", "KUBERNETES_SERVICE_HOST"],
    );
}

#[tokio::test]
async fn host_alone_picks_up_no_credentials() {
    let mut world = ambient_world().await;
    world.set("KUBE_CONFIG_PATH", "~/.kube/config");
    assert_eq!(
        world.seen(&world.direct()).await.header("authorization"),
        None
    );
    assert_mentions(
        &world.connect(&world.direct()).await.credentials_advice(),
        &["No credentials", "`token`"],
    );
}

#[tokio::test]
async fn variables_are_tried_in_order_and_only_without_a_source() {
    let mut world = ambient_world().await;
    assert_eq!(world.seen(&east()).await.token(), Some("home"));
    for name in ["KUBECONFIG", "KUBE_CONFIG_PATH"] {
        world.set(
            name,
            world.write(name, world.kubeconfig(json!({}), json!({ "token": name }))),
        );
        assert_eq!(world.seen(&east()).await.token(), Some(name));
    }
    world.set("HARMONY_K8S_CONTEXT", "elsewhere");
    let context = Settings {
        config_context: some("main"),
        ..east()
    };
    assert_eq!(world.seen(&context).await.token(), Some("KUBE_CONFIG_PATH"));
    let path = Settings {
        config_path: some("~/.kube/config"),
        ..east()
    };
    assert_eq!(world.seen(&path).await.token(), Some("home"));
}

#[tokio::test]
async fn listed_files_merge_as_in_kubectl() {
    let mut world = World::new().await;
    world.write("a/ca.crt", &world.authority.pem);
    world.write("b/token", "from-b\n");
    let first = json!({
        "current-context": "main",
        "contexts": [{ "name": "main", "context": { "cluster": "site", "user": "me" } }],
        "clusters": [{ "name": "site", "cluster": { "server": world.server.url(), "certificate-authority": "ca.crt" } }],
    });
    let second = json!({
        "current-context": "other",
        "contexts": [{ "name": "other", "context": { "cluster": "site", "user": "you" } }],
        "clusters": [{ "name": "site", "cluster": { "server": "https://clash.test", "tls-server-name": "clash.test" } }],
        "users": [{ "name": "me", "user": { "tokenFile": "nowhere/../token" } }, { "name": "you", "user": { "token": "yours" } }],
    });
    let files = [
        world.write("empty", ""),
        world.write("a/config", first.to_string()),
        world.write("b/config", second.to_string()),
    ];
    let listed = Settings {
        config_paths: Some(files.to_vec()),
        ..east()
    };
    assert_eq!(world.connect(&listed).await.server, world.server.url());
    assert_eq!(world.seen(&listed).await.token(), Some("from-b"));

    world.set(
        "KUBECONFIG",
        std::env::join_paths([["~/gone".to_owned(), String::new()].as_slice(), &files].concat())
            .unwrap(),
    );
    assert_eq!(world.seen(&east()).await.token(), Some("from-b"));
    world.set("HARMONY_K8S_CONTEXT", "other");
    assert_eq!(world.seen(&east()).await.token(), Some("yours"));
}

#[tokio::test]
async fn explicit_settings_override_the_kubeconfig() {
    let world = World::new().await;
    let admin = world.authority.issue(&["admin"]);
    let text = world.kubeconfig(
        json!({ "server": "https://old.test", "tls-server-name": "old.test", "certificate-authority-data": base64(Authority::new().pem) }),
        json!({ "client-certificate-data": base64(&admin.pem), "client-key-data": base64(admin.key.serialize_pem()) }),
    );
    let settings = Settings {
        config_raw: Some(text.into()),
        ..world.direct()
    };
    assert_eq!(world.seen(&settings).await.chain, admin.chain());

    let seen = world
        .seen(&Settings {
            token: some("tenant\n"),
            ..settings.clone()
        })
        .await;
    assert_eq!((seen.token(), seen.chain.len()), (Some("tenant"), 0));
    world
        .seen(&Settings {
            cluster_ca_certificate: None,
            insecure: Some(true),
            ..settings
        })
        .await;
}
