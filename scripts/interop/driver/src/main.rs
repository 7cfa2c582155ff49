//! Runs the stock Hashiverse server or client under the control of JSON lines.

mod client;
mod lines;
mod mine;
mod server;
mod transport;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hashiverse_lib::tools::{keys::Keys, server_id::ServerId};
use serde_json::json;
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
enum Mode {
    /// Run a stock server until standard input closes.
    Server(server::Options),
    /// Run a stock client until standard input closes.
    Client(client::Options),
    /// Verify a 209-byte server identity, and print its id and bits.
    Identity { file: PathBuf },
    /// Print the client keys that a phrase gives.
    Keys { phrase: String },
    /// Search for work on one thread for this long, and print the number of tries.
    Mine { millis: u64 },
}

fn main() -> Result<()> {
    // Stock code checks no certificate, yet would parse the system's roots for every call.
    // SAFETY: no other thread has started.
    unsafe {
        std::env::set_var("SSL_CERT_FILE", "/dev/null");
        std::env::remove_var("SSL_CERT_DIR");
    }
    run()
}

#[tokio::main]
async fn run() -> Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    rustls::crypto::ring::default_provider()
        .install_default()
        .expect("no other provider is installed yet");

    match Mode::parse() {
        Mode::Server(options) => {
            require_isolation()?;
            server::run(options).await
        }
        Mode::Client(options) => {
            require_isolation()?;
            client::run(options).await
        }
        Mode::Identity { file } => {
            let identity = read_identity(&file)?;
            lines::print(Ok(json!({"id": identity.id, "bits": identity.pow})));
            Ok(())
        }
        Mode::Mine { millis } => {
            let tries = mine::count_tries(Duration::from_millis(millis))?;
            lines::print(Ok(json!({"tries": tries})));
            Ok(())
        }
        Mode::Keys { phrase } => {
            let keys = Keys::from_phrase(&phrase)?;
            lines::print(Ok(json!({
                "signature_key": hex::encode(&keys.signature_key),
                "verification_key": keys.verification_key_bytes,
                "pq_commitment": keys.pq_commitment_bytes,
            })));
            Ok(())
        }
    }
}

/// Stock software dials any address that a peer names, so it must have no way out.
fn require_isolation() -> Result<()> {
    let routes = std::fs::read_to_string("/proc/net/route").context("reading the routes")?;
    let has_default = routes
        .lines()
        .any(|route| route.split_whitespace().nth(1) == Some("00000000"));
    ensure!(
        !has_default,
        "this network has a default route: run inside `unshare -n`"
    );
    Ok(())
}

fn read_identity(file: &Path) -> Result<ServerId> {
    let read = || -> Result<ServerId> {
        let identity = ServerId::decode(&std::fs::read(file)?)?;
        identity.verify()?;
        Ok(identity)
    };
    read().with_context(|| format!("identity {}", file.display()))
}
