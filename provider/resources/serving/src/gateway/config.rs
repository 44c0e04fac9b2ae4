//! HAProxy's configuration.
//!
//! Only DNS labels and numbers are written into it. The names of models may be any text, so they reach HAProxy in
//! hexadecimal, or escaped in the files of its answers. Keys reach it through the environment.

use super::body;
use super::facts::Backend;
use super::replies::{self, ErrorReply};
use super::spec::{Gateway, Key};
use crate::publishing::PORT;
use harmony_kubernetes::ObjectRef;
use std::collections::BTreeMap;

/// Where the pods mount the files.
pub const FOLDER: &str = "/etc/gateway";
pub const MAIN_FILE: &str = "haproxy.cfg";
/// The variable with the pod's own address.
pub const ADDRESS_VARIABLE: &str = "POD_IP";
pub const METRICS_PORT: u16 = 9100;
pub const REQUESTS_METRIC: &str = "harmony_gateway_requests_total";
const LIMITED_METRIC: &str = "harmony_gateway_rate_limited_total";
const MOST_CONNECTIONS: u32 = 4096;
/// HAProxy sees only as much of a request as fits one buffer, which must hold the headers too.
const ROOM_FOR_HEADERS: u64 = 2 * MOST_HEADER_BYTES;
const MOST_HEADER_BYTES: u64 = 32 << 10;
/// vLLM's endpoints that take a JSON body with a `model`. Those that change the server are left out.
const PATHS: &str = "/v1/chat/completions /v1/completions /v1/embeddings /v1/rerank /v1/score /v1/responses /v1/messages \
                     /v1/messages/count_tokens";

/// A name that one key may ask for.
struct Route<'a> {
    key: &'a Key,
    name: &'a str,
    backend: &'a Backend<'a>,
}

/// The variable in which the pods have the API key of the model at this position.
pub fn model_key_variable(position: usize) -> String {
    format!("MODEL_KEY_{position}")
}

/// The files of the configuration, by name. `pod_services` are the headless Services of `backends`.
pub fn files(
    gateway: &Gateway,
    backends: &[Backend<'_>],
    pod_services: &[ObjectRef],
) -> BTreeMap<String, String> {
    let config = Config {
        gateway,
        keys: gateway.sorted_keys(),
        routes: routes(gateway, backends),
        errors: replies::errors(gateway),
    };
    let mut sections = vec![
        config.global(),
        config.defaults(),
        config.api(),
        config.tables_and_metrics(),
    ];
    let models = backends.iter().zip(pod_services).enumerate();
    sections
        .extend(models.map(|(position, (backend, pods))| config.backend(position, backend, pods)));

    let mut files = BTreeMap::from([
        (MAIN_FILE.to_owned(), sections.join("\n\n") + "\n"),
        ("routes.map".to_owned(), config.route_map()),
        ("metrics.txt".to_owned(), config.metrics()),
        (
            "model.json".to_owned(),
            replies::requested_model().to_string(),
        ),
    ]);
    files.extend(
        config
            .errors
            .iter()
            .map(|it| (format!("{}.json", it.code), it.body().to_string())),
    );
    for key in &config.keys {
        let names = config
            .routes
            .iter()
            .filter(|it| it.key.name == key.name)
            .map(|it| it.name);
        files.insert(
            format!("models-{}.json", key.name),
            replies::model_list(names).to_string(),
        );
    }
    files
}

fn routes<'a>(gateway: &'a Gateway, backends: &'a [Backend<'a>]) -> Vec<Route<'a>> {
    let names =
        |backend: &'a Backend<'a>| backend.model.names().map(move |it| (it.as_str(), backend));
    let by_name: BTreeMap<_, _> = backends.iter().flat_map(names).collect();
    let mut routes = Vec::new();
    for key in gateway.sorted_keys() {
        let allowed = by_name.iter().filter(|(name, _)| key.may_use(name));
        routes.extend(allowed.map(|(name, backend)| Route { key, name, backend }));
    }
    routes
}

fn backend_name(backend: &Backend<'_>) -> String {
    format!("{}.{}", backend.address().namespace, backend.address().name)
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    let lines = lines.into_iter().map(|line| format!("\n  {line}"));
    title.to_owned() + &lines.collect::<String>()
}

