//! When a failed request is tried again, by the rules of `huggingface_hub`.

use std::time::Duration;

use ureq::Body;
use ureq::http::Response;

const PAUSE_SECONDS: [u64; 5] = [1, 2, 4, 8, 8];
const TRANSIENT_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];
/// The hub's rate limit is reset every five minutes. A longer wait is the user's to decide.
const MAX_WAIT_SECONDS: u64 = 600;

/// The tries that one request has had.
#[derive(Default)]
pub struct Backoff {
    tries: usize,
}

impl Backoff {
    /// How long to wait before the next try, if there is to be one.
    pub fn next(&mut self, asked_seconds: Option<u64>) -> Option<Duration> {
        let usual = *PAUSE_SECONDS.get(self.tries)?;
        self.tries += 1;
        // The server may have rounded down.
        let seconds = asked_seconds.map_or(usual, |asked| asked.saturating_add(1));
        (seconds <= MAX_WAIT_SECONDS).then(|| Duration::from_secs(seconds))
    }
}

pub fn status_is_transient(response: &Response<Body>) -> bool {
    TRANSIENT_STATUSES.contains(&response.status().as_u16())
}

pub fn error_is_transient(error: &ureq::Error) -> bool {
    use ureq::Error::*;
    match error {
        // rustls reports a certificate that it does not trust in this way.
        Io(error) => error.kind() != std::io::ErrorKind::InvalidData,
        Timeout(_) | HostNotFound | ConnectionFailed | Protocol(_) => true,
        _ => false,
    }
}

/// The wait that the server asks for: by `RateLimit: "api";r=0;t=55`, or else by `Retry-After`.
pub fn asked_seconds(response: &Response<Body>) -> Option<u64> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let limit = |key| -> Option<u64> {
        let mut parameters = header("ratelimit")?.split([';', ',']);
        parameters.find_map(|parameter| parameter.trim().strip_prefix(key)?.parse().ok())
    };
    let is_spent = response.status() == 429 && limit("r=") == Some(0);
    (limit("t=").filter(|_| is_spent)).or_else(|| header("retry-after")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_bound_and_then_end() {
        let mut backoff = Backoff::default();
        let pauses = std::iter::from_fn(|| Some(backoff.next(None)?.as_secs()));
        assert_eq!(Vec::from_iter(pauses), [1, 2, 4, 8, 8]);
    }
}
