//! Passes a request to the proxy on to the worker's own server. It never leaves the sandbox, so it
//! needs no grant and gets no receipt.

use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;

use super::body::ReplyBody;
use super::exchange::Exchange;
use crate::relay::net::Stream;

impl Exchange {
    /// With `is_tunnel`, bytes are carried as they are from here on.
    pub async fn pass_back(mut self, mut server: Stream, is_tunnel: bool) {
        server.end_orderly();
        if !is_tunnel {
            let link = self.link.clone();
            return tokio::select! { _ = self.pass_request(server) => {}, () = link.until_closed() => {} };
        }
        if let Ok(mut worker) = self.take_over(Response::new(())).await
            && tokio::io::copy_bidirectional(&mut worker, &mut server).await.is_ok()
        {
            worker.end_orderly();
        }
    }

    async fn pass_request(&mut self, server: Stream) -> Option<()> {
        let mut request = Request::from_parts(self.head.clone(), self.incoming.take()?);
        *request.uri_mut() = request.uri().path_and_query()?.clone().into();
        request.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(server)).await.ok()?;
        let exchange = async move {
            let response = sender.send_request(request).await.ok()?;
            self.send_head(response.map(ReplyBody::Passed)).ok()
        };
        tokio::join!(connection, exchange).1
    }
}
