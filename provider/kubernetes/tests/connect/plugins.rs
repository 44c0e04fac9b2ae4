//! Exec credential plugins, played by shell scripts.

use std::{process::Command, time::Duration};

use futures::future::join_all;
use harmony_kubernetes::connect::{Exec, Settings};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::support::*;

const V1: &str = "client.authentication.k8s.io/v1";
const SITE_TIMEOUT: Duration = Duration::from_secs(20);

/// A plugin that notes its process id in `runs`, and then runs `script` in the home folder.
fn exec(script: &str) -> Value {
    json!({ "apiVersion": V1, "command": "sh", "args": ["-c", format!("cd; echo $$ >> runs; {script}")] })
}

fn plugin(world: &World, script: &str) -> Settings {
    world.with_user(json!({ "exec": exec(script) }))
}

fn offer(world: &World, status: Value) {
    world.write(
        "answer",
        json!({ "apiVersion": V1, "kind": "ExecCredential", "status": status }).to_string(),
    );
}

fn runs(world: &World) -> usize {
    world.read("runs").lines().count()
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(SITE_TIMEOUT, wait).await.unwrap();
}

#[tokio::test]
async fn parallel_requests_share_the_first_run_and_the_renewal_after_a_401() {
    let world = World::new().await;
    let connection = world
        .connect(&plugin(&world, "sleep 0.1; cat answer"))
        .await;
    assert_eq!(runs(&world), 0);
    for (round, token) in [(1, "first"), (2, "second")] {
        offer(&world, json!({ "token": token }));
        world.server.accept_only(token);
        assert_eq!(
            join_all((0..10).map(|_| status(&connection))).await,
            [200; 10]
        );
        assert_eq!(runs(&world), round);
    }
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    let world = World::new().await;
    let expires = Timestamp::now() + SignedDuration::from_secs(5);
    offer(
        &world,
        json!({ "token": "first", "expirationTimestamp": expires.to_string() }),
    );
    let connection = world.connect(&plugin(&world, "cat answer")).await;
    status(&connection).await;
    offer(&world, json!({ "token": "second" }));
    status(&connection).await;
    assert_eq!(world.server.last().token(), Some("first"));

    sleep(
        expires
            .duration_since(Timestamp::now())
            .unsigned_abs()
            .saturating_sub(Duration::from_millis(250)),
    )
    .await;
    status(&connection).await;
    assert_eq!(
        (world.server.last().token(), runs(&world)),
        (Some("second"), 2)
    );
}

#[tokio::test]
async fn a_401_is_answered_with_one_renewal_and_no_more() {
    let world = World::new().await;
    world.server.accept_only("never");
    let connection = world
        .connect(&plugin(
            &world,
            r#"echo "{\"status\": {\"token\": \"t$$\"}}""#,
        ))
        .await;
    assert_eq!(status(&connection).await, 401);
    assert_eq!((runs(&world), world.server.requests().len()), (2, 2));
    assert_mentions(&connection.credentials_advice(), &["`sh`", "user \"me\""]);
}

#[tokio::test]
async fn a_plugin_may_issue_certificates() {
    let world = World::new().await;
    let connection = world.connect(&plugin(&world, "cat answer")).await;
    for _ in 0..2 {
        let leaf = world.authority.issue(&["me"]);
        offer(
            &world,
            json!({ "clientCertificateData": leaf.pem, "clientKeyData": leaf.key.serialize_pem() }),
        );
        world.server.answer(move |seen| {
            (
                if seen.chain == leaf.chain() { 200 } else { 401 },
                String::new(),
            )
        });
        assert_eq!(status(&connection).await, 200);
    }
}

#[tokio::test]
async fn a_plugin_gets_its_environment_and_the_cluster_and_no_input() {
    let mut world = World::new().await;
    world.set("INHERITED", "outer");
    world.set("OVERRIDDEN", "outer");
    offer(&world, json!({ "token": "t" }));
    let mut exec = exec(
        r#"echo "$KUBERNETES_EXEC_INFO" > info; echo "$INHERITED $OVERRIDDEN $(cat)" > env; cat answer"#,
    );
    exec["env"] = json!([{ "name": "OVERRIDDEN", "value": "inner" }]);
    exec["provideClusterInfo"] = json!(true);
    let cluster = json!({ "extensions": [{ "name": "client.authentication.k8s.io/exec", "extension": { "id": 7 } }] });
    world
        .seen(&world.saved(world.kubeconfig(cluster, json!({ "exec": exec }))))
        .await;

    assert_eq!(world.read("env"), "outer inner \n");
    let authority = base64(&world.authority.pem);
    let cluster = json!({ "server": world.server.url(), "certificate-authority-data": authority, "config": { "id": 7 } });
    assert_eq!(
        serde_json::from_str::<Value>(&world.read("info")).unwrap(),
        json!({ "apiVersion": V1, "kind": "ExecCredential", "spec": { "interactive": false, "cluster": cluster } })
    );
}

