//! The `server` mode: the stock library, with no DNS seeds, ACME or firewall.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use hashiverse_lib::protocol::payload::payload::{AnnounceV1, PayloadRequestKind};
use hashiverse_lib::protocol::posting::encoded_post_bundle::EncodedPostBundleV1;
use hashiverse_lib::protocol::rpc::rpc::rpc_server_known;
use hashiverse_lib::tools::buckets::BucketLocation;
use hashiverse_lib::tools::config;
use hashiverse_lib::tools::pow_generator::native_parallel_pow_generator::NativeParallelPowGenerator;
use hashiverse_lib::tools::runtime_services::RuntimeServices;
use hashiverse_lib::tools::server_id::ServerId;
use hashiverse_lib::tools::time_provider::time_provider::{RealTimeProvider, TimeProvider};
use hashiverse_lib::tools::types::Id;
use hashiverse_lib::transport::bootstrap_provider::manual_bootstrap_provider::ManualBootstrapProvider;
use hashiverse_lib::transport::ddos::ddos::DdosProtection;
use hashiverse_lib::transport::ddos::mem_ddos::MemDdosProtection;
use hashiverse_lib::transport::ddos::noop_ddos::NoopDdosProtection;
use hashiverse_server_lib::environment::disk_environment_store::DiskEnvironmentFactory;
use hashiverse_server_lib::environment::environment::{
    CONFIG_SERVER_ID, Environment, EnvironmentDimensions, EnvironmentFactory,
};
use hashiverse_server_lib::server::args::Args;
use hashiverse_server_lib::server::hashiverse_server::HashiverseServer;
use hashiverse_server_lib::transport::full_https_transport::FullHttpsTransportFactory;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{lines, read_identity, transport};

const FEEDBACK_RECORD_BYTES: usize = 43;

#[derive(clap::Args)]
pub struct Options {
    /// The port to listen on, on every address; 0 picks a free one.
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The address in the server's peer record.
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST)]
    advertise: Ipv4Addr,
    /// Another server's ip:port; may be repeated.
    #[arg(long)]
    bootstrap: Vec<SocketAddr>,
    #[arg(long)]
    data_dir: String,
    /// Score and refuse callers as a public stock server does, in memory.
    #[arg(long)]
    abuse_scoring: bool,
    /// A 209-byte identity to use in place of the data directory's.
    #[arg(long)]
    identity: Option<PathBuf>,
    /// Append every exchange served to this file, as a JSON line.
    #[arg(long)]
    record: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
enum Command {
    Peers,
    Stored { location: String },
    Ping { id: Id },
    Announce { id: Id },
}

pub async fn run(options: Options) -> Result<()> {
    let server = start(options).await?;
    lines::print(Ok(json!({
        "id": server.server_id.id,
        "address": server.transport_server.get_address(),
        "identity": hex::encode(server.server_id.encode()?),
    })));

    let commands = lines::serve(async |command| handle(&server, command).await);
    tokio::select! {
        () = server.run(CancellationToken::new()) => bail!("the stock server stopped"),
        outcome = commands => outcome,
    }
}

async fn start(options: Options) -> Result<Arc<HashiverseServer>> {
    let clock = Arc::new(RealTimeProvider);
    let policy: Arc<dyn DdosProtection> = if options.abuse_scoring {
        Arc::new(MemDdosProtection::new(
            config::SERVER_DDOS_SCORE_THRESHOLD,
            config::SERVER_DDOS_DECAY_PER_SECOND,
            config::SERVER_DDOS_BAD_REQUEST_PENALTY,
            config::SERVER_DDOS_MAX_CONNECTIONS_PER_IP,
            clock.clone(),
        ))
    } else {
        NoopDdosProtection::default()
    };
    let seeds = options.bootstrap.iter().map(ToString::to_string).collect();
    let services = RuntimeServices {
        time_provider: clock,
        pow_generator: Arc::new(NativeParallelPowGenerator::new()),
        transport_factory: Arc::new(transport::Factory {
            stock: FullHttpsTransportFactory::new(policy, ManualBootstrapProvider::new(seeds)),
            advertise: options.advertise,
            record: options.record,
        }),
    };
    let storage = Storage {
        identity: options.identity.as_deref().map(read_identity).transpose()?,
        ..Storage::new(&options.data_dir)
    };
    // A local network turns off the public address look-up and ACME.
    let args = Args::default()
        .with_force_local_network(true)
        .with_port(options.port)
        .with_base_path(options.data_dir);
    HashiverseServer::new(Arc::new(services), Arc::new(storage), args).await
}

async fn handle(server: &HashiverseServer, command: Command) -> Result<Value> {
    match command {
        Command::Peers => Ok(json!({"peers": server.kademlia.read().get_all_peers()})),
        Command::Stored { location } => stored(server, &location),
        Command::Ping { id } => call(server, id, PayloadRequestKind::PingV1, json!({})).await,
        Command::Announce { id } => {
            let peer_self = server.peer_self.read().clone();
            let body = json!(AnnounceV1 { peer_self });
            call(server, id, PayloadRequestKind::AnnounceV1, body).await
        }
    }
}

/// Reads the store directly, so that looking neither heals nor counts as a hit.
fn stored(server: &HashiverseServer, location: &str) -> Result<Value> {
    let location_id = BucketLocation::from_html_attr(location)?.location_id;
    let (store, now) = (&server.environment, RealTimeProvider.current_time_millis());
    let header = match store.get_post_bundle_bytes(now, &location_id)? {
        Some(bytes) => Some(EncodedPostBundleV1::from_bytes(bytes, false)?.header),
        None => None,
    };
    let feedback: Vec<_> = store
        .get_post_bundle_encoded_post_feedbacks_bytes(now, &location_id)?
        .chunks_exact(FEEDBACK_RECORD_BYTES)
        .map(|r| json!({"post_id": hex::encode(&r[1..33]), "feedback_type": r[33], "bits": r[42]}))
        .collect();
    Ok(json!({"header": header, "feedback": feedback}))
}

async fn call(
    server: &HashiverseServer,
    id: Id,
    kind: PayloadRequestKind,
    body: Value,
) -> Result<Value> {
    let peers = server.kademlia.read().get_all_peers();
    let Some(peer) = peers.iter().find(|peer| peer.id == id) else {
        bail!("{id} is not in the routing table");
    };
    let (services, sponsor) = (&server.runtime_services, &server.server_id.id);
    let body = Bytes::from(body.to_string());
    let response = rpc_server_known(services, sponsor, peer, kind, body).await?;
    Ok(serde_json::from_slice(&response.bytes)?)
}

/// The stock disk store, with an identity planted before the server reads it.
struct Storage {
    disk: DiskEnvironmentFactory,
    identity: Option<ServerId>,
}

#[async_trait::async_trait]
impl EnvironmentFactory for Storage {
    fn new(base_path: &str) -> Self {
        Self {
            disk: DiskEnvironmentFactory::new(base_path),
            identity: None,
        }
    }

    async fn open_next_available(&self, dimensions: EnvironmentDimensions) -> Result<Environment> {
        let environment = self.disk.open_next_available(dimensions).await?;
        if let Some(identity) = &self.identity {
            environment.config_put_bytes(CONFIG_SERVER_ID, identity.encode()?)?;
        }
        Ok(environment)
    }
}
