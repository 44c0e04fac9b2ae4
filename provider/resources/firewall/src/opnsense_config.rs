//! `data harmony_opnsense_config`.

mod outputs;

use harmony_opnsense::backend::Firewalls;
use harmony_opnsense::config_xml::{self, Config, MAX_BYTES};
use outputs::Outputs;
use tfplugin::{Context, DataSource, Diagnostic, Model, async_trait};
use tokio::io::AsyncReadExt;

const WARNINGS_SHOWN: usize = 20;

/// The interfaces, DHCP reservations, port forwards, bridges, VLANs and HAProxy frontends of an OPNsense `config.xml`.
///
/// It reads `content`, the file at `path`, or else the firewall. It exports no password, key or certificate.
#[derive(Model)]
#[tf(rule = one_source(content, path, firewall))]
pub struct OpnsenseConfig {
    /// The text of a `config.xml`. It needs no connection. **All of it enters the state**, secrets included.
    #[tf(sensitive)]
    content: Option<String>,
    /// A `config.xml` on the machine that runs the CLI. It needs no connection, and only its path enters the state.
    path: Option<String>,
    /// The name of one of the provider's `opnsense` blocks.
    firewall: Option<String>,
}

fn one_source(
    content: &Option<String>,
    path: &Option<String>,
    firewall: &Option<String>,
) -> Result<(), Diagnostic> {
    let second = match (content, path, firewall) {
        (Some(_), Some(_), _) => "path",
        (Some(_), _, Some(_)) | (_, Some(_), Some(_)) => "firewall",
        _ => return Ok(()),
    };
    Err(Diagnostic::error(
        "More than one config.xml",
        "Set only one of `content`, `path` and `firewall`.",
    )
    .at(second))
}

#[async_trait]
impl DataSource for OpnsenseConfig {
    const NAME: &'static str = "harmony_opnsense_config";
    const MANUAL: &'static str = include_str!("opnsense_config/manual.md");
    type Provider = Firewalls;
    type Args = Self;
    type Outputs = Outputs;

    async fn read(
        cx: &Context<Firewalls>,
        Self {
            content,
            path,
            firewall,
        }: Self,
    ) -> Result<Outputs, Diagnostic> {
        let config = match (content, path) {
            (Some(content), _) => from_content(cx, content).await?,
            (None, Some(path)) => from_file(cx, &path).await?,
            (None, None) => from_firewall(cx, firewall.as_deref()).await?,
        };
        if !config.warnings.is_empty() {
            cx.warn(invalid_values(&config.warnings));
        }
        Ok(config.into())
    }
}

/// Its errors do not point at the argument, since the CLI would then print a heredoc's secrets.
async fn from_content(cx: &Context<Firewalls>, content: String) -> Result<Config, Diagnostic> {
    let is_a_path = !content.contains(['<', '\n']) && content.ends_with(".xml");
    parse(cx, move || Config::from_text(&content))
        .await?
        .map_err(|error| {
            let error =
                Diagnostic::error("`content` is not an OPNsense config.xml", error.to_string());
            if is_a_path {
                error.note("It looks like the name of a file. Give that as `path`.")
            } else {
                error
            }
        })
}

async fn from_file(cx: &Context<Firewalls>, path: &str) -> Result<Config, Diagnostic> {
    if path.contains('<') && path.contains('>') {
        return Err(Diagnostic::error(
            "`path` holds XML",
            "Give the file's name without file(), or use `content`.",
        ));
    }
    let mut bytes = Vec::new();
    let read = async {
        tokio::fs::File::open(path)
            .await?
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .await
    };
    let read = cx
        .stop
        .run_until_cancelled(read)
        .await
        .ok_or_else(interrupted)?;
    read.map_err(|error| {
        Diagnostic::error("Cannot read the config.xml", format!("{path:?}: {error}.")).at("path")
    })?;
    let parsed = parse(cx, move || Config::from_bytes(&bytes)).await?;
    parsed.map_err(|error| {
        Diagnostic::error(
            format!("{path:?} is not an OPNsense config.xml"),
            error.to_string(),
        )
        .at("path")
    })
}

async fn from_firewall(cx: &Context<Firewalls>, name: Option<&str>) -> Result<Config, Diagnostic> {
    let session = cx.provider.require(name).await?.reading(&cx.stop);
    let bytes = session.download_config().await?;
    let firewall = name.map_or_else(
        || "The firewall".to_owned(),
        |name| format!("Firewall {name:?}"),
    );
    parse(cx, move || Config::from_bytes(&bytes)).await?.map_err(|error| match error {
        config_xml::Error::Empty => Diagnostic::error(
            format!("{firewall} has no configuration history"),
            "Its API serves the newest revision in the history, and the download was empty. Under System: \
             Configuration: Backups, set the backup count above 0, then save any setting. Or export a backup there, \
             and give it as `path`.",
        ),
        error => Diagnostic::error(format!("{firewall} sent no readable config.xml"), error.to_string()),
    })
}

/// On a thread of its own, since a large file takes seconds.
async fn parse<T: Send + 'static>(
    cx: &Context<Firewalls>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Diagnostic> {
    let finished = cx
        .stop
        .run_until_cancelled(tokio::task::spawn_blocking(work))
        .await;
    finished.ok_or_else(interrupted)?.map_err(Diagnostic::bug)
}

fn interrupted() -> Diagnostic {
    Diagnostic::error("Interrupted", "The config.xml was not read to its end.")
}

fn invalid_values(warnings: &[String]) -> Diagnostic {
    let mut lines: Vec<_> = warnings.iter().take(WARNINGS_SHOWN).cloned().collect();
    if warnings.len() > WARNINGS_SHOWN {
        lines.push(format!(
            "There are {} more.",
            warnings.len() - WARNINGS_SHOWN
        ));
    }
    Diagnostic::warning("The config.xml has invalid values", lines.join("\n")).note(
        "A mapping with an invalid MAC or address is left out. Any other invalid value is null.",
    )
}
