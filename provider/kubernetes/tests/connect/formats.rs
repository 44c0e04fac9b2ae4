//! One kubeconfig, however it was saved.

use proptest::prelude::*;
use serde_json::json;

use crate::support::{pki::wrap, *};
use harmony_kubernetes::connect::Settings;

fn yaml(world: &World) -> String {
    format!(
        "apiVersion: v1
kind: Config
current-context: main
clusters:
- name: site
  cluster:
    server: {}
    certificate-authority-data: {}
contexts:
- name: main
  context:
    cluster: site
    user: me
users:
- name: me
  user:
    token: {SECRET}
",
        world.server.url(),
        base64(&world.authority.pem)
    )
}

async fn assert_all_work(world: &World, variants: Vec<(&str, Vec<u8>)>) {
    for (name, content) in variants {
        let connection = world.saved(content).connect_in(&world.environment).await;
        assert_eq!(
            status(&connection.unwrap_or_else(|error| panic!("{name}: {error}"))).await,
            200,
            "{name}"
        );
        assert_eq!(world.server.last().token(), Some(SECRET), "{name}");
    }
}

#[tokio::test]
async fn encodings_and_line_ends_make_no_difference() {
    let world = World::new().await;
    for text in [
        yaml(&world),
        world.kubeconfig(json!({}), json!({ "token": SECRET })),
    ] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let variants = vec![
            ("CR", text.replace('\n', "\r").into()),
            ("BOM and CRLF", windows.clone().into()),
            (
                "UTF-16LE",
                windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            ),
            (
                "UTF-16BE",
                windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            ),
            (
                "Latin-1 comment",
                [b"# caf\xe9\n", text.as_bytes()].concat(),
            ),
            ("no final line end", text.trim_end().into()),
        ];
        assert_all_work(&world, variants).await;
    }
}

#[tokio::test]
async fn every_spelling_of_the_same_document_works() {
    let world = World::new().await;
    let (text, data) = (yaml(&world), base64(&world.authority.pem));
    let json = world.kubeconfig(json!({}), json!({ "token": SECRET }));
    let token = format!("    token: {SECRET}\n");
    let edit = |from: &str, to: &str| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to).into_bytes()
    };
    let sharers: String = (0..300)
        .map(|index| format!("- {{name: u{index}, user: *login}}\n"))
        .collect();
    let variants = vec![
        (
            "JSON with tabs",
            json.replace("  ", "\t").replace(": ", ":\t").into(),
        ),
        ("JSON on one line", json.replace([' ', '\n'], "").into()),
        ("comments", edit("\n", " # note\n")),
        ("tabs after colons", edit(": ", ":\t")),
        (
            "document markers",
            format!("%YAML 1.1\n---\n{text}...\n").into(),
        ),
        (
            "a second document",
            format!("{text}---\ncurrent-context: other\n").into(),
        ),
        (
            "a broken second document",
            format!("{text}---\n[[[\n").into(),
        ),
        (
            "no apiVersion or kind",
            edit("apiVersion: v1\nkind: Config\n", ""),
        ),
        (
            "a repeated key",
            format!("current-context: other\n{text}").into(),
        ),
        (
            "a repeated nested key",
            edit(&token, &format!("    token: old\n{token}")),
        ),
        (
            "unknown fields",
            format!("{text}    colour: [1, {{a: b}}]\npreferences: {{}}\n7: !custom x\n").into(),
        ),
        (
            "a merged anchor",
            [
                format!("x: &x {{token: {SECRET}}}\n").into(),
                edit(&token, "    <<: *x\n"),
            ]
            .concat(),
        ),
        (
            "a much used anchor",
            [edit("  user:\n", "  user: &login\n"), sharers.into()].concat(),
        ),
        ("numeric names", edit("main", "007")),
        ("boolean names", edit("site", "no")),
        ("dated names", edit("main", "2024-01-01")),
        (
            "null fields",
            format!("{text}    exec: null\n    as-groups:\n    client-key-data: ~\n    as:\n")
                .into(),
        ),
        (
            "empty fields",
            format!("{text}    client-certificate: ''\n    client-certificate-data: \"\"\n").into(),
        ),
        (
            "empty cluster fields",
            edit(
                "    server",
                "    proxy-url: ''\n    tls-server-name: ''\n    server",
            ),
        ),
        (
            "YAML 1.1 booleans",
            edit("    server", "    insecure-skip-tls-verify: no\n    server"),
        ),
        (
            "extensions",
            edit(
                "    server",
                "    extensions: [{name: a, extension: {1: [x]}}, {name: b}]\n    server",
            ),
        ),
        (
            "empty entries",
            edit("users:\n", "users:\n- null\n- name: nobody\n"),
        ),
        (
            "a broken unused entry",
            edit(
                "users:\n",
                "users:\n- {name: x, user: {client-key-data: '%', exec: {}}}\n",
            ),
        ),
        (
            "base64 in a block",
            edit(&data, &format!("|\n      {}", wrap(&data, 76, "\n      "))),
        ),
        ("folded base64", edit(&data, &wrap(&data, 76, "\n      "))),
        (
            "a binary tag",
            edit(&data, &format!("!!binary {}", base64(&data))),
        ),
        (
            "a list of bytes",
            edit(&data, &format!("{:?}", world.authority.pem.as_bytes())),
        ),
        ("decimal names", edit("main", "1.30")),
        (
            "unused entries that lack required fields",
            edit("contexts:\n", "contexts:\n- {context: {namespace: []}}\n"),
        ),
        (
            "unused fields of another type",
            format!("{text}    extensions: {{}}\npreferences: []\n").into(),
        ),
        (
            "a token in a block",
            edit(SECRET, &format!("|\n      {SECRET}")),
        ),
    ];
    assert_all_work(&world, variants).await;
}

