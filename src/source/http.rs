//! Requests, with redirects followed here so that the token goes to the hub and nowhere else.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::sync::Arc;

use ureq::http::{HeaderValue, Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use super::Progress;
use super::address::{join, parse, shown};
use super::backoff::{self, Backoff};
use super::settings::Settings;
use crate::error::{Error, ErrorKind, Result};

pub type Response = ureq::http::Response<ureq::Body>;

const MAX_REDIRECTS: usize = 10;

pub struct Client<'a> {
    agent: ureq::Agent,
    hub: Uri,
    authorization: Option<HeaderValue>,
    progress: RefCell<&'a mut dyn FnMut(Progress)>,
    /// Whether a connection that fails is tried again. Any answer from a server sets it.
    pub reconnects: Cell<bool>,
}

impl<'a> Client<'a> {
    /// Proxies come from the environment, certificates from the system.
    pub fn new(settings: &Settings, progress: &'a mut dyn FnMut(Progress)) -> Result<Self> {
        settings.check_proxy()?;
        #[allow(
            deprecated,
            reason = "the other provider builds a large C library for post-quantum key exchange"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .build();
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .user_agent(concat!("tenon/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(settings.timeout))
            .timeout_per_read(Some(settings.timeout))
            .build();
        let authorization = settings
            .token()
            .map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        Ok(Self {
            agent: config.new_agent(),
            hub: parse(&settings.endpoint)?,
            authorization: authorization.transpose().map_err(|_| {
                ErrorKind::InvalidInput.because(
                    "the hub token holds a line break or control character; check HF_TOKEN",
                )
            })?,
            progress: RefCell::new(progress),
            reconnects: Cell::new(true),
        })
    }

    pub fn report(&self, progress: Progress) {
        self.progress.borrow_mut()(progress);
    }

    /// The whole of a small answer.
    pub fn read(&self, url: &str) -> Result<Vec<u8>> {
        let mut backoff = Backoff::default();
        loop {
            match accepted(url, self.get(url, &[])?)?.body_mut().read_to_vec() {
                Ok(body) => return Ok(body),
                Err(error) if backoff::error_is_transient(&error) => {
                    self.wait(&mut backoff, failure(url, error), None)?
                }
                Err(error) => return Err(failure(url, error)),
            }
        }
    }

    /// Gives `fault` back if there is to be no other try.
    fn wait(&self, backoff: &mut Backoff, fault: Error, asked_seconds: Option<u64>) -> Result<()> {
        let Some(pause) = backoff.next(asked_seconds) else {
            return Err(fault);
        };
        let cause = &fault.message;
        self.report(Progress::Retry { cause, pause });
        std::thread::sleep(pause);
        Ok(())
    }

    /// The response at the end of the redirects, whatever its status.
    pub fn get(&self, url: &str, headers: &[(&str, String)]) -> Result<Response> {
        self.follow(Method::GET, url, headers, |_| true)
    }

    /// Follows redirects for as long as `go_on` says so.
    pub fn follow(
        &self,
        method: Method,
        url: &str,
        headers: &[(&str, String)],
        mut go_on: impl FnMut(&Response) -> bool,
    ) -> Result<Response> {
        let mut address = parse(url)?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.with_backoff(url, || self.send(&method, &address, headers))?;
            let location =
                header(&response, "location").filter(|_| response.status().is_redirection());
            let (true, Some(location)) = (go_on(&response), location) else {
                return Ok(response);
            };
            let next = parse(&join(&address, location)).map_err(|error| failure(url, error))?;
            if address.scheme_str() == Some("https") && next.scheme_str() != Some("https") {
                return Err(failure(url, "it redirects from https to http"));
            }
            address = next;
        }
        Err(failure(url, "too many redirects"))
    }

    fn with_backoff(
        &self,
        url: &str,
        send: impl Fn() -> Result<Response, ureq::Error>,
    ) -> Result<Response> {
        let mut backoff = Backoff::default();
        loop {
            match send().inspect(|_| self.reconnects.set(true)) {
                Ok(response) if backoff::status_is_transient(&response) => {
                    let asked = backoff::asked_seconds(&response);
                    let wish = asked.map(|seconds| format!(", with a wait of {seconds} s asked"));
                    let cause = format!("HTTP {}{}", response.status(), wish.unwrap_or_default());
                    self.wait(&mut backoff, failure(url, cause), asked)?
                }
                Err(error) if self.reconnects.get() && backoff::error_is_transient(&error) => {
                    self.wait(&mut backoff, failure(url, error), None)?
                }
                outcome => return outcome.map_err(|error| failure(url, error)),
            }
        }
    }

    fn send(
        &self,
        method: &Method,
        address: &Uri,
        headers: &[(&str, String)],
    ) -> Result<Response, ureq::Error> {
        let mut request = Request::builder()
            .method(method)
            .uri(address)
            .header("accept-encoding", "identity");
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        let is_hub =
            address.scheme() == self.hub.scheme() && address.authority() == self.hub.authority();
        if let Some(authorization) = self.authorization.as_ref().filter(|_| is_hub) {
            request = request.header("authorization", authorization);
        }
        self.agent.run(request.body(())?)
    }
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The size of the file that a HEAD request asked about. Some servers say 0 for any file.
pub fn announced_size(response: &Response) -> Option<u64> {
    let own = header(response, "content-length").filter(|_| response.status() == 200);
    let size = header(response, "x-linked-size").or(own)?.parse().ok();
    size.filter(|&size| size > 0)
}

/// Turns a status of 400 or more into an error.
pub fn accepted(url: &str, response: Response) -> Result<Response> {
    let status = response.status();
    let advice = match status.as_u16() {
        200..=399 => return Ok(response),
        404 | 410 => "check the name",
        // The hub does not tell a stranger whether a repository is missing or private.
        401 | 403 => {
            "check the name; a private or gated model on the hub needs HF_TOKEN and its terms accepted"
        }
        _ => return Err(failure(url, format!("HTTP {status}"))),
    };
    Err(ErrorKind::HttpNotFound.because(format!("{}: HTTP {status}; {advice}", shown(url))))
}

pub fn failure(url: &str, cause: impl Display) -> Error {
    ErrorKind::NetworkError.because(format!("cannot fetch {}: {cause}", shown(url)))
}
