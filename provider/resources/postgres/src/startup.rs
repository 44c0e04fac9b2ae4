//! Whether PostgreSQL starts with new settings. The operator restarts an instance without asking that, and one that
//! cannot start does not read the corrected settings either.

use crate::check_job::{CheckJob, Verdict};
use crate::database::Database;
use crate::status::has_data;
use harmony_kubernetes::{Object, Session};
use harmony_workload::pod::literal;
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

const SCRATCH: &str = "/scratch";

/// Whether the live Cluster is to get settings, or an image for them, that it does not have yet.
pub fn needs_check(database: &Database, cluster: &Json) -> bool {
    let (parameters, libraries) = (&database.parameters, &database.shared_preload_libraries);
    let live = cluster.at("/spec/postgresql");
    let has_parameters = parameters
        .iter()
        .all(|(name, value)| live["parameters"][&***name] == **value);
    let has_libraries = libraries.iter().all(|library| {
        live.items("/shared_preload_libraries")
            .contains(&json!(library))
    });
    let has_image = cluster.text("/spec/imageName") == database.image.to_string();
    let has_settings = !parameters.is_empty() || !libraries.is_empty();
    has_data(cluster) && has_settings && !(has_parameters && has_libraries && has_image)
}

/// Fails if PostgreSQL refuses the settings. If the check cannot run, that is only a warning.
pub async fn check(
    session: &Session,
    database: &Database,
    warn: &(dyn Fn(Diagnostic) + Sync),
) -> Result<(), Diagnostic> {
    let cluster = session.cluster_name();
    match job(database).run(session, database).await? {
        Verdict::Passed => {}
        Verdict::Unknown(why) => {
            warn(Diagnostic::warning(
                format!("Cannot check PostgreSQL's settings on cluster {cluster:?}"),
                why,
            ));
        }
        Verdict::Failed(output) => {
            let summary =
                format!("PostgreSQL would not start with these settings on cluster {cluster:?}");
            let note = "Check `parameters`, and that `image` has the `shared_preload_libraries`. Nothing was changed.";
            return Err(Diagnostic::error(summary, output).note(note));
        }
    }
    Ok(())
}

/// Has PostgreSQL work out its memory for an empty database. That reads all settings and loads the libraries, and
/// allocates nothing. Before version 15 it can only read the settings.
fn job(database: &Database) -> CheckJob {
    let data = format!("{SCRATCH}/data");
    let asked = if database.image.major >= 15 {
        "shared_memory_size"
    } else {
        "max_connections"
    };
    let libraries = Vec::from_iter(
        database
            .shared_preload_libraries
            .iter()
            .map(ToString::to_string),
    );
    let mut settings = vec![
        // The operator's default, which some libraries need.
        "wal_level=logical".to_owned(),
        format!("shared_preload_libraries={}", libraries.join(",")),
    ];
    settings.extend(
        database
            .parameters
            .iter()
            .map(|(name, value)| format!("{}={value}", &***name)),
    );
    let mut command = Vec::from(["postgres", "-D", &data, "-C", asked].map(str::to_owned));
    command.extend(
        settings
            .iter()
            .flat_map(|setting| ["-c".to_owned(), literal(setting)]),
    );
    let container = |command: Json| json!({"image": database.image, "command": command, "volumeMounts": [{"name": "scratch", "mountPath": SCRATCH}]});
    CheckJob {
        argument: "parameters",
        preparation: Some(container(json!([
            "initdb",
            "--no-sync",
            "--username=postgres",
            "--locale=C",
            data
        ]))),
        container: container(command.into()),
        volumes: json!([{"name": "scratch", "emptyDir": {}}]),
        annotations: Json::Null,
    }
}
