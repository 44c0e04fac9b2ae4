//! Requests through the real HAProxy, with the rendered configuration.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use acceptance_tests::llm_gateway::client_of;
use acceptance_tests::openai::{CHAT, Client, chat_request};
use acceptance_tests::{Context, Scenario, eventually, quoted, scenarios};
use anyhow::Result;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Platform, await_model, key, listed_models};

pub fn all() -> Vec<Scenario> {
    scenarios![
        each_key_reaches_its_models_at_its_rate,
        wrong_requests_get_openais_errors,
        equal_prefixes_share_a_pod_within_a_load_bound,
        a_leaving_pod_finishes_its_stream_and_gets_no_new_request,
        any_text_may_name_a_model,
    ]
}

const CHAT_MODEL: &str = "example/chat";
const WITH_ADAPTERS: &str = "require_api_key = true\nadapters = { support = \"example/support\", legal = \"example/legal\" }";
const THREE_REPLICAS: &str = "replicas = 3\ncache { ephemeral = true }";

/// A stream that stays open until its pod is released.
fn held(system: &str) -> Value {
    let mut request = chat_request(CHAT_MODEL, system, "Go on.");
    (request["hold"], request["token_interval_ms"]) = (true.into(), 200.into());
    request
}

fn release(pod: Ipv4Addr) -> Result<()> {
    client_of(pod, "").post("/test/release", "").map(drop)
}

/// The pods that answer for many different prompts.
fn answering_pods(client: &Client) -> Result<BTreeSet<String>> {
    let ask = |number| {
        client
            .post(
                CHAT,
                chat_request(CHAT_MODEL, &format!("Prompt {number}"), "?"),
            )?
            .pod()
    };
    (0..60).map(ask).collect()
}

fn await_pods(client: &Client, count: usize) -> Result<BTreeSet<String>> {
    await_model(client, CHAT_MODEL)?;
    eventually("so many pods in use", || {
        Ok(Some(answering_pods(client)?).filter(|it| it.len() == count))
    })
}

