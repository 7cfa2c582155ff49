//! The stock HTTPS transport, with a chosen address and a tap for recording.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use hashiverse_lib::tools::BytesGatherer;
use hashiverse_lib::tools::time_provider::time_provider::{RealTimeProvider, TimeProvider};
use hashiverse_lib::transport::transport::{IncomingRequest, TransportFactory, TransportServer};
use hashiverse_lib::transport::transport_ownership_proof::TransportOwnershipProof;
use hashiverse_server_lib::transport::full_https_transport::FullHttpsTransportFactory;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub struct Factory {
    pub stock: FullHttpsTransportFactory,
    pub advertise: Ipv4Addr,
    pub record: Option<PathBuf>,
}

#[async_trait::async_trait]
impl TransportFactory for Factory {
    async fn get_bootstrap_addresses(&self) -> Vec<String> {
        self.stock.get_bootstrap_addresses().await
    }

    async fn create_server(
        &self,
        base_path: &str,
        port: u16,
        local: bool,
    ) -> Result<Arc<dyn TransportServer>> {
        let stock = self.stock.create_server(base_path, port, local).await?;
        let port = stock.get_address().parse::<SocketAddr>()?.port();
        let open = |path: &PathBuf| {
            let file = File::options().create(true).append(true).open(path);
            file.with_context(|| format!("recording to {}", path.display()))
        };
        Ok(Arc::new(Server {
            stock,
            address: format!("{}:{port}", self.advertise),
            record: self.record.as_ref().map(open).transpose()?,
        }))
    }

    async fn rpc(&self, address: &str, request: Bytes) -> Result<Bytes> {
        self.stock.rpc(address, request).await
    }
}

struct Server {
    stock: Arc<dyn TransportServer>,
    address: String,
    record: Option<File>,
}

#[async_trait::async_trait]
impl TransportServer for Server {
    fn get_address(&self) -> &String {
        &self.address
    }

    fn get_transport_ownership_proof(&self) -> Arc<dyn TransportOwnershipProof> {
        self.stock.get_transport_ownership_proof()
    }

    async fn listen(
        &self,
        stop: CancellationToken,
        handler: mpsc::Sender<IncomingRequest>,
    ) -> Result<()> {
        let Some(file) = &self.record else {
            return self.stock.listen(stop, handler).await;
        };
        let (tap, requests) = mpsc::channel(1);
        tokio::select! {
            outcome = self.stock.listen(stop, tap) => outcome,
            outcome = self.relay(requests, handler, file) => outcome,
        }
    }
}

impl Server {
    /// Passes requests on one at a time, so the file has the order of handling.
    async fn relay(
        &self,
        mut requests: mpsc::Receiver<IncomingRequest>,
        handler: mpsc::Sender<IncomingRequest>,
        mut file: &File,
    ) -> Result<()> {
        while let Some(mut incoming) = requests.recv().await {
            let (reply, answer) = oneshot::channel();
            let caller = std::mem::replace(&mut incoming.reply, reply);
            let request = incoming.bytes.clone();
            let sent = handler.send(incoming).await;
            sent.map_err(|_| anyhow!("the handler has stopped"))?;
            let response = answer.await.ok().map(BytesGatherer::to_bytes);

            let exchange = json!({
                "server": self.address,
                "time_millis": RealTimeProvider.current_time_millis(),
                "request": hex::encode(request),
                "response": response.as_ref().map(hex::encode),
            });
            // One write, since several servers may share the file.
            file.write_all(format!("{exchange}\n").as_bytes())?;
            if let Some(response) = response {
                // A caller that has gone away is no fault of the server.
                let _ = caller.send(BytesGatherer::from_bytes(response));
            }
        }
        Ok(())
    }
}