/// A node may have IPv6 turned off, so only a pod that has such an address asks for it.
fn bind(port: u16) -> String {
    let lines = [
        format!(".if strstr(\"${ADDRESS_VARIABLE}\",:)"),
        format!("bind :::{port} v4v6"),
        ".else".to_owned(),
        format!("bind 0.0.0.0:{port}"),
        ".endif".to_owned(),
    ];
    lines.join("\n  ")
}

/// The value of a label, in a text that HAProxy fills in.
fn label_value(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('%', "%%")
}

struct Config<'a> {
    gateway: &'a Gateway,
    keys: Vec<&'a Key>,
    routes: Vec<Route<'a>>,
    errors: Vec<ErrorReply>,
}

impl Config<'_> {
    /// The arguments of a rule that answers with the error that has this code.
    fn reply(&self, code: &str) -> String {
        let arguments = |error: &ErrorReply| {
            format!(
                "status {} content-type application/json file {FOLDER}/{code}.json{}",
                error.status,
                error.headers()
            )
        };
        self.errors
            .iter()
            .filter(|it| it.code == code)
            .map(arguments)
            .collect()
    }

    fn refuse(&self, code: &str, condition: &str) -> String {
        format!("http-request return {} {condition}", self.reply(code))
    }

    fn global(&self) -> String {
        // The metrics are one answer too, and so must fit a buffer.
        let largest = self
            .gateway
            .max_request_size
            .units()
            .max(2 * self.metrics().len() as u64);
        let mut lines = vec![
            "log stdout format raw local0".to_owned(),
            "nbthread 2".to_owned(),
            format!("maxconn {}", MOST_CONNECTIONS + 64),
            format!("tune.bufsize {}", largest + ROOM_FOR_HEADERS),
        ];
        // Digests are compared, so the time that this takes says nothing about a key. A Secret may have been deleted.
        for (_, variable) in self.keys.iter().flat_map(|key| key.variables()) {
            lines.push(format!(".if defined({variable})"));
            lines.push(format!(
                "set-var proc.{variable} env({variable}),sha2(256),hex"
            ));
            lines.push(".endif".to_owned());
        }
        // While DNS fails, the pods that it last named stay in use.
        let resolvers = [
            "parse-resolv-conf",
            "accepted_payload_size 65535",
            "timeout resolve 1s",
            "hold valid 1s",
            "hold nx 1s",
            "hold timeout 24h",
            "hold refused 24h",
            "hold other 24h",
        ];
        section("global", lines) + "\n\n" + &section("resolvers cluster", resolvers.map(Into::into))
    }

    fn defaults(&self) -> String {
        let fixed = [
            "mode http",
            // Each token is sent on at once, and a client that leaves stops its answer.
            "option http-no-delay",
            "option abortonclose",
            // vLLM closes idle connections after five seconds, which could race with a request.
            "option http-server-close",
            // A leaving pod closes a client's connection only with an answer, for the same reason.
            "option idle-close-on-response",
            "retries 3",
            "option redispatch 1",
            "timeout connect 2s",
            "timeout http-request 60s",
            "timeout http-keep-alive 60s",
        ];
        let mut lines = Vec::from(fixed.map(String::from));
        lines.extend(
            ["client", "server"].map(|side| format!("timeout {side} {}", self.gateway.timeout)),
        );
        let own = [
            "bad_request",
            "request_timeout",
            "gateway_error",
            "bad_model_answer",
            "model_unavailable",
            "model_timeout",
        ];
        lines.extend(own.map(|code| format!("http-error {}", self.reply(code))));
        section("defaults", lines)
    }

    fn api(&self) -> String {
        let mut lines = vec![
            bind(PORT),
            format!("maxconn {MOST_CONNECTIONS}"),
            "log global".to_owned(),
            "option dontlognull".to_owned(),
            r#"log-format '%t %ci key=%[var(txn.key)] model="%[var(txn.model)]" %HM %{+Q}HP status=%ST pod=%si bytes=%B ms=%Ta %ts'"#.to_owned(),
        ];
        lines.extend(self.authentication());
        lines.extend(self.routing());
        lines.extend(self.counting());
        lines.push("use_backend %[var(txn.route),field(1,/)]".to_owned());
        section("frontend api", lines)
    }

    /// Sets `txn.key` to the name of the client's key.
    fn authentication(&self) -> Vec<String> {
        let mut lines = vec![
            // Anthropic's clients send the key in a header of their own.
            "http-request set-var(txn.digest) req.fhdr(x-api-key),sha2(256),hex if { req.fhdr(x-api-key) -m reg . }".to_owned(),
            "http-request set-var(txn.digest) http_auth_bearer,sha2(256),hex if { http_auth_bearer -m reg . }".to_owned(),
        ];
        for key in &self.keys {
            lines.extend(key.variables().into_iter().map(|(_, variable)| {
                format!("http-request set-var(txn.key) str({}) if {{ var(txn.digest),strcmp(proc.{variable}) eq 0 }}", key.name)
            }));
        }
        lines.push(self.refuse("invalid_api_key", "unless { var(txn.key) -m found }"));
        lines.extend(
            ["Authorization", "X-Api-Key"].map(|name| format!("http-request del-header {name}")),
        );
        lines
    }

    /// Answers for `/v1/models`, and otherwise sets `txn.route` to a value of [`Config::route_map`].
    fn routing(&self) -> Vec<String> {
        let json = "status 200 content-type application/json";
        let is_too_large = format!(
            "if {{ req.body_size gt {} }}",
            self.gateway.max_request_size.units()
        );
        let mut lines = vec![
            "acl lists_models path /v1/models /v1/models/".to_owned(),
            "acl reads_model path_beg /v1/models/".to_owned(),
            format!("acl runs_model path {PATHS}"),
        ];
        lines.extend(self.keys.iter().map(|Key { name, .. }| {
            format!("http-request return {json} file {FOLDER}/models-{name}.json if METH_GET lists_models {{ var(txn.key) -m str -- {name} }}")
        }));
        lines.extend([
            self.refuse("unknown_url", "unless METH_POST runs_model || METH_GET reads_model"),
            self.refuse("headers_too_large", &format!("if {{ req.hdrs,length gt {MOST_HEADER_BYTES} }} || {{ url,length gt 8192 }}")),
            "http-request wait-for-body time 60s if METH_POST".to_owned(),
            self.refuse("request_too_large", &is_too_large),
            "http-request set-var(txn.model) path,bytes(11),url_dec,json(utf8s) if METH_GET".to_owned(),
            format!("http-request set-var(txn.model) {} if METH_POST", body::model()),
            self.refuse("missing_model", "unless { var(txn.model) -m reg . }"),
            format!("http-request set-var(txn.route) var(txn.model),hex,concat(/,txn.key),map_str({FOLDER}/routes.map)"),
            self.refuse("model_not_found", "unless { var(txn.route) -m found }"),
            format!("http-request return {json} lf-file {FOLDER}/model.json if METH_GET"),
            // Of two `model` keys HAProxy reads the first and vLLM the last, which could be an adapter of another team's.
            format!("acl has_one_model {}", body::has_one_model()),
            self.refuse("repeated_model", "if { var(txn.route) -m end /partly } !has_one_model"),
        ]);
        lines
    }

    /// Refused requests do not count against a key's rate. Those for a model that is stopped do count for the metrics,
    /// which is what wakes it.
    fn counting(&self) -> Vec<String> {
        let mut lines = vec!["http-request track-sc0 var(txn.key) table keys".to_owned()];
        for Key {
            name,
            requests_per_minute,
            ..
        } in &self.keys
        {
            lines.extend(requests_per_minute.map(|most| {
                format!("http-request set-var(txn.is_limited) bool(1) if {{ var(txn.key) -m str -- {name} }} {{ sc0_gpc0_rate ge {most} }}")
            }));
        }
        lines.extend([
            "http-request sc-inc-gpc1(0) if { var(txn.is_limited) -m found }".to_owned(),
            self.refuse("rate_limit_exceeded", "if { var(txn.is_limited) -m found }"),
            "http-request track-sc1 var(txn.route),field(2,/) table routes".to_owned(),
            self.refuse(
                "model_unavailable",
                "if { var(txn.route),field(1,/),nbsrv eq 0 }",
            ),
            "http-request sc-inc-gpc0(0)".to_owned(),
        ]);
        lines
    }

    /// From `<name in hexadecimal>/<key>` to `<backend>/<number of the route>/<wholly or partly>`. That says whether the key may
    /// use all names of the backend.
    fn route_map(&self) -> String {
        let mut text = String::new();
        for (number, Route { key, name, backend }) in self.routes.iter().enumerate() {
            let is_whole = backend
                .model
                .endpoint
                .names
                .iter()
                .all(|it| key.may_use(it));
            let extent = if is_whole { "wholly" } else { "partly" };
            for spelling in body::spellings(name) {
                text += &format!(
                    "{}/{} {}/{number}/{extent}\n",
                    hex::encode_upper(spelling),
                    key.name,
                    backend_name(backend)
                );
            }
        }
        text
    }

    fn tables_and_metrics(&self) -> String {
        let keys = format!(
            "stick-table type string len 64 size {} store gpc0_rate(60s),gpc1",
            self.keys.len() + 1
        );
        let routes = format!(
            "stick-table type integer size {} store http_req_cnt",
            self.routes.len() + 1
        );
        let metrics = [
            bind(METRICS_PORT),
            "monitor-uri /healthz".to_owned(),
            format!(
                "http-request return status 200 content-type 'text/plain; version=0.0.4' lf-file {FOLDER}/metrics.txt if {{ path /metrics }}"
            ),
            self.refuse("unknown_url", "if TRUE"),
        ];
        [
            section("backend keys", [keys]),
            section("backend routes", [routes]),
            section("frontend metrics", metrics),
        ]
        .join("\n\n")
    }

    /// Every series is there from the start, since Prometheus sees no increase in one that begins at 1.
    fn metrics(&self) -> String {
        let mut text = format!(
            "# HELP {REQUESTS_METRIC} Requests within a key's models and rate.\n# TYPE {REQUESTS_METRIC} counter\n"
        );
        for (number, Route { key, name, backend }) in self.routes.iter().enumerate() {
            let labels = format!(
                "deployment=\"{}\",model=\"{}\",key=\"{}\"",
                backend.address(),
                label_value(name),
                key.name
            );
            text += &format!(
                "{REQUESTS_METRIC}{{{labels}}} %[int({number}),table_http_req_cnt(routes)]\n"
            );
        }
        text += &format!(
            "# HELP {LIMITED_METRIC} Requests that got 429.\n# TYPE {LIMITED_METRIC} counter\n"
        );
        for Key { name, .. } in &self.keys {
            text +=
                &format!("{LIMITED_METRIC}{{key=\"{name}\"}} %[str({name}),table_gpc1(keys)]\n");
        }
        text
    }

    fn backend(&self, position: usize, backend: &Backend<'_>, pods: &ObjectRef) -> String {
        let (address, domain) = (backend.address(), &self.gateway.cluster_domain);
        let dns_name =
            |service: &str| format!("{service}.{}.svc.{domain}:{PORT}", address.namespace);
        let mut lines = vec![
            // A pod takes the prompts that hash to it, until it has half again as many requests as the average.
            format!("balance hash {},concat(,txn.model)", body::prompt_start()),
            "hash-type consistent".to_owned(),
            "hash-balance-factor 150".to_owned(),
            format!("http-response return {} if {{ status 401 }}", self.reply("model_key_refused")),
            "default-server resolvers cluster resolve-prefer ipv4 init-addr none check inter 2s rise 1 fall 2 weight 32 hash-key addr".to_owned(),
            // A pod that refuses connections has the least load, so each retry would go to it again.
            "default-server observe layer4 error-limit 1 on-error mark-down".to_owned(),
            format!("server-template pod {} {}", backend.model.endpoint.slots, dns_name(&pods.name)),
            // For while DNS has no pod yet that the model's own Service already has.
            format!("server service {} backup", dns_name(&address.name)),
        ];
        if backend.model.endpoint.api_key.is_some() {
            lines.push(format!(
                "http-request set-header Authorization 'Bearer %[env({})]'",
                model_key_variable(position)
            ));
        }
        section(&format!("backend {}", backend_name(backend)), lines)
    }
}
