//! The listening socket and its connections.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;

use crate::routes::Routes;

/// vLLM closes a connection that has been idle for this long.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const BACKLOG: u32 = 2048;

pub fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Accepts connections until `stop`, and then waits without a limit for those that have a request open.
pub async fn run(socket: TcpSocket, routes: Routes, stop: impl Future<Output = ()>) -> Result<()> {
    let listener = socket.listen(BACKLOG)?;
    println!("INFO Application startup complete.");
    let (routes, closing, mut stop) = (Arc::new(routes), watch::Sender::new(()), pin!(stop));
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                tokio::spawn(serve_connection(accepted?.0, Arc::clone(&routes), closing.subscribe()));
            }
            () = &mut stop => break,
        }
    }
    drop(listener);
    closing.send_replace(());
    closing.closed().await;
    Ok(())
}

/// Errors are ignored, since each is a client that gave up.
async fn serve_connection(
    stream: TcpStream,
    routes: Arc<Routes>,
    mut closing: watch::Receiver<()>,
) {
    stream.set_nodelay(true).ok();
    let service = service_fn(|request| async { Ok::<_, Infallible>(routes.answer(request).await) });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(KEEP_ALIVE)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        _ = &mut connection => return,
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}