fn each_key_reaches_its_models_at_its_rate(cx: &Context) -> Result<()> {
    let mut platform = Platform::new(cx)?;
    platform.ws.trace(true);
    let keys = key("apps", "")
        + &key(
            "search",
            "models = [\"example/embed\", \"support\"];requests_per_minute = 3",
        );
    platform.apply(&[("chat", WITH_ADAPTERS), ("embed", "")], &keys)?;
    for name in ["chat", "embed"] {
        platform.network.start_model(platform.ns, name)?;
    }
    let pod = platform.start()?;
    let secrets = [
        platform.key("apps")?,
        platform.key("search")?,
        platform
            .kubectl
            .secret(platform.ns, "chat-api-key", "api-key")?,
    ];
    let [apps, search, with_models_key] = secrets.each_ref().map(|key| pod.client(key));

    assert_eq!(
        listed_models(&apps)?,
        [CHAT_MODEL, "example/embed", "legal", "support"]
    );
    assert_eq!(listed_models(&search)?, ["example/embed", "support"]);
    assert_eq!(
        apps.get("/v1/models/example%2Fchat")?.ok()?["id"],
        CHAT_MODEL
    );
    search
        .get("/v1/models/example/chat")?
        .expect_error(404, "model_not_found")?;
    for stranger in [pod.client(""), pod.client("wrong"), with_models_key] {
        stranger
            .chat(CHAT_MODEL)?
            .expect_error(401, "invalid_api_key")?;
        stranger
            .get("/v1/models")?
            .expect_error(401, "invalid_api_key")?;
    }
    await_model(&apps, CHAT_MODEL)?;
    await_model(&apps, "example/embed")?;
    assert_eq!(apps.chat("legal")?.ok()?["model"], "legal");

    // Refused requests do not use up the rate.
    for name in [CHAT_MODEL, "legal", "unknown"] {
        search.chat(name)?.expect_error(404, "model_not_found")?;
    }
    for second in [
        r#""model":"legal""#,
        r#" "m\u006Fdel" : "legal""#,
        r#""model":null"#,
    ] {
        let body = format!(r#"{{"model":"support","messages":[],{second}}}"#);
        search
            .post(CHAT, body)?
            .expect_error(400, "repeated_model")?;
    }
    let mut with_tool = chat_request("support", r#"Quote {"model": "x", "model": "y"}"#, "?");
    with_tool["metadata"] = json!({"model": "Civic"});
    with_tool["tools"] =
        json!([{"function": {"parameters": {"properties": {"model": {"type": "string"}}}}}]);
    assert_eq!(search.post(CHAT, with_tool)?.ok()?["model"], "support");
    let embedding = search.post(
        "/v1/embeddings",
        json!({"input": "a", "model": "example/embed"}),
    )?;
    assert!(embedding.ok()?["data"][0]["embedding"].is_array());
    search
        .post(
            "/v1/rerank",
            json!({"query": "a", "documents": ["b"], "model": "example/embed"}),
        )?
        .ok()?;
    let refused = search.chat("support")?;
    assert!(
        refused
            .expect_error(429, "rate_limit_exceeded")?
            .headers
            .contains_key("retry-after")
    );
    apps.chat("support")?.ok()?;

    let (metrics, ns) = (pod.metrics()?, platform.ns);
    for line in [
        format!(
            "harmony_gateway_requests_total{{deployment=\"{ns}/embed\",model=\"example/embed\",key=\"search\"}} 2\n"
        ),
        format!(
            "harmony_gateway_requests_total{{deployment=\"{ns}/chat\",model=\"support\",key=\"apps\"}} 1\n"
        ),
        "harmony_gateway_rate_limited_total{key=\"apps\"} 0\n".to_owned(),
        "harmony_gateway_rate_limited_total{key=\"search\"} 1\n".to_owned(),
    ] {
        assert!(metrics.contains(&line), "{line} is not in {metrics}");
    }
    let log = pod.log()?;
    assert!(
        log.contains("key=search model=\"support\"") && !log.contains("config :"),
        "{log}"
    );
    platform.ws.plan()?;
    let records = platform.ws.records()?;
    for text in records.iter().map(|(_, text)| text).chain([&log, &metrics]) {
        assert!(
            secrets.iter().all(|secret| !text.contains(secret)),
            "a key is in {text}"
        );
    }
    Ok(())
}

fn wrong_requests_get_openais_errors(cx: &Context) -> Result<()> {
    let mut platform = Platform::new(cx)?;
    let arguments = key("apps", "") + "max_request_size = \"256Ki\"\ntimeout = \"2s\"";
    platform.apply(&[("chat", "")], &arguments)?;
    let pod = platform.start()?;
    let apps = pod.client(&platform.key("apps")?);

    let waking = apps.chat(CHAT_MODEL)?;
    assert!(
        waking
            .expect_error(503, "model_unavailable")?
            .headers
            .contains_key("retry-after")
    );
    assert!(
        pod.metrics()?.contains("key=\"apps\"} 1\n"),
        "a request must count, to wake the model"
    );
    let model = platform.network.start_model(platform.ns, "chat")?;
    await_model(&apps, CHAT_MODEL)?;

    let of_size = |bytes: usize| {
        let overhead = chat_request(CHAT_MODEL, "", "?").to_string().len();
        chat_request(CHAT_MODEL, &"a".repeat(bytes - overhead), "?")
    };
    apps.post(CHAT, of_size(256 << 10))?.ok()?;
    for bytes in [(256 << 10) + 1, 2 << 20] {
        let answer = apps.post(CHAT, of_size(bytes))?;
        assert!(
            answer
                .expect_error(413, "request_too_large")?
                .text
                .contains("262144 bytes")
        );
    }
    for body in [
        "",
        "not JSON",
        "{}",
        "[]",
        r#"{"model": null}"#,
        r#"{"metadata": {"model": "example/chat"}}"#,
    ] {
        apps.post(CHAT, body)?.expect_error(400, "missing_model")?;
    }
    for path in [
        "/invocations",
        "/v1/load_lora_adapter",
        "/v1/../invocations",
        "/metrics",
        "/v1/models",
    ] {
        apps.post(path, chat_request(CHAT_MODEL, "", ""))?
            .expect_error(404, "unknown_url")?;
    }
    // Python would read this as UTF-16.
    apps.post(CHAT, "{\0\"model\":\"example/chat\"}")?
        .expect_error(400, "missing_model")?;
    let padded = format!("{CHAT}?{}", "a".repeat(9000));
    apps.post(&padded, of_size(1000))?
        .expect_error(431, "headers_too_large")?;
    apps.get(CHAT)?.expect_error(404, "unknown_url")?;
    let nested = |depth| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
    apps.post(
        CHAT,
        format!(
            r#"{{"tools":{},"model":"example\/chat","more":{}}}"#,
            nested(100),
            nested(40)
        ),
    )?
    .ok()?;

    client_of(model, "").post("/test/freeze", "")?;
    apps.chat(CHAT_MODEL)?
        .expect_error(504, "model_timeout")
        .map(drop)
}

fn equal_prefixes_share_a_pod_within_a_load_bound(cx: &Context) -> Result<()> {
    let mut platform = Platform::new(cx)?;
    platform.apply(&[("chat", THREE_REPLICAS)], &key("apps", ""))?;
    for _ in 0..3 {
        platform.network.start_model(platform.ns, "chat")?;
    }
    let pods = [platform.start()?, platform.start()?];
    let secret = platform.key("apps")?;
    let clients = pods.each_ref().map(|pod| pod.client(&secret));
    for client in &clients {
        await_pods(client, 3)?;
    }

    // Each shape of a prompt, with a variable start and end. Python's `json` escapes all but ASCII.
    let long = "x".repeat(300);
    let shapes = [
        r#"{"messages":[{"role":"system","content":"START"},{"role":"user","content":"END"}],"model":"example/chat"}"#.to_owned(),
        r#"{"model": "example/chat", "messages": [{"content": "\u4e2d \"START\"\n"}, {"content": "END"}]}"#.to_owned(),
        r#"{"messages":[{"content":[{"type":"text","text":"START"},{"type":"text","text":"END"}]}],"model":"example/chat"}"#.to_owned(),
        format!(r#"{{"prompt":"START {long} END","model":"example/chat"}}"#),
    ];
    for shape in shapes {
        let mut in_use = BTreeSet::new();
        for start in 0..30 {
            let ask = |end: usize| {
                let body = shape
                    .replace("START", &format!("Topic {start}"))
                    .replace("END", &end.to_string());
                clients[end % 2].post(CHAT, body)?.pod()
            };
            let for_one_start = (0..4).map(ask).collect::<Result<BTreeSet<_>>>()?;
            assert_eq!(for_one_start.len(), 1, "{shape}");
            in_use.extend(for_one_start);
        }
        assert!(in_use.len() > 1, "one pod got all of {shape}");
    }

    let streams = (0..30)
        .map(|_| clients[0].stream(&held("The same for all.")))
        .collect::<Result<Vec<_>>>()?;
    let places = streams
        .iter()
        .map(|it| it.pod())
        .collect::<Result<Vec<_>>>()?;
    let on_first = places.iter().filter(|pod| **pod == places[0]).count();
    assert!(
        (13..=16).contains(&on_first),
        "half again the average of 10 is the bound: {places:?}"
    );
    Ok(())
}

fn a_leaving_pod_finishes_its_stream_and_gets_no_new_request(cx: &Context) -> Result<()> {
    let mut platform = Platform::new(cx)?;
    platform.apply(&[("chat", THREE_REPLICAS)], &key("apps", ""))?;
    let old = platform.network.start_model(platform.ns, "chat")?;
    let mut pod = platform.start()?;
    let apps = pod.client(&platform.key("apps")?);
    await_model(&apps, CHAT_MODEL)?;

    // No request is lost with a pod that DNS still lists, although the load bound favours it over the busy one.
    let stream = apps.stream(&held("A long story."))?;
    let crashing = platform.network.start_model(platform.ns, "chat")?;
    eventually("the second pod in use", || {
        Ok(answering_pods(&apps)?.take(&crashing.to_string()))
    })?;
    platform.network.signal(crashing, Signal::SIGKILL)?;
    eventually("a closed port", || {
        Ok(client_of(crashing, "").get("/health").err())
    })?;
    assert_eq!(answering_pods(&apps)?, [old.to_string()].into());

    let new = platform.network.start_model(platform.ns, "chat")?;
    eventually("the new pod in use", || {
        Ok(answering_pods(&apps)?.take(&new.to_string()))
    })?;
    let drops = || {
        Ok::<_, anyhow::Error>(
            pod.log()?.matches("going DOWN for maintenance").count()
                + pod.log()?.matches("enters maintenance").count(),
        )
    };
    let earlier = drops()?;
    platform.network.unlist(old)?;
    eventually("the gateway's notice", || {
        Ok((drops()? > earlier).then_some(()))
    })?;
    platform.network.signal(old, Signal::SIGTERM)?;
    // With these the new pod is over its load bound, if the old one counts.
    let later = (0..6)
        .map(|_| apps.stream(&held("A long story.")))
        .collect::<Result<Vec<_>>>()?;
    release(new)?;
    for stream in later {
        assert_eq!(stream.pod()?, new.to_string());
        stream.finish()?;
    }

    // The gateway's own pod leaves too, with the official image's stop signal.
    pod.process.signal(Signal::SIGUSR1)?;
    eventually("a closed port", || {
        Ok(apps.get("/v1/models").err().map(drop))
    })?;
    pod.process.check()?;
    release(old)?;
    stream.finish()?;
    eventually("the end of HAProxy", || {
        Ok(pod.process.check().err().map(drop))
    })
}

fn any_text_may_name_a_model(cx: &Context) -> Result<()> {
    let mut platform = Platform::new(cx)?;
    let names = [
        "# a b",
        "q\"uo'te\\",
        "%[env(KEY_APPS)] 100%",
        "${KEY_APPS} $(HOME)",
        "modèle",
    ];
    let aliases = format!("served_model_aliases = [{}]", names.map(quoted).join(", "));
    platform.apply(&[("chat", &aliases)], &key("apps", ""))?;
    platform.network.start_model(platform.ns, "chat")?;
    let (pod, secret) = (platform.start()?, platform.key("apps")?);
    let apps = pod.client(&secret);
    await_model(&apps, CHAT_MODEL)?;
    let listed = listed_models(&apps)?;
    for name in names {
        assert!(
            listed.iter().any(|it| it == name),
            "{name} is not in {listed:?}"
        );
        apps.chat(name)?.ok()?;
        let line = format!("model={},key=\"apps\"}} 1\n", json!(name));
        assert!(
            pod.metrics()?.contains(&line),
            "{line} is not in {}",
            pod.metrics()?
        );
    }
    // As Python's `json` and PHP write them.
    for spelling in [r"mod\u00e8le", r"example\/chat"] {
        apps.post(CHAT, format!(r#"{{"model": "{spelling}"}}"#))?
            .ok()?;
    }
    assert_eq!(apps.get("/v1/models/mod%C3%A8le")?.ok()?["id"], "modèle");
    assert!(!pod.metrics()?.contains(&secret));
    Ok(())
}
