//! One connection: requests in, responses out, each within its time.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::SocketAddr;

use highbar_hal::NetError;
use highbar_runtime::ecb::{Socket, defer, wait_for};
use highbar_runtime::stream::Stream;

use super::Server;
use super::limits::{ANSWER_TIME, IDLE_TIME, LINGER_TIME, READ_BYTES, REQUEST_TIME, SEND_TIME};
use super::request::Request;
use super::response::{Body, Refusal, Response, Status};
use super::slots::Slot;

struct Wire {
    stream: Stream,
    /// Read, and not yet taken as a request.
    input: Vec<u8>,
}

impl Server {
    pub(super) async fn converse(&self, socket: Socket, mut peer: SocketAddr, slot: &Slot) {
        let (ecbs, security) = (&self.system.ecbs, &self.system.security);
        let meeting = security.meet(&self.entrance, socket, &mut peer, security.refresh_briefly());
        // A browser opens connections that it never uses, so running out of time is not logged.
        let met = Box::pin(ecbs.within(REQUEST_TIME, meeting)).await;
        let Some((stream, mut applicant)) = met.flatten() else { return };
        let mut wire = Wire { stream, input: Vec::new() };
        let refusal = loop {
            if wire.input.is_empty() && ecbs.within(IDLE_TIME, wire.fill()).await != Some(Ok(())) {
                return;
            }
            let (request, body) = match ecbs.within(REQUEST_TIME, wire.request()).await {
                Some(Ok(whole)) => whole,
                Some(Err(refusal)) => break refusal,
                None => break Refusal::new(Status::REQUEST_TIMEOUT, "the request came too slowly"),
            };
            // The last user may have been deleted since the connection was made.
            security.find_account(&mut applicant, &wire.stream);
            let answer = Box::pin(self.answer(&request, body, applicant.clone(), slot));
            let answer = ecbs.within(ANSWER_TIME, answer).await.unwrap_or_else(|| {
                let cause = "there is no answer yet; a command that was given may still run";
                Err(Refusal::new(Status::UNAVAILABLE, cause))
            });
            let response = answer.unwrap_or_else(Response::from);
            let sent = ecbs.within(SEND_TIME, wire.respond(&request, response)).await;
            if sent != Some(Ok(())) || !request.keeps_alive {
                return;
            }
            slot.set_busy(false);
            // A client may have sent any number of requests ahead.
            defer().await;
        };
        ecbs.within(LINGER_TIME, wire.refuse(refusal)).await;
    }
}

impl Wire {
    async fn fill(&mut self) -> Result<(), NetError> {
        wait_for(|waker| {
            let mut buffer = [0; READ_BYTES];
            let received = self.stream.poll_receive(&mut buffer, waker);
            received.map_ok(|bytes| self.input.extend_from_slice(&buffer[..bytes]))
        })
        .await
    }

    async fn send(&mut self, mut bytes: &[u8]) -> Result<(), NetError> {
        while !bytes.is_empty() {
            bytes = &bytes[wait_for(|waker| self.stream.poll_send(bytes, waker)).await?..];
        }
        Ok(())
    }

    async fn request(&mut self) -> Result<(Request, Vec<u8>), Refusal> {
        let cut_short = |_| Refusal::new(Status::BAD_REQUEST, "the request was cut short");
        let request = loop {
            match Request::parse(&self.input)? {
                Some(request) => break request,
                None => self.fill().await.map_err(cut_short)?,
            }
            defer().await;
        };
        self.input.drain(..request.head_bytes);
        if request.expects_continue && self.input.len() < request.body_bytes {
            self.send(b"HTTP/1.1 100 Continue\r\n\r\n").await.map_err(cut_short)?;
        }
        while self.input.len() < request.body_bytes {
            self.fill().await.map_err(cut_short)?;
        }
        let rest = self.input.split_off(request.body_bytes);
        Ok((request, core::mem::replace(&mut self.input, rest)))
    }

    async fn respond(&mut self, request: &Request, mut response: Response) -> Result<(), NetError> {
        let has_chunks = request.is_version_1_1;
        let head = response.head(request.keeps_alive, has_chunks);
        match &mut response.body {
            _ if request.method == "HEAD" => self.send(head.as_bytes()).await,
            Body::Whole(text) => self.send((head + text).as_bytes()).await,
            Body::Parts { parts, .. } => {
                self.send(head.as_bytes()).await?;
                // An empty chunk is the last.
                for part in parts.filter(|part| !part.is_empty()).chain([Default::default()]) {
                    let part =
                        if has_chunks { format!("{:X}\r\n{part}\r\n", part.len()) } else { part };
                    self.send(part.as_bytes()).await?;
                    defer().await;
                }
                Ok(())
            }
        }
    }

    /// Closing with input unread would reset the connection, and the client might lose the refusal.
    async fn refuse(&mut self, refusal: Refusal) -> Result<(), NetError> {
        self.respond(&Request::default(), refusal.into()).await?;
        loop {
            self.input.clear();
            self.fill().await?;
            defer().await;
        }
    }
}