#[tokio::test]
async fn a_command_is_found_beside_its_kubeconfig_or_on_our_own_path() {
    let mut world = World::new().await;
    world.write("kube/bin/.keep", "");
    std::os::unix::fs::symlink("/bin/sh", world.path("kube/bin/sh")).unwrap();
    world.set("PATH", world.path("kube/bin"));
    for command in ["./bin/sh", "bin/sh", "sh"] {
        let mut exec = exec("echo 'status: {token: found}'");
        exec["command"] = json!(command);
        exec["env"] = json!([{ "name": "PATH", "value": world.path("nowhere") }]);
        assert_eq!(
            world
                .seen(&world.with_user(json!({ "exec": exec })))
                .await
                .token(),
            Some("found")
        );
    }
}

#[tokio::test]
async fn an_exec_block_needs_no_kubeconfig() {
    let world = World::new().await;
    let api_version = "client.authentication.k8s.io/v1beta1";
    let answer = json!({ "apiVersion": api_version, "status": { "token": SECRET } }).to_string();
    let exec = Exec {
        api_version: api_version.into(),
        command: "printenv".into(),
        args: vec!["ANSWER".into()],
        env: [("ANSWER".into(), answer)].into(),
    };
    assert_secret_is_kept(&format!("{exec:?}"));
    assert_eq!(
        world
            .seen(&Settings {
                exec: Some(exec),
                ..world.direct()
            })
            .await
            .token(),
        Some(SECRET)
    );
}

#[tokio::test]
async fn a_failing_plugin_is_explained_without_its_secrets() {
    let world = World::new().await;
    let with = |field: &str, value: Value| {
        let mut exec = exec("echo \"login as $LOGIN has expired\" >&2; exit 3");
        exec[field] = value;
        exec
    };
    let cases = [
        (
            with("env", json!([{ "name": "LOGIN", "value": SECRET }])),
            "status: 3); it said: login as *** has expired",
        ),
        (with("interactiveMode", json!("Always")), "needs a terminal"),
        (
            exec(&format!(
                "echo '+ TOKEN={SECRET} curl -H Bearer {SECRET}' >&2; false"
            )),
            "TOKEN=*** curl",
        ),
        (exec(&format!("echo {SECRET}")), "not an ExecCredential"),
        (
            exec(&format!(
                "echo '{{apiVersion: v9, status: {{token: {SECRET}}}}}'"
            )),
            "another API version",
        ),
        (
            exec(&format!("echo 'status: {{clientKeyData: {SECRET}}}'")),
            "neither a token nor",
        ),
        (
            json!({ "apiVersion": V1, "command": "./absent", "installHint": "Ask\nAnn." }),
            "Ask Ann.",
        ),
    ];
    for (exec, expected) in cases {
        let fault = world.fault(&world.with_user(json!({ "exec": exec }))).await;
        assert_mentions(
            &format!("{}. {}", fault.cause, fault.advice),
            &[expected, "user \"me\""],
        );
        assert!(!fault.transient);
    }
    assert!(world.server.requests().is_empty());
}

#[tokio::test]
async fn a_hanging_plugin_fails_all_who_wait_for_it_at_once() {
    let mut world = World::new().await;
    world.environment.plugin_timeout = Duration::from_secs(1);
    let connection = world
        .connect(&plugin(
            &world,
            "echo 'Open your browser' >&2; exec sleep 60",
        ))
        .await;
    for fault in join_all((0..5).map(|_| fault(&connection))).await {
        assert_mentions(&fault.cause, &["did not finish", "Open your browser"]);
    }
    assert_eq!(runs(&world), 1);
}

#[tokio::test]
async fn giving_up_kills_the_plugin_and_the_next_request_starts_afresh() {
    let world = World::new().await;
    let connection = world
        .connect(&plugin(&world, "cat answer || exec sleep 60"))
        .await;
    tokio::select! {
        result = get(&connection) => panic!("the plugin should hang: {result:?}"),
        () = until(|| runs(&world) == 1) => {}
    }
    let probe = format!("kill -0 {}", world.read("runs"));
    until(|| {
        !Command::new("/bin/sh")
            .args(["-c", &probe])
            .output()
            .unwrap()
            .status
            .success()
    })
    .await;
    assert_mentions(
        &connection.explain_silence().cause,
        &["credential plugin `sh`"],
    );

    offer(&world, json!({ "token": "t" }));
    assert_eq!(status(&connection).await, 200);
    assert!(connection.explain_silence().transient);
}

#[tokio::test]
async fn a_request_that_gives_up_does_not_cancel_the_run_that_another_waits_for() {
    let world = World::new().await;
    let connection = world
        .connect(&plugin(
            &world,
            "until [ -s answer ]; do sleep 0.05; done; cat answer",
        ))
        .await;
    let impatient = async {
        tokio::select! {
            result = get(&connection) => panic!("the plugin should wait: {result:?}"),
            () = until(|| runs(&world) == 1) => {}
        }
        offer(&world, json!({ "token": "t" }));
    };
    assert_eq!(tokio::join!(impatient, status(&connection)).1, 200);
    assert_eq!(runs(&world), 1);
}

#[tokio::test]
async fn a_noisy_plugin_and_what_it_leaves_running_do_not_hold_up_the_request() {
    let world = World::new().await;
    offer(&world, json!({ "token": "t" }));
    let script = "head -c 3000000 /dev/zero >&2; (while [ -e answer ]; do sleep 0.05; done) > /dev/null & cat answer";
    assert_eq!(
        timeout(SITE_TIMEOUT, world.seen(&plugin(&world, script)))
            .await
            .unwrap()
            .token(),
        Some("t")
    );
}
