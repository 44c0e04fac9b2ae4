//! How the provider finds a cluster and stays signed in to it.

use std::fs;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use acceptance_tests::auth_proxy::AuthProxy;
use acceptance_tests::https::Certificates;
use acceptance_tests::kubectl::kind;
use acceptance_tests::proxy::Proxy;
use acceptance_tests::relay::Relay;
use acceptance_tests::sandbox::{Access, Pods};
use acceptance_tests::{Context, Scenario, Workspace, lock, port_of, quoted, scenarios, text};
use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_bad_setting_is_named_and_no_other_source_is_tried: both,
        short_lived_tokens_outlast_a_wait_and_are_shared,
        a_token_file_is_replaced_during_a_wait,
        ctrl_c_ends_a_plugin_that_hangs,
        a_failing_plugin_is_quoted_without_its_secret,
        kubeconfig_lists_merge_as_in_kubectl,
        the_server_name_decides_which_certificate_fits,
        no_proxy_and_proxy_url_go_round_a_refusing_proxy,
        oddly_saved_kubeconfigs_work,
    ]
}

const READ: &str = "data \"harmony_cluster\" \"it\" {}\n";
const SITE_A: &str = "api.site-a.test";

fn provider(arguments: &str) -> String {
    format!("provider \"harmony\" {{\nkubernetes {{\nname = \"east\"\n{arguments}\n}}\n}}\n")
}

fn models(cx: &Context, count: usize) -> String {
    format!(
        r#"resource "harmony_vllm_deployment" "chat" {{
          count     = {count}
          name      = "chat-${{count.index}}"
          namespace = "{}"
          model     = "example/chat-7b"
          gpus      = 0
        }}
        "#,
        cx.namespace
    )
}

/// Applies a read of the cluster, and gives the server that answered.
fn server_read(ws: &Workspace, provider: &str) -> Result<String> {
    ws.write(format!("{provider}{READ}"))?.apply()?;
    let cluster = ws.resource("data.harmony_cluster.it")?;
    ensure!(
        text(&cluster["version"]).contains("1."),
        "no version in {cluster}"
    );
    Ok(text(&cluster["server"]).to_owned())
}

fn kubeconfig(access: &Access) -> Result<Value> {
    Ok(serde_json::from_str(&Access::kubeconfig(&[access])?)?)
}

/// A traced workspace whose `KUBECONFIG` leads to `access`, with `user` as the credentials.
fn signed_in_as(cx: &Context, access: &Access, user: Value) -> Result<Workspace> {
    let mut config = kubeconfig(access)?;
    config["users"][0]["user"] = user;
    let ws = cx.workspace()?.traced();
    let path = ws.file("kubeconfig", config.to_string())?;
    Ok(ws.env("KUBECONFIG", path))
}

fn plugin(script: &str) -> Value {
    json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script] } })
}

fn a_bad_setting_is_named_and_no_other_source_is_tried(cx: &Context) -> Result<()> {
    let other = Proxy::start(&cx.east()?.admin)?;
    let ws = cx
        .workspace()?
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env(
            "KUBERNETES_SERVICE_PORT",
            port_of(&other.access.server)?.to_string(),
        );
    fs::create_dir(ws.home().join(".kube"))?;
    fs::write(
        ws.home().join(".kube/config"),
        Access::kubeconfig(&[&other.access])?,
    )?;

    let cases: [(&str, &[&str]); 5] = [
        ("host = \"\"", &["`host` is empty"]),
        ("config_paths = []", &["`config_paths` is empty"]),
        ("config_path = \"gone\"", &["\"east\"", "`config_path`"]),
        (
            "config_context = \"north\"",
            &["\"east\"", "no context \"north\"", "`config_context`"],
        ),
        ("token = \"stray\"", &["`token` does not say which server"]),
    ];
    for (arguments, phrases) in cases {
        ws.write(provider(arguments) + READ)?
            .fails(&["apply"])?
            .says(phrases)?;
    }
    ensure!(
        other.take().is_empty(),
        "a request went to the default kubeconfig's server"
    );
    ensure!(
        server_read(&ws, "")? == other.access.server,
        "the default kubeconfig is not one that works"
    );
    Ok(())
}

