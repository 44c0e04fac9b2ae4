//! The plugin protocol, through the real CLIs. The provider `probe` has what harmony itself does not use.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use acceptance_tests::process::{Group, built};
use acceptance_tests::{Context, Scenario, Workspace, eventually, scenarios};
use anyhow::{Context as _, Result};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![
        values_come_back_as_they_were_written: both,
        unknown_values_are_checked_once_they_are_known: both,
        a_function_computes_and_blames_its_argument: both,
        a_panic_is_a_diagnostic_and_loses_no_state: both,
        logs_reach_tf_log_and_the_process_exits_by_itself: both,
        debug_mode_serves_one_command_after_another: both,
        run_by_hand_it_explains_itself,
        it_exits_when_the_cli_is_killed,
    ]
}

const ECHO: &str = "probe_echo.it";
const COOKIE: (&str, &str) = (
    "TF_PLUGIN_MAGIC_COOKIE",
    "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
);

fn probe(cx: &Context) -> Result<Workspace> {
    let ws = cx.workspace()?;
    ws.require(&["probe"])?;
    Ok(ws)
}

fn echo(arguments: &str) -> String {
    format!("resource \"probe_echo\" \"it\" {{\n{arguments}\n}}\n")
}

fn first_line(child: &mut Child) -> Result<String> {
    Ok(BufReader::new(child.stdout.take().context("no stdout")?)
        .lines()
        .next()
        .context("no output")??)
}

fn values_come_back_as_they_were_written(cx: &Context) -> Result<()> {
    let ws = probe(cx)?;
    let (a, b) = (
        "item {\n name = \"a\"\n weight = 5\n}\n",
        "item {\n name = \"b\"\n}\n",
    );
    let number = "number = 0.1000000000000000000000000001\n";
    ws.write(echo(&format!(
        "{number}text = \"e\\u0301\"\nsecret_wo = \"hunter2\"\n{a}{b}"
    )))?
    .apply()?;
    let stored = ws.resource(ECHO)?;
    assert_eq!(
        (&stored["secret_wo"], &stored["secret_length"]),
        (&Value::Null, &json!(7))
    );
    assert_eq!(stored["item"][1]["weight"], 1);
    assert!(
        fs::read_to_string(ws.dir().join("terraform.tfstate"))?
            .contains("0.1000000000000000000000000001")
    );

    // A write-only value is no change. The order of blocks is one, so that the state can follow it.
    let respelled = format!("{number}text = \"\\u00e9\"\nsecret_wo = \"other\"\n");
    ws.write(echo(&format!("{respelled}{a}{b}")))?
        .expect_no_changes()?;
    ws.write(echo(&format!("{respelled}{b}{a}")))?
        .apply()?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    assert_eq!(
        ws.resource(ECHO)?["item"],
        json!([{"name": "b", "weight": 1}, {"name": "a", "weight": 5}])
    );
    ws.expect_no_changes()?;

    let plan = ws.write(echo(""))?.plan()?;
    let change = plan.expect(ECHO, &["update"])?.change(ECHO);
    assert_eq!(
        change["after"]["text"], "plain",
        "a removed argument returns to its default"
    );
    assert_eq!(
        (
            &change["after"]["id"],
            &change["after_unknown"]["secret_length"]
        ),
        (&stored["id"], &json!(true))
    );
    Ok(())
}

fn unknown_values_are_checked_once_they_are_known(cx: &Context) -> Result<()> {
    let ws = probe(cx)?;
    let with = |weight: &str| {
        let late = format!("resource \"terraform_data\" \"late\" {{ input = {weight} }}\n");
        let items = "dynamic \"item\" {\n for_each = [for i in range(terraform_data.late.output * 0 + 1) : i]\n \
                     content {\n name = \"a\"\n weight = terraform_data.late.output\n }\n}";
        late + &echo(&format!(
            "text = \"p-${{terraform_data.late.id}}\"\n{items}"
        ))
    };
    ws.write(with("1.5"))?.plan()?.expect(ECHO, &["create"])?;
    ws.fails(&["apply"])?
        .says(&["Invalid item[0].weight", "whole number"])?;
    ws.write(with("3"))?.apply()?;
    assert_eq!(
        ws.resource(ECHO)?["item"],
        json!([{"name": "a", "weight": 3}])
    );
    ws.expect_no_changes().map(drop)
}

