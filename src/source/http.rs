//! Requests, with redirects followed here so that the token goes to the hub and nowhere else.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{HeaderValue, Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use super::settings::Settings;
use crate::error::{Error, ErrorKind, Result};

pub type Response = ureq::http::Response<ureq::Body>;

const MAX_REDIRECTS: usize = 10;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub struct Client {
    agent: ureq::Agent,
    hub: Uri,
    authorization: Option<HeaderValue>,
}

impl Client {
    /// Proxies come from the environment, certificates from the system.
    pub fn new(settings: &Settings) -> Result<Self> {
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
        })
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
            let response = self
                .send(&method, &address, headers)
                .map_err(|error| failure(url, error))?;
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

fn parse(url: &str) -> Result<Uri> {
    let address = url.parse::<Uri>().ok();
    address
        .filter(|address| matches!(address.scheme_str(), Some("http" | "https")))
        .ok_or_else(|| {
            ErrorKind::InvalidFormat.because(format!("{} is not a valid http(s) URL", shown(url)))
        })
}

fn join(base: &Uri, location: &str) -> String {
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |authority| authority.as_str());
    if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{authority}{location}")
    } else if shown(location).contains("://") {
        location.into()
    } else {
        let folder = base
            .path()
            .rsplit_once('/')
            .map_or("", |(folder, _)| folder);
        format!("{scheme}://{authority}{folder}/{location}")
    }
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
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

pub fn failure(url: &str, cause: impl std::fmt::Display) -> Error {
    ErrorKind::NetworkError.because(format!("cannot fetch {}: {cause}", shown(url)))
}

/// Without the query, which may hold a signature.
pub fn shown(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or(url)
}

pub fn escape_segment(segment: &str) -> String {
    utf8_percent_encode(segment, RESERVED).to_string()
}

pub fn escape_path(path: &str) -> String {
    path.split('/')
        .map(escape_segment)
        .collect::<Vec<_>>()
        .join("/")
}
