//! The environment variables that `huggingface_hub` reads, with the same meanings.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use ureq::Proxy;

use crate::error::{ErrorKind, Result};
use crate::store::{cache_home, path_variable};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT_SECONDS: u32 = 60;
/// In the order in which the HTTP library takes them.
const PROXY_VARIABLES: [&str; 6] = [
    "ALL_PROXY",
    "all_proxy",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
];

pub struct Settings {
    /// Without a last slash.
    pub endpoint: String,
    pub offline: bool,
    /// How long a server may stay silent.
    pub timeout: Duration,
    /// Whether the cache may hold links.
    pub links: bool,
    home: Option<PathBuf>,
}

impl Settings {
    pub fn from_environment(offline: bool) -> Self {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
        Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            offline: offline || is_on("HF_HUB_OFFLINE"),
            timeout: Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into()),
            links: !is_on("HF_HUB_DISABLE_SYMLINKS"),
            home: path_variable("HF_HOME").or_else(|| Some(cache_home()?.join("huggingface"))),
        }
    }

    pub fn cache(&self) -> Result<PathBuf> {
        path_variable("HF_HUB_CACHE")
            .or_else(|| Some(self.home.as_ref()?.join("hub")))
            .ok_or_else(|| {
                ErrorKind::IoError
                    .because("there is no home folder for the model cache; set HF_HOME")
            })
    }

    pub fn token(&self) -> Option<String> {
        if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
            return None;
        }
        let token = variable("HF_TOKEN").or_else(|| {
            let file = path_variable("HF_TOKEN_PATH")
                .or_else(|| Some(self.home.as_ref()?.join("token")))?;
            super::read_text(&file).ok()
        })?;
        Some(token.trim().to_owned()).filter(|token| !token.is_empty())
    }

    /// The HTTP library passes over a proxy that it cannot read, and would connect without it.
    pub fn check_proxy(&self) -> Result<()> {
        let first = (PROXY_VARIABLES.into_iter())
            .find_map(|name| Some((name, env::var_os(name).filter(|url| !url.is_empty())?)));
        match first {
            // The value may hold a password.
            Some((name, url)) if url.to_str().is_none_or(|url| Proxy::new(url).is_err()) => {
                Err(ErrorKind::InvalidInput.because(format!(
                    "{name} names no proxy that tenon can use; expected \
                     SCHEME://[user:password@]host[:port] with http, https, socks4, socks4a, \
                     socks5 or socks5h"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to go to the network for `model` when that is switched off.
    pub fn require_network(&self, model: &str) -> Result<()> {
        if self.offline {
            return Err(ErrorKind::ValidationFailed.because(format!(
                "{model} is not in the cache at {}, and --offline or HF_HUB_OFFLINE forbids \
                 downloads; fetch it first with `tenon pull`",
                self.cache()?.display()
            )));
        }
        Ok(())
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    variable(name)
        .is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "on" | "yes" | "true"))
}
