//! The socket on which the CLI reaches us.

use futures::Stream;
use std::time::Duration;
use std::{env, io};

#[cfg(windows)]
use tokio::net::{TcpListener as Socket, TcpStream as Connection};
#[cfg(unix)]
use tokio::net::{UnixListener as Socket, UnixStream as Connection};

pub(super) struct Listener {
    socket: Socket,
    address: String,
    /// Removed, with the socket in it, on drop.
    #[cfg(unix)]
    _folder: tempfile::TempDir,
}

impl Listener {
    /// A Unix socket in a folder that only this user can enter.
    #[cfg(unix)]
    pub fn bind() -> io::Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let bind_in = |parent: std::path::PathBuf| {
            let private = std::fs::Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new()
                .prefix("plugin")
                .permissions(private)
                .tempdir_in(parent)?;
            let path = folder.path().join("s");
            Ok(Self {
                socket: Socket::bind(&path)?,
                address: path.display().to_string(),
                _folder: folder,
            })
        };
        match env::var_os("PLUGIN_UNIX_SOCKET_DIR").filter(|folder| !folder.is_empty()) {
            Some(folder) => bind_in(folder.into()),
            // A socket's path ends near 104 bytes, and a CI job's TMPDIR can be longer.
            None => bind_in(env::temp_dir())
                .or_else(|error: io::Error| bind_in("/tmp".into()).map_err(|_| error)),
        }
    }

    /// The first free loopback port of the range that the CLI gives.
    #[cfg(windows)]
    pub fn bind() -> io::Result<Self> {
        let port = |name| {
            env::var(name)
                .ok()
                .and_then(|text| text.parse::<u16>().ok())
                .unwrap_or(0)
        };
        let socket = (port("PLUGIN_MIN_PORT")..=port("PLUGIN_MAX_PORT"))
            .find_map(|port| std::net::TcpListener::bind(("127.0.0.1", port)).ok())
            .ok_or(io::ErrorKind::AddrInUse)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            address: socket.local_addr()?.to_string(),
            socket: Socket::from_std(socket)?,
        })
    }

    /// The network's name and the address, as the handshake spells them.
    pub fn address(&self) -> (&'static str, &str) {
        (if cfg!(unix) { "unix" } else { "tcp" }, &self.address)
    }

    pub fn connections(&self) -> impl Stream<Item = Connection> {
        futures::stream::unfold(&self.socket, |socket| async move {
            loop {
                match socket.accept().await {
                    Ok((connection, _)) => return Some((connection, socket)),
                    Err(error) => tracing::warn!("cannot accept a connection: {error}"),
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        })
    }
}