fn a_function_computes_and_blames_its_argument(cx: &Context) -> Result<()> {
    let ws = probe(cx)?;
    ws.write(r#"output "it" { value = [provider::probe::repeat("ab", 3), provider::probe::repeat("c", null)] }"#)?
        .apply()?;
    assert_eq!(ws.output("it")?, json!(["ababab", "cc"]));
    ws.write(r#"output "it" { value = provider::probe::repeat("ab", 101) }"#)?;
    ws.fails(&["plan"])?
        .says(&["\"times\" parameter", "from 0 to 100, not 101"])
        .map(drop)
}

fn a_panic_is_a_diagnostic_and_loses_no_state(cx: &Context) -> Result<()> {
    let ws = probe(cx)?;
    let panics = |verb: &str| ws.spawn(&[verb])?.allowing_panics().wait()?.failed();
    let neighbour = "resource \"probe_echo\" \"neighbour\" {}\n";
    ws.write(echo("panic_in = \"create\"") + neighbour)?;
    panics("apply")?.says(&[
        "Internal error in the provider",
        "asked to fail in create",
        "protocol.rs",
    ])?;
    assert_eq!(
        (
            ws.instances(ECHO)?.len(),
            ws.instances("probe_echo.neighbour")?.len()
        ),
        (0, 1)
    );

    ws.write(echo("panic_in = \"delete\""))?.apply()?;
    ws.write(echo("panic_in = \"update\""))?;
    panics("apply")?.says(&["asked to fail in update"])?;
    panics("destroy")?.says(&["asked to fail in delete"])?;
    assert_eq!(ws.resource(ECHO)?["panic_in"], "delete");
    Ok(())
}

fn logs_reach_tf_log_and_the_process_exits_by_itself(cx: &Context) -> Result<()> {
    let ws = cx.workspace_on(&cx.west()?.admin)?.traced();
    ws.write("data \"harmony_cluster\" \"this\" {}")?
        .run(&["plan"])?;
    let log = ws.log()?;
    let line = log
        .lines()
        .find(|line| line.contains("GET /version: 200"))
        .context("our event is not in the log")?;
    assert!(
        line.contains("[DEBUG] provider.")
            && line.contains("type=harmony_cluster")
            && !line.contains("@level"),
        "{line}"
    );
    assert!(log.contains("configuring client automatic mTLS"));
    assert!(log.contains("plugin exited") && !log.contains("failed to exit gracefully"));
    let left: Vec<_> = fs::read_dir(ws.home().join("../tmp"))?.collect();
    assert!(left.is_empty(), "{left:?}");
    Ok(())
}

fn debug_mode_serves_one_command_after_another(cx: &Context) -> Result<()> {
    let group = Group::new()?;
    let mut provider = group.spawn(
        Command::new(built("examples/probe")?)
            .arg("--debug")
            .env_clear()
            .stdout(Stdio::piped()),
    )?;
    let line = first_line(&mut provider)?;
    let reattach = line
        .strip_prefix("export TF_REATTACH_PROVIDERS='")
        .and_then(|rest| rest.strip_suffix('\''));
    let ws = probe(cx)?.env("TF_REATTACH_PROVIDERS", reattach.context(line.clone())?);
    ws.write(echo(""))?.apply()?;
    assert_eq!(ws.resource(ECHO)?["id"], provider.id().to_string());
    ws.destroy()?;
    group.signal(Signal::SIGINT)?;
    assert!(provider.wait()?.success());
    Ok(())
}

fn run_by_hand_it_explains_itself(_: &Context) -> Result<()> {
    let explains = |variables: &[(&str, &str)], phrase: &str| -> Result<()> {
        let output = Command::new(built("terraform-provider-harmony")?)
            .env_clear()
            .envs(variables.iter().copied())
            .output()?;
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(phrase),
            "{output:?}"
        );
        Ok(())
    };
    explains(&[], "This is a provider plugin")?;
    explains(
        &[COOKIE, ("PLUGIN_PROTOCOL_VERSIONS", "4,5")],
        "offers only 4,5",
    )?;
    explains(
        &[COOKIE, ("PLUGIN_CLIENT_CERT", "no certificate")],
        "PLUGIN_CLIENT_CERT",
    )
}

fn it_exits_when_the_cli_is_killed(_: &Context) -> Result<()> {
    let group = Group::new()?;
    let mut parent = Command::new("/bin/sh");
    parent
        .args(["-c", "\"$0\" & wait"])
        .arg(built("terraform-provider-harmony")?)
        .env_clear()
        .envs([COOKIE]);
    let mut parent = group.spawn(parent.stdout(Stdio::piped()))?;
    let handshake = first_line(&mut parent)?;
    let socket = Path::new(
        handshake
            .strip_prefix("1|6|unix|")
            .and_then(|rest| rest.strip_suffix("|grpc|"))
            .context("no handshake")?,
    );
    assert!(socket.exists());
    parent.kill()?;
    parent.wait()?;
    eventually("the provider has removed its socket", || {
        Ok((!socket.exists()).then_some(()))
    })
}