#[tokio::test]
async fn unquoted_values_keep_their_spelling_with_or_without_a_null_entry() {
    let world = World::new().await;
    for entry in ["", "- null\n"] {
        for token in ["1.30", "0x1F", "True", "007", "no", "1_000", "42"] {
            let text = yaml(&world)
                .replace(SECRET, token)
                .replace("    server", "    insecure-skip-tls-verify: no\n    server");
            let seen = world.seen(&world.saved(text + entry)).await;
            assert_eq!(seen.token(), Some(token));
        }
    }
}

#[tokio::test]
async fn a_broken_file_is_located_and_never_quoted() {
    let world = World::new().await;
    let text = yaml(&world);
    let cases = [
        (text.replace(SECRET, &format!("\"{SECRET}")), "at line"),
        (text.replace(SECRET, &format!("[{SECRET}]")), "at line 17"),
        (text.replace(SECRET, &format!("*{SECRET}")), "at line 17"),
        (text.replace("    token: ", "    "), "at line 17"),
        (SECRET.to_owned(), "not a valid kubeconfig"),
        (base64(&text), "base64"),
        (text.replace("Config", "Secret"), "`kind`"),
        (format!("{text}- name: me\n"), "user \"me\" twice"),
        (String::new(), "no context is defined"),
        (
            "clusters: null\nusers: []\ncontexts:\ncurrent-context: ''\n".to_owned(),
            "no context is defined",
        ),
    ];
    for (content, expected) in cases {
        assert_mentions(
            &world.refusal(&world.saved(&content)).await,
            &["kube/config", expected],
        );
        let raw = Settings {
            config_raw: Some(content.into()),
            ..east()
        };
        assert_mentions(&world.refusal(&raw).await, &["`config_raw`"]);
    }
}

proptest! {
    #[test]
    fn no_damage_to_a_kubeconfig_makes_an_error_quote_it(at in 0_usize..90, damage in "[-\\[\\]{}:&*!|>'\"%@`#,? \t\n\0é]{1,4}") {
        let mut text = format!("users:\n- name: me\n  user:\n    token: {SECRET}\n    password: {SECRET}\ncontexts: []\n");
        text.insert_str(at.min(text.len()), &damage);
        if let Err(error) = (Settings { config_raw: Some(text.into()), ..east() }).check() {
            assert_secret_is_kept(&format!("{error} {error:?}"));
        }
    }
}
