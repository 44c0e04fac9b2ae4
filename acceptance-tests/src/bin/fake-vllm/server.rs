//! The HTTP endpoints, one request to a connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use anyhow::Result;

pub fn run(listener: &TcpListener, model: &str, api_key: Option<&str>) -> Result<()> {
    let api_key = api_key.filter(|key| !key.is_empty());
    thread::scope(|scope| {
        loop {
            let (stream, _) = listener.accept()?;
            // A failure here is a client that gave up, such as a probe sent during the load.
            scope.spawn(move || answer(&stream, model, api_key).ok());
        }
    })
}

fn answer(mut stream: &TcpStream, model: &str, api_key: Option<&str>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let header = |wanted: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(':'));
        headers
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map(|(_, value)| value.trim())
    };
    let length = header("content-length")
        .and_then(|length| length.parse().ok())
        .unwrap_or(0);
    io::copy(&mut reader.take(length), &mut io::sink())?;

    let mut request = head.first().map_or("", String::as_str).split(' ');
    let (method, path) = (
        request.next().unwrap_or_default(),
        request.next().unwrap_or_default(),
    );
    let presented = header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let (status, body) = match (method, path) {
        _ if path.starts_with("/v1") && api_key.is_some() && presented != api_key => {
            ("401 Unauthorized", r#"{"error":"Unauthorized"}"#.to_owned())
        }
        ("GET", "/health") => ("200 OK", String::new()),
        ("GET", "/metrics") => (
            "200 OK",
            format!("vllm:num_requests_running{{model_name={model:?}}} 0.0\n"),
        ),
        ("GET", "/v1/models") => (
            "200 OK",
            format!(r#"{{"object":"list","data":[{{"id":{model:?}}}]}}"#),
        ),
        // `/invocations` is the same inference, outside the key's reach.
        ("POST", "/v1/chat/completions" | "/invocations") => {
            let choice = r#"{"index":0,"message":{"role":"assistant","content":"Hello."},"finish_reason":"stop"}"#;
            (
                "200 OK",
                format!(r#"{{"object":"chat.completion","model":{model:?},"choices":[{choice}]}}"#),
            )
        }
        _ => ("404 Not Found", r#"{"detail":"Not Found"}"#.to_owned()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(response.as_bytes())
}