fn short_lived_tokens_outlast_a_wait_and_are_shared(cx: &Context) -> Result<()> {
    const PLUGIN: &str = r#"echo run >> runs
        end=$(($(date +%s) + 5))
        stamp=$(date -u -d "@$end" +%FT%TZ 2> /dev/null || date -u -r "$end" +%FT%TZ)
        echo "{\"status\": {\"token\": \"good-until-$end\", \"expirationTimestamp\": \"$stamp\"}}""#;
    let cluster = cx.east()?;
    cluster.set_pods(&cx.namespace, Pods::Slow(20))?;
    let auth_proxy = AuthProxy::start(&cluster.admin, Certificates::new()?, |token| {
        let end = token
            .strip_prefix("good-until-")
            .and_then(|end| end.parse().ok());
        end.is_some_and(|end| SystemTime::now() < SystemTime::UNIX_EPOCH + Duration::from_secs(end))
    })?;
    let ws = signed_in_as(cx, &auth_proxy.access, plugin(PLUGIN))?;
    let apply = ws.write(models(cx, 3))?.apply()?;

    let instances = ws.instances("harmony_vllm_deployment.chat")?;
    ensure!(
        instances.len() == 3
            && instances
                .iter()
                .all(|one| one["attributes"]["ready"] == true),
        "{apply}"
    );
    // A token is good for at least four seconds and is kept for four fifths of that, by all three resources.
    let runs = fs::read_to_string(ws.dir().join("runs"))?.lines().count() as u64;
    ensure!(
        (3..=apply.took.as_secs() / 3 + 3).contains(&runs),
        "{runs} runs of the plugin for {apply}"
    );
    ensure!(!ws.log()?.contains("good-until-"), "a token is in the log");
    Ok(())
}

fn a_token_file_is_replaced_during_a_wait(cx: &Context) -> Result<()> {
    let cluster = cx.east()?;
    cluster.set_pods(&cx.namespace, Pods::NeverReady)?;
    let valid = Arc::new(Mutex::new("filed-first"));
    let rule = valid.clone();
    let auth_proxy = AuthProxy::start(&cluster.admin, Certificates::new()?, move |token| {
        token == *lock(&rule)
    })?;
    let ws = signed_in_as(cx, &auth_proxy.access, json!({ "tokenFile": "token" }))?;
    ws.file("token", "filed-first\n")?;

    let mut apply = ws.write(models(cx, 1))?.spawn(&["apply"])?;
    apply.until("a pod", || {
        Ok(cluster.kubectl.list(kind::POD, &cx.namespace)?.pop())
    })?;
    ws.file("token", "filed-second\n")?;
    *lock(&valid) = "filed-second";
    apply.until("the new token", || {
        Ok(lock(&auth_proxy.tokens)
            .contains(&("filed-second".into(), true))
            .then_some(()))
    })?;
    cluster.set_pods(&cx.namespace, Pods::Ready)?;
    apply.wait()?.succeeded()?;
    ensure!(!ws.log()?.contains("filed-"), "a token is in the log");
    Ok(())
}

fn ctrl_c_ends_a_plugin_that_hangs(cx: &Context) -> Result<()> {
    // It ignores the signal that the terminal sends it, so the provider has to end it. The pipe closes when it ends.
    let ws = signed_in_as(
        cx,
        &cx.east()?.admin,
        plugin("trap '' INT; mkfifo alive; exec sleep 30 3> alive"),
    )?;
    let mut apply = ws.write(models(cx, 1))?.spawn(&["apply"])?;
    let pipe = ws.dir().join("alive");
    let mut alive = apply.until("the plugin", || Ok(fs::File::open(&pipe).ok()))?;
    let pressed = std::time::Instant::now();
    apply.interrupt()?;
    alive.read_to_end(&mut Vec::new())?;
    ensure!(
        pressed.elapsed() < Duration::from_secs(15),
        "the plugin slept to its end"
    );
    apply.wait()?.failed()?;
    Ok(())
}

fn a_failing_plugin_is_quoted_without_its_secret(cx: &Context) -> Result<()> {
    let admin = &cx.east()?.admin;
    let mut user =
        plugin("echo \"$LOGIN\"; echo \"the session of $LOGIN has expired\" >&2; exit 1");
    user["exec"]["env"] = json!([{ "name": "LOGIN", "value": "hunter-two" }]);
    let ws = signed_in_as(cx, admin, user)?;
    let run = ws.write(provider("") + READ)?.fails(&["apply"])?;
    run.says(&[
        "\"east\"",
        &admin.server,
        "credential plugin `sh`",
        "the session of *** has expired",
        "kubeconfig",
    ])?;
    ensure!(
        !ws.log()?.contains("hunter-two"),
        "the plugin's secret is in the log"
    );
    Ok(())
}

fn kubeconfig_lists_merge_as_in_kubectl(cx: &Context) -> Result<()> {
    let admin = &cx.east()?.admin;
    let clash = Proxy::start(admin)?;
    let ws = cx.workspace()?;
    let mut first = kubeconfig(admin)?;
    first["users"] = Value::Null;
    first["clusters"][0]["cluster"] =
        json!({ "server": admin.server, "certificate-authority": "ca.crt" });
    let mut second = kubeconfig(&clash.access)?;
    second["contexts"] = json!([]);
    second["users"][0]["user"] = json!({ "tokenFile": "token" });
    ws.file("first/ca.crt", &admin.authority)?;
    ws.file("second/token", admin.token.as_deref().unwrap_or_default())?;
    let files = [
        ws.dir().join("missing"),
        ws.file("first/config", first.to_string())?,
        ws.file("second/config", second.to_string())?,
    ];
    let ws = ws.env("KUBECONFIG", std::env::join_paths(files)?);
    ensure!(
        server_read(&ws, "")? == admin.server && clash.take().is_empty(),
        "the later definition won"
    );
    Ok(())
}

