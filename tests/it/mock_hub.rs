//! A hub on loopback. As on the real one, large files are redirected to another host.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use sha2::Digest;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Clone, Debug)]
pub struct Request {
    pub to_storage: bool,
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

/// The one repository, `org/repo`, and the faults to show.
#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub commit: String,
    pub requests: Vec<Request>,
    /// Storage hangs up at this byte of a file.
    pub cut_at: Option<usize>,
    /// Storage serves other bytes than the checksum is of.
    pub corrupt: bool,
    pub ignores_ranges: bool,
    pub has_no_listing: bool,
    /// The hub answers for every file itself, with a size and no checksum.
    pub has_no_etags: bool,
    /// Each is sent once, in place of the answer to a request whose first line starts so.
    pub mishaps: Vec<(String, Vec<u8>)>,
}

pub struct MockHub {
    pub endpoint: String,
    /// Serves every file at `/NAME`.
    pub storage: String,
    state: Arc<Mutex<State>>,
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(sha2::Sha256::digest(bytes))
}

impl MockHub {
    pub fn serving(files: &[(&str, &[u8])]) -> Self {
        let files = files
            .iter()
            .map(|(name, bytes)| (name.to_string(), bytes.to_vec()))
            .collect();
        let state = Arc::new(Mutex::new(State {
            files,
            commit: COMMIT.into(),
            ..State::default()
        }));
        let storage = listen(&state, None);
        Self {
            endpoint: listen(&state, Some(storage.clone())),
            storage,
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }
}

/// Plays the hub if it has a `storage` to redirect to, else the storage.
fn listen(state: &Arc<Mutex<State>>, storage: Option<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let state = Arc::clone(state);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request = read_request(&stream, storage.is_none());
            let mut state = state.lock().unwrap();
            state.requests.push(request.clone());
            let line = format!("{} {}", request.method, request.path);
            let mishap = (state.mishaps.iter()).position(|(start, _)| line.starts_with(start));
            let reply = match &storage {
                _ if mishap.is_some() => mishap.map(|index| state.mishaps.remove(index).1),
                Some(storage) => hub_reply(&state, &request, storage),
                None => storage_reply(&state, &request),
            };
            stream
                .write_all(&reply.unwrap_or_else(|| head("404 Not Found", "", 0)))
                .ok();
        }
    });
    address
}

fn read_request(stream: &TcpStream, to_storage: bool) -> Request {
    let mut lines = BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let mut words = first.split(' ').map(String::from);
    let headers = lines.filter_map(|line| {
        line.split_once(": ")
            .map(|(name, value)| (name.to_lowercase(), value.into()))
    });
    Request {
        to_storage,
        method: words.next().unwrap_or_default(),
        path: words.next().unwrap_or_default(),
        headers: headers.collect(),
    }
}

pub fn head(status: &str, headers: &str, length: usize) -> Vec<u8> {
    format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n")
        .into()
}

fn hub_reply(state: &State, request: &Request, storage: &str) -> Option<Vec<u8>> {
    if request.path.starts_with("/api/models/org/repo/revision/") && !state.has_no_listing {
        let siblings: Vec<_> = state
            .files
            .keys()
            .map(|name| json!({"rfilename": name}))
            .collect();
        let body = json!({"sha": state.commit, "siblings": siblings}).to_string();
        return Some([head("200 OK", "", body.len()), body.into()].concat());
    }
    let (_, name) = request
        .path
        .strip_prefix("/org/repo/resolve/")?
        .split_once('/')?;
    let bytes = state.files.get(name)?;
    let commit = format!("X-Repo-Commit: {}\r\n", state.commit);
    if state.has_no_etags {
        let body = if request.method == "GET" {
            &bytes[..]
        } else {
            &[]
        };
        return Some([&head("200 OK", &commit, bytes.len()), body].concat());
    }
    if !name.ends_with(".json") {
        let headers = format!(
            "{commit}X-Linked-Etag: \"{}\"\r\nLocation: {storage}/{name}\r\n",
            sha256(bytes)
        );
        return Some(head("302 Found", &headers, 0));
    }
    let id = sha1::Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat());
    let body = if request.method == "GET" {
        &bytes[..]
    } else {
        &[]
    };
    Some(
        [
            &head(
                "200 OK",
                &format!("{commit}ETag: \"{}\"\r\n", hex::encode(id)),
                bytes.len(),
            ),
            body,
        ]
        .concat(),
    )
}

fn storage_reply(state: &State, request: &Request) -> Option<Vec<u8>> {
    let mut bytes = state.files.get(request.path.strip_prefix('/')?)?.clone();
    let etag = format!("\"version-{}\"", &sha256(&bytes)[..8]);
    *bytes.last_mut()? ^= u8::from(state.corrupt);
    let unchanged = request
        .headers
        .get("if-range")
        .is_none_or(|version| *version == etag);
    let range = request
        .headers
        .get("range")
        .filter(|_| unchanged && !state.ignores_ranges);
    let start = range.map_or(0, |range| {
        range["bytes=".len()..range.len() - 1].parse().unwrap()
    });
    let (size, headers) = (bytes.len(), format!("ETag: {etag}\r\n"));
    let head = match start {
        0 => head("200 OK", &headers, size),
        _ if start >= size => return Some(head("416 Range Not Satisfiable", "", 0)),
        _ => head(
            "206 Partial Content",
            &format!(
                "{headers}Content-Range: bytes {start}-{}/{size}\r\n",
                size - 1
            ),
            size - start,
        ),
    };
    Some(
        [
            &head,
            &bytes[start..state.cut_at.unwrap_or(size).clamp(start, size)],
        ]
        .concat(),
    )
}
