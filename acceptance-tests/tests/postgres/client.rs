//! psql from outside the sites, through their routers, verifying the server's certificate.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use acceptance_tests::node::run;
use acceptance_tests::{eventually, lock};
use anyhow::{Context, Result, anyhow};

use crate::images::psql;

const BETWEEN_WRITES: Duration = Duration::from_millis(20);
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Client {
    /// Names and addresses. The outside network has no DNS.
    pub hosts: Vec<(String, String)>,
    pub password: String,
    pub ca_file: PathBuf,
}

impl Client {
    /// Runs a statement over a new connection, with no second attempt.
    pub fn query(&self, statement: &str) -> Result<String> {
        Ok(run(self.psql("any")?.args(["--command", statement]), "")?
            .trim()
            .to_owned())
    }

    fn psql(&self, session: &str) -> Result<Command> {
        let (names, addresses): (Vec<_>, Vec<_>) = self.hosts.iter().cloned().unzip();
        let connection = format!(
            "host={} hostaddr={} port=443 user=app dbname=app sslmode=verify-full sslnegotiation=direct \
             target_session_attrs={session} connect_timeout=5 keepalives_idle=2 keepalives_interval=1 \
             tcp_user_timeout=5000",
            names.join(","),
            addresses.join(","),
        );
        let mut command = Command::new(psql()?);
        command
            .args([
                "-qAtX",
                "--no-password",
                "--set=ON_ERROR_STOP=1",
                &connection,
            ])
            .env_clear();
        command
            .env("PGPASSWORD", &self.password)
            .env("PGSSLROOTCERT", &self.ca_file);
        command.env(
            "HOME",
            self.ca_file
                .parent()
                .context("the CA's file has no folder")?,
        );
        Ok(command)
    }
}

/// Inserts numbered rows over one kept connection. When that breaks, it connects to whichever host is writable.
pub struct Writer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<()>>>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    acknowledged: Mutex<Vec<Row>>,
}

struct Row {
    id: u64,
    connection: u64,
    time: Instant,
}

impl Writer {
    /// Returns after the first write.
    pub fn start(client: Client) -> Result<Self> {
        let mut id = client
            .query("SELECT greatest(max(id), 0) FROM writes")?
            .parse()?;
        let shared = Arc::<Shared>::default();
        let state = Arc::clone(&shared);
        let thread = thread::spawn(move || {
            for connection in (0..).take_while(|_| !state.stop.load(Ordering::Relaxed)) {
                state.write(&client, connection, &mut id)?;
                thread::sleep(BETWEEN_CONNECTIONS);
            }
            Ok(())
        });
        let writer = Self {
            shared,
            thread: Some(thread),
        };
        writer.writes_again()?;
        Ok(writer)
    }

    /// Waits for one more acknowledgement.
    pub fn writes_again(&self) -> Result<()> {
        let before = self.count();
        eventually("an acknowledged write", || {
            Ok((self.count() > before).then_some(()))
        })
    }

    pub fn count(&self) -> usize {
        lock(&self.shared.acknowledged).len()
    }

    /// The longest time between two acknowledgements, the later of them after `start`.
    pub fn pause_since(&self, start: Instant) -> Duration {
        let rows = lock(&self.shared.acknowledged);
        let pauses = rows
            .windows(2)
            .filter(|pair| pair[1].time > start)
            .map(|pair| pair[1].time - pair[0].time);
        pauses.max().unwrap_or_default()
    }

    /// How often a connection that had written was replaced.
    pub fn reconnections(&self) -> usize {
        lock(&self.shared.acknowledged)
            .windows(2)
            .filter(|pair| pair[0].connection != pair[1].connection)
            .count()
    }

    /// Stops, and returns the acknowledged rows that `client` does not find.
    pub fn finish(&mut self, client: &Client) -> Result<Vec<u64>> {
        self.stop()?;
        let stored = client.query("SELECT id FROM writes WHERE id > 0")?;
        let stored = stored
            .lines()
            .map(str::parse)
            .collect::<Result<BTreeSet<u64>, _>>()?;
        Ok(lock(&self.shared.acknowledged)
            .iter()
            .map(|row| row.id)
            .filter(|id| !stored.contains(id))
            .collect())
    }

    fn stop(&mut self) -> Result<()> {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.thread.take().map_or(Ok(()), |thread| {
            thread.join().map_err(|_| anyhow!("the writer panicked"))?
        })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop().ok();
    }
}

impl Shared {
    /// Writes until the connection fails. psql ends at the first error, so it echoes only what was committed.
    fn write(&self, client: &Client, connection: u64, id: &mut u64) -> Result<()> {
        let mut command = client.psql("read-write")?;
        let mut psql = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut input = psql.stdin.take().context("no pipe to psql")?;
        let mut echoes = BufReader::new(psql.stdout.take().context("no pipe from psql")?).lines();
        while !self.stop.load(Ordering::Relaxed) {
            *id += 1;
            let sent = writeln!(input, "INSERT INTO writes VALUES ({id});\n\\echo {id}");
            if sent.is_err() || echoes.next().transpose()? != Some(id.to_string()) {
                break;
            }
            lock(&self.acknowledged).push(Row {
                id: *id,
                connection,
                time: Instant::now(),
            });
            thread::sleep(BETWEEN_WRITES);
        }
        drop(input);
        psql.wait()?;
        Ok(())
    }
}