fn the_server_name_decides_which_certificate_fits(cx: &Context) -> Result<()> {
    let admin = &cx.east()?.admin;
    let named = rcgen::generate_simple_self_signed([SITE_A.to_owned()])?;
    let (certificate, key) = (named.cert.pem(), named.signing_key.serialize_pem());
    let auth_proxy = AuthProxy::start(
        admin,
        Certificates {
            authority: certificate.clone(),
            certificate,
            key,
        },
        |_| true,
    )?;
    let name = format!("tls_server_name = \"{SITE_A}\"");
    let ws = cx.workspace()?;

    for (access, extra) in [(&auth_proxy.access, ""), (admin, name.as_str())] {
        let run = ws
            .write(provider(&(access.hcl() + extra)) + READ)?
            .fails(&["apply"])?;
        run.says(&["\"east\"", &access.server, SITE_A, "`tls_server_name`"])?;
    }
    ensure!(
        lock(&auth_proxy.tokens).is_empty(),
        "the token went to a server whose certificate does not fit"
    );
    ensure!(
        server_read(&ws, &provider(&(auth_proxy.access.hcl() + &name)))?
            == auth_proxy.access.server
    );
    ensure!(server_read(&ws, &provider(&admin.hcl()))? == admin.server);
    Ok(())
}

fn no_proxy_and_proxy_url_go_round_a_refusing_proxy(cx: &Context) -> Result<()> {
    let admin = &cx.east()?.admin;
    let port = port_of(&admin.server)?;
    let (refusing, socks) = (Relay::refusing()?, Relay::socks(SITE_A, port)?);
    let via = |host: &str, extra: &str| {
        let access = Access {
            server: format!("https://{host}:{port}"),
            ..admin.clone()
        };
        provider(&format!(
            "{}tls_server_name = \"localhost\"\n{extra}",
            access.hcl()
        ))
    };
    let ws = cx.workspace()?.env("HTTPS_PROXY", &refusing.url);

    // 0.0.0.0 reaches a loopback listener but does not count as loopback, which no proxy is ever used for.
    ws.write(via("0.0.0.0", "") + READ)?
        .fails(&["apply"])?
        .says(&["\"east\"", "403", "HTTPS_PROXY"])?;
    ensure!(refusing.take() > 0, "HTTPS_PROXY was not used");
    server_read(&ws, &via(SITE_A, &format!("proxy_url = {:?}", socks.url)))?;
    ensure!(
        socks.take() > 0 && refusing.take() == 0,
        "proxy_url did not win"
    );
    server_read(
        &ws.env("NO_PROXY", ".site-b.test, 0.0.0.0/8"),
        &via("0.0.0.0", ""),
    )?;
    ensure!(refusing.take() == 0, "NO_PROXY was ignored");
    Ok(())
}

fn oddly_saved_kubeconfigs_work(cx: &Context) -> Result<()> {
    let admin = &cx.east()?.admin;
    let authority = BASE64_STANDARD.encode(admin.authority.replace('\n', "\r\n"));
    let lines: Vec<_> = authority
        .as_bytes()
        .chunks(76)
        .map(String::from_utf8_lossy)
        .collect();
    let yaml = format!(
        "# No apiVersion, an anchor, null fields and wrapped base64.
login: &login {{token: {}, exec: null}}
current-context: '2024'
contexts: [{{name: '2024', context: {{cluster: a, user: b, namespace: }}}}]
users: [{{name: b, user: *login}}]
clusters:
- name: a
  cluster:
    server: {}/
    proxy-url: ''
    certificate-authority-data: |
      {}
",
        admin.token.as_deref().unwrap_or_default(),
        admin.server,
        lines.join("\n      ")
    );
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let ws = cx.workspace()?;
    ws.file("notepad", &windows)?;
    ws.file(
        "powershell",
        windows
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    )?;
    ws.file(
        "tabs.json",
        Access::kubeconfig(&[admin])?.replace("  ", "\t"),
    )?;

    let paths = ["notepad", "powershell", "tabs.json"]
        .map(|name| format!("config_path = {}", quoted(name)));
    for source in paths
        .iter()
        .map(String::as_str)
        .chain(["config_raw = file(\"notepad\")"])
    {
        ensure!(
            server_read(&ws, &provider(source))? == admin.server,
            "{source}"
        );
    }
    Ok(())
}
