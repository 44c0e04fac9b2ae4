//! The logins that `podman login` and `docker login` have stored.

use crate::Repository;
use crate::error::Error;
use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use std::env;
use std::path::PathBuf;

/// A login, and where it comes from.
pub struct Login {
    pub username: String,
    pub password: String,
    pub source: String,
}

/// In the order in which Podman reads them.
fn files() -> impl Iterator<Item = PathBuf> {
    let variable = |name| {
        let value = env::var_os(name).filter(|it| !it.is_empty());
        value.map(PathBuf::from)
    };
    let in_home = |folder| env::home_dir().map(|home| home.join(folder));
    let files = [
        variable("REGISTRY_AUTH_FILE"),
        variable("XDG_RUNTIME_DIR").map(|it| it.join("containers/auth.json")),
        (variable("XDG_CONFIG_HOME").or(in_home(".config")))
            .map(|it| it.join("containers/auth.json")),
        (variable("DOCKER_CONFIG").or(in_home(".docker"))).map(|it| it.join("config.json")),
    ];
    files.into_iter().flatten()
}

/// It may run a credential helper, and so blocks.
pub fn stored_login(repository: &Repository) -> Result<Option<Login>, Error> {
    let mut servers = vec![&*repository.host];
    if repository.host == "docker.io" {
        servers.push("https://index.docker.io/v1/");
    }
    for file in files() {
        let Ok(content) = std::fs::read(&file) else {
            continue;
        };
        for server in &servers {
            match get_credential_from_reader(&*content, server) {
                Ok(DockerCredential::UsernamePassword(username, password)) => {
                    return Ok(Some(Login {
                        username,
                        password,
                        source: file.display().to_string(),
                    }));
                }
                Err(CredentialRetrievalError::ConfigReadError) => {
                    return Err(Error::CredentialFile(file));
                }
                // A helper fails also if it only has no login for this registry.
                _ => {}
            }
        }
    }
    Ok(None)
}
